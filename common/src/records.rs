//! What the server tells of groups, consumers and pending entries.

use crate::id::Id;

/// One pending entry, borrowed from an `XPENDING` reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row<'a> {
    pub id: Id,
    pub id_text: &'a [u8],
    /// Empty for a released entry, but a consumer may have that name too.
    pub consumer: &'a [u8],
    /// `None` for a released entry: `XNACK` left it without an owner.
    pub idle_ms: Option<u64>,
    pub deliveries: u64,
}

impl<'a> Row<'a> {
    /// The count that `XNACK … FATAL` sets. Before Redis 8.8 a claim can raise a count beyond it.
    pub const FATAL: u64 = i64::MAX as u64;

    pub fn owner(&self) -> Option<&'a [u8]> {
        self.idle_ms.map(|_| self.consumer)
    }

    /// A released entry counts as idle for any length of time.
    pub fn is_idle_for(&self, ms: u64) -> bool {
        self.idle_ms.is_none_or(|idle| idle >= ms)
    }

    /// Unix time of the last delivery.
    pub fn delivered_ms(&self, now_ms: u64) -> Option<u64> {
        self.idle_ms.map(|idle| now_ms.saturating_sub(idle))
    }
}

/// One row of `XINFO GROUPS`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupInfo {
    pub name: Vec<u8>,
    pub consumers: u64,
    pub pending: u64,
    /// The last ID delivered.
    pub position: Id,
    pub entries_read: Option<u64>,
    /// A hint only: trims, deletions and replication can all leave it wrong.
    pub lag: Option<u64>,
    /// The name of a field that a later server has added.
    pub unknown_field: Option<Vec<u8>>,
}

impl GroupInfo {
    /// The objects that destroying the group frees one by one.
    pub fn weight(&self) -> u64 {
        self.pending + self.consumers
    }

    pub fn size(&self) -> GroupSize {
        GroupSize {
            pending: self.pending,
            consumers: Some(self.consumers),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct GroupSize {
    pub pending: u64,
    /// `None` unless the stream's groups were listed: only `XINFO GROUPS` counts consumers.
    pub consumers: Option<u64>,
}

impl GroupSize {
    /// Whether the group is known to have no more consumers than this.
    pub fn has_at_most(self, consumers: u64) -> bool {
        self.consumers.is_some_and(|count| count <= consumers)
    }
}

/// One row of `XINFO CONSUMERS`.
#[derive(Clone, Debug, Default)]
pub struct ConsumerInfo {
    pub name: Vec<u8>,
    pub pending: u64,
    /// Since the consumer was last seen. Before 7.2 an empty poll does not count.
    pub idle_ms: u64,
}
