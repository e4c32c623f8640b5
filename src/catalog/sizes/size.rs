//! A stream's size as it was last measured.

use crate::base::error::Result;
use crate::base::settings::GUARD_THRESHOLD;
use crate::host::{Direction, WorkLimit};
use crate::stream::cost::BYTES_PER_UNIT;
use crate::stream::{Group, GroupInfo, Groups, Id, QUICKLY_LISTED_CONSUMERS, Span, Stream};
use foldhash::fast::FixedState;
use std::hash::{BuildHasher, Hasher};

/// A group with at most this many pending entries is measured without reading who holds them.
pub const FEW_PENDING: u64 = 16;

/// The server's `lag` can be absent or wrong, so up to this many unread entries are counted.
const UNREAD_COUNTED: u64 = 32;
const COUNTED_GROUPS: u64 = 64;

/// A stream with no groups gets a record from this many entries plus KiB.
#[inline]
pub fn least_recorded() -> u64 {
    GUARD_THRESHOLD.get().div_ceil(16)
}

/// Stands for the name of a key, a group or a consumer, which can be megabytes long.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NameHash(pub u64);

impl NameHash {
    #[inline(always)]
    pub fn of(name: &[u8]) -> Self {
        let mut hasher = FixedState::default().build_hasher();
        hasher.write(name);
        Self(hasher.finish())
    }
}

#[derive(Clone, Debug, Default)]
pub struct GroupRecord {
    pub name: NameHash,
    /// Pending entries and consumers.
    pub weight: u64,
    pub consumers: u64,
    /// The entries that it has yet to read: the best guess, and the most.
    pub unread: u64,
    pub most_unread: u64,
    /// The consumers with more than a few entries, and how many.
    pub holders: Vec<(NameHash, u64)>,
    /// A consumer that is not in `holders` has at most this many.
    pub others_hold: u64,
}

impl GroupRecord {
    pub fn held_by(&self, consumer: NameHash) -> Option<u64> {
        let entries = self.holders.iter().filter(|(name, _)| *name == consumer);
        entries.map(|(_, held)| *held).max()
    }
}

/// The size of a stream. If several databases have a stream of this name, each figure is the
/// largest among them.
#[derive(Clone, Debug, Default)]
pub struct Size {
    pub length: u64,
    pub entry_bytes: u64,
    pub idempotent_ids: u64,
    /// Covers the entries.
    pub span: Span,
    /// The earliest, if several databases have such a stream.
    pub expires_at_ms: Option<u64>,
    pub group_count: u64,
    /// In order of `name`. A stream with too many groups to list adds none.
    pub groups: Vec<GroupRecord>,
    pub has_unlisted_groups: bool,
    pub longest_name: usize,
    /// What deleting the key frees, in the database where that is most.
    pub weight: u64,
}

impl Size {
    /// Measures a stream. A dangerous group's consumers are listed if there are at most
    /// `listed_consumers`.
    pub fn measure(stream: Stream, groups: &Groups, listed_consumers: u64) -> Result<Self> {
        let found = stream.require()?;
        let mut size = Self {
            length: found.length,
            expires_at_ms: found
                .expires
                .then(|| stream.host.expires_at_ms(stream.key))
                .flatten(),
            ..Self::default()
        };
        match groups {
            Groups::TooMany(count) => {
                (size.group_count, size.weight, size.has_unlisted_groups) = (*count, *count, true)
            }
            Groups::Listed(groups) => {
                let limit = stream.page_limit();
                for info in groups {
                    size.add_group(stream.group(&info.name), info, limit, listed_consumers)?;
                }
                size.groups.sort_unstable_by_key(|group| group.name);
                size.groups.shrink_to_fit();
                let contents = stream.contents(size.length, groups);
                (size.entry_bytes, size.idempotent_ids) = (contents.bytes, contents.idempotent_ids);
                size.weight = contents.weight();
            }
        }
        size.span = size
            .has_many_entries()
            .then(|| stream.span())
            .flatten()
            .unwrap_or(Span::ALL);
        Ok(size)
    }

    fn has_many_entries(&self) -> bool {
        self.length + self.entry_bytes / BYTES_PER_UNIT + self.idempotent_ids >= least_recorded()
    }

    pub fn needs_a_record(&self) -> bool {
        self.group_count > 0 || self.has_many_entries()
    }

    fn add_group(
        &mut self,
        group: Group,
        info: &GroupInfo,
        limit: WorkLimit,
        listed_consumers: u64,
    ) -> Result<()> {
        let count = |next| {
            group
                .stream
                .count_up_to(next..=Id::MAX, Direction::OldestFirst, UNREAD_COUNTED)
        };
        let counted = info
            .position
            .next()
            .filter(|_| self.group_count < COUNTED_GROUPS && !limit.is_reached())
            .map(count);
        let most_unread = counted
            .filter(|counted| counted.is_all)
            .map_or(self.length, |counted| counted.count);
        let lag = info.lag.filter(|_| info.position != Id::MIN);

        let mut record = GroupRecord {
            name: NameHash::of(&info.name),
            weight: info.weight(),
            consumers: info.consumers,
            unread: lag.unwrap_or(most_unread).min(most_unread),
            most_unread,
            holders: Vec::new(),
            others_hold: info.pending,
        };
        if info.pending > FEW_PENDING && !limit.is_reached() {
            let mut hold = |name: &[u8], entries: u64| {
                if entries > FEW_PENDING {
                    record.holders.push((NameHash::of(name), entries));
                    self.longest_name = self.longest_name.max(name.len());
                }
            };
            let is_dangerous = info.pending >= GUARD_THRESHOLD.get();
            if info.consumers
                <= if is_dangerous {
                    listed_consumers
                } else {
                    QUICKLY_LISTED_CONSUMERS
                }
            {
                for consumer in group.consumers()? {
                    hold(&consumer.name, consumer.pending);
                }
                record.others_hold = FEW_PENDING;
            } else if let Some(owner) = group.oldest_owner()? {
                hold(&owner, group.held_by(&owner, info.size())?);
            }
        }
        self.groups.push(record);
        self.group_count += 1;
        Ok(())
    }

    pub fn group(&self, name: NameHash) -> Option<&GroupRecord> {
        let index = self.groups.binary_search_by_key(&name, |group| group.name);
        self.groups.get(index.ok()?)
    }

    pub fn merge(&mut self, other: Size) {
        self.span = match (self.length, other.length) {
            (0, _) => other.span,
            (_, 0) => self.span,
            _ => Span {
                first: self.span.first.min(other.span.first),
                last: self.span.last.max(other.span.last),
            },
        };
        self.entry_bytes = self.entry_bytes.max(other.entry_bytes);
        self.idempotent_ids = self.idempotent_ids.max(other.idempotent_ids);
        self.expires_at_ms = self
            .expires_at_ms
            .into_iter()
            .chain(other.expires_at_ms)
            .min();
        self.length = self.length.max(other.length);
        self.weight = self.weight.max(other.weight);
        self.group_count = self.group_count.max(other.group_count);
        self.has_unlisted_groups |= other.has_unlisted_groups;
        self.longest_name = self.longest_name.max(other.longest_name);
        self.groups.extend(other.groups);
        self.groups.sort_by_key(|group| group.name);
        self.groups.dedup_by(|namesake, kept| {
            let is_namesake = namesake.name == kept.name;
            if is_namesake {
                kept.weight = kept.weight.max(namesake.weight);
                kept.consumers = kept.consumers.max(namesake.consumers);
                kept.unread = kept.unread.max(namesake.unread);
                kept.most_unread = kept.most_unread.max(namesake.most_unread);
                kept.others_hold = kept.others_hold.max(namesake.others_hold);
                kept.holders.append(&mut namesake.holders);
                kept.holders
                    .sort_by_key(|&(name, held)| (name, std::cmp::Reverse(held)));
                kept.holders.dedup_by_key(|(name, _)| *name);
            }
            is_namesake
        });
        self.groups.shrink_to_fit();
    }
}
