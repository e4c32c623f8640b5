//! The rows of an `XPENDING` reply.

use super::{Id, Row};
use crate::base::resp::{Malformed, Reader};

/// The bytes of an `XPENDING` row, not counting its consumer's name.
const ROW_BYTES: usize = 64;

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
