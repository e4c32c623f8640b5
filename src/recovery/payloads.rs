//! Reads the payloads of the pending entries that are about to be dead-lettered or claimed.

use crate::base::error::Result;
use crate::base::value::{Bytes, Strings};
use crate::host::WorkLimit;
use crate::stream::{Group, Id, Row, rows_before};
use std::ops::ControlFlow;

pub struct PendingEntry {
    pub id: Id,
    pub owner: Option<Bytes>,
    pub deliveries: u64,
    pub delivered_ms: Option<u64>,
    /// `None` for an orphan.
    pub payload: Option<Strings>,
}

impl PendingEntry {
    /// Its owner, and how long that has had it.
    pub fn holder(&self, now_ms: u64) -> Option<(&[u8], u64)> {
        Some((
            self.owner.as_deref()?,
            now_ms.saturating_sub(self.delivered_ms?),
        ))
    }
}

/// How much [`read_payloads`] may still gather. The entry that crosses `bytes` is the last.
pub struct ReadLimit {
    pub entries: usize,
    pub bytes: usize,
    /// What the caller will write beside each entry, such as a reason.
    pub bytes_added_to_each: usize,
}

impl ReadLimit {
    pub fn is_full(&self) -> bool {
        self.entries == 0 || self.bytes == 0
    }
}

/// Reads the payloads of the rows of `page` that are `candidates` and `wanted`. `wanted` is also
/// told whether the row is an orphan.
///
/// It also answers how many rows it got through. It stops early when the limit is reached, by
/// payloads read or by the cost of passing over other entries.
pub fn read_payloads(
    group: Group,
    page: &[Row],
    candidate: impl Fn(&Row) -> bool + Sync,
    mut wanted: impl FnMut(&Row, bool) -> bool + Send,
    room: &mut ReadLimit,
) -> (Vec<PendingEntry>, usize) {
    let ids: Vec<Id> = page
        .iter()
        .filter(|row| candidate(row))
        .map(|row| row.id)
        .collect();
    let mut rows = page.iter().filter(|row| candidate(row));
    let mut taken = Vec::with_capacity(ids.len());
    let (host, now_ms) = (group.stream.host, group.stream.host.now_ms());
    let limit = WorkLimit::new(host, WorkLimit::PAGE + room.bytes as u64);
    let name_bytes = group.name_bytes();
    let looked_up = group.stream.look_up(&ids, limit, |entry| {
        let Some(row) = rows.next().filter(|row| wanted(row, entry.is_none())) else {
            return ControlFlow::Continue(());
        };
        let payload = entry.map(|entry| entry.payload());
        // Every record and every replicated claim repeats the names.
        let names = name_bytes + row.consumer.len() + room.bytes_added_to_each;
        room.entries = room.entries.saturating_sub(1);
        room.bytes = room
            .bytes
            .saturating_sub(names + payload.as_ref().map_or(0, Strings::weight));
        taken.push(PendingEntry {
            id: row.id,
            owner: row.owner().map(<[u8]>::to_vec),
            deliveries: row.deliveries,
            delivered_ms: row.delivered_ms(now_ms),
            payload,
        });
        if room.is_full() {
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    });
    let first_left = match taken.last() {
        Some(last) if room.is_full() => last.id.next(),
        _ => ids.get(looked_up).copied(),
    };
    (taken, rows_before(page, first_left))
}

/// Gives the entries to `consumer`, and raises their counts. `JUSTID` saves the server a second
/// copy of the payloads, but does not raise a count, so that is set here.
pub fn redeliver(group: Group, consumer: &[u8], entries: &mut [PendingEntry]) -> Result<()> {
    entries.iter_mut().for_each(|entry| entry.deliveries += 1);
    group.claim_with_counts(
        consumer,
        entries.iter().map(|entry| (entry.id, entry.deliveries)),
    )
}
