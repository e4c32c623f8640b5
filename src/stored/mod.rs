//! Durable state: versioned hashes under one reserved prefix, in their stream's database and slot.
//! They are ordinary keys, so a server without the module loads and replicates them.

mod fields;

pub use fields::Fields;

use crate::base::error::{Result, refuse};
use crate::base::text::shown;
use crate::base::value::Bytes;
use crate::host::{Host, KeyType};
use crate::stream::slot;
pub use safestream_common::text::digest;
use std::ffi::CStr;

pub const PREFIX: &str = "safestream:";

/// The version of one kind of stored form. Policies and each kind of job count separately.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u64);

impl Default for Version {
    fn default() -> Self {
        Self(1)
    }
}

/// Reads one version of one kind.
pub type Loader<T> = fn(&Fields) -> Result<T>;

/// The native commands that reading and writing stored forms needs.
pub const COMMANDS: &[&CStr] = &[c"EXISTS", c"HGETALL", c"HSET", c"UNLINK"];

/// No job or policy comes near this, so a larger hash is not read at all.
const MAX_FIELDS: u64 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Job,
    Policy,
    /// A stream that is being deleted.
    Trash,
    /// The delays and reasons of one group's pending entries.
    Notes,
    /// The stream that a rebuild is filling.
    Copy,
    /// The templates of a database.
    Templates,
    /// The scheduled messages of one stream, and their order.
    Scheduled,
    DueTimes,
}

impl Kind {
    fn word(self) -> &'static str {
        match self {
            Kind::Job => "job:",
            Kind::Policy => "policy:",
            Kind::Trash => "trash:",
            Kind::Notes => "notes:",
            Kind::Copy => "copy:",
            Kind::Templates => "templates:",
            Kind::Scheduled => "scheduled:",
            Kind::DueTimes => "due-times:",
        }
    }

    pub fn of(key: &[u8]) -> Option<Self> {
        let rest = key.strip_prefix(PREFIX.as_bytes())?;
        [
            Kind::Job,
            Kind::Policy,
            Kind::Trash,
            Kind::Notes,
            Kind::Copy,
            Kind::Templates,
            Kind::Scheduled,
            Kind::DueTimes,
        ]
        .into_iter()
        .find(|kind| rest.starts_with(kind.word().as_bytes()))
    }

    /// The key of this kind that belongs to one group.
    pub fn key_of_group(self, stream: &[u8], group: &[u8]) -> Bytes {
        self.key(stream, &digest([stream, group]))
    }

    /// The key of this kind that has the tag and the suffix of `other`.
    pub fn key_beside(self, other: &[u8]) -> Option<Bytes> {
        let rest = &other[PREFIX.len() + Self::of(other)?.word().len()..];
        Some([PREFIX.as_bytes(), self.word().as_bytes(), rest].concat())
    }

    /// `safestream:<kind>:{<tag>}:<suffix>`, in the slot of `stream`.
    pub fn key(self, stream: &[u8], suffix: &str) -> Bytes {
        self.key_in_slot(slot::of(stream), suffix)
    }

    pub fn key_in_slot(self, slot: usize, suffix: &str) -> Bytes {
        format!("{PREFIX}{}{{{}}}:{suffix}", self.word(), slot::tag_of(slot)).into_bytes()
    }
}

/// Keeps commands from treating the module's own keys as a user's.
pub fn refuse_reserved(key: &[u8]) -> Result<()> {
    if key.starts_with(PREFIX.as_bytes()) {
        refuse!(
            "{} starts with {PREFIX}, which is reserved for the module's own keys",
            shown(key)
        );
    }
    Ok(())
}

/// Unlike [`Host::key_info`], this fails with `TRYAGAIN` if the key's slot is migrating or belongs
/// to another node.
pub fn exists(host: &dyn Host, key: &[u8]) -> Result<bool> {
    Ok(host.read(c"EXISTS", &[key])?.count()? == 1)
}

/// The fields as they are. [`Fields::load`] checks their version.
pub fn read(host: &dyn Host, key: &[u8]) -> Result<Option<Fields>> {
    read_up_to(host, key, MAX_FIELDS)
}

pub fn read_up_to(host: &dyn Host, key: &[u8], most_fields: u64) -> Result<Option<Fields>> {
    let Some(info) = host.key_info(key) else {
        return Ok(None);
    };
    if info.kind != KeyType::Hash || info.length > most_fields {
        refuse!("it is not a hash that safestream wrote");
    }
    let reply = host.read(c"HGETALL", &[key])?;
    Ok(Some(Fields::from_pairs(&reply.reader().strings()?)))
}

/// Writes a whole stored form in place of whatever is there.
pub fn replace(host: &dyn Host, key: &[u8], fields: Fields) -> Result<()> {
    if host.key_info(key).is_some() {
        remove(host, key)?;
    }
    update(host, key, &fields.with_version())
}

pub fn update(host: &dyn Host, key: &[u8], fields: &Fields) -> Result<()> {
    let args: Vec<&[u8]> = [key].into_iter().chain(fields.flat()).collect();
    host.write(c"HSET", &args).map(drop)
}

pub fn remove(host: &dyn Host, key: &[u8]) -> Result<()> {
    host.write(c"UNLINK", &[key]).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn state_keys_share_their_streams_slot_whatever_its_braces() {
        for stream in ["orders", "", "{", "}", "{}", "a{}{b}", "}{x}", "{{a}}"] {
            let key = Kind::Job.key(stream.as_bytes(), "0");
            assert_eq!(slot::of(&key), slot::of(stream.as_bytes()), "{stream}");
            assert_eq!(Kind::of(&key), Some(Kind::Job));
        }
    }

    #[test]
    fn a_digest_tells_where_one_part_ends() {
        assert_ne!(digest([&b"ab"[..], b"c"]), digest([&b"a"[..], b"bc"]));
    }
}
