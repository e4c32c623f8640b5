//! The ways in which the server frees a stream with no command, where the guard cannot step in.

use crate::base::settings::STALL_WARNING_MS;
use crate::base::text::{duration, shown};
use crate::host::{Level, config};
use crate::stream::cost::{Amount, Costs, LAZYFREE_THRESHOLD, unlink_effort};
use crate::stream::{GroupInfo, Stream};
use std::time::{Duration, Instant};

const LARGE_ENTRY_BYTES: u64 = 64 << 10;
const WARNING_INTERVAL: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EvictionRisk {
    NotLazy,
    /// The server takes the stream for a small one, so `lazyfree-lazy-eviction` would not help.
    Underestimated,
    /// This replica would free its data in the foreground at a full resync.
    Resync,
}

impl EvictionRisk {
    /// For a stream that is slow to free.
    pub fn of(stream: Stream, groups: &[GroupInfo]) -> Option<Self> {
        let (host, status) = (stream.host, stream.host.status());
        let is_on = |setting| config(host, setting).is_some_and(|value| value == "yes");
        if status.replica {
            return (!is_on("replica-lazy-flush")).then_some(Self::Resync);
        }
        let may_be_chosen = || {
            let policy = host.info(c"memory").text("maxmemory_policy");
            policy.is_some_and(|policy| policy.starts_with("allkeys"))
                || host.key_info(stream.key).is_some_and(|key| key.expires)
        };
        if !status.evicts || !may_be_chosen() {
            None
        } else if is_freed_in_place(stream, groups) {
            Some(Self::Underestimated)
        } else {
            (!is_on("lazyfree-lazy-eviction")).then_some(Self::NotLazy)
        }
    }

    pub fn cause(self) -> &'static str {
        match self {
            Self::NotLazy => "The server may evict this key, and would free it in the foreground",
            Self::Underestimated => {
                "The server may evict this key, and takes it for a small one, so it would free it in the foreground even with lazyfree-lazy-eviction"
            }
            Self::Resync => "At a full resync this replica would free the key in the foreground",
        }
    }

    /// The server setting to change, with its new value.
    pub fn setting(self) -> &'static str {
        match self {
            Self::NotLazy => "lazyfree-lazy-eviction yes",
            Self::Underestimated => "maxmemory-policy noeviction",
            Self::Resync => "replica-lazy-flush yes",
        }
    }
}

/// Whether even `UNLINK` frees the stream on the main thread.
pub fn is_freed_in_place(stream: Stream, groups: &[GroupInfo]) -> bool {
    let effort = unlink_effort(groups);
    let nodes = || {
        let length = stream.require().ok()?.length;
        let bytes = stream
            .host
            .known_shape(stream.key)
            .map_or(0, |shape| shape.entry_bytes);
        // A large entry has a node to itself.
        match effort + length <= LAZYFREE_THRESHOLD || has_large_entries(length, bytes) {
            true => Some(length),
            false => Some(stream.info().ok()?.tree_nodes),
        }
    };
    effort <= LAZYFREE_THRESHOLD
        && nodes().is_some_and(|nodes| effort + nodes <= LAZYFREE_THRESHOLD)
}

/// `XINFO STREAM` copies the first and the last entry, so it is avoided for such a stream.
pub(super) fn has_large_entries(length: u64, bytes: u64) -> bool {
    bytes / length.max(1) > LARGE_ENTRY_BYTES
}

/// With the size of the entries as the catalog has it.
pub fn del_stall_ms(stream: Stream, costs: Costs, length: u64, groups: &[GroupInfo]) -> u64 {
    let shape = stream.host.known_shape(stream.key).unwrap_or_default();
    costs.del_ms(Amount {
        idempotent_ids: shape.idempotent_ids,
        ..Amount::of_stream(length, shape.entry_bytes, groups)
    })
}

/// Logs one stream at risk, now and then.
#[derive(Default)]
pub struct EvictionWarning {
    quiet_until: Option<Instant>,
}

impl EvictionWarning {
    pub fn check(&mut self, stream: Stream, groups: &[GroupInfo]) {
        let (host, status) = (stream.host, stream.host.status());
        if !(status.evicts || status.replica) || self.quiet_until > Some(host.now()) {
            return;
        }
        let length = host.key_info(stream.key).map_or(0, |key| key.length);
        let stall_ms = del_stall_ms(stream, Costs::of(host), length, groups);
        if let Some(risk) = (stall_ms >= STALL_WARNING_MS.get())
            .then(|| EvictionRisk::of(stream, groups))
            .flatten()
        {
            self.quiet_until = Some(host.now() + WARNING_INTERVAL);
            let (key, db, stall) = (shown(stream.key), host.db(), duration(stall_ms));
            let line = format!(
                "eviction-would-stall: key {key} db {db}. {}: about {stall}. Set {}",
                risk.cause(),
                risk.setting()
            );
            host.log(Level::Warning, &line);
        }
    }
}
