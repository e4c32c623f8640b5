//! When a policy's sweep goes back to the start of the pending list.

use crate::stream::Walk;
use std::time::{Duration, Instant};

/// The shortest rest between two passes over a pending list.
const PERIOD: Duration = Duration::from_millis(1700);
/// A long list rests this many times as long as searching it took.
const REST_FACTOR: u32 = 20;

pub struct SweepPass {
    pub walk: Walk,
    /// The time spent on pages that had nothing to dead-letter.
    search_cost: Duration,
    first_find: Option<Instant>,
}

impl SweepPass {
    pub fn new() -> Self {
        Self {
            walk: Walk::everything(),
            search_cost: Duration::ZERO,
            first_find: None,
        }
    }

    fn period(&self) -> Duration {
        PERIOD.max(self.search_cost * REST_FACTOR)
    }

    /// Answers how long to rest before the pass that this begins.
    pub fn restart(&mut self) -> Duration {
        let rest = self.period();
        self.walk.rewind();
        (self.search_cost, self.first_find) = (Duration::ZERO, None);
        rest
    }

    pub fn found_nothing(&mut self, cost: Duration) {
        self.search_cost += cost;
    }

    /// While entries fail faster than they can be moved, a pass never ends, and an older entry
    /// that fails behind it would wait for ever. So a pass that keeps finding work starts over.
    pub fn found_work(&mut self, now: Instant) {
        if now - *self.first_find.get_or_insert(now) >= self.period() {
            self.restart();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::clock::{Clock, ManualClock};

    #[test]
    fn a_costly_search_lengthens_only_the_next_rest() {
        let mut pass = SweepPass::new();
        pass.found_nothing(Duration::from_secs(1));
        pass.found_nothing(Duration::from_secs(2));
        assert_eq!(
            [pass.restart(), pass.restart()],
            [Duration::from_secs(60), PERIOD]
        );
    }

    #[test]
    fn a_pass_that_keeps_finding_work_starts_over_after_one_period() {
        let (mut pass, start) = (SweepPass::new(), ManualClock::new().now());
        pass.walk = Walk::default();
        for (later, has_started_over) in
            [(Duration::ZERO, false), (PERIOD / 2, false), (PERIOD, true)]
        {
            pass.found_work(start + later);
            assert_eq!(!pass.walk.is_over(), has_started_over);
        }
    }
}
