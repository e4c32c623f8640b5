//! What must outlast this server and the pending list cannot hold, in one hash for each group.
//!
//! | Field | Value |
//! |---|---|
//! | `<id>` | The Unix time at which the entry is due |
//! | `<id>:reason` | The latest reason |
//! | `<id>:owner` | The consumer that gave up the last attempt |
//! | `breaker` | The Unix time at which the breaker opened, while it is open |

use crate::base::error::Result;
use crate::base::text::parse_number;
use crate::base::value::{Bytes, Strings};
use crate::host::{Host, KeyType};
use crate::stored::{self, Kind};
use crate::stream::{Group, Id};

const DUE: &[u8] = b"";
const REASON: &[u8] = b":reason";
const OWNER: &[u8] = b":owner";
const BREAKER: &[u8] = b"breaker";
/// Fields for one step of [`Notes::sweep`]. Each may be a reason of 4 KiB.
const SWEPT_AT_ONCE: &[u8] = b"32";

/// `None` leaves a reason or an owner as it was, and takes a delay away.
pub struct Note<'a> {
    pub id: Id,
    pub due_ms: Option<u64>,
    pub reason: Option<&'a [u8]>,
    pub owner: Option<&'a [u8]>,
}

#[derive(Clone)]
pub struct Notes(Bytes);

impl Notes {
    pub fn of(group: Group) -> Self {
        Self(Kind::Notes.key_of_group(group.stream.key, group.name))
    }

    pub fn exist(&self, host: &dyn Host) -> bool {
        host.key_info(&self.0)
            .is_some_and(|info| info.kind == KeyType::Hash)
    }

    fn with_key<'a>(&'a self, words: &'a Strings) -> Vec<&'a [u8]> {
        [&self.0[..]].into_iter().chain(words.iter()).collect()
    }

    fn read(&self, host: &dyn Host, ids: &[Id], suffix: &[u8]) -> Result<Vec<Option<Bytes>>> {
        if ids.is_empty() || !self.exist(host) {
            return Ok(vec![None; ids.len()]);
        }
        let mut fields = Strings::default();
        ids.iter()
            .for_each(|id| fields.push_joined(&[&id.text(), suffix]));
        let reply = host.read(c"HMGET", &self.with_key(&fields))?;
        let mut values = reply.reader();
        (0..values.array()?)
            .map(|_| Ok(values.optional_bytes()?.map(<[u8]>::to_vec)))
            .collect()
    }

    pub fn due_times(&self, host: &dyn Host, ids: &[Id]) -> Result<Vec<Option<u64>>> {
        let texts = self.read(host, ids, DUE)?.into_iter();
        Ok(texts.map(|text| parse_number(&text?)).collect())
    }

    pub fn reasons(&self, host: &dyn Host, ids: &[Id]) -> Result<Vec<Option<Bytes>>> {
        self.read(host, ids, REASON)
    }

    pub fn owners(&self, host: &dyn Host, ids: &[Id]) -> Result<Vec<Option<Bytes>>> {
        self.read(host, ids, OWNER)
    }

    pub fn write(&self, host: &dyn Host, notes: &[Note]) -> Result<()> {
        let (mut pairs, mut outdated) = (Strings::default(), Strings::default());
        for note in notes {
            let (id, due) = (note.id.text(), note.due_ms.map(|ms| ms.to_string()));
            let due = due.as_ref().map(String::as_bytes);
            for (suffix, value) in [(DUE, due), (REASON, note.reason), (OWNER, note.owner)] {
                if let Some(value) = value {
                    pairs.push_joined(&[&id, suffix]);
                    pairs.push(value);
                }
            }
            if due.is_none() {
                outdated.push(&id);
            }
        }
        if !pairs.is_empty() {
            host.write(c"HSET", &self.with_key(&pairs))?;
        }
        self.delete(host, &outdated)
    }

    pub fn breaker_opened_ms(&self, host: &dyn Host) -> Result<Option<u64>> {
        if !self.exist(host) {
            return Ok(None);
        }
        let reply = host.read(c"HMGET", &[&self.0, BREAKER])?;
        let mut values = reply.reader();
        values.array()?;
        Ok(values.optional_bytes()?.and_then(parse_number))
    }

    pub fn write_breaker(&self, host: &dyn Host, opened_ms: Option<u64>) -> Result<()> {
        match opened_ms.map(|ms| ms.to_string()) {
            Some(ms) => host
                .write(c"HSET", &[&self.0, BREAKER, ms.as_bytes()])
                .map(drop),
            None if self.exist(host) => host.write(c"HDEL", &[&self.0, BREAKER]).map(drop),
            None => Ok(()),
        }
    }

    fn delete(&self, host: &dyn Host, fields: &Strings) -> Result<()> {
        if !fields.is_empty() && self.exist(host) {
            host.write(c"HDEL", &self.with_key(fields))?;
        }
        Ok(())
    }

    pub fn remove(&self, host: &dyn Host, ids: impl IntoIterator<Item = Id>) -> Result<()> {
        let mut fields = Strings::default();
        for id in ids {
            [DUE, REASON, OWNER]
                .iter()
                .for_each(|suffix| fields.push_joined(&[&id.text(), suffix]));
        }
        self.delete(host, &fields)
    }

    pub fn remove_all(&self, host: &dyn Host) -> Result<()> {
        match self.exist(host) {
            true => stored::remove(host, &self.0),
            false => Ok(()),
        }
    }

    /// One step of a scan that removes the notes of entries that are no longer pending. Answers
    /// whether it found any. `cursor` starts and ends at 0.
    pub fn sweep(&self, group: Group, cursor: &mut u64, is_breaker_open: bool) -> Result<bool> {
        let (host, from) = (group.stream.host, cursor.to_string());
        let reply = host.read(
            c"HSCAN",
            &[&self.0, from.as_bytes(), b"COUNT", SWEPT_AT_ONCE],
        )?;
        let mut page = reply.reader();
        page.array()?;
        *cursor = parse_number(page.bytes()?).unwrap_or(0);
        let mut stale = Strings::default();
        for field in page.strings()?.into_iter().step_by(2) {
            if field == BREAKER && is_breaker_open {
                continue;
            }
            let id = field.split(|&byte| byte == b':').next().and_then(Id::parse);
            if id
                .map(|id| group.first_pending(id..=id))
                .transpose()?
                .flatten()
                .is_none()
            {
                stale.push(field);
            }
        }
        self.delete(host, &stale)?;
        Ok(!stale.is_empty())
    }
}

/// Removes the notes at `key` if their policy has gone without taking them along.
pub fn remove_if_orphaned(host: &dyn Host, key: &[u8]) -> Result<()> {
    let policy = Kind::Policy.key_beside(key).unwrap_or_default();
    if !stored::exists(host, &policy)? && !host.status().paused {
        Notes(key.to_vec()).remove_all(host)?;
    }
    Ok(())
}
