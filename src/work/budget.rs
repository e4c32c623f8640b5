//! Holds background work to `cpu-percent` of the main thread.

use std::time::{Duration, Instant};

/// The shortest pause that the server's timers give.
const TIMER_GRAIN: Duration = Duration::from_micros(1100);

/// When the next tick should come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wake {
    /// After one round of clients' commands, without sleeping.
    Promptly,
    After(Duration),
    /// The server's cron is soon enough.
    Idle,
}

/// A balance of time. It grows by `cpu-percent` of the time that passes, and work is subtracted
/// from it. Whenever it is positive a tick runs a whole slice, because short slices waste their
/// fixed cost.
#[derive(Debug)]
pub struct Budget {
    balance_ns: i64,
    settled: Instant,
}

impl Budget {
    pub fn new(now: Instant) -> Self {
        Self {
            balance_ns: 0,
            settled: now,
        }
    }

    /// When the balance was last updated. It also serves as a due time that has always passed.
    pub fn settled(&self) -> Instant {
        self.settled
    }

    fn share_of(span: Duration, percent: u64) -> i64 {
        i64::try_from(span.as_nanos() * u128::from(percent) / 100).unwrap_or(i64::MAX)
    }

    /// Accounts for the time up to `now`, of which `worked` went to a tick.
    pub fn settle(&mut self, now: Instant, worked: Duration, percent: u64) {
        let earned = Self::share_of(now - self.settled, percent);
        let balance = self.balance_ns.saturating_add(earned) - Self::share_of(worked, 100);
        // Idle time is not saved up beyond one timer pause, so there are no bursts.
        self.balance_ns = balance.min(Self::share_of(TIMER_GRAIN, percent));
        self.settled = now;
    }

    /// How long until the balance is positive again.
    pub fn rest(&self, percent: u64) -> Duration {
        Duration::from_nanos(self.balance_ns.min(0).unsigned_abs() * 100 / percent)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::clock::{Clock, ManualClock};

    /// The share of a simulated second that 500 us slices get.
    fn share(percent: u64) -> f64 {
        let (start, slice) = (ManualClock::new().now(), Duration::from_micros(500));
        let (mut now, mut worked, mut budget) = (start, Duration::ZERO, Budget::new(start));
        while now - start < Duration::from_secs(1) {
            budget.settle(now, Duration::ZERO, percent);
            if budget.rest(percent).is_zero() {
                now += slice;
                worked += slice;
                budget.settle(now, slice, percent);
            }
            now += match budget.rest(percent) {
                Duration::ZERO => Duration::from_micros(10),
                rest => Duration::from_micros(1070) * (rest.as_millis() as u32).max(1),
            };
        }
        worked.as_secs_f64() * 100.0
    }

    #[test]
    fn work_gets_close_to_its_share_and_no_more() {
        for percent in [1, 10, 30, 50, 90] {
            let (got, wanted) = (share(percent), percent as f64);
            assert!(
                got <= wanted + 0.2 && got >= wanted * 0.85,
                "{got} of {wanted}"
            );
        }
    }
}
