//! Who serves what, from `CLUSTER NODES`. Unlike `CLUSTER SLOTS`, that lists primaries with no slots, which need templates too.

use std::ops::RangeInclusive;

use crc::{CRC_16_XMODEM, Crc};

use super::{Address, Reply};

pub const SLOTS: u16 = 16_384;

#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub address: Address,
    /// False for a replica, and for a failed primary that has been replaced.
    pub is_primary: bool,
    pub slots: Vec<RangeInclusive<u16>>,
}

pub fn slot_of(key: &[u8]) -> u16 {
    let tag = key.iter().position(|&byte| byte == b'{').and_then(|open| {
        let rest = &key[open + 1..];
        Some(&rest[..rest.iter().position(|&byte| byte == b'}')?])
    });
    Crc::<u16>::new(&CRC_16_XMODEM).checksum(tag.filter(|tag| !tag.is_empty()).unwrap_or(key))
        % SLOTS
}

/// `cluster-preferred-endpoint-type`: how the cluster wants clients to reach its nodes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Endpoint {
    Ip,
    Hostname,
    /// At the host that the client has used so far.
    Unknown,
}

impl Endpoint {
    /// From `CLUSTER SLOTS`, since few users may read the setting. A node's entry there has its preferred
    /// endpoint, its port, its ID, and the endpoints of the other kinds.
    pub fn preferred_in(slots: &Reply) -> Self {
        let node = slots.item(0).item(2);
        match (
            node.item(3).record().get("ip").is_nil(),
            node.item(0).is_nil(),
        ) {
            (true, _) => Self::Ip,
            (false, false) => Self::Hostname,
            (false, true) => Self::Unknown,
        }
    }
}

/// `asked` is the node that gave `text`. It keeps that address, which is known to work from here.
pub fn members(text: &str, asked: &Address, preferred: Endpoint) -> Vec<Member> {
    text.lines()
        .filter_map(|line| member(line, asked, preferred))
        .collect()
}

fn member(line: &str, asked: &Address, preferred: Endpoint) -> Option<Member> {
    let fields: Vec<_> = line.split(' ').collect();
    let [
        _id,
        endpoint,
        flags,
        _primary,
        _ping,
        _pong,
        _epoch,
        _link,
        slots @ ..,
    ] = &fields[..]
    else {
        return None;
    };
    let has = |flag| flags.split(',').any(|given| given == flag);
    let (host, port) = endpoint.split(['@', ',']).next()?.rsplit_once(':')?;
    let name = endpoint.split(',').nth(1).filter(|name| !name.is_empty());
    let host = match (preferred, name, asked) {
        (Endpoint::Hostname, Some(name), _) => name,
        (Endpoint::Unknown, _, Address::Tcp(used, _)) => used,
        _ => host,
    };
    // A slot in migration is listed a second time, in brackets, which does not parse.
    let range = |text: &&str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    let slots: Vec<_> = slots.iter().filter_map(range).collect();
    let is_gone = has("fail") || has("noaddr");
    (!has("handshake")).then_some(Member {
        address: match has("myself") {
            true => asked.clone(),
            false => Address::Tcp(host.into(), port.parse().ok()?),
        },
        is_primary: has("master") && !(is_gone && slots.is_empty()),
        slots,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_follow_the_hash_tag() {
        let keys = ["123456789", "{123456789}:dlq", "a{123456789}{b}"];
        assert_eq!(keys.map(|key| slot_of(key.as_bytes())), [12_739; 3]);
        assert_ne!(slot_of(b"{}{123456789}"), 12_739);
    }

    #[test]
    fn members_have_reachable_addresses_and_roles() {
        let text = "a :7000@17000 myself,master - 0 0 1 connected 0-10 12 [12->-b]\n\
                    b ::1:7001@17001,,tls-port=0 master,fail - 0 0 2 disconnected 11\n\
                    c 10.0.0.3:7002@17002,c.example master,fail - 0 0 3 disconnected\n\
                    d 10.0.0.4:7003@17003 handshake - 0 0 0 connected\n";
        let found = members(text, &Address::Tcp("tunnel".into(), 1), Endpoint::Hostname);
        let summary: Vec<_> = (found.into_iter())
            .map(|member| {
                format!(
                    "{} {} {:?}",
                    member.address, member.is_primary, member.slots
                )
            })
            .collect();
        assert_eq!(
            summary,
            [
                "tunnel:1 true [0..=10, 12..=12]",
                "[::1]:7001 true [11..=11]",
                "c.example:7002 false []"
            ]
        );
    }
}
