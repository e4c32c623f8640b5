//! Time limits for one turn, and page sizes and rates that respect them.

use super::clock::Clock;
use super::settings;
use std::time::{Duration, Instant};

/// The moment by which a turn must give the main thread back.
#[derive(Clone, Copy)]
pub struct Deadline {
    clock: &'static dyn Clock,
    at: Instant,
    /// With less time than this left, the deadline counts as due: another page is not worth its
    /// fixed cost.
    margin: Duration,
}

impl Deadline {
    pub fn after(clock: &'static dyn Clock, span: Duration) -> Self {
        Self {
            clock,
            at: clock.now() + span,
            margin: span / 5,
        }
    }

    /// Extends the deadline to `span` from now, up to one slice. A page that has just spent `span`
    /// on its fixed cost then gets as long again for its items, and does not pay that cost for only
    /// a few.
    pub fn at_least(self, span: Duration) -> Self {
        let span = span.min(settings::slice());

        if span > self.remaining() {
            Self::after(self.clock, span)
        } else {
            self
        }
    }

    pub fn remaining(self) -> Duration {
        self.at.saturating_duration_since(self.clock.now())
    }

    pub fn is_due(self) -> bool {
        self.remaining() <= self.margin
    }

    /// Whether the deadline is so far past that a page should stop halfway. Stopping wastes the
    /// rows that were already read.
    pub fn is_overrun(self) -> bool {
        self.clock.now() > self.at + self.margin
    }
}

/// Sizes pages from the measured cost of the previous ones.
#[derive(Clone, Debug, Default)]
pub struct Pacer {
    /// The time and the items of past pages. Both halve with each new page, so recent pages count
    /// most. Adding up, not averaging, keeps a short page's fixed cost from shrinking the next
    /// page.
    nanos: f64,
    items: f64,
}

impl Pacer {
    /// The first page is small, because the cost of an item is not known yet.
    const FIRST_PAGE: usize = 32;

    pub fn page_size(&self, deadline: Deadline, largest: usize) -> usize {
        if self.items == 0.0 {
            return Self::FIRST_PAGE.min(largest);
        }
        // A page always gets some time, or with a very short slice the work would never advance.
        let time = deadline.remaining().max(deadline.margin * 2) - deadline.margin / 4;
        ((time.as_nanos() as f64 * self.items / self.nanos) as usize).clamp(1, largest)
    }

    pub fn record(&mut self, items: usize, took: Duration) {
        // After a page longer than two slices, earlier timings are discarded.
        let kept = if took > settings::slice() * 2 {
            0.0
        } else {
            0.5
        };
        self.nanos = self.nanos * kept + took.as_nanos() as f64;
        self.items = self.items * kept + items.max(1) as f64;
    }
}

/// A token bucket for `RATE`.
#[derive(Clone, Debug)]
pub struct Throttle {
    per_second: f64,
    capacity: f64,
    tokens: f64,
    refilled: Option<Instant>,
}

impl Throttle {
    /// Unused allowance is saved for at most the span `burst`.
    pub fn new(per_second: u64, burst: Duration) -> Self {
        let per_second = per_second as f64;
        let capacity = (per_second * burst.as_secs_f64()).max(1.0);
        Self {
            per_second,
            capacity,
            tokens: capacity,
            refilled: None,
        }
    }

    pub fn allowance(&mut self, now: Instant) -> u64 {
        let since = self.refilled.replace(now).unwrap_or(now);
        self.tokens =
            (self.tokens + (now - since).as_secs_f64() * self.per_second).min(self.capacity);
        self.tokens as u64
    }

    pub fn spend(&mut self, items: u64) {
        self.tokens -= items as f64;
    }

    /// How long to sleep until half of the bucket is available, and at least one item.
    pub fn wait(&self) -> Duration {
        let missing = (self.capacity / 2.0).max(1.0) - self.tokens;
        Duration::from_secs_f64(missing.max(0.0) / self.per_second)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::clock::ManualClock;

    #[test]
    fn costly_items_shrink_the_page_to_one() {
        let deadline = Deadline::after(ManualClock::new(), Duration::from_secs(1));
        let mut pacer = Pacer::default();
        assert_eq!(pacer.page_size(deadline, 500), Pacer::FIRST_PAGE);
        pacer.record(1, Duration::from_secs(2));
        assert_eq!(pacer.page_size(deadline, 500), 1);
    }

    #[test]
    fn a_throttle_saves_up_no_more_than_its_burst() {
        let mut throttle = Throttle::new(100, Duration::from_millis(100));
        let start = ManualClock::new().now();
        throttle.allowance(start);
        assert_eq!(throttle.allowance(start + Duration::from_secs(5)), 10);
        throttle.spend(10);
        assert_eq!(throttle.wait(), Duration::from_millis(50));
    }
}
