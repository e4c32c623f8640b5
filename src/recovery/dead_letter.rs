//! Dead-lettering: append the record, and only then acknowledge.

use super::payloads::PendingEntry;
use super::record::{HEADER, INTACT, LOST, Record};
use crate::base::counters::DEAD_LETTERED;
use crate::base::error::{Result, refuse};
use crate::base::pace::Deadline;
use crate::base::text::shown;
use crate::base::value::Strings;
use crate::catalog::Directory;
use crate::host::require_commands;
use crate::rules::{Policy, Templates};
use crate::stored;
use crate::stream::{Group, Id, Stream, slot};
use crate::work::{Effect, Gate, Overdraft, has_room_in_background, require_memory};
use std::ops::ControlFlow;

/// Refuses a second stream, named by `role`, that cannot be used together with `source`.
pub fn require_second_stream(source: Stream, other: Stream, role: &str) -> Result<()> {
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

/// Whether the stream is trimmed by a rule, of this group or of another.
fn has_trim_rule(group: Group, templates: &Templates) -> bool {
    let stream = group.stream;
    let trims = |name: &[u8]| {
        let policy = Policy::of(stream.group(name), templates);
        matches!(policy, Ok(Some(policy)) if policy.rules.trim.is_some())
    };
    trims(group.name)
        || stream
            .groups()
            .is_ok_and(|all| all.iter().any(|info| trims(&info.name)))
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

    /// The cheap checks on the queue. [`DeadLetters::require_room`] has the rest.
    pub fn require_queue(self) -> Result<()> {
        require_second_stream(self.source.stream, self.queue, "dead-letter queue")?;
        // Without `XACK`, records would be written for entries that stay pending.
        require_commands(self.queue.host, &[c"XACK"])
    }

    /// Refuses unless `entries` records can be written now.
    pub fn require_room(self, entries: usize) -> Result<()> {
        require_memory(self.queue.host)?;
        self.queue.require_room(entries as u64)
    }

    /// What a rule's dead letters count as at the gate. `holds_readers` if they would make room under
    /// a full cap. The gate's overdraft must be told when they have been written.
    pub fn effect(self, gate: &mut Gate, templates: &Templates, holds_readers: bool) -> Effect {
        let host = self.queue.host;
        let is_awaited = if has_room_in_background(host) {
            gate.overdraft.clear();
            holds_readers
        } else {
            self.may_overdraw(&mut gate.overdraft, templates)
        };
        if is_awaited {
            Effect::Awaited
        } else {
            Effect::Add
        }
    }

    /// Whether a full server writes them all the same. If so, `overdraft` must be told when it has.
    pub fn may_overdraw(self, overdraft: &mut Overdraft, templates: &Templates) -> bool {
        has_trim_rule(self.source, templates) && overdraft.begin_write(self.queue.host)
    }

    /// Dead-letters `entries` in order, at least one, until `deadline` or an error. Exactly those
    /// whose record IDs it adds to `records` are acknowledged. `directory` counts them for the metrics.
    pub fn move_entries<'e>(
        self,
        directory: &Directory,
        entries: impl IntoIterator<Item = (&'e PendingEntry, &'e [u8])>,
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
        let (Stream { host, key }, moved) = (self.source.stream, recorded.len() as u64);
        DEAD_LETTERED.add(moved);
        directory.count_dead_letters(host.db(), key, self.source.name, |counts| {
            counts.add(self.queue.key, moved, host.now_ms())
        });
        outcome
    }

    /// Removes `record`, if it is the dead letter of this group's entry `id`. Answers whether it was.
    pub fn withdraw(self, record: Id, id: Id) -> Result<bool> {
        let (key, group, mut is_it) = (self.source.stream.key, self.source.name, false);
        self.queue.visit(record..=record, |entry| {
            is_it = Record::read(entry).is_some_and(|found| {
                (found.source(), found.group(), found.source_id) == (key, group, id)
            });
            ControlFlow::Break(())
        });
        if is_it {
            // Otherwise the queue's own groups would be left with an orphan.
            for info in self.queue.groups()?.iter().filter(|info| info.pending > 0) {
                self.queue
                    .group(&info.name)
                    .acknowledge([&*record.text()])?;
            }
            self.queue.delete_entries(&[record])?;
        }
        Ok(is_it)
    }

    fn append(self, entry: &PendingEntry, reason: &[u8]) -> Result<Id> {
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
}
