//! What native commands cost on the main thread. The constants are rounded measurements on a
//! current server core: good to a factor of two, which is all that a warning needs.

use crate::records::GroupInfo;
use std::time::Duration;

/// The server frees a key in the background only when its estimate of the work exceeds this.
pub const LAZYFREE_THRESHOLD: u64 = 64;

/// The server lists these only all at once. Up to this many take a few milliseconds.
pub const MOST_CONSUMERS: u64 = 10_000;
pub const MOST_GROUPS: u64 = 5000;

const CONSUMER_FREE_NS: u64 = 100;
const CONSUMER_LIST_NS: u64 = 300;
const GROUP_FREE_NS: u64 = 300;
const GROUP_LIST_NS: u64 = 800;
const ARGUMENT_REPLICATION_NS: u64 = 40;
/// Entries are freed by the node, a hundred at a time.
const ENTRY_FREE_NS: u64 = 2;
/// This many bytes of entries take about as long to free as one pending entry, and to send as one row.
pub const BYTES_PER_UNIT: u64 = 1024;
const UNIT_FREE_NS: u64 = 130;
const UNIT_COPY_NS: u64 = 800;
/// `DUMP` compresses.
const UNIT_DUMP_NS: u64 = 3000;
/// A row of a reply.
const ROW_NS: u64 = 500;
const PENDING_DUMP_NS: u64 = 300;
/// `XTRIM` with `ACKED` or `DELREF` looks at each entry.
const ENTRY_CHECK_NS: u64 = 300;
/// What `XADD … IDMP` leaves for each ID.
const IDEMPOTENT_ID_FREE_NS: u64 = 260;
pub const IDEMPOTENT_ID_BYTES: u64 = 40;

/// How much of a stream a command handles.
#[derive(Clone, Copy, Debug, Default)]
pub struct Amount {
    pub pending: u64,
    pub consumers: u64,
    pub entries: u64,
    /// Of those entries.
    pub bytes: u64,
    pub idempotent_ids: u64,
}

impl Amount {
    pub fn of_stream(length: u64, bytes: u64, groups: &[GroupInfo]) -> Self {
        let sum = |of: fn(&GroupInfo) -> u64| groups.iter().map(of).sum();
        Self {
            pending: sum(|info| info.pending),
            consumers: sum(|info| info.consumers),
            entries: length,
            bytes,
            idempotent_ids: 0,
        }
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            pending: self.pending + other.pending,
            consumers: self.consumers + other.consumers,
            entries: self.entries + other.entries,
            bytes: self.bytes + other.bytes,
            idempotent_ids: self.idempotent_ids + other.idempotent_ids,
        }
    }

    /// What `guard-threshold` is compared with.
    pub fn weight(self) -> u64 {
        self.pending + self.consumers + self.units() + self.idempotent_ids
    }

    pub fn units(self) -> u64 {
        self.bytes / BYTES_PER_UNIT
    }
}

/// What a command does with an [`Amount`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handling {
    Free,
    /// `XTRIM` with `ACKED` or `DELREF`.
    FreeOneByOne,
    DestroyGroup,
    DeleteConsumer,
    Search,
    List,
    Claim,
    Copy,
    Dump,
}

/// Costs for each pending entry.
#[derive(Clone, Copy, Debug)]
pub struct Costs {
    bytes: u64,
    del_ns: u64,
    destroy_ns: u64,
    delconsumer_ns: u64,
    scan_ns: u64,
    claim_ns: u64,
}

impl Costs {
    /// Servers with `XACKDEL` also index each pending entry by the groups that refer to it.
    pub fn of_server(has_xackdel: bool) -> Self {
        if has_xackdel {
            Self {
                bytes: 288,
                del_ns: 200,
                destroy_ns: 550,
                delconsumer_ns: 800,
                claim_ns: 1500,
                scan_ns: 50,
            }
        } else {
            Self {
                bytes: 149,
                del_ns: 130,
                destroy_ns: 150,
                delconsumer_ns: 600,
                claim_ns: 900,
                scan_ns: 50,
            }
        }
    }

    pub fn memory(self, pending: u64) -> u64 {
        pending * self.bytes
    }

    pub fn ns(self, handling: Handling, amount: Amount) -> u64 {
        let (pending, consumer, entry, unit) = match handling {
            Handling::Free => (self.del_ns, CONSUMER_FREE_NS, ENTRY_FREE_NS, UNIT_FREE_NS),
            Handling::FreeOneByOne => (0, 0, ENTRY_CHECK_NS, UNIT_FREE_NS),
            Handling::DestroyGroup => (self.destroy_ns, CONSUMER_FREE_NS, 0, 0),
            Handling::DeleteConsumer => (self.delconsumer_ns, 0, 0, 0),
            Handling::Search => (self.scan_ns, 0, 0, 0),
            Handling::List => (ROW_NS, ROW_NS, ROW_NS, UNIT_COPY_NS),
            Handling::Claim => (self.claim_ns, 0, 0, UNIT_COPY_NS),
            // A copy inserts each pending entry in two lists, as a claim does.
            Handling::Copy => (self.claim_ns, CONSUMER_LIST_NS, 0, UNIT_COPY_NS),
            Handling::Dump => (PENDING_DUMP_NS, CONSUMER_LIST_NS, 0, UNIT_DUMP_NS),
        };
        amount.pending * pending
            + amount.consumers * consumer
            + amount.entries * entry
            + amount.units() * unit
            + amount.idempotent_ids * IDEMPOTENT_ID_FREE_NS
    }

    /// For a weight whose parts are unknown.
    pub fn ns_of_weight(self, handling: Handling, weight: u64) -> u64 {
        let one = Amount {
            pending: 1,
            entries: u64::from(handling == Handling::FreeOneByOne),
            ..Amount::default()
        };
        self.ns(handling, one).saturating_mul(weight)
    }

    pub fn del_ms(self, stream: Amount) -> u64 {
        to_ms(self.ns(Handling::Free, stream))
    }
}

pub fn free_consumers_ms(consumers: u64) -> u64 {
    to_ms(consumers * CONSUMER_FREE_NS).max(1)
}

pub fn list_consumers_ms(consumers: u64) -> u64 {
    to_ms(consumers * CONSUMER_LIST_NS).max(1)
}

pub fn free_groups_ns(groups: u64) -> u64 {
    groups * GROUP_FREE_NS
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

pub fn to_ms(nanos: u64) -> u64 {
    nanos.saturating_add(500_000) / 1_000_000
}
