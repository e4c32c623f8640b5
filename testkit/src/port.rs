//! Loopback ports that stay ours, also while a server is down for a restart.

use std::hash::{BuildHasher, RandomState};
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Range;

/// These and their cluster bus ports lie below the ports that Linux gives to outgoing connections.
const PORTS: Range<u16> = 12_000..22_000;
const CLUSTER_BUS_OFFSET: u16 = 10_000;

/// A free TCP port. Holding the UDP port of the same number keeps other test processes off it.
pub struct Port {
    pub number: u16,
    _claim: UdpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        let random = RandomState::new();
        (0..1000)
            .map(|attempt| PORTS.start + (random.hash_one(attempt) % PORTS.len() as u64) as u16)
            .find_map(Self::claim)
            .expect("a free loopback port")
    }

    fn claim(number: u16) -> Option<Self> {
        let _claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
        let free = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
        (free(number) && free(number + CLUSTER_BUS_OFFSET)).then_some(Self { number, _claim })
    }
}
