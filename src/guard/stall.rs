//! How long a native command would hold the server, judged from the stream itself.

use crate::base::settings::{GUARD_REFUSE_MS, GUARD_THRESHOLD};
use crate::base::text::size;
use crate::catalog::Scope;
use crate::host::Direction;
use crate::stream::cost::{self, Amount, BYTES_PER_UNIT, Costs, Handling};
use crate::stream::{Groups, Span, Stream};
use std::fmt;

/// Beyond this many, entries in a range are estimated and not counted.
const MOST_COUNTED: u64 = 20_000;
/// A listing of pending entries is short if it does not even fill a page of this size.
const PROBED_PENDING: u64 = 128;

#[derive(Clone, Copy, Default)]
pub struct Stall {
    amount: Amount,
    unlisted_groups: u64,
    pub weight: u64,
    ns: u64,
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
        let (handling, amount) = match scope {
            Scope::Lifetime | Scope::Unread { .. } | Scope::SeekBack { .. } => return None,
            Scope::Key => return Self::of_everything(stream, Handling::Free, u64::MAX),
            Scope::Everything { count, handling } => {
                return Self::of_everything(stream, handling, count);
            }
            Scope::Group(group) => {
                let size = stream.group(group).full_size().ok()??;
                (
                    Handling::DestroyGroup,
                    pending(size.pending, size.consumers.unwrap_or(0)),
                )
            }
            Scope::Consumer { group, consumer } => {
                let held = held_by(stream, group, consumer)?;
                (Handling::DeleteConsumer, pending(held, u64::from(held > 0)))
            }
            Scope::Consumers(group) => (
                Handling::List,
                pending(0, stream.group(group).full_size().ok()??.consumers?),
            ),
            Scope::Pending {
                group,
                consumer,
                ids,
                count,
                handling,
            } => {
                let all = match consumer.filter(|_| handling != Handling::Search) {
                    Some(consumer) => held_by(stream, group, consumer)?,
                    None => stream.group(group).size().ok()??.pending,
                };
                let probed = stream
                    .group(group)
                    .peek(ids.ids(), PROBED_PENDING as usize, consumer, |rows| {
                        rows.len() as u64
                    })
                    .ok()?;
                let rows = if probed < PROBED_PENDING { probed } else { all }.min(count);
                let bytes = if handling == Handling::Claim {
                    bytes_of(stream, rows.min(length))
                } else {
                    0
                };
                (
                    handling,
                    Amount {
                        bytes,
                        ..pending(rows, 0)
                    },
                )
            }
            Scope::Entries { ids, count } => (
                Handling::List,
                entries(stream, entries_within(stream, ids, count)),
            ),
            Scope::Trimmed {
                ids,
                kept,
                handling,
            } => (
                handling,
                entries(
                    stream,
                    entries_within(stream, ids, length.saturating_sub(kept)),
                ),
            ),
        };
        Some(Self::new(stream, handling, amount))
    }

    fn new(stream: Stream, handling: Handling, mut amount: Amount) -> Self {
        let ns = Costs::of(stream.host).ns(handling, amount);
        // The others handle entries by the node.
        if !matches!(handling, Handling::List | Handling::FreeOneByOne) {
            amount.entries = 0;
        }
        Self {
            amount,
            unlisted_groups: 0,
            weight: amount.pending + amount.consumers + amount.entries + amount.units(),
            ns,
        }
    }

    pub fn of_passing(entries: u64, fields_each: u64) -> Self {
        Self {
            amount: Amount {
                entries,
                ..Amount::default()
            },
            unlisted_groups: 0,
            weight: cost::passing_weight(entries, fields_each),
            ns: cost::passing_ns(entries, fields_each),
        }
    }

    fn of_everything(stream: Stream, handling: Handling, count: u64) -> Option<Self> {
        let groups = match stream.listable_groups().ok()? {
            Groups::Listed(groups) => groups,
            Groups::TooMany(groups) => {
                let (weight, ns) = (GUARD_THRESHOLD.get(), cost::free_groups_ns(groups));
                return Some(Self {
                    amount: Amount::default(),
                    unlisted_groups: groups,
                    weight,
                    ns,
                });
            }
        };
        let length = stream.require().ok()?.length;
        let mut amount = Amount::of_stream(length, stream.entry_bytes(length, &groups), &groups);
        if handling == Handling::List {
            // `XINFO STREAM FULL` shows a pending entry under its group and under its consumer.
            let shown = groups.iter().map(|info| {
                info.pending.min(count) + info.pending.min(count.saturating_mul(info.consumers))
            });
            let entries = length.min(count);
            amount = Amount {
                pending: shown.sum(),
                entries,
                bytes: amount.bytes / length.max(1) * entries,
                ..amount
            };
        }
        Some(Self::new(stream, handling, amount))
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

    /// Whether the command may run although it cannot be made safe.
    pub fn is_bearable(self) -> bool {
        !self.is_dangerous() || self.ms() < GUARD_REFUSE_MS.get()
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
            entries,
            bytes,
        } = self.amount;
        let causes = [
            (pending > 0).then(|| format!("{pending} pending entries")),
            (consumers > 1).then(|| format!("{consumers} consumers")),
            (entries > 0).then(|| format!("{entries} entries")),
            (bytes / BYTES_PER_UNIT * 10 > self.weight)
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

fn entries_within(stream: Stream, ids: Span, most: u64) -> u64 {
    let (Some(span), Ok(found)) = (stream.span(), stream.require()) else {
        return 0;
    };
    if ids.first <= span.first && ids.last >= span.last {
        return found.length.min(most);
    }
    let counted = stream.count_up_to(ids.ids(), Direction::OldestFirst, most.min(MOST_COUNTED));
    match counted.is_all {
        true => counted.count,
        false => span.share(found.length, ids).max(counted.count).min(most),
    }
}

fn entries(stream: Stream, entries: u64) -> Amount {
    Amount {
        entries,
        bytes: bytes_of(stream, entries),
        ..Amount::default()
    }
}

/// Of this many average entries.
pub fn bytes_of(stream: Stream, entries: u64) -> u64 {
    match (stream.listable_groups(), stream.require()) {
        (Ok(Groups::Listed(groups)), Ok(found)) => {
            stream.entry_bytes(found.length, &groups) / found.length.max(1) * entries
        }
        _ => 0,
    }
}
