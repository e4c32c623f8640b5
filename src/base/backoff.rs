//! The wait before another attempt at an entry.

use super::id::Id;
use foldhash::quality::FixedState;
use std::hash::BuildHasher;

const MOST_DOUBLINGS: u64 = 63;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backoff {
    pub first_ms: u64,
    pub max_ms: u64,
}

impl Backoff {
    /// It doubles with each delivery, and has up to a tenth of jitter on top. The jitter is fixed
    /// for each delivery: drawn anew at each look, its smallest value would always win.
    pub fn wait_ms(self, id: Id, deliveries: u64) -> u64 {
        let wait = self.least_ms(deliveries);
        wait.saturating_add(FixedState::default().hash_one((id, deliveries)) % (wait / 10 + 1))
    }

    fn least_ms(self, deliveries: u64) -> u64 {
        let doublings = deliveries.saturating_sub(1).min(MOST_DOUBLINGS);
        self.first_ms
            .saturating_mul(1 << doublings)
            .min(self.max_ms)
    }

    /// The sum of the first so many waits, without their jitter.
    pub fn total_ms(self, waits: u64) -> u64 {
        let at_the_limit = waits
            .saturating_sub(MOST_DOUBLINGS)
            .saturating_mul(self.max_ms);
        (1..=waits.min(MOST_DOUBLINGS))
            .map(|deliveries| self.least_ms(deliveries))
            .fold(at_the_limit, u64::saturating_add)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_doubles_up_to_its_limit_with_at_most_a_tenth_on_top() {
        for (deliveries, delay) in [
            (0, 1000),
            (1, 1000),
            (2, 2000),
            (4, 8000),
            (5, 9000),
            (u64::MAX, 9000),
        ] {
            let waits: Vec<_> = (0..200)
                .map(|seq| {
                    Backoff {
                        first_ms: 1000,
                        max_ms: 9000,
                    }
                    .wait_ms(Id::new(1, seq), deliveries)
                })
                .collect();
            assert!(
                waits
                    .iter()
                    .all(|wait| (delay..=delay + delay / 10).contains(wait))
            );
            assert!(waits.iter().any(|&wait| wait != waits[0]));
        }
    }
}
