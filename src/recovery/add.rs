//! `STREAM.DLQ ADD`.

use super::DeadLetters;
use super::payloads::{PendingEntry, ReadLimit, read_payloads};
use crate::base::error::{Result, refuse};
use crate::base::text::size;
use crate::base::value::Value;
use crate::stream::Id;

/// The command is all or nothing, so it cannot be sliced; this bounds its stall.
const MAX_ADD_BYTES: usize = 64 << 20;

/// Answers for each ID its record's ID, or nil if it was not pending.
pub fn add(letters: DeadLetters, ids: &[Id], reason: &[u8]) -> Result<Value> {
    letters.require_queue()?;
    let mut room = ReadLimit {
        entries: usize::MAX,
        bytes: MAX_ADD_BYTES,
        bytes_added_to_each: reason.len(),
    };
    let mut entries: Vec<PendingEntry> = Vec::new();
    let mut is_taken = Vec::with_capacity(ids.len());
    for &id in ids {
        let before = entries.len();
        if entries.iter().all(|entry| entry.id != id) {
            letters.source.peek(id..=id, 1, None, |rows| {
                let (taken, _) =
                    read_payloads(letters.source, rows, |_| true, |_, _| true, &mut room);
                entries.extend(taken);
            })?;
        }
        is_taken.push(entries.len() > before);
        if room.is_full() && entries.len() > 1 {
            refuse!(
                "these entries hold more than {} together; pass fewer IDs in one call",
                size(MAX_ADD_BYTES as u64)
            );
        }
    }
    let mut records = Vec::new();
    if !entries.is_empty() {
        letters.require_room(entries.len())?;
        letters.move_entries(
            entries.iter().map(|entry| (entry, reason)),
            None,
            &mut records,
        )?;
    }
    let mut records = records.into_iter();
    Ok(Value::array(
        is_taken
            .into_iter()
            .map(|taken| if taken { records.next() } else { None }),
    ))
}
