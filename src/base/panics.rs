//! Turns a panic into an error: the process holds other people's data.

use super::counters::PANICS;
use super::error::{Error, Result};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs `work`. The panic hook has logged the cause by the time this returns the error.
#[inline(always)]
pub fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(caught()))
}

#[cold]
fn caught() -> Error {
    PANICS.add(1);
    Error::new("internal error in safestream; the server log has the details, please report it")
}

/// Fault injection, in debug builds only: `STREAM.FAULT site` makes that site panic once.
#[cfg(debug_assertions)]
pub mod fault {
    use std::sync::Mutex;

    static ARMED: Mutex<Vec<u8>> = Mutex::new(Vec::new());

    pub fn arm(site: &[u8]) {
        if let Ok(mut armed) = ARMED.lock() {
            *armed = site.to_vec();
        }
    }

    pub fn site(name: &str) {
        let hit = ARMED.lock().is_ok_and(|mut armed| {
            *armed == name.as_bytes() && !std::mem::take(&mut *armed).is_empty()
        });
        assert!(!hit, "injected fault in {name}");
    }
}

#[cfg(not(debug_assertions))]
pub mod fault {
    #[inline(always)]
    pub fn site(_name: &str) {}
}
