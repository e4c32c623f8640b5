//! What native commands cost on the main thread. The constants are rounded measurements on a
//! current server core: good to a factor of two, which is all that a warning needs.

use super::GroupInfo;
use crate::host::Host;
use std::time::Duration;

/// The server frees a key in the background only when its estimate of the work exceeds this.
pub const LAZYFREE_THRESHOLD: u64 = 64;

const CONSUMER_FREE_NS: u64 = 100;
const CONSUMER_LIST_NS: u64 = 300;
const GROUP_FREE_NS: u64 = 300;
const GROUP_LIST_NS: u64 = 800;
const ARGUMENT_REPLICATION_NS: u64 = 40;
/// Entries are freed by the node, a hundred at a time.
const ENTRY_FREE_NS: u64 = 2;

/// Costs for each pending entry.
#[derive(Clone, Copy, Debug)]
pub struct Costs {
    bytes: u64,
    del_ns: u64,
    destroy_ns: u64,
    delconsumer_ns: u64,
    scan_ns: u64,
}

impl Costs {
    pub fn of(host: &dyn Host) -> Self {
        // Servers with XACKDEL also index each pending entry by the groups that refer to it.
        if host.has_command(c"XACKDEL") {
            Self {
                bytes: 288,
                del_ns: 200,
                destroy_ns: 550,
                delconsumer_ns: 800,
                scan_ns: 50,
            }
        } else {
            Self {
                bytes: 149,
                del_ns: 130,
                destroy_ns: 150,
                delconsumer_ns: 600,
                scan_ns: 50,
            }
        }
    }

    pub fn memory(self, pending: u64) -> u64 {
        pending * self.bytes
    }

    /// `DEL` frees the whole key, so this counts every group.
    pub fn del_ms(self, length: u64, groups: &[GroupInfo]) -> u64 {
        let group_ns =
            |group: &GroupInfo| group.pending * self.del_ns + group.consumers * CONSUMER_FREE_NS;
        to_ms(length * ENTRY_FREE_NS + groups.iter().map(group_ns).sum::<u64>())
    }

    pub fn destroy_ms(self, pending: u64, consumers: u64) -> u64 {
        to_ms(pending * self.destroy_ns + consumers * CONSUMER_FREE_NS)
    }

    pub fn delconsumer_ms(self, pending: u64) -> u64 {
        to_ms(pending * self.delconsumer_ns)
    }

    pub fn idle_scan_ms(self, pending: u64) -> u64 {
        to_ms(pending * self.scan_ns)
    }
}

pub fn free_consumers_ms(consumers: u64) -> u64 {
    to_ms(consumers * CONSUMER_FREE_NS).max(1)
}

pub fn list_consumers_ms(consumers: u64) -> u64 {
    to_ms(consumers * CONSUMER_LIST_NS).max(1)
}

pub fn free_groups_ms(groups: u64) -> u64 {
    to_ms(groups * GROUP_FREE_NS).max(1)
}

pub fn list_groups_ms(groups: u64) -> u64 {
    to_ms(groups * GROUP_LIST_NS).max(1)
}

/// The server passes a tick's writes on to replicas and the AOF after the tick has returned, where
/// the module cannot time it.
pub fn replication(arguments: u64) -> Duration {
    Duration::from_nanos(arguments * ARGUMENT_REPLICATION_NS)
}

/// The groups' part of the work that the server estimates for `UNLINK`. The server assumes that
/// every group is as large as the first by name. If that one is empty, `UNLINK` is as slow as
/// `DEL`.
pub fn unlink_effort(groups: &[GroupInfo]) -> u64 {
    groups
        .first()
        .map_or(0, |first| groups.len() as u64 * (1 + first.pending))
}

fn to_ms(nanos: u64) -> u64 {
    (nanos + 500_000) / 1_000_000
}
