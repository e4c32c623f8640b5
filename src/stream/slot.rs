//! Cluster hash slots, computed here because the server offers that only from 7.4.

use crate::base::error::{Code, Error, Result};
use crate::base::text::shown;
use crate::host::{Host, config};
use crc::{CRC_16_XMODEM, Crc};
use std::sync::LazyLock;

const SLOTS: usize = 16_384;
const CRC16: Crc<u16> = Crc::<u16>::new(&CRC_16_XMODEM);

/// For each slot, the smallest number whose decimal text hashes to it. Stored key names depend
/// on this table, so it can never change.
static TAGS: LazyLock<[u32; SLOTS]> = LazyLock::new(|| {
    const LARGEST_TAG: u32 = 109_757;
    let mut tags = [0; SLOTS];
    for tag in (0..=LARGEST_TAG).rev() {
        tags[of(itoa::Buffer::new().format(tag).as_bytes())] = tag;
    }
    tags
});

/// Builds the table now, so that no client's command pays for it.
pub fn prepare() {
    LazyLock::force(&TAGS);
}

pub fn of(key: &[u8]) -> usize {
    let tag = key.iter().position(|&byte| byte == b'{').and_then(|open| {
        let inside = &key[open + 1..];
        let close = inside.iter().position(|&byte| byte == b'}')?;
        (close > 0).then(|| &inside[..close])
    });
    usize::from(CRC16.checksum(tag.unwrap_or(key))) % SLOTS
}

/// A hash tag that falls in the slot of `key`. The key itself cannot be the tag, because it may
/// contain braces.
pub fn tag_for(key: &[u8]) -> u32 {
    tag_of(of(key))
}

pub fn tag_of(slot: usize) -> u32 {
    TAGS[slot]
}

/// This node's place in the cluster.
#[derive(Default)]
pub struct Shard {
    pub node: String,
    /// Its slots that are not migrating, in order.
    pub settled_slots: Vec<usize>,
    pub migrating_slots: Vec<usize>,
    /// The other nodes that have slots.
    pub other_primaries: Vec<String>,
}

impl Shard {
    pub fn read(host: &dyn Host) -> Result<Self> {
        let reply = host.read(c"CLUSTER", &[b"NODES"])?;
        Ok(Self::parse(&String::from_utf8_lossy(
            reply.reader().bytes()?,
        )))
    }

    pub fn has_settled(&self, slot: usize) -> bool {
        self.settled_slots.contains(&slot)
    }

    fn parse(nodes: &str) -> Self {
        let (mut shard, number) = (Self::default(), |text: &str| {
            text.parse::<usize>().ok().filter(|&slot| slot < SLOTS)
        });
        for line in nodes.lines() {
            let words: Vec<_> = line.split(' ').collect();
            let [node, _, flags, _, _, _, _, _, slots @ ..] = &words[..] else {
                continue;
            };
            if !flags.contains("myself") {
                shard
                    .other_primaries
                    .extend(slots.first().map(|_| node.to_string()));
                continue;
            }
            let migrating = slots
                .iter()
                .filter_map(|word| number(word.strip_prefix('[')?.split_once("->-")?.0));
            let ranges = slots.iter().filter_map(|word| {
                let (first, last) = word.split_once('-').unwrap_or((word, word));
                Some(number(first)?..=number(last)?)
            });
            (shard.node, shard.migrating_slots) = (node.to_string(), migrating.collect());
            shard.settled_slots = ranges
                .flatten()
                .filter(|slot| !shard.migrating_slots.contains(slot))
                .collect();
        }
        shard
    }
}

/// The `ASK` that the server would send for `key`, if its slot is moving to another node.
pub fn redirection(host: &dyn Host, key: &[u8]) -> Option<Error> {
    let reply = host.read(c"CLUSTER", &[b"NODES"]).ok()?;
    let nodes = String::from_utf8_lossy(reply.reader().bytes().ok()?);
    let (_, after_mark) = nodes.split_once(&format!("[{}->-", of(key)))?;
    let (target, _) = after_mark.split_once(']')?;
    // A node's line starts `<id> <ip>:<port>@<bus port>[,<hostname>…]`.
    let line = nodes.lines().find(|line| line.starts_with(target))?;
    let (address, rest) = line.split(' ').nth(1)?.split_once('@')?;
    let (ip, port) = address.rsplit_once(':')?;
    let endpoint = match config(host, "cluster-preferred-endpoint-type").as_deref() {
        Some("hostname") => rest
            .split(',')
            .nth(1)
            .filter(|name| !name.is_empty())
            .unwrap_or("?"),
        Some("unknown-endpoint") => "",
        _ => ip,
    };
    Some(Code::Ask.with(format!("{} {endpoint}:{port}", of(key))))
}

pub fn is_shared_by<'k>(keys: impl Iterator<Item = &'k [u8]>) -> bool {
    let mut slots = keys.map(of);
    (slots.next()).is_none_or(|first| slots.all(|slot| slot == first))
}

/// In a cluster, refuses two keys of different slots before any call names them together.
pub fn require_same(host: &dyn Host, key: &[u8], other: &[u8]) -> Result<()> {
    if of(key) != of(other) && host.status().cluster {
        return Err(Code::CrossSlot.with(format!(
            "{} and {} are in different slots; share a hash tag, as orders and {{orders}}:dlq do",
            shown(key),
            shown(other)
        )));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_match_the_cluster_specification() {
        assert_eq!(of(b"123456789"), 0x31c3);
        assert_eq!(of(b"{user}.a"), of(b"user"));
        assert_eq!(of(b"a{{b}}c"), of(b"{b"));
        assert_ne!(of(b"a{}{b}"), of(b"b"));
    }

    #[test]
    fn every_slot_has_a_tag() {
        for (slot, tag) in TAGS.iter().enumerate() {
            assert_eq!(of(format!("x{{{tag}}}").as_bytes()), slot);
        }
    }
}
