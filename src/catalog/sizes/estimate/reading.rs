//! The weights of the scopes that read, copy or trim.

use super::Estimate;
use crate::catalog::sizes::size::NameHash;
use crate::catalog::{Scope, Weight};
use crate::stream::cost::{BYTES_PER_UNIT, Handling};
use crate::stream::{Id, Span};

/// Passing this many entries takes about as long as delivering one.
const PASSED_PER_UNIT: u64 = 10;

impl Estimate {
    /// The larger of the averages of the measured entries and the added ones.
    pub fn bytes_per_entry(&self) -> u64 {
        let measured = self.measured.entry_bytes / self.measured.length.max(1);
        measured.max(self.bytes_added / self.entries_added.max(1))
    }

    /// A claim can count consumers and orphans, but gets no more payloads than the stream has.
    fn units_of(&self, entries: u64) -> u64 {
        let entries = entries.min(self.length());
        entries.saturating_mul(self.bytes_per_entry()) / BYTES_PER_UNIT
    }

    fn with_payloads(&self, entries: Weight) -> Weight {
        entries.map(|entries| entries.saturating_add(self.units_of(entries)))
    }

    fn entries_within(&self, ids: Span) -> Weight {
        let (span, length) = (self.measured.span, self.measured.length);
        if ids == Span::ALL || self.arriving.is_some() {
            return Weight {
                likely: length,
                at_most: self.length(),
            };
        }
        let is_outside = ids.first >= span.last || ids.last <= span.first;
        Weight {
            likely: span.share(length, ids),
            at_most: if is_outside {
                1 + self.entries_added
            } else {
                self.length()
            },
        }
    }

    fn seeking_back(&self, start: Id) -> Weight {
        let is_before_first = start < self.measured.span.first;
        Weight {
            likely: u64::from(is_before_first) * self.measured.length / PASSED_PER_UNIT,
            at_most: self.length() / PASSED_PER_UNIT,
        }
    }

    fn unread(&self, name: NameHash) -> Weight {
        let traffic = self.groups.get(&name);
        let is_moved = self.groups_created > 0
            || self.arriving.is_some()
            || traffic.is_some_and(|traffic| traffic.is_repositioned);
        // A blocked reader also meets the backlog that a later `XGROUP SETID` makes.
        let at_most = self.length();
        let likely = self
            .measured
            .group(name)
            .filter(|_| !is_moved)
            .map_or(0, |group| group.unread);
        Weight { likely, at_most }
    }

    pub(super) fn weight_of_reading(&self, scope: Scope) -> Weight {
        let up_to = |weight: Weight, count: u64| weight.map(|items| items.min(count));
        let consumers = |count| Weight {
            likely: count,
            at_most: count,
        };
        match scope {
            Scope::Consumers(group) => consumers(
                self.measured
                    .group(NameHash::of(group))
                    .map_or(0, |group| group.consumers),
            ),
            Scope::Pending {
                group,
                consumer,
                count,
                handling,
                ids,
            } => {
                let mut held = match consumer.filter(|_| handling != Handling::Search) {
                    Some(consumer) => self.weight(Scope::Consumer { group, consumer }),
                    None => self.weight(Scope::Group(group)),
                };
                // Nothing is known of how the pending IDs are spread.
                if ids.first > Id::new(0, 1) || ids.last < Id::MAX {
                    held.likely = 0;
                }
                match handling {
                    Handling::Claim => self.with_payloads(up_to(held, count)),
                    _ => up_to(held, count),
                }
            }
            Scope::Entries { ids, count } => {
                self.with_payloads(up_to(self.entries_within(ids), count))
            }
            Scope::SeekBack(start) => self.seeking_back(start),
            Scope::Unread { group, count } => {
                self.with_payloads(up_to(self.unread(NameHash::of(group)), count))
            }
            Scope::Trimmed {
                ids,
                kept,
                handling,
            } => {
                let entries = self
                    .entries_within(ids)
                    .map(|entries| entries.saturating_sub(kept));
                match handling {
                    Handling::FreeOneByOne => self.with_payloads(entries),
                    _ => entries.map(|entries| self.units_of(entries)),
                }
            }
            Scope::Everything {
                handling: Handling::List,
                count,
            } => {
                let listed = self
                    .measured
                    .groups
                    .iter()
                    .map(|group| group.consumers)
                    .sum::<u64>();
                let pending = up_to(
                    self.weight(Scope::Key),
                    count.saturating_mul(listed + self.most_groups()),
                );
                pending
                    .plus(consumers(listed))
                    .plus(self.weight(Scope::Entries {
                        ids: Span::ALL,
                        count,
                    }))
            }
            Scope::Everything { .. } => self.weight(Scope::Key),
            Scope::Key | Scope::Group(_) | Scope::Consumer { .. } => Weight::default(),
        }
    }
}
