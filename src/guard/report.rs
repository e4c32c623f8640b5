//! Counts what the guard does, and logs it.

use crate::base::clock::Clock;
use crate::base::counters::{GUARD_PROTECTED, GUARD_REFUSED, GUARD_WARNED};
use crate::base::pace::Throttle;
use std::cell::{Cell, RefCell};
use std::time::Duration;

const LINES_PER_SECOND: u64 = 5;
const BURST: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    TookOver,
    LetThrough,
    Refused,
}

pub struct Log {
    clock: &'static dyn Clock,
    allowance: RefCell<Throttle>,
    unlogged: Cell<u64>,
}

impl Log {
    pub fn new(clock: &'static dyn Clock) -> Self {
        Self {
            clock,
            allowance: RefCell::new(Throttle::new(LINES_PER_SECOND, BURST)),
            unlogged: Cell::new(0),
        }
    }

    /// Counts an intervention, and gives its line unless there have been too many lately.
    pub fn count(&self, action: Action, what: impl FnOnce() -> String) -> Option<String> {
        let (counter, verb) = match action {
            Action::TookOver => (&GUARD_PROTECTED, "took over"),
            Action::LetThrough => (&GUARD_WARNED, "let through"),
            Action::Refused => (&GUARD_REFUSED, "refused"),
        };
        counter.add(1);
        if self.allowance.borrow_mut().allowance(self.clock.now()) == 0 {
            self.unlogged.update(|count| count + 1);
            return None;
        }
        self.allowance.borrow_mut().spend(1);
        let skipped = match self.unlogged.take() {
            0 => String::new(),
            count => format!(" ({count} earlier ones were not logged)"),
        };
        Some(format!("guard: {verb} {}{skipped}", what()))
    }
}
