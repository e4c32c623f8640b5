//! The rules of a policy that decide what a reader gets.

use super::limits::{self, Limits, MAX_PENDING};
use crate::base::backoff::Backoff;
use crate::base::error::Result;
use crate::base::settings;
use crate::base::value::Bytes;
use crate::stored::Fields;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retry {
    pub lease_ms: u64,
    pub backoff: Option<Backoff>,
    /// With `BACKLOG SKIP`: an entry last delivered by this Unix time is left alone.
    pub backlog_until_ms: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BreakerRule {
    pub failures: u64,
    pub cooldown_ms: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OrderRule {
    pub field: Bytes,
    /// The most entries that wait for their turn.
    pub hold: u64,
}

impl OrderRule {
    pub const MOST_HELD: u64 = 1_000_000;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeadLetterRule {
    pub queue: Bytes,
    pub max_deliveries: u64,
    /// `None` only beside a `RETRY` rule.
    pub idle_ms: Option<u64>,
    pub orphans: bool,
    pub rate: Option<u64>,
}

impl DeadLetterRule {
    /// The policy's `RATE`, or the default. There always is a rate, so that an outage downstream
    /// cannot move a whole stream to the queue unnoticed.
    pub fn effective_rate(&self) -> u64 {
        self.rate.unwrap_or_else(|| settings::POLICY_DLQ_RATE.get())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pause {
    #[default]
    None,
    /// The policy writes nothing and redelivers nothing.
    Policy,
    /// Readers get no new entries either.
    Delivery,
}

impl Pause {
    pub(super) fn store(self, fields: &mut Fields) {
        if self != Pause::None {
            fields.put_flag("paused", true);
            fields.put_flag("delivery-paused", self == Pause::Delivery);
        }
    }

    pub(super) fn load(fields: &Fields) -> Result<Self> {
        let is_set = |name| fields.bounded(name, 0..=1).map(|flag| flag == Some(1));
        Ok(match (is_set("paused")?, is_set("delivery-paused")?) {
            (false, _) => Pause::None,
            (true, false) => Pause::Policy,
            (true, true) => Pause::Delivery,
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeliveryRules {
    pub retry: Option<Retry>,
    pub dead_letters: Option<DeadLetterRule>,
    pub limits: Limits,
    pub breaker: Option<BreakerRule>,
    pub disconnect_ms: Option<u64>,
    pub max_backlog: Option<u64>,
    pub recreate: bool,
    pub order: Option<OrderRule>,
    pub pause: Pause,
}

impl DeliveryRules {
    /// Of the rules that need no other, and for which the module serves reads.
    pub fn keywords() -> impl Iterator<Item = &'static str> {
        ["RETRY"]
            .into_iter()
            .chain(limits::keywords())
            .chain(["MAXBACKLOG", "RECREATE"])
    }

    pub fn keep_order(&self) -> bool {
        self.order.is_some()
    }

    pub fn bound_backlog(&self) -> bool {
        self.max_backlog.is_some()
    }

    /// Whether the module has to serve the group's reads.
    pub fn serve_reads(&self) -> bool {
        self.retry.is_some() || self.hold_back() || self.bound_backlog() || self.recreate
    }

    /// Whether a reader may get fewer new entries than there are.
    pub fn hold_back(&self) -> bool {
        !self.limits.is_empty() || self.pause == Pause::Delivery || self.keep_order()
    }

    pub fn redeliver(&self) -> bool {
        self.retry.is_some() && self.pause == Pause::None
    }

    /// Whether a delivery of a pending entry may have to leave its count as it is.
    pub fn may_spare_attempts(&self) -> bool {
        self.retry.is_some() && (self.pause != Pause::None || self.breaker.is_some())
    }

    /// How long an entry that always fails takes to reach the queue, at the least.
    pub fn gives_up_after_ms(&self) -> Option<u64> {
        let (retry, rule) = self.retry.zip(self.dead_letters.as_ref())?;
        let retries = rule.max_deliveries - 1;
        let total_ms = (retry.lease_ms.saturating_mul(retries))
            .saturating_add(retry.backoff.map_or(0, |backoff| backoff.total_ms(retries)))
            .saturating_add(retry.lease_ms.max(rule.idle_ms.unwrap_or(0)));
        Some(total_ms.min(i64::MAX as u64))
    }

    /// The queue for a pending entry that a client's trim removes.
    pub fn queue_for_trimmed(&self) -> Option<&DeadLetterRule> {
        self.dead_letters.as_ref().filter(|_| self.retry.is_some())
    }

    pub fn max_pending(&self) -> Option<u64> {
        self.limits.get(&MAX_PENDING)
    }

    /// The same, unless it is 1. That one is there for the order, which a breaker must keep.
    pub fn cap_for_load(&self) -> Option<u64> {
        self.max_pending().filter(|&cap| cap > 1)
    }

    pub fn max_deliveries(&self) -> Option<u64> {
        Some(self.dead_letters.as_ref()?.max_deliveries)
    }

    /// Whether the next delivery of an entry with this count is the last that `RETRY` allows.
    pub fn is_last_attempt(&self, deliveries: u64) -> bool {
        self.retry.is_some()
            && self
                .max_deliveries()
                .is_some_and(|most| deliveries + 1 >= most)
    }
}
