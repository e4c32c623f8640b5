//! Reads the payloads of the pending entries that are about to be dead-lettered or claimed.

use crate::stream::{Id, Row, Stream};
use crate::value::{Bytes, Strings};
use std::ops::ControlFlow;

pub struct Taken {
    pub id: Id,
    pub owner: Option<Bytes>,
    pub deliveries: u64,
    pub delivered_ms: Option<u64>,
    /// `None` for an orphan.
    pub payload: Option<Strings>,
}

/// How much [`take`] may still gather. The entry that crosses `bytes` is the last.
pub struct Room {
    pub entries: usize,
    pub bytes: usize,
}

impl Room {
    pub fn is_full(&self) -> bool {
        self.entries == 0 || self.bytes == 0
    }
}

/// Reads the payloads of the rows of `page` that are `candidates` and, knowing whether each is an
/// orphan, `wanted`. Also answers how many rows it got through before `room` ran out.
pub fn take(
    stream: Stream,
    page: &[Row],
    candidate: impl Fn(&Row) -> bool,
    mut wanted: impl FnMut(&Row, bool) -> bool,
    room: &mut Room,
) -> (Vec<Taken>, usize) {
    let ids: Vec<Id> = page
        .iter()
        .filter(|row| candidate(row))
        .map(|row| row.id)
        .collect();
    let mut rows = page.iter().enumerate().filter(|(_, row)| candidate(row));
    let (mut taken, mut handled) = (Vec::with_capacity(ids.len()), page.len());
    let now_ms = stream.host.now_ms();
    stream.look_up(&ids, |entry| {
        let Some((index, row)) = rows.next().filter(|(_, row)| wanted(row, entry.is_none())) else {
            return ControlFlow::Continue(());
        };
        let payload = entry.map(|entry| entry.payload());
        room.entries = room.entries.saturating_sub(1);
        room.bytes = room
            .bytes
            .saturating_sub(payload.as_ref().map_or(0, Strings::weight));
        taken.push(Taken {
            id: row.id,
            owner: row.owner().map(<[u8]>::to_vec),
            deliveries: row.deliveries,
            delivered_ms: row.delivered_ms(now_ms),
            payload,
        });
        if room.is_full() {
            handled = index + 1;
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    });
    (taken, handled)
}
