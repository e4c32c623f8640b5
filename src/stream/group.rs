//! One consumer group.

use super::{
    ConsumerInfo, GroupInfo, GroupSize, Groups, Id, QUICKLY_LISTED_CONSUMERS, Row, Stream,
    read_rows, rows_within,
};
use crate::base::error::{Code, Error, Result};
use crate::base::settings;
use crate::base::text::shown;
use crate::base::value::Bytes;
use crate::host::{Host, Reply, WorkLimit};
use std::ops::RangeInclusive;
use std::rc::Rc;

#[derive(Clone, Copy)]
pub struct Group<'a> {
    pub stream: Stream<'a>,
    pub name: &'a [u8],
}

/// Which group is meant, for work that outlives one call.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupName {
    /// Shared, since a name can be large and a stream can have thousands of groups.
    pub key: Rc<[u8]>,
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
            key: group.stream.key.into(),
            group: group.name.to_vec(),
        }
    }
}

/// Listing up to this many groups is the cheapest way to size one of them.
const FEW_GROUPS: u64 = 100;
/// On a stream with more groups, a pending list shorter than this is sized by reading it.
const SHORT_LIST: usize = 64;
const LONG_LIST: usize = 1000;

impl<'a> Stream<'a> {
    pub fn group(self, name: &'a [u8]) -> Group<'a> {
        Group { stream: self, name }
    }
}

impl<'a> Group<'a> {
    pub fn missing(self) -> Error {
        Code::NoGroup.with(format!(
            "no such key {} or consumer group {}; XINFO GROUPS lists a stream's groups",
            shown(self.stream.key),
            shown(self.name)
        ))
    }

    /// `None` if the key or the group does not exist. Refuses past the `max-groups` setting.
    pub fn find(self) -> Result<Option<GroupInfo>> {
        self.find_among(settings::MAX_GROUPS.get())
    }

    /// Refuses if the stream has more than `limit` groups.
    pub fn find_among(self, limit: u64) -> Result<Option<GroupInfo>> {
        if self.stream.find()?.is_none() {
            return Ok(None);
        }
        match self.stream.groups_up_to(limit)? {
            Groups::Listed(groups) => Ok(self.among(groups)),
            Groups::TooMany(groups) => Err(self.stream.too_many_groups(groups)),
        }
    }

    pub fn among(self, groups: Vec<GroupInfo>) -> Option<GroupInfo> {
        groups.into_iter().find(|group| group.name == self.name)
    }

    /// `None` if the key or the group does not exist. It works among any number of groups.
    pub fn size(self) -> Result<Option<GroupSize>> {
        self.size_listing(FEW_GROUPS.min(settings::MAX_GROUPS.get()))
    }

    /// Like [`Group::size`], with the consumers counted wherever the groups may be listed.
    pub fn full_size(self) -> Result<Option<GroupSize>> {
        self.size_listing(settings::MAX_GROUPS.get())
    }

    pub fn require_size(self) -> Result<GroupSize> {
        self.size()?.ok_or_else(|| self.missing())
    }

    fn size_listing(self, limit: u64) -> Result<Option<GroupSize>> {
        if self.stream.find()?.is_none() {
            return Ok(None);
        }
        let groups = match self.stream.groups_up_to(limit)? {
            Groups::Listed(groups) => return Ok(self.among(groups).map(|info| info.size())),
            Groups::TooMany(groups) => groups,
        };
        let pending = match self.peek(Id::MIN..=Id::MAX, SHORT_LIST, None, |rows| rows.len()) {
            Err(error) if error.is(Code::NoGroup) => return Ok(None),
            Err(error) => return Err(error),
            Ok(rows) if rows < SHORT_LIST => rows as u64,
            Ok(_) if groups <= settings::MAX_GROUPS.get() => return self.full_size(),
            Ok(_) => self.summary()?.0,
        };
        Ok(Some(GroupSize {
            pending,
            consumers: None,
        }))
    }

    /// The pending count with the lowest and highest IDs. The server visits every consumer for it.
    pub fn summary(self) -> Result<(u64, Option<RangeInclusive<Id>>)> {
        let Stream { host, key } = self.stream;
        let reply = host.read(c"XPENDING", &[key, self.name])?;
        let mut summary = reply.reader();
        summary.array()?;
        Ok(match summary.count()? {
            0 => (0, None),
            pending => (pending, Some(summary.id()?..=summary.id()?)),
        })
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
            .map(|_| Ok(super::group_info::read_consumer(&mut reader)?))
            .collect()
    }

    /// As costly as [`Group::consumers`].
    pub fn consumer(self, name: &[u8]) -> Result<Option<ConsumerInfo>> {
        Ok(self
            .consumers()?
            .into_iter()
            .find(|consumer| consumer.name == name))
    }

    /// A warning for a command that gives entries to a consumer that the group has never seen. A group with
    /// too many consumers to list gets none.
    pub fn warning_if_unknown(self, consumer: &[u8]) -> Option<String> {
        let size = self.full_size().ok()??;
        let is_unknown = size.has_at_most(settings::MAX_CONSUMERS.get())
            && self.consumer(consumer).ok()?.is_none();
        is_unknown.then(|| {
            format!(
                "group {} had no consumer {}, so the entries wait until one of that name reads its pending list or they are claimed",
                shown(self.name),
                shown(consumer)
            )
        })
    }

    /// How many entries `consumer` holds. If there are too many consumers to list and this one
    /// holds many entries, the answer is the group's total, as an upper bound.
    pub fn held_by(self, consumer: &[u8], size: GroupSize) -> Result<u64> {
        if size.has_at_most(QUICKLY_LISTED_CONSUMERS) {
            return Ok(self.consumer(consumer)?.map_or(0, |found| found.pending));
        }
        let long = rows_within(WorkLimit::CALL, consumer.len()).min(LONG_LIST);
        let reply = self.pending(Id::MIN..=Id::MAX, long, Some(consumer))?;
        Ok(match reply.reader().array()? {
            listed if listed < long => listed as u64,
            _ => size.pending,
        })
    }

    /// `XPENDING`, never with `IDLE`: that form bounds the reply but not the walk.
    pub fn pending(
        self,
        ids: RangeInclusive<Id>,
        count: usize,
        consumer: Option<&[u8]>,
    ) -> Result<Reply<'a>> {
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

    /// `XPENDING … IDLE`, which walks all of `ids` if too few match. The caller bounds them.
    pub fn idle_pending(
        self,
        idle_ms: u64,
        ids: RangeInclusive<Id>,
        count: u64,
        consumer: Option<&[u8]>,
    ) -> Result<Reply<'a>> {
        let Stream { host, key } = self.stream;
        let (start, end) = (ids.start().text(), ids.end().text());
        let (idle, count) = (idle_ms.to_string(), count.to_string());
        let mut args = vec![
            key,
            self.name,
            b"IDLE",
            idle.as_bytes(),
            &start,
            &end,
            count.as_bytes(),
        ];
        args.extend(consumer);
        host.read(c"XPENDING", &args)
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

    /// The consumer that holds the oldest pending entry.
    pub fn oldest_owner(self) -> Result<Option<Bytes>> {
        self.peek(Id::MIN..=Id::MAX, 1, None, |rows| {
            Some(rows.first()?.owner()?.to_vec())
        })
    }

    pub fn first_pending(self, ids: RangeInclusive<Id>) -> Result<Option<Id>> {
        self.peek(ids, 1, None, |rows| rows.first().map(|row| row.id))
    }

    /// The lowest and highest pending IDs.
    pub fn pending_range(self, size: GroupSize) -> Result<Option<RangeInclusive<Id>>> {
        /// The `XPENDING` summary visits every consumer; past this many, bisection is cheaper.
        const FEW_CONSUMERS: u64 = 500;

        if size.pending == 0 {
            return Ok(None);
        }
        if size.has_at_most(FEW_CONSUMERS) {
            return Ok(self.summary()?.1);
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

    /// The bytes of the key and the group's name. Every command and record about this group repeats
    /// them.
    pub fn name_bytes(self) -> usize {
        self.stream.key.len() + self.name.len()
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

    /// One `XNACK`, from Redis 8.8: the entries stay pending, with no owner.
    pub fn release<'i>(
        self,
        ids: impl ExactSizeIterator<Item = &'i [u8]>,
        options: &[&[u8]],
    ) -> Result<()> {
        let count = ids.len().to_string();
        let mut args = vec![
            self.stream.key,
            self.name,
            b"FAIL",
            b"IDS",
            count.as_bytes(),
        ];
        ids.for_each(|id| args.push(id));
        args.extend(options);
        self.stream.host.write(c"XNACK", &args).map(drop)
    }

    /// [`Group::claim`] that also sets each entry's delivery count.
    pub fn claim_with_counts(
        self,
        owner: &[u8],
        entries: impl Iterator<Item = (Id, u64)>,
    ) -> Result<()> {
        let mut by_count: Vec<_> = entries.map(|(id, count)| (count, id.text())).collect();
        by_count.sort_by_key(|(count, _)| *count);
        by_count.chunk_by(|a, b| a.0 == b.0).try_for_each(|run| {
            let (ids, count) = (run.iter().map(|(_, id)| &**id), run[0].0.to_string());
            self.claim(owner, ids, &[b"RETRYCOUNT", count.as_bytes()])
        })
    }

    /// `XGROUP subcommand key group …`.
    pub fn manage(self, subcommand: &str, rest: &[&[u8]]) -> Result<Reply<'a>> {
        let args = [&[subcommand.as_bytes(), self.stream.key, self.name], rest].concat();
        self.stream.host.write(c"XGROUP", &args)
    }
}
