//! `STREAM.DLQ ADD`.

use super::DeadLetters;
use super::payloads::{PendingEntry, ReadLimit, read_payloads};
use crate::base::error::{Result, refuse};
use crate::base::text::size;
use crate::base::value::Value;
use crate::catalog::Directory;
use crate::stream::{Group, Id};

/// The command is all or nothing, so it cannot be sliced; this bounds its stall.
const MAX_ADD_BYTES: usize = 64 << 20;

/// Those of `ids` that are pending, each once and in the order given. `reason_bytes` is what the
/// caller will write beside each.
pub fn read_named(group: Group, ids: &[Id], reason_bytes: usize) -> Result<Vec<PendingEntry>> {
    let mut room = ReadLimit {
        entries: usize::MAX,
        bytes: MAX_ADD_BYTES,
        bytes_added_to_each: reason_bytes,
    };
    let mut entries: Vec<PendingEntry> = Vec::new();
    for &id in ids {
        if entries.iter().all(|entry| entry.id != id) {
            group.peek(id..=id, 1, None, |rows| {
                entries.extend(read_payloads(group, rows, |_| true, |_, _| true, &mut room).0);
            })?;
        }
        if room.is_full() && entries.len() > 1 {
            refuse!(
                "these entries hold more than {} together; pass fewer IDs in one call",
                size(MAX_ADD_BYTES as u64)
            );
        }
    }
    Ok(entries)
}

/// Answers for each ID its record's ID, or nil if it was not pending.
pub fn add(
    letters: DeadLetters,
    directory: &Directory,
    ids: &[Id],
    reason: &[u8],
) -> Result<Value> {
    letters.require_queue()?;
    let entries = read_named(letters.source, ids, reason.len())?;
    let mut records = Vec::new();
    if !entries.is_empty() {
        letters.require_room(entries.len())?;
        letters.move_entries(
            directory,
            entries.iter().map(|entry| (entry, reason)),
            None,
            &mut records,
        )?;
    }
    let mut recorded = entries.iter().zip(records).peekable();
    let record_of = |id: &Id| Some(recorded.next_if(|(entry, _)| entry.id == *id)?.1);
    Ok(Value::array(ids.iter().map(record_of)))
}
