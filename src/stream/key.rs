//! One stream key.

use super::cost::{self, Amount};
use super::slot::{self, Shard};
use super::{GroupInfo, Id};
use crate::base::error::{Code, Error, Result, refuse};
use crate::base::settings;
use crate::base::text::{count, shown};
use crate::host::{Direction, Host, KeyInfo, KeyType};

/// This many consumers are listed well within a slice.
pub const QUICKLY_LISTED_CONSUMERS: u64 = 1000;
/// The most that `MEMORY USAGE` counts for a pending entry, a consumer or a group.
const MOST_BYTES_OF_A_PART: u64 = 1536;
const USUAL_BYTES_OF_A_PART: u64 = 256;
/// With more, too much of the key's memory could be either theirs or the entries'.
const FEW_PARTS: u64 = 1000;
/// With less memory than this, what `XADD … IDMP` has left does not matter.
const LEAST_BYTES_EXPLAINED: u64 = 256 << 10;
/// Looking for it copies an entry, which is not done where one may be larger than this.
const LARGEST_ENTRY_COPIED: u64 = 4 << 20;

#[derive(Clone, Copy)]
pub struct Stream<'a> {
    pub host: &'a dyn Host,
    pub key: &'a [u8],
}

/// The parts of `XINFO STREAM` that the module uses.
#[derive(Default)]
pub struct StreamInfo {
    pub groups: u64,
    pub tree_nodes: u64,
    pub last_id: Id,
    /// From Redis 7.0.
    pub entries_added: Option<u64>,
    /// From Redis 8.6: the producers and IDs that `XADD … IDMP` has left.
    pub idempotent_ids: u64,
}

/// How many of a stream's nodes the server looks at for its size. It takes the oldest.
#[derive(Clone, Copy)]
pub enum Sample {
    Least = 1,
    Quick = 512,
    /// About a millisecond.
    Thorough = 12_288,
}

pub enum Groups {
    /// In name order.
    Listed(Vec<GroupInfo>),
    TooMany(u64),
}

impl<'a> Stream<'a> {
    pub fn new(host: &'a dyn Host, key: &'a [u8]) -> Self {
        Self { host, key }
    }

    /// `None` if the key does not exist; an error if it is no stream.
    pub fn find(self) -> Result<Option<KeyInfo>> {
        match self.host.key_info(self.key) {
            Some(info) if info.kind != KeyType::Stream => Err(Code::WrongType.with(format!(
                "Operation against a key holding the wrong kind of value: {} is not a stream",
                shown(self.key)
            ))),
            found => Ok(found),
        }
    }

    pub fn require(self) -> Result<KeyInfo> {
        self.find()?
            .ok_or_else(|| Error::new(format!("no such key {}", shown(self.key))))
    }

    /// Copies the first and last entries, so it is not for loops.
    pub fn info(self) -> Result<StreamInfo> {
        let reply = self.host.read(c"XINFO", &[b"STREAM", self.key])?;
        let mut info = StreamInfo::default();
        reply.reader().scalar_fields(|name, value| {
            match name {
                b"groups" => info.groups = value.count()?,
                b"radix-tree-nodes" => info.tree_nodes = value.count()?,
                b"last-generated-id" => info.last_id = value.id()?,
                b"entries-added" => info.entries_added = value.count().ok(),
                b"pids-tracked" | b"iids-tracked" => info.idempotent_ids += value.count()?,
                _ => {}
            }
            Ok(())
        })?;
        Ok(info)
    }

    /// Lists the groups if there are at most `limit`. The server lists them in one step.
    pub fn groups_up_to(self, limit: u64) -> Result<Groups> {
        match self.count_groups_if_near(limit)? {
            Some(0) => Ok(Groups::Listed(Vec::new())),
            Some(groups) if groups > limit => Ok(Groups::TooMany(groups)),
            _ => self.all_groups().map(Groups::Listed),
        }
    }

    /// `None` if they are known to be at most `limit`.
    fn count_groups_if_near(self, limit: u64) -> Result<Option<u64>> {
        let shape = self.host.known_shape(self.key);
        let may_be_more = limit < u64::MAX && shape.is_none_or(|shape| shape.groups > limit);
        may_be_more.then(|| Ok(self.info()?.groups)).transpose()
    }

    /// Refuses as [`Stream::groups`] would, without listing them.
    pub fn require_listable_groups(self) -> Result<()> {
        let limit = settings::MAX_GROUPS.get();
        match self.count_groups_if_near(limit)? {
            Some(groups) if groups > limit => Err(self.too_many_groups(groups)),
            _ => Ok(()),
        }
    }

    /// Up to the `max-groups` setting.
    pub fn listable_groups(self) -> Result<Groups> {
        self.groups_up_to(settings::MAX_GROUPS.get())
    }

    /// In name order. Refuses past the `max-groups` setting.
    pub fn groups(self) -> Result<Vec<GroupInfo>> {
        match self.listable_groups()? {
            Groups::Listed(groups) => Ok(groups),
            Groups::TooMany(groups) => Err(self.too_many_groups(groups)),
        }
    }

    /// However many there are: for work that has checked their number, or must not fail.
    pub fn all_groups(self) -> Result<Vec<GroupInfo>> {
        let reply = self.host.read(c"XINFO", &[b"GROUPS", self.key])?;
        let mut reader = reply.reader();
        (0..reader.array()?)
            .map(|_| Ok(super::group_info::read_group(&mut reader)?))
            .collect()
    }

    pub fn too_many_groups(self, groups: u64) -> Error {
        Error::new(format!(
            "{} has {} groups, and listing them is one step that would stall the server for \
             about {} ms; raise the max-groups setting to accept that",
            shown(self.key),
            count(groups),
            cost::list_groups_ms(groups)
        ))
    }

    /// All that the stream holds. The bytes of its entries err low.
    pub fn contents(self, length: u64, groups: &[GroupInfo]) -> Amount {
        self.weigh(length, groups, MOST_BYTES_OF_A_PART, Sample::Quick)
    }

    /// The bytes of the entries, for people to read. It may err high by a little for each pending entry.
    pub fn likely_entry_bytes(self, length: u64, groups: &[GroupInfo], sample: Sample) -> u64 {
        match Amount::of_stream(0, 0, groups).pending {
            _ if length == 0 => 0,
            ..=FEW_PARTS => {
                self.weigh(length, groups, USUAL_BYTES_OF_A_PART, sample)
                    .bytes
            }
            _ => {
                self.weigh(length, groups, MOST_BYTES_OF_A_PART, sample)
                    .bytes
            }
        }
    }

    /// The server tells the entries' size without copying them only as part of the whole key's memory,
    /// and visits every consumer for it.
    fn weigh(
        self,
        length: u64,
        groups: &[GroupInfo],
        bytes_of_a_part: u64,
        sample: Sample,
    ) -> Amount {
        let mut amount = Amount::of_stream(length, 0, groups);
        if length == 0 && !self.may_have_idempotent_ids() {
            return amount;
        }
        let named = amount.consumers + groups.len() as u64;
        let usage = (named <= QUICKLY_LISTED_CONSUMERS).then(|| self.memory_usage(sample));
        let (usage, parts) = (usage.flatten(), amount.pending + named);
        let beside_parts = usage.unwrap_or(0).saturating_sub(parts * bytes_of_a_part);
        amount.idempotent_ids = self.idempotent_ids(length, beside_parts);
        let from_ends = || {
            let ends =
                [Direction::OldestFirst, Direction::NewestFirst].map(|end| self.end_bytes(end));
            (ends[0].min(ends[1]).saturating_mul(length)).min(usage.unwrap_or(u64::MAX))
        };
        amount.bytes = match parts {
            _ if length == 0 => 0,
            _ if amount.idempotent_ids * cost::IDEMPOTENT_ID_BYTES * 4 > beside_parts => {
                from_ends()
            }
            ..=FEW_PARTS => beside_parts,
            _ => from_ends().max(beside_parts),
        };
        amount
    }

    fn memory_usage(self, sample: Sample) -> Option<u64> {
        let nodes = (sample as u64).to_string();
        let args = [b"USAGE", self.key, b"SAMPLES", nodes.as_bytes()];
        self.host.read(c"MEMORY", &args).ok()?.count().ok()
    }

    /// The server frees that state one ID at a time, and leaves it out of its estimate for `UNLINK`.
    pub fn may_have_idempotent_ids(self) -> bool {
        self.host.has_command(c"XCFGSET")
            && (self.memory_usage(Sample::Least)).is_none_or(|bytes| bytes >= LEAST_BYTES_EXPLAINED)
    }

    /// `XINFO STREAM` visits every producer, so it is asked only if the entries do not explain `bytes`.
    fn idempotent_ids(self, length: u64, bytes: u64) -> u64 {
        let is_unexplained = bytes >= LEAST_BYTES_EXPLAINED
            && bytes
                .checked_div(length)
                .is_none_or(|each| each <= LARGEST_ENTRY_COPIED)
            && self.host.has_command(c"XCFGSET")
            && self
                .end_bytes(Direction::OldestFirst)
                .saturating_mul(length)
                < bytes / 2;
        let info = is_unexplained.then(|| self.info().ok()).flatten();
        info.map_or(0, |info| info.idempotent_ids)
    }

    /// Runs `look` without counting as a use of the key, so that the module does not save a cold
    /// stream from eviction.
    pub fn without_touching<T>(self, look: impl FnOnce() -> Result<T>) -> Result<T> {
        let (mut look, mut found) = (Some(look), None);
        self.host
            .without_touching(self.key, &mut || found = look.take().map(|look| look()));
        found.unwrap_or_else(|| refuse!("the server did not run a look at a key"))
    }

    /// Refuses with `TRYAGAIN` a missing key whose slot is on the move. It may be at the other node,
    /// and a second one here would break the migration.
    pub fn require_reachable(self) -> Result<()> {
        if self.host.status().cluster && self.host.key_info(self.key).is_none() {
            // This fails where the slot leaves. Where it arrives, a client's `ASKING` lets it through.
            self.host.read(c"XLEN", &[self.key])?;
            if Shard::read(self.host).is_ok_and(|shard| !shard.has_settled(slot::of(self.key))) {
                return Err(Code::TryAgain.with("the slot is migrating; try again"));
            }
        }
        Ok(())
    }

    /// Refuses a destination that `XADD` could not append `entries` to.
    pub fn require_room(self, entries: u64) -> Result<()> {
        if self.find()?.is_none() {
            return self.require_reachable();
        }
        let room = u128::MAX - u128::from(self.info()?.last_id);
        if room < u128::from(entries) {
            refuse!(
                "{} has reached the largest entry ID and takes no more entries; use another key",
                shown(self.key)
            );
        }
        Ok(())
    }

    /// `XADD` with an automatic ID.
    pub fn append<'f>(self, fields: impl Iterator<Item = &'f [u8]>) -> Result<Id> {
        self.append_as(b"*", fields)
    }

    pub fn append_as<'f>(self, id: &[u8], fields: impl Iterator<Item = &'f [u8]>) -> Result<Id> {
        let mut args = Vec::with_capacity(32);
        args.extend([self.key, id]);
        fields.for_each(|field| args.push(field));
        Ok(self.host.write(c"XADD", &args)?.reader().id()?)
    }

    /// One `XDEL`; counts the entries that were there.
    pub fn delete_entries(self, ids: &[Id]) -> Result<u64> {
        if ids.is_empty() {
            return Ok(0);
        }
        let texts: Vec<_> = ids.iter().map(|id| id.text()).collect();
        let args: Vec<_> = [self.key]
            .into_iter()
            .chain(texts.iter().map(|text| &**text))
            .collect();
        self.host.write(c"XDEL", &args)?.count()
    }

    /// Removes exactly the oldest `entries`. The caller bounds how many.
    ///
    /// Never `MINID`: up to Redis 6.2.6 that removes too much when neighbouring IDs are 25 days
    /// apart, and after an `XDEL` it can leave an empty node that Redis 8.8 refuses to load.
    pub fn trim_oldest(self, entries: u64) -> Result<u64> {
        let kept = self.require()?.length.saturating_sub(entries).to_string();
        self.host
            .write(c"XTRIM", &[self.key, b"MAXLEN", kept.as_bytes()])?
            .count()
    }
}
