//! The scheduled messages of one stream.
//!
//! | Key | Holds |
//! |---|---|
//! | A hash | Each message's position and fields, by its name. Under the empty name: the version, the stream's key and the next number |
//! | A sorted set | Each message's position and name, all with the score 0, so that their bytes decide the order |

use super::encoding::{Position, pack, unpack};
use crate::base::counters::SCHEDULED_ADDED;
use crate::base::error::{Error, Result, refuse};
use crate::base::pace::Deadline;
use crate::base::text::{count, parse_number, shown, size};
use crate::base::value::{Bytes, Strings, Value};
use crate::host::{Host, KeyType, Reply, WorkLimit, require_commands};
use crate::stored::{self, Kind};
use crate::stream::Stream;
use std::ffi::CStr;

const VERSION: &[u8] = b"1";
const HEADER: &[u8] = b"";
const COMMANDS: &[&CStr] = &[
    c"HGET",
    c"HSET",
    c"HDEL",
    c"ZADD",
    c"ZREM",
    c"ZRANGEBYLEX",
    c"ZREMRANGEBYLEX",
    c"UNLINK",
    c"XADD",
];

const LONGEST_NAME: usize = 1024;
const LARGEST_MESSAGE: u64 = 64 << 20;
/// Ten years.
const FURTHEST_MS: u64 = 3653 * 86_400_000;
/// The year 2001. An earlier time is most likely one in seconds, whose message would go out far too soon.
const EARLIEST_MS: u64 = 1_000_000_000_000;

#[derive(Clone, Copy)]
pub enum Timing {
    Delay(u64),
    At(u64),
}

impl Timing {
    pub fn due_ms(self, now_ms: u64) -> Result<u64> {
        let (option, due_ms) = match self {
            Timing::Delay(0) => return Ok(now_ms),
            // The clock is rounded down to the millisecond.
            Timing::Delay(ms) if ms <= FURTHEST_MS => return Ok(now_ms + ms + 1),
            Timing::Delay(_) => ("DELAY", u64::MAX),
            Timing::At(ms) => ("AT", ms),
        };
        if due_ms < EARLIEST_MS {
            refuse!(
                "AT takes a Unix time in milliseconds, and {due_ms} would be before the year 2001"
            );
        }
        if due_ms > now_ms + FURTHEST_MS {
            refuse!(
                "{option} is in milliseconds, and may be at most ten years ahead, which is {} ms",
                count(FURTHEST_MS)
            );
        }
        Ok(due_ms.max(now_ms))
    }
}

struct Header {
    key: Bytes,
    next_number: u64,
}

impl Header {
    /// `None` if there is no such hash.
    fn read(host: &dyn Host, messages: &[u8]) -> Result<Option<Self>> {
        if host.key_info(messages).is_none() {
            return Ok(None);
        }
        let reply = host.read(c"HGET", &[messages, HEADER])?;
        match reply.reader().optional_bytes()?.and_then(unpack).as_deref() {
            Some(&[VERSION, key, number]) => Ok(Some(Self {
                key: key.to_vec(),
                next_number: parse_number(number).ok_or_else(|| damaged(messages))?,
            })),
            _ => Err(damaged(messages)),
        }
    }
}

fn damaged(key: &[u8]) -> Error {
    Error::new(format!(
        "the schedule {} is damaged, or a later release wrote it; STREAM.SAFEDEL of its stream removes it",
        shown(key)
    ))
}

pub struct Schedule<'a> {
    pub stream: Stream<'a>,
    pub(super) messages: Bytes,
    times: Bytes,
}

impl<'a> Schedule<'a> {
    pub fn of(stream: Stream<'a>) -> Self {
        let digest = stored::digest([stream.key]);
        Self {
            stream,
            messages: Kind::Scheduled.key(stream.key, &digest),
            times: Kind::DueTimes.key(stream.key, &digest),
        }
    }

    /// The key of the stream whose messages are in this hash.
    pub(super) fn owner_of(host: &dyn Host, messages: &[u8]) -> Result<Option<Bytes>> {
        let Some(Header { key, .. }) = Header::read(host, messages)? else {
            return Ok(None);
        };
        stored::refuse_reserved(&key)?;
        match Schedule::of(Stream::new(host, &key)).messages == messages {
            true => Ok(Some(key)),
            false => Err(damaged(messages)),
        }
    }

    fn length_of(&self, key: &[u8]) -> u64 {
        (self.stream.host.key_info(key)).map_or(0, |info| info.length)
    }

    pub fn count(&self) -> u64 {
        self.length_of(&self.messages).saturating_sub(1)
    }

    /// Checks all that could make a later write fail. While the slot migrates, a missing key may be at the other node.
    pub fn require_usable(&self) -> Result<()> {
        let host = self.stream.host;
        require_commands(host, COMMANDS)?;
        for (key, kind) in [
            (&self.messages, KeyType::Hash),
            (&self.times, KeyType::Other),
        ] {
            match host.key_info(key) {
                Some(info) if info.kind != kind => return Err(damaged(key)),
                None if !host.status().replica => Stream::new(host, key).require_reachable()?,
                _ => {}
            }
        }
        Ok(())
    }

    fn record_of(&self, name: &[u8]) -> Result<Reply<'a>> {
        self.stream.host.read(c"HGET", &[&self.messages, name])
    }

    fn position_of(&self, name: &[u8]) -> Result<Option<Position>> {
        let record = self.record_of(name)?;
        let found = record.reader().optional_bytes()?.and_then(Position::split);
        Ok(found.map(|(position, _)| position))
    }

    /// Gives `read` the fields of the message that a member of the sorted set stands for, if it is there.
    fn with_fields<T>(
        &self,
        member: &[u8],
        read: impl FnOnce(Vec<&[u8]>) -> T,
    ) -> Result<Option<T>> {
        let (position, name) = Position::split(member).ok_or_else(|| damaged(&self.times))?;
        let record = self.record_of(name)?;
        match record.reader().optional_bytes()?.and_then(Position::split) {
            Some((stored, fields)) if stored == position => Ok(Some(read(
                unpack(fields).ok_or_else(|| damaged(&self.messages))?,
            ))),
            _ => Ok(None),
        }
    }

    fn members(&self, from: Position, until: Option<Position>, most: usize) -> Result<Reply<'a>> {
        let bound = |sign: &[u8], position: Position| [sign, &position.before(b"")].concat();
        let end = until.map_or(b"+".to_vec(), |until| bound(b"(", until));
        let (start, most) = (bound(b"[", from), most.to_string());
        let args = [
            &self.times[..],
            &start,
            &end,
            b"LIMIT",
            b"0",
            most.as_bytes(),
        ];
        self.stream.host.read(c"ZRANGEBYLEX", &args)
    }

    /// Answers the message's name.
    pub(super) fn add(&self, name: Option<&[u8]>, due_ms: u64, fields: &[&[u8]]) -> Result<Bytes> {
        let host = self.stream.host;
        if name.is_some_and(|name| !(1..=LONGEST_NAME).contains(&name.len())) {
            refuse!(
                "NAME must have from 1 to {} bytes",
                count(LONGEST_NAME as u64)
            );
        }
        if fields.iter().map(|field| field.len() as u64).sum::<u64>() > LARGEST_MESSAGE {
            refuse!(
                "a scheduled message may have at most {}",
                size(LARGEST_MESSAGE)
            );
        }
        self.stream.find()?;
        self.require_usable()?;
        let number = Header::read(host, &self.messages)?.map_or(0, |header| header.next_number);
        let (name, replaced) = match name {
            Some(name) => (name.to_vec(), self.position_of(name)?),
            None => (self.unused_name()?, None),
        };
        let (position, next) = (
            Position { due_ms, number },
            number.wrapping_add(1).to_string(),
        );
        let header = pack(Bytes::new(), &[VERSION, self.stream.key, next.as_bytes()]);
        let record = pack(position.before(b""), fields);
        host.write(c"ZADD", &[&self.times, b"0", &position.before(&name)])?;
        host.write(c"HSET", &[&self.messages, HEADER, &header, &name, &record])?;
        if let Some(replaced) = replaced {
            host.write(c"ZREM", &[&self.times, &replaced.before(&name)])?;
        }
        Ok(name)
    }

    /// With 14 digits, the server keeps it in an allocation of 16 bytes.
    fn unused_name(&self) -> Result<Bytes> {
        loop {
            let name = format!("{:014x}", self.stream.host.random_seed() >> 8).into_bytes();
            if self.position_of(&name)?.is_none() {
                return Ok(name);
            }
        }
    }

    /// Answers how many of them were waiting.
    pub fn cancel(&self, names: &[&[u8]]) -> Result<u64> {
        self.require_usable()?;
        Header::read(self.stream.host, &self.messages)?;
        let (mut found, mut members) = (Vec::new(), Strings::default());
        for &name in names.iter().filter(|&&name| name != HEADER) {
            if let Some(position) = self.position_of(name)? {
                found.push(name);
                members.push(&position.before(name));
            }
        }
        if found.is_empty() {
            return Ok(0);
        }
        let args = Vec::from_iter([&self.times[..]].into_iter().chain(members.iter()));
        self.stream.host.write(c"ZREM", &args)?;
        self.remove_records(&found)
    }

    fn remove_records(&self, names: &[&[u8]]) -> Result<u64> {
        let args = [&[&self.messages[..]], names].concat();
        let removed = match names {
            [] => 0,
            _ => self.stream.host.write(c"HDEL", &args)?.count()?,
        };
        if self.count() == 0 {
            self.clear()?;
        }
        Ok(removed)
    }

    /// The server frees large keys in the background.
    pub fn clear(&self) -> Result<()> {
        let (host, keys) = (self.stream.host, [&self.times, &self.messages]);
        (keys.into_iter().filter(|key| host.key_info(key).is_some()))
            .try_for_each(|key| stored::remove(host, key))
    }

    /// Up to `most` messages from `cursor` on, and fewer if they are large.
    pub fn page(&self, cursor: Position, most: usize) -> Result<Value> {
        self.require_usable()?;
        Header::read(self.stream.host, &self.messages)?;
        let members = self.members(cursor, None, most + 1)?;
        let limit = WorkLimit::new(self.stream.host, WorkLimit::CALL);
        let (mut rows, mut next) = (Vec::new(), Position::default());
        for (index, member) in members.reader().strings()?.into_iter().enumerate() {
            let (position, name) = Position::split(member).ok_or_else(|| damaged(&self.times))?;
            if index == most || (index > 0 && limit.is_reached()) {
                next = position;
                break;
            }
            rows.extend(self.with_fields(member, |fields| {
                Value::array([name.into(), position.due_ms.into(), Value::array(fields)])
            })?);
        }
        Ok(Value::array([
            next.to_string().as_str().into(),
            Value::Array(rows),
        ]))
    }

    pub(super) fn first_due_ms(&self) -> Result<Option<u64>> {
        let first = self.members(Position::default(), None, 1)?;
        let first = first.reader().strings()?.first().copied();
        Ok(first.map(|member| Position::split(member).map_or(0, |(position, _)| position.due_ms)))
    }

    /// Moves up to `most` due messages to the stream. Replicas and the AOF get a tick's writes as one
    /// transaction, so a message is always in exactly one of the two places.
    pub(super) fn move_due(&self, most: usize, deadline: Deadline) -> Result<()> {
        let host = self.stream.host;
        let until = Position {
            due_ms: host.now_ms() + 1,
            number: 0,
        };
        let members = self.members(Position::default(), Some(until), most)?;
        let (mut names, mut last, mut outcome) = (Vec::new(), None, Ok(()));
        for member in members.reader().strings()? {
            let added = self.with_fields(member, |fields| self.stream.append(fields.into_iter()));
            match added.and_then(Option::transpose) {
                Ok(id) => names.extend(id.and(Position::split(member)).map(|(_, name)| name)),
                Err(cause) => {
                    outcome = Err(cause);
                    break;
                }
            }
            last = Some(member);
            if deadline.is_due() {
                break;
            }
        }
        if let Some(last) = last {
            host.write(
                c"ZREMRANGEBYLEX",
                &[&self.times, b"-", &[b"[", last].concat()],
            )?;
            SCHEDULED_ADDED.add(self.remove_records(&names)?);
        }
        outcome
    }

    /// Whether the sorted set lacks messages, as after its eviction.
    pub(super) fn needs_repair(&self) -> bool {
        self.length_of(&self.times) < self.count()
    }

    /// One step of filling the sorted set from the hash. The cursor starts and ends at 0.
    pub(super) fn repair(&self, cursor: u64) -> Result<u64> {
        let (host, from) = (self.stream.host, cursor.to_string());
        let reply = host.read(c"HSCAN", &[&self.messages, from.as_bytes()])?;
        let mut page = reply.reader();
        page.array()?;
        let next = parse_number(page.bytes()?).unwrap_or(0);
        for pair in page
            .strings()?
            .chunks_exact(2)
            .filter(|pair| pair[0] != HEADER)
        {
            let (position, _) = Position::split(pair[1]).ok_or_else(|| damaged(&self.messages))?;
            host.write(c"ZADD", &[&self.times, b"0", &position.before(pair[0])])?;
        }
        Ok(next)
    }
}

/// Removes the sorted set at `key` if its hash has gone.
pub fn remove_if_orphaned(host: &dyn Host, key: &[u8]) -> Result<()> {
    let messages = Kind::Scheduled.key_beside(key).unwrap_or_default();
    if !stored::exists(host, &messages)? && !host.status().paused {
        stored::remove(host, key)?;
    }
    Ok(())
}
