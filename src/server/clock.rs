//! The real clock. Nothing else in the module reads it.

use crate::base::clock::Clock;
use std::time::Instant;

pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Instant {
        Instant::now()
    }
}
