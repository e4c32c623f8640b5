//! The ways in which the server frees a stream with no command, where the guard cannot step in.

use crate::base::settings::{self, STALL_WARNING_MS};
use crate::base::text::{duration, shown};
use crate::host::{Level, config};
use crate::stream::cost::{self, Amount, Costs, LAZYFREE_THRESHOLD, unlink_effort};
use crate::stream::{GroupInfo, Stream};
use safestream_common::freeing::{Freeing, can_evict};
use std::time::{Duration, Instant};

const LARGE_ENTRY_BYTES: u64 = 64 << 10;
const WARNING_INTERVAL: Duration = Duration::from_secs(600);

/// For a stream that is slow to free.
pub fn freeing(stream: Stream, groups: &[GroupInfo]) -> Freeing {
    let (host, status) = (stream.host, stream.host.status());
    let is_foreground = |setting| config(host, setting).is_none_or(|value| value != "yes");
    let expires = host.key_info(stream.key).is_some_and(|key| key.expires);
    let policy = (status.evicts).then(|| host.info(c"memory").text("maxmemory_policy"));
    let may_be_evicted = policy
        .flatten()
        .is_some_and(|policy| can_evict(&policy, expires));
    Freeing {
        is_in_place: is_freed_in_place(stream, groups),
        is_replica: status.replica,
        expires,
        is_padded_before_expiry: settings::guard_mode().acts(),
        may_be_evicted,
        expiry_is_foreground: expires && is_foreground("lazyfree-lazy-expire"),
        eviction_is_foreground: may_be_evicted && is_foreground("lazyfree-lazy-eviction"),
        resync_is_foreground: status.replica && is_foreground("replica-lazy-flush"),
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
        let stall_ms = del_stall_ms(stream, cost::costs_on(host), length, groups);
        if let Some(risk) = (stall_ms >= STALL_WARNING_MS.get())
            .then(|| freeing(stream, groups).eviction_risk())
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
