//! The time that scheduling goes by. It is passed in, so that a test can set it.

use std::time::{Duration, Instant};

/// A clock is `Sync` so that a visitor of entries, which must be `Send`, can check a deadline.
pub trait Clock: Sync {
    fn now(&self) -> Instant;

    fn since(&self, earlier: Instant) -> Duration {
        self.now().saturating_duration_since(earlier)
    }
}

/// Stands still until a test moves it.
#[cfg(test)]
pub struct ManualClock(std::sync::Mutex<Instant>);

#[cfg(test)]
impl ManualClock {
    pub fn new() -> &'static Self {
        Box::leak(Box::new(Self(Instant::now().into())))
    }

    pub fn advance(&self, span: Duration) {
        *self.0.lock().unwrap() += span;
    }
}

#[cfg(test)]
impl Clock for ManualClock {
    fn now(&self) -> Instant {
        *self.0.lock().unwrap()
    }
}
