//! Waiting for state, never for time.

use std::fmt::Debug;
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

/// How long a wait or a reply may take. Generous, because only a failing test waits it out.
pub const DEADLINE: Duration = Duration::from_secs(60);

/// Polls until `holds` is true.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    eventually_some(what, || holds().then_some(()));
}

/// Polls until `find` gives a value.
#[track_caller]
pub fn eventually_some<T>(what: &str, find: impl FnMut() -> Option<T>) -> T {
    eventually_within(DEADLINE, what, find)
}

/// [`eventually_some`] with a deadline of its own.
#[track_caller]
pub fn eventually_within<T>(limit: Duration, what: &str, mut find: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    let mut pause = Duration::from_millis(1);
    loop {
        if let Some(found) = find() {
            return found;
        }
        assert!(
            start.elapsed() < limit,
            "waited {limit:?} in vain until {what}"
        );
        sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(25));
    }
}

/// Polls until `work_left` is `nothing`. Long work is slow on a busy machine, so the deadline is on each change.
#[track_caller]
pub fn step_by_step<T: PartialEq + Debug>(nothing: T, mut work_left: impl FnMut() -> T) {
    let mut left = work_left();
    while left != nothing {
        left = eventually_some(&format!("{left:?} moves on"), || {
            Some(work_left()).filter(|now| *now != left)
        });
    }
}

/// Unix time in milliseconds.
pub fn now_ms() -> u64 {
    let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH);
    since_epoch.expect("the clock is past 1970").as_millis() as u64
}
