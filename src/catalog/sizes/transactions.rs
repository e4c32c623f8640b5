//! Whether a transaction may be open. The filter sees a command when it is queued, so a
//! measurement between then and its `EXEC` does not include it.

use std::time::{Duration, Instant};

/// A transaction that stays open this long is taken to have lost its connection.
pub const LONGEST_TRANSACTION: Duration = Duration::from_secs(10);

pub struct Transactions {
    open: u64,
    /// The fewest transactions that were open at any moment of this period.
    fewest_open: u64,
    period_began: Instant,
    /// The period of the latest `MULTI`.
    last_begun: Option<u32>,
    /// Rises by one every [`LONGEST_TRANSACTION`]. The filter uses it as a clock, because it costs
    /// nothing to read.
    pub period: u32,
}

impl Transactions {
    pub fn new(now: Instant) -> Self {
        Self {
            open: 0,
            fewest_open: 0,
            period_began: now,
            last_begun: None,
            period: 0,
        }
    }

    pub fn begin(&mut self) {
        self.open += 1;
        self.last_begun = Some(self.period);
    }

    /// False if none was counted as open. Then some `EXEC` or `DISCARD` came outside a transaction,
    /// and the count may have been too low since.
    pub fn end(&mut self) -> bool {
        let was_open = self.any_is_open();
        self.open = self.open.saturating_sub(1);
        self.fewest_open = self.fewest_open.min(self.open);
        was_open
    }

    pub fn any_began_lately(&self) -> bool {
        self.last_begun
            .is_some_and(|period| self.period - period < 2)
    }

    pub fn any_is_open(&self) -> bool {
        self.open > 0
    }

    /// Whether a command that was seen in `period` may still be queued.
    pub fn may_hold_command_of(&self, period: u32) -> bool {
        self.any_is_open() && self.period - period < 2
    }

    pub fn forget_abandoned(&mut self, now: Instant) {
        if now - self.period_began >= LONGEST_TRANSACTION {
            self.open -= self.fewest_open;
            (self.fewest_open, self.period_began) = (self.open, now);
            self.period += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::clock::{Clock, ManualClock};

    #[test]
    fn an_abandoned_transaction_is_forgotten_among_others_that_come_and_go() {
        let start = ManualClock::new().now();
        let mut transactions = Transactions::new(start);
        transactions.begin();
        transactions.forget_abandoned(start + LONGEST_TRANSACTION);
        assert!(transactions.may_hold_command_of(0));
        transactions.begin();
        transactions.end();
        transactions.begin();
        transactions.forget_abandoned(start + LONGEST_TRANSACTION * 2);
        assert!(transactions.any_is_open() && !transactions.may_hold_command_of(0));
        transactions.end();
        assert!(!transactions.any_is_open());
    }
}
