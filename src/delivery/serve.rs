//! Serves one read. While nothing is due, that is the native command, and its reply is passed on.

use super::due::Picked;
use super::look::is_gone;
use super::read::NEW_ENTRIES;
use super::{Form, Read, Readers, cap};
use crate::base::counters::READS_NOT_SERVED;
use crate::base::error::{Error, Result};
use crate::base::value::Value;
use crate::host::{Answer, Caller, Host};
use crate::lease::{Ledger, Ledgers, Origin, ReplyPart, Terms};
use crate::stream::{Group, Handed, Id, ReadEntry, Stream, read_entries, summarize_read};
use std::rc::Rc;
use std::slice;

/// Under a `RETRY` rule. A worker that took a whole backlog would leave the others idle.
const DEFAULT_COUNT: u64 = 100;
/// A read from here finds nothing, and shows the server that its consumer is alive.
const LAST_BUT_ONE_ID: &[u8] = b"18446744073709551615-18446744073709551614";

/// Serves a client's read, or blocks the client if there is nothing and it wants to wait.
pub fn serve_or_block(
    host: &dyn Host,
    caller: &dyn Caller,
    readers: &Rc<Readers>,
    read: &Read,
) -> Result<Answer> {
    if let Some(answer) = serve(host, Some(caller), &readers.ledgers, read)? {
        return Ok(answer);
    }
    match read.options.block_ms.filter(|_| caller.can_wait()) {
        Some(timeout_ms) => readers.block(host, caller, read, timeout_ms),
        None => Ok(read.form.empty_answer().into()),
    }
}

/// `None` if there is nothing to answer. Without a `caller`, the answer is always a value.
pub fn serve(
    host: &dyn Host,
    caller: Option<&dyn Caller>,
    ledgers: &Ledgers,
    read: &Read,
) -> Result<Option<Answer>> {
    let mut serving = Serving {
        host,
        ledgers,
        read,
        parts: Vec::with_capacity(read.keys.len()),
        handed: Vec::new(),
    };
    for (key, id) in read.keys.iter().zip(read.ids) {
        serving.add_part(key, id);
    }
    let answer = serving.run(caller.filter(|_| read.form == Form::Native));
    serving.record();
    answer
}

/// One stream of a read.
struct Part<'a> {
    group: Group<'a>,
    key: &'a &'a [u8],
    id: &'a &'a [u8],
    rules: Option<(Rc<Ledger>, Rc<Terms>)>,
    /// The most entries that the reply may have; `None` is no limit.
    count: Option<u64>,
    due: Option<Picked>,
    /// Whether a new entry's first attempt is also its last.
    new_go_alone: bool,
    /// `None` while it has no place in the reply.
    entries: Option<Vec<Value>>,
}

impl Part<'_> {
    fn is_for_new(&self) -> bool {
        *self.id == NEW_ENTRIES
    }

    fn is_turn_of_due(&self) -> bool {
        self.rules
            .as_ref()
            .is_some_and(|(ledger, _)| ledger.serving.is_turn_of_due.get())
    }

    fn set_turn_of_due(&self, is_turn: bool) {
        self.rules
            .iter()
            .for_each(|(ledger, _)| ledger.serving.is_turn_of_due.set(is_turn));
    }

    fn has_last_attempt(&self) -> bool {
        self.due.as_ref().is_some_and(|due| due.is_last_attempt)
    }

    /// How many new entries it may take of those `wanted`.
    fn allowed(&self, read: &Read, wanted: Option<u64>) -> Result<Option<u64>> {
        let wanted = if self.new_go_alone {
            wanted.map(|wanted| wanted.min(1))
        } else {
            wanted
        };
        match &self.rules {
            Some((ledger, terms)) if self.is_for_new() => {
                cap::allowed(ledger, self.group, terms, read, wanted)
            }
            _ => Ok(wanted),
        }
    }
}

struct Serving<'a> {
    host: &'a dyn Host,
    ledgers: &'a Ledgers,
    read: &'a Read<'a>,
    parts: Vec<Part<'a>>,
    /// What has been delivered, each with the number of its part.
    handed: Vec<(usize, Origin, Handed)>,
}

impl<'a> Serving<'a> {
    fn add_part(&mut self, key: &'a &'a [u8], id: &'a &'a [u8]) {
        let (read, group) = (
            self.read,
            Stream::new(self.host, key).group(self.read.group),
        );
        let rules = self
            .ledgers
            .find(group)
            .and_then(|ledger| Some((ledger.clone(), ledger.terms()?)));
        let mut part = Part {
            group,
            key,
            id,
            rules,
            count: read.options.count,
            due: None,
            new_go_alone: false,
            entries: None,
        };
        if let Some((ledger, terms)) = &part.rules
            && terms.retry.is_some()
            && read.is_plain()
            && part.is_for_new()
        {
            let count = *part.count.get_or_insert(DEFAULT_COUNT);
            part.new_go_alone = terms.is_last_attempt(0);
            if terms.redeliver() {
                part.due = Picked::from(ledger, group, terms, count, read.consumer.len());
            }
        }
        self.parts.push(part);
    }

    fn run(&mut self, caller: Option<&dyn Caller>) -> Result<Option<Answer>> {
        let outcome = match (caller, self.count_for_one_call()) {
            (_, Err(cause)) => Err(cause),
            (Some(caller), Ok(Some(count))) => return self.relay(caller, count),
            (_, Ok(_)) => self.compose(),
        };
        let has_answer = self.parts.iter().any(|part| part.entries.is_some());
        match (outcome, caller) {
            // What has been delivered must reach the reader, whatever failed afterwards.
            _ if has_answer => Ok(Some(self.answer().into())),
            (Ok(()), _) => Ok(None),
            (Err(cause), Some(caller)) => self.run_natively(caller, &cause),
            (Err(cause), None) => Err(cause),
        }
    }

    /// For a missing group, this is what gives the server's own error.
    fn run_natively(&mut self, caller: &dyn Caller, cause: &Error) -> Result<Option<Answer>> {
        let answer = self.relay(caller, self.read.options.count)?;
        if !is_gone(cause) {
            READS_NOT_SERVED.add(1);
            let rules = self.parts.iter().flat_map(|part| &part.rules);
            rules.for_each(|(ledger, _)| ledger.note_unserved(cause.message()));
        }
        Ok(answer)
    }

    /// The `COUNT` with which one native call does the whole read, if there is one.
    fn count_for_one_call(&self) -> Result<Option<Option<u64>>> {
        let is_simple = |part: &Part| {
            let holds_back = part
                .rules
                .as_ref()
                .is_some_and(|(_, terms)| terms.hold_back());
            part.due.is_none()
                && !part.new_go_alone
                && !holds_back
                && part.count == self.parts[0].count
        };
        Ok(match &self.parts[..] {
            [part] if part.due.is_none() => {
                Some(part.allowed(self.read, part.count)?).filter(|&count| count != Some(0))
            }
            parts => parts.iter().all(is_simple).then_some(parts[0].count),
        })
    }

    fn relay(&mut self, caller: &dyn Caller, count: Option<u64>) -> Result<Option<Answer>> {
        let (parts, handed) = (&self.parts, &mut self.handed);
        let is_given = self.read.with_native_args(count, |args| {
            caller.relay(c"XREADGROUP", args, &mut |reply| {
                let Ok(streams) = summarize_read(reply) else {
                    return true;
                };
                let (is_wanted, mut unmatched) = (!streams.is_empty(), parts.iter().enumerate());
                for (key, entries) in streams {
                    if let Some((number, part)) = unmatched.find(|(_, part)| *part.key == key) {
                        part.set_turn_of_due(true);
                        handed.push((
                            number,
                            if part.is_for_new() {
                                Origin::New
                            } else {
                                Origin::Pending
                            },
                            entries,
                        ));
                    }
                }
                is_wanted
            })
        })?;
        if let Some(number) = handed
            .iter()
            .position(|(_, origin, _)| *origin == Origin::New)
        {
            self.count_new(number);
        }
        Ok(is_given.then_some(Answer::Given))
    }

    /// Only a read of one stream gets here with a cap.
    fn count_new(&self, place: usize) {
        let (number, _, handed) = &self.handed[place];
        if let Some((ledger, terms)) = self.parts[*number]
            .rules
            .as_ref()
            .filter(|_| !self.read.options.no_ack)
        {
            cap::count_new(ledger, terms, handed.count as u64);
        }
    }

    /// Reads stream by stream.
    fn compose(&mut self) -> Result<()> {
        // The server checks every stream before it reads any.
        self.parts
            .iter()
            .try_for_each(|part| part.group.require_exists())?;
        let find_last_attempt = |serving: &Self, only_in_turn: bool| {
            let is_it =
                |part: &Part| part.has_last_attempt() && (part.is_turn_of_due() || !only_in_turn);
            serving.parts.iter().position(is_it)
        };
        // Once the reply has an entry that must be alone, it takes only what is read again.
        let mut is_closed =
            find_last_attempt(self, true).is_some_and(|number| self.hand_due(number, 1));
        let (mut has_any, count) = (is_closed, self.parts.len());
        // Where one stream's entry can close it, the streams take turns to go first.
        let goes_round = count > 1 && self.parts.iter().any(|part| part.new_go_alone);
        let first = if goes_round {
            self.host.random_seed() as usize % count
        } else {
            0
        };
        for number in (first..count).chain(0..first) {
            let part = &self.parts[number];
            let goes_alone = part.new_go_alone;
            if !part.is_for_new() {
                let entries = self.read_natively(number, part.id, part.count)?;
                self.hand(
                    number,
                    Origin::Pending,
                    entries.into_iter().map(|entry| (entry, 0)).collect(),
                );
            } else if !(is_closed || (goes_alone && has_any)) {
                has_any |= self.fill(number)?;
                is_closed = goes_alone && has_any;
            }
        }
        if let Some(number) = find_last_attempt(self, false).filter(|_| !has_any) {
            self.hand_due(number, 1);
        }
        Ok(())
    }

    /// Gives one stream's part its due and its new entries, and answers whether it has any.
    fn fill(&mut self, number: usize) -> Result<bool> {
        let part = &self.parts[number];
        let due = part
            .due
            .as_ref()
            .filter(|due| !due.is_last_attempt)
            .map_or(0, Picked::len);
        // Due entries get half, and the rest only if there are no new ones for it.
        let share = match part.count {
            Some(1) => u64::from(part.is_turn_of_due()),
            count => count.map_or(0, |count| count / 2),
        };
        let wanted = part.count.map(|count| count - due.min(share));
        let new = match part.allowed(self.read, wanted)? {
            Some(0) if due > 0 => Vec::new(),
            Some(0) => self
                .read_natively(number, &LAST_BUT_ONE_ID, Some(1))
                .map(|_| Vec::new())?,
            count => self.read_natively(number, part.id, count)?,
        };
        let part = &mut self.parts[number];
        part.set_turn_of_due(true);
        if let Some((picked, (first, last))) = part.due.as_mut().zip(new.first().zip(new.last())) {
            picked.leave_out(|id| (first.id..=last.id).contains(&id));
        }
        let left = part
            .count
            .map_or(0, |count| count.saturating_sub(new.len() as u64));
        let has_due = due > 0 && self.hand_due(number, left);
        let has_new = !new.is_empty();
        if has_new {
            self.hand(
                number,
                Origin::New,
                new.into_iter().map(|entry| (entry, 1)).collect(),
            );
            self.count_new(self.handed.len() - 1);
        }
        Ok(has_due || has_new)
    }

    fn read_natively(
        &self,
        number: usize,
        id: &&[u8],
        count: Option<u64>,
    ) -> Result<Vec<ReadEntry>> {
        let one = Read {
            keys: slice::from_ref(self.parts[number].key),
            ids: slice::from_ref(id),
            ..*self.read
        };
        let reply = one.with_native_args(count, |args| self.host.write(c"XREADGROUP", args))?;
        Ok(read_entries(reply.reader())?)
    }

    fn hand_due(&mut self, number: usize, count: u64) -> bool {
        let part = &mut self.parts[number];
        let picked = part.due.take().filter(|_| count > 0);
        let entries = picked.map_or(Vec::new(), |picked| {
            picked.deliver(part.group, self.read.consumer, count)
        });
        if entries.is_empty() {
            return false;
        }
        part.set_turn_of_due(false);
        let with_counts = entries.into_iter().map(|entry| {
            (
                ReadEntry {
                    id: entry.id,
                    fields: entry.payload,
                    figures: Vec::new(),
                },
                entry.deliveries,
            )
        });
        self.hand(number, Origin::Pending, with_counts.collect());
        true
    }

    /// Puts entries into the reply, each with its delivery count.
    fn hand(&mut self, number: usize, origin: Origin, entries: Vec<(ReadEntry, u64)>) {
        self.handed.push((
            number,
            origin,
            Handed::of(entries.iter().map(|(entry, _)| entry.id)),
        ));
        let values = entries
            .into_iter()
            .map(|(entry, deliveries)| self.read.form.entry(entry, deliveries));
        self.parts[number]
            .entries
            .get_or_insert_default()
            .extend(values);
    }

    fn answer(&mut self) -> Value {
        let mut streams = self
            .parts
            .iter_mut()
            .filter_map(|part| Some((part.key.to_vec(), Value::Array(part.entries.take()?))));
        match self.read.form {
            Form::Native => Value::ByStream(streams.collect()),
            Form::Receive => streams
                .next()
                .map_or(Form::Receive.empty_answer(), |(_, entries)| entries),
        }
    }

    /// Tells the ledgers of the leases that have begun.
    fn record(mut self) {
        self.handed.retain(|(_, origin, handed)| {
            handed.count > 0 && !(self.read.options.no_ack && *origin == Origin::New)
        });
        self.handed.sort_by_key(|(number, ..)| *number);
        let mut has_leases = false;
        for (number, origin, handed) in &mut self.handed {
            let part = &self.parts[*number];
            let Some((ledger, retry)) = part
                .rules
                .as_ref()
                .and_then(|(ledger, terms)| Some((ledger, terms.retry?)))
            else {
                continue;
            };
            has_leases = true;
            match origin {
                // With `CLAIM`, older entries come first and in any order.
                Origin::New if !self.read.is_plain() => {
                    ledger.expect(Id::MAX..=Id::MAX, handed.count, retry.lease_ms);
                    handed
                        .ids
                        .iter()
                        .for_each(|&id| ledger.expect(id..=id, 0, retry.lease_ms));
                }
                Origin::New => {
                    ledger.expect(handed.ids[0]..=handed.last, handed.count, retry.lease_ms)
                }
                Origin::Pending if part.is_for_new() => handed.ids.iter().for_each(|&id| {
                    ledger.forget_delivery(id);
                    ledger.expect(id..=id, 0, retry.lease_ms);
                }),
                // A re-read may have taken an entry past its delivery limit.
                Origin::Pending => handed
                    .ids
                    .iter()
                    .for_each(|&id| ledger.expect(id..=id, 0, 0)),
            }
        }
        if has_leases
            && self
                .handed
                .iter()
                .map(|(.., handed)| handed.count)
                .sum::<usize>()
                > 1
        {
            let in_order = self
                .handed
                .into_iter()
                .filter(|(.., handed)| handed.ids.is_sorted());
            let parts = in_order.map(|(number, origin, handed)| {
                let part = &self.parts[number];
                let ledger = part.rules.as_ref().map_or_else(
                    || self.ledgers.find_or_add(part.group),
                    |rules| rules.0.clone(),
                );
                // A run of IDs takes less memory, but must hold no entry of another reply.
                let is_run =
                    (origin == Origin::New && self.read.is_plain()) || !handed.has_every_id();
                ReplyPart {
                    ledger,
                    origin: if is_run { Origin::New } else { Origin::Pending },
                    handed,
                }
            });
            self.ledgers
                .record_reply(self.read.consumer, parts.collect());
        }
    }
}
