//! How long a command that has a stand-in would hold the server, judged from the stream itself.

use crate::base::settings::{GUARD_REFUSE_MS, GUARD_THRESHOLD};
use crate::base::text::size;
use crate::catalog::Scope;
use crate::stream::cost::{self, Amount};
use crate::stream::{Groups, Stream};
use std::fmt;

#[derive(Clone, Copy, Default)]
pub struct Stall {
    amount: Amount,
    unlisted_groups: u64,
    pub weight: u64,
    pub ns: u64,
}

impl Stall {
    /// `None` wherever the native command would answer an error, or find nothing.
    pub fn of(stream: Stream, scope: Scope) -> Option<Self> {
        let length = stream.find().ok()??.length;
        let pending = |pending, consumers| Amount {
            pending,
            consumers,
            ..Amount::default()
        };
        let amount = match scope {
            Scope::Key => match stream.listable_groups().ok()? {
                Groups::Listed(groups) => stream.contents(length, &groups),
                Groups::TooMany(groups) => return Some(Self::of_unlisted(groups)),
            },
            Scope::Group(group) => {
                let size = stream.group(group).full_size().ok()??;
                pending(size.pending, size.consumers.unwrap_or(0))
            }
            Scope::Consumer { group, consumer } => {
                let held = held_by(stream, group, consumer)?;
                pending(held, u64::from(held > 0))
            }
            Scope::Pending {
                group,
                consumer: Some(consumer),
                ..
            } => pending(held_by(stream, group, consumer)?, 0),
            Scope::Pending { group, .. } => pending(stream.group(group).size().ok()??.pending, 0),
            _ => return None,
        };
        Some(Self {
            amount,
            unlisted_groups: 0,
            weight: amount.weight(),
            ns: cost::costs_on(stream.host).ns(scope.handling(), amount),
        })
    }

    fn of_unlisted(groups: u64) -> Self {
        Self {
            amount: Amount::default(),
            unlisted_groups: groups,
            weight: GUARD_THRESHOLD.get(),
            ns: cost::free_groups_ns(groups),
        }
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            amount: self.amount.plus(other.amount),
            unlisted_groups: self.unlisted_groups + other.unlisted_groups,
            weight: self.weight + other.weight,
            ns: self.ns + other.ns,
        }
    }

    pub fn is_dangerous(self) -> bool {
        self.weight >= GUARD_THRESHOLD.get()
    }

    /// Whether `guard-refuse-ms` forbids it.
    pub fn is_over_limit(self) -> bool {
        self.ms() >= GUARD_REFUSE_MS.get()
    }

    fn ms(self) -> u64 {
        cost::to_ms(self.ns).max(1)
    }
}

impl fmt::Display for Stall {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Amount {
            pending,
            consumers,
            bytes,
            idempotent_ids,
            ..
        } = self.amount;
        let causes = [
            (pending > 0).then(|| format!("{pending} pending entries")),
            (consumers > 1).then(|| format!("{consumers} consumers")),
            (idempotent_ids > 0).then(|| format!("{idempotent_ids} IDs of XADD with IDMP")),
            (self.amount.units() * 10 > self.weight)
                .then(|| format!("{} of payloads", size(bytes))),
            (self.unlisted_groups > 0).then(|| {
                format!(
                    "{} groups, whose pending entries were not counted",
                    self.unlisted_groups
                )
            }),
        ];
        let causes: Vec<_> = causes.into_iter().flatten().collect();
        write!(
            out,
            "{}, an estimated stall of {} ms",
            causes.join(" and "),
            self.ms()
        )
    }
}

fn held_by(stream: Stream, group: &[u8], consumer: &[u8]) -> Option<u64> {
    let group = stream.group(group);
    let size = group
        .size()
        .ok()?
        .filter(|size| size.pending + 1 >= GUARD_THRESHOLD.get())?;
    group.held_by(consumer, size).ok()
}
