//! The rules of a policy that decide what a reader gets, and their stored form.

use super::LONGEST_WAIT_MS;
use super::limits::{Limits, MAX_PENDING};
use crate::base::backoff::Backoff;
use crate::base::error::{Result, refuse};
use crate::base::settings;
use crate::base::value::Bytes;
use crate::stored::{Fields, Version};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retry {
    pub lease_ms: u64,
    pub backoff: Option<Backoff>,
    /// With `BACKLOG SKIP`: an entry last delivered by this Unix time is left alone.
    pub backlog_until_ms: Option<u64>,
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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
    pub pause: Pause,
}

impl DeliveryRules {
    /// Whether the module has to serve the group's reads.
    pub fn serve_reads(&self) -> bool {
        self.retry.is_some() || self.hold_back()
    }

    /// Whether a reader may get fewer new entries than there are.
    pub fn hold_back(&self) -> bool {
        !self.limits.is_empty() || self.pause == Pause::Delivery
    }

    pub fn redeliver(&self) -> bool {
        self.retry.is_some() && self.pause == Pause::None
    }

    /// Whether a delivery of a pending entry must leave its count as it is.
    pub fn spare_attempts(&self) -> bool {
        self.retry.is_some() && self.pause != Pause::None
    }

    /// The queue for a pending entry that a client's trim removes.
    pub fn queue_for_trimmed(&self) -> Option<&DeadLetterRule> {
        self.dead_letters.as_ref().filter(|_| self.retry.is_some())
    }

    pub fn max_pending(&self) -> Option<u64> {
        self.limits.get(&MAX_PENDING)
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

    pub fn store(&self, fields: &mut Fields) {
        if let Some(rule) = &self.dead_letters {
            fields.put("dlq", &rule.queue[..]);
            fields.put_number("max-deliveries", rule.max_deliveries);
            fields.put_number("idle", rule.idle_ms);
            fields.put_flag("orphans", rule.orphans);
            fields.put_number("rate", rule.rate);
        }
        if let Some(retry) = self.retry {
            fields.put_number("retry", retry.lease_ms);
            fields.put_number(
                "backoff-first",
                retry.backoff.map(|backoff| backoff.first_ms),
            );
            fields.put_number("backoff-max", retry.backoff.map(|backoff| backoff.max_ms));
            fields.put_number("backlog-until", retry.backlog_until_ms);
        }
        self.limits.store(fields);
        self.pause.store(fields);
        if self.serve_reads() || self.pause != Pause::None {
            fields.require_version(Version(2));
        }
    }

    fn load_dead_letters(fields: &Fields, needs_idle: bool) -> Result<Option<DeadLetterRule>> {
        let rule = |queue: &[u8]| {
            Ok(DeadLetterRule {
                queue: queue.to_vec(),
                max_deliveries: fields.positive("max-deliveries")?,
                idle_ms: match needs_idle {
                    true => Some(fields.number("idle")?),
                    false => fields.optional_number("idle")?,
                },
                orphans: fields.flag("orphans")?,
                rate: fields.optional_positive("rate")?,
            })
        };
        fields.optional("dlq").map(rule).transpose()
    }

    pub(super) fn load_v1(fields: &Fields) -> Result<Self> {
        Ok(Self {
            dead_letters: Self::load_dead_letters(fields, true)?,
            ..Self::default()
        })
    }

    pub(super) fn load_v2(fields: &Fields) -> Result<Self> {
        let wait = |name| fields.bounded(name, 0..=LONGEST_WAIT_MS);
        let backoff = match (wait("backoff-first")?, wait("backoff-max")?) {
            (None, None) => None,
            (Some(first_ms), Some(max_ms)) => Some(Backoff { first_ms, max_ms }),
            _ => refuse!("it has only one of the fields backoff-first and backoff-max"),
        };
        let backlog_until_ms = fields.optional_number("backlog-until")?;
        let lease_ms = fields.bounded("retry", 1..=LONGEST_WAIT_MS)?;

        Ok(Self {
            retry: lease_ms.map(|lease_ms| Retry {
                lease_ms,
                backoff,
                backlog_until_ms,
            }),
            dead_letters: Self::load_dead_letters(fields, lease_ms.is_none())?,
            limits: Limits::load(fields)?,
            pause: Pause::load(fields)?,
        })
    }
}
