//! Dead-lettering: append the record, and only then acknowledge.

use super::record::{HEADER, INTACT, LOST};
use crate::access::{Need, Right};
use crate::error::{Code, Result, refuse};
use crate::host::{Host, require_commands};
use crate::pace::Deadline;
use crate::stream::{Group, Id, Row, Stream, slot};
use crate::text::{shown, size};
use crate::value::{Bytes, Strings, Value};
use crate::{counters, stored};
use std::ops::ControlFlow;

/// `STREAM.DLQ ADD` is all or nothing, so it cannot be sliced; this bounds its stall.
const MAX_ADD_BYTES: usize = 64 << 20;

/// A pending entry that is about to be dead-lettered or claimed.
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

/// The rights that moving entries from `key` to `queue` takes.
pub fn needs(key: &[u8], queue: &[u8]) -> Vec<Need> {
    vec![
        Right::ReadEntries.on(key),
        Right::Acknowledge.on(key),
        Right::Append.on(queue),
    ]
}

/// Inner calls are not held to `maxmemory`.
pub fn require_memory(host: &dyn Host) -> Result<()> {
    if host.status().out_of_memory {
        return Err(Code::Oom.with(
            "command not allowed when used memory > 'maxmemory'; the entries stay where they are",
        ));
    }
    Ok(())
}

/// Refuses a second stream, named by `role`, that cannot be used together with `source`.
pub fn require_partner(source: Stream, other: Stream, role: &str) -> Result<()> {
    if other.key == source.key {
        refuse!(
            "the {role} cannot be {} itself; name another key",
            shown(source.key)
        );
    }
    stored::refuse_reserved(other.key)?;
    slot::require_same(source.host, source.key, other.key)?;
    other.find().map(drop)
}

#[derive(Clone, Copy)]
pub struct DeadLetters<'a> {
    pub source: Group<'a>,
    pub queue: Stream<'a>,
}

impl<'a> DeadLetters<'a> {
    pub fn new(source: Group<'a>, queue: &'a [u8]) -> Self {
        Self {
            source,
            queue: Stream::new(source.stream.host, queue),
        }
    }

    /// The checks that cost nothing.
    pub fn require_queue(self) -> Result<()> {
        require_partner(self.source.stream, self.queue, "dead-letter queue")?;
        // Without it, records would be written for entries that stay pending.
        require_commands(self.queue.host, &[c"XACK"])
    }

    /// Refuses unless `entries` records can be written now.
    pub fn require_room(self, entries: usize) -> Result<()> {
        require_memory(self.queue.host)?;
        self.queue.require_room(entries as u64)
    }

    /// Dead-letters `entries` in order, at least one, until `deadline` or an error. Exactly those
    /// whose record IDs it adds to `records` are acknowledged.
    pub fn bury<'e>(
        self,
        entries: impl IntoIterator<Item = (&'e Taken, &'e [u8])>,
        deadline: Option<Deadline>,
        records: &mut Vec<Id>,
    ) -> Result<()> {
        let mut recorded = Vec::new();
        let mut outcome = Ok(());
        for (entry, reason) in entries {
            match self.append(entry, reason) {
                Ok(record) => records.push(record),
                Err(error) => {
                    outcome = Err(error);
                    break;
                }
            }
            recorded.push(entry.id.text());
            if deadline.is_some_and(Deadline::is_overrun) {
                break;
            }
        }
        self.source.acknowledge(recorded.iter().map(|id| &**id))?;
        counters::count_dead_letters(
            self.queue.host.db(),
            self.source.stream.key,
            self.source.name,
            recorded.len() as u64,
        );
        outcome
    }

    fn append(self, entry: &Taken, reason: &[u8]) -> Result<Id> {
        let (mut count, mut time) = (itoa::Buffer::new(), itoa::Buffer::new());
        let values: [&[u8]; HEADER.len()] = [
            self.source.stream.key,
            &entry.id.text(),
            self.source.name,
            entry.owner.as_deref().unwrap_or_default(),
            count.format(entry.deliveries).as_bytes(),
            entry
                .delivered_ms
                .map_or("", |ms| time.format(ms))
                .as_bytes(),
            reason,
            if entry.payload.is_some() {
                INTACT
            } else {
                LOST
            },
        ];
        let header = HEADER
            .into_iter()
            .zip(values)
            .flat_map(|(name, value)| [name, value]);
        self.queue
            .append(header.chain(entry.payload.iter().flat_map(Strings::iter)))
    }

    /// `STREAM.DLQ ADD`: for each ID its record's ID, or nil if it was not pending.
    pub fn add(self, ids: &[Id], reason: &[u8]) -> Result<Value> {
        self.require_queue()?;
        let mut room = Room {
            entries: usize::MAX,
            bytes: MAX_ADD_BYTES,
        };
        let mut entries: Vec<Taken> = Vec::new();
        let mut is_taken = Vec::with_capacity(ids.len());
        for &id in ids {
            let before = entries.len();
            if entries.iter().all(|entry| entry.id != id) {
                self.source.peek(id..=id, 1, None, |rows| {
                    entries
                        .extend(take(self.source.stream, rows, |_| true, |_, _| true, &mut room).0);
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
            self.require_room(entries.len())?;
            self.bury(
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
}
