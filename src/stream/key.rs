//! One stream key.

use super::{Group, GroupInfo, Id};
use crate::error::{Code, Error, Result, refuse};
use crate::host::{Host, KeyInfo, KeyType};
use crate::text::shown;

#[derive(Clone, Copy)]
pub struct Stream<'a> {
    pub host: &'a dyn Host,
    pub key: &'a [u8],
}

/// The parts of `XINFO STREAM` that the module uses.
pub struct StreamInfo {
    pub groups: u64,
    pub tree_nodes: u64,
    pub last_id: Id,
}

impl<'a> Stream<'a> {
    pub fn new(host: &'a dyn Host, key: &'a [u8]) -> Self {
        Self { host, key }
    }

    pub fn group(self, name: &'a [u8]) -> Group<'a> {
        Group { stream: self, name }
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
        let info = reply.reader().any()?;
        Ok(StreamInfo {
            groups: info.field("groups").count()?,
            tree_nodes: info.field("radix-tree-nodes").count()?,
            last_id: info.field("last-generated-id").id()?,
        })
    }

    /// In name order, at the cost of one step a group.
    pub fn groups(self) -> Result<Vec<GroupInfo>> {
        let reply = self.host.read(c"XINFO", &[b"GROUPS", self.key])?;
        let mut reader = reply.reader();
        (0..reader.array()?)
            .map(|_| Ok(GroupInfo::read(&reader.any()?)?))
            .collect()
    }

    /// Refuses a destination that `XADD` could not append `entries` to.
    pub fn require_room(self, entries: u64) -> Result<()> {
        if self.find()?.is_none() {
            // In a migrating slot the key may only be missing from this node.
            return self.host.read(c"XLEN", &[self.key]).map(drop);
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
        let mut args = Vec::with_capacity(32);
        args.extend([self.key, b"*"]);
        fields.for_each(|field| args.push(field));
        Ok(self.host.write(c"XADD", &args)?.reader().id()?)
    }

    /// Removes exactly the oldest `count` entries. The caller bounds how many.
    ///
    /// Never `MINID`: up to Redis 6.2.6 that removes too much when neighbouring IDs are 25 days
    /// apart, and after an `XDEL` it can leave an empty node that Redis 8.8 refuses to load.
    pub fn trim_oldest(self, count: u64) -> Result<u64> {
        let kept = self.require()?.length.saturating_sub(count).to_string();
        self.host
            .write(c"XTRIM", &[self.key, b"MAXLEN", kept.as_bytes()])?
            .count()
    }
}
