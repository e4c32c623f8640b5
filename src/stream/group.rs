//! One consumer group.

use super::resp::{Malformed, Node};
use super::{Id, Row, Stream, read_rows};
use crate::error::{Code, Error, Result};
use crate::host::{Host, Reply};
use crate::text::shown;
use crate::value::Bytes;
use std::ops::RangeInclusive;

#[derive(Clone, Copy)]
pub struct Group<'a> {
    pub stream: Stream<'a>,
    pub name: &'a [u8],
}

/// Which group is meant, for work that outlives one call.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupName {
    pub key: Bytes,
    pub group: Bytes,
}

impl GroupName {
    pub fn on<'a>(&'a self, host: &'a dyn Host) -> Group<'a> {
        Stream::new(host, &self.key).group(&self.group)
    }
}

impl From<Group<'_>> for GroupName {
    fn from(group: Group) -> Self {
        Self {
            key: group.stream.key.to_vec(),
            group: group.name.to_vec(),
        }
    }
}

/// One row of `XINFO GROUPS`.
#[derive(Clone, Debug)]
pub struct GroupInfo {
    pub name: Bytes,
    pub consumers: u64,
    pub pending: u64,
    /// The last ID delivered.
    pub position: Id,
    pub entries_read: Option<u64>,
    /// A hint only: trims, deletions and replication can all leave it wrong.
    pub lag: Option<u64>,
}

impl GroupInfo {
    pub(super) fn read(row: &Node) -> std::result::Result<Self, Malformed> {
        Ok(Self {
            name: row.field("name").bytes()?.to_vec(),
            consumers: row.field("consumers").count()?,
            pending: row.field("pending").count()?,
            position: row.field("last-delivered-id").id()?,
            entries_read: row.field("entries-read").count().ok(),
            lag: row.field("lag").count().ok(),
        })
    }

    /// The objects that destroying the group frees one by one.
    pub fn weight(&self) -> u64 {
        self.pending + self.consumers
    }
}

/// One row of `XINFO CONSUMERS`.
#[derive(Clone, Debug)]
pub struct ConsumerInfo {
    pub name: Bytes,
    pub pending: u64,
    /// Since the consumer was last seen. Before 7.2 an empty poll does not count.
    pub idle_ms: u64,
}

impl Group<'_> {
    pub fn missing(self) -> Error {
        Code::NoGroup.with(format!(
            "no such key {} or consumer group {}; XINFO GROUPS lists a stream's groups",
            shown(self.stream.key),
            shown(self.name)
        ))
    }

    /// `None` if the key or the group does not exist.
    pub fn find(self) -> Result<Option<GroupInfo>> {
        if self.stream.find()?.is_none() {
            return Ok(None);
        }
        Ok(self
            .stream
            .groups()?
            .into_iter()
            .find(|group| group.name == self.name))
    }

    pub fn require(self) -> Result<GroupInfo> {
        self.find()?.ok_or_else(|| self.missing())
    }

    /// Like [`Group::require`], in constant time.
    pub fn require_exists(self) -> Result<()> {
        self.pending(Id::MIN..=Id::MAX, 0, None).map(drop)
    }

    /// Visits every consumer in one call: check their number first.
    pub fn consumers(self) -> Result<Vec<ConsumerInfo>> {
        let Stream { host, key } = self.stream;
        let reply = host.read(c"XINFO", &[b"CONSUMERS", key, self.name])?;
        let mut reader = reply.reader();
        (0..reader.array()?)
            .map(|_| {
                let row = reader.any()?;
                Ok(ConsumerInfo {
                    name: row.field("name").bytes()?.to_vec(),
                    pending: row.field("pending").count()?,
                    idle_ms: row.field("idle").count().unwrap_or(0),
                })
            })
            .collect()
    }

    /// As costly as [`Group::consumers`].
    pub fn consumer(self, name: &[u8]) -> Result<Option<ConsumerInfo>> {
        Ok(self
            .consumers()?
            .into_iter()
            .find(|consumer| consumer.name == name))
    }

    /// `XPENDING`, never with `IDLE`: that form bounds the reply but not the walk.
    pub fn pending(
        self,
        ids: RangeInclusive<Id>,
        count: usize,
        consumer: Option<&[u8]>,
    ) -> Result<Reply> {
        let Stream { host, key } = self.stream;
        let (start, end) = (ids.start().text(), ids.end().text());
        let mut digits = itoa::Buffer::new();
        let count = digits.format(count).as_bytes();
        let args = [
            key,
            self.name,
            &start,
            &end,
            count,
            consumer.unwrap_or_default(),
        ];
        let used = if consumer.is_some() { 6 } else { 5 };
        host.read(c"XPENDING", &args[..used]).map_err(|error| {
            if error.is(Code::NoGroup) {
                self.missing()
            } else {
                self.stream.find().err().unwrap_or(error)
            }
        })
    }

    /// Gives `look` up to `count` pending entries from `ids`.
    pub fn peek<T>(
        self,
        ids: RangeInclusive<Id>,
        count: usize,
        consumer: Option<&[u8]>,
        look: impl FnOnce(&[Row]) -> T,
    ) -> Result<T> {
        let reply = self.pending(ids, count, consumer)?;
        Ok(look(&read_rows(reply.reader())?))
    }

    pub fn first_pending(self, ids: RangeInclusive<Id>) -> Result<Option<Id>> {
        self.peek(ids, 1, None, |rows| rows.first().map(|row| row.id))
    }

    /// The lowest and highest pending IDs.
    pub fn pending_range(self, info: &GroupInfo) -> Result<Option<RangeInclusive<Id>>> {
        /// The `XPENDING` summary visits every consumer; past this many, bisection is cheaper.
        const FEW_CONSUMERS: u64 = 500;

        if info.pending == 0 {
            return Ok(None);
        }
        if info.consumers <= FEW_CONSUMERS {
            let reply = self
                .stream
                .host
                .read(c"XPENDING", &[self.stream.key, self.name])?;
            let mut summary = reply.reader();
            summary.array()?;
            if summary.count()? == 0 {
                return Ok(None);
            }
            return Ok(Some(summary.id()?..=summary.id()?));
        }
        let Some(oldest) = self.first_pending(Id::MIN..=Id::MAX)? else {
            return Ok(None);
        };
        let (mut found, mut ceiling) = (u128::from(oldest), u128::MAX);
        while found < ceiling {
            let middle = found.midpoint(ceiling) + 1;
            match self.first_pending(middle.into()..=Id::MAX)? {
                Some(id) => found = id.into(),
                None => ceiling = middle - 1,
            }
        }
        Ok(Some(oldest..=found.into()))
    }

    /// One `XACK` for all of `ids`; counts those that were pending.
    pub fn acknowledge<'i>(self, ids: impl IntoIterator<Item = &'i [u8]>) -> Result<u64> {
        let ids = ids.into_iter();
        let mut args = Vec::with_capacity(2 + ids.size_hint().1.unwrap_or(0));
        args.extend([self.stream.key, self.name]);
        // The server reads `5` as `5-0`, a little faster and with less to replicate.
        ids.for_each(|id| args.push(id.strip_suffix(b"-0").unwrap_or(id)));
        if args.len() == 2 {
            return Ok(0);
        }
        self.stream.host.write(c"XACK", &args)?.count()
    }

    /// One `XCLAIM … JUSTID`. From 7.0 it silently drops an orphan, so `ids` must hold none.
    pub fn claim<'i>(
        self,
        owner: &[u8],
        ids: impl IntoIterator<Item = &'i [u8]>,
        options: &[&[u8]],
    ) -> Result<()> {
        let mut args = vec![self.stream.key, self.name, owner, b"0"];
        ids.into_iter().for_each(|id| args.push(id));
        args.extend(options);
        args.push(b"JUSTID");
        self.stream.host.write(c"XCLAIM", &args).map(drop)
    }

    /// `XGROUP subcommand key group …`.
    pub fn manage(self, subcommand: &str, rest: &[&[u8]]) -> Result<Reply> {
        let args = [&[subcommand.as_bytes(), self.stream.key, self.name], rest].concat();
        self.stream.host.write(c"XGROUP", &args)
    }
}
