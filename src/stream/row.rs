//! The rows of an `XPENDING` reply.

use super::Id;
use crate::base::resp::{Malformed, Reader};

/// The bytes of an `XPENDING` row, not counting its consumer's name.
const ROW_BYTES: usize = 64;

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

pub fn read_rows(mut reply: Reader<'_>) -> std::result::Result<Vec<Row<'_>>, Malformed> {
    let length = reply.array()?;
    let mut rows = Vec::with_capacity(length);
    for _ in 0..length {
        if reply.array()? != 4 {
            return Err(Malformed);
        }
        let id_text = reply.bytes()?;
        rows.push(Row {
            id: Id::parse(id_text).ok_or(Malformed)?,
            id_text,
            consumer: reply.bytes()?,
            idle_ms: reply.optional_count()?,
            deliveries: reply.wrapping_count()?,
        });
    }
    Ok(rows)
}

/// How many `XPENDING` rows with a consumer's name of this length fit in `bytes`; at least one.
pub fn rows_within(bytes: u64, name_bytes: usize) -> usize {
    (bytes as usize / (ROW_BYTES + name_bytes)).max(1)
}

/// How many rows of `page` come before `id`; all of them if there is none.
pub fn rows_before(page: &[Row], id: Option<Id>) -> usize {
    id.map_or(page.len(), |id| page.partition_point(|row| row.id < id))
}
