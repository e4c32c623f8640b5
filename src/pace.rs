//! Time limits for one turn, and page sizes and rates that respect them.

use std::time::{Duration, Instant};

/// The moment by which a turn must give the main thread back.
#[derive(Clone, Copy, Debug)]
pub struct Deadline {
    at: Instant,
    /// A remainder shorter than this is not worth the fixed cost of another page.
    margin: Duration,
}

impl Deadline {
    pub fn after(span: Duration) -> Self {
        Self {
            at: Instant::now() + span,
            margin: span / 10,
        }
    }

    pub fn remaining(self) -> Duration {
        self.at.saturating_duration_since(Instant::now())
    }

    pub fn is_due(self) -> bool {
        self.remaining() <= self.margin
    }
}

/// Sizes pages from the measured cost of the previous ones.
#[derive(Clone, Debug, Default)]
pub struct Pacer {
    nanos_per_item: Option<u64>,
}

impl Pacer {
    /// Small, because nothing is known yet about the cost of an item.
    const FIRST_PAGE: usize = 32;

    pub fn page_size(&self, deadline: Deadline, largest: usize) -> usize {
        let fitting = self.nanos_per_item.map_or(Self::FIRST_PAGE, |cost| {
            // A turn whose fixed costs have used up a very short slice must still get somewhere.
            (deadline.remaining().max(deadline.margin * 2).as_nanos() / u128::from(cost.max(1)))
                as usize
        });
        fitting.min(largest).max(1)
    }

    /// A higher cost is believed at once, a lower one by halves.
    pub fn record(&mut self, items: usize, since: Instant) {
        let cost = since.elapsed().as_nanos() as u64 / items.max(1) as u64;
        let smoothed = self.nanos_per_item.map_or(cost, |old| old.midpoint(cost));
        self.nanos_per_item = Some(cost.max(smoothed));
    }
}

/// A token bucket for `RATE`.
#[derive(Clone, Debug)]
pub struct Throttle {
    per_second: f64,
    capacity: f64,
    tokens: f64,
    refilled: Instant,
}

impl Throttle {
    /// At most `burst` worth of unused allowance is saved up.
    pub fn new(per_second: u64, burst: Duration) -> Self {
        let per_second = per_second as f64;
        let capacity = (per_second * burst.as_secs_f64()).max(1.0);
        Self {
            per_second,
            capacity,
            tokens: capacity,
            refilled: Instant::now(),
        }
    }

    pub fn allowance(&mut self) -> u64 {
        let now = Instant::now();
        let earned = (now - self.refilled).as_secs_f64() * self.per_second;
        self.tokens = (self.tokens + earned).min(self.capacity);
        self.refilled = now;
        self.tokens as u64
    }

    pub fn spend(&mut self, items: u64) {
        self.tokens -= items as f64;
    }

    /// How long until it is worth waking up: half a bucket, and at least one item.
    pub fn wait(&self) -> Duration {
        let missing = (self.capacity / 2.0).max(1.0) - self.tokens;
        Duration::from_secs_f64(missing.max(0.0) / self.per_second)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn costly_items_shrink_the_page_to_one() {
        let deadline = Deadline::after(Duration::from_secs(1));
        let mut pacer = Pacer::default();
        assert_eq!(pacer.page_size(deadline, 500), Pacer::FIRST_PAGE);
        pacer.record(1, Instant::now() - Duration::from_secs(2));
        assert_eq!(pacer.page_size(deadline, 500), 1);
    }

    #[test]
    fn a_throttle_saves_up_no_more_than_its_burst() {
        let mut throttle = Throttle::new(100, Duration::from_millis(100));
        throttle.refilled -= Duration::from_secs(5);
        assert_eq!(throttle.allowance(), 10);
        throttle.spend(10);
        assert_eq!(throttle.wait(), Duration::from_millis(50));
    }
}
