//! Serves one read. While nothing is due, that is the native command, and its reply is passed on.

mod attempts;
mod compose;
mod in_order;
mod probe;
mod record;

use super::due::Picked;
use super::look::is_gone;
use super::ordering::update_lines;
use super::outage::close_if_nothing_failed;
use super::{Form, Read, room};
use crate::base::error::{Code, Error, Result, refuse};
use crate::base::text::shown;
use crate::base::value::Value;
use crate::host::{Answer, Caller, Host};
use crate::lease::{GroupState, GroupStates, Origin, is_own_consumer};
use crate::native::asks_for_new;
use crate::rules::DeliveryRules;
use crate::rules::limits::Outgoing;
use crate::stream::{Group, Handed, Id, Stream, summarize_read};
use std::rc::Rc;

/// Under a `RETRY` rule. A worker that took a whole backlog would leave the others idle.
const DEFAULT_COUNT: u64 = 100;

/// `None` if there is nothing to answer. Without a `caller`, the answer is always a value. A `NOGROUP`
/// that `RECREATE` may mend has not been sent to the caller.
pub fn serve(
    host: &dyn Host,
    caller: Option<&dyn Caller>,
    group_states: &GroupStates,
    read: &Read,
) -> Result<Option<Answer>> {
    let mut serving = Serving {
        host,
        group_states,
        read,
        parts: Vec::with_capacity(read.keys.len()),
        handed: Vec::new(),
        is_withheld: false,
        reply_bytes: 0,
    };
    for (key, id) in read.keys.iter().zip(read.ids) {
        serving.add_part(key, id);
    }
    let is_ordered =
        |part: &Part| (part.rules.as_ref()).is_some_and(|(_, rules)| rules.keep_order());
    if is_own_consumer(read.consumer) && serving.parts.iter().any(is_ordered) {
        refuse!(
            "under ORDERBY the consumer name {} is reserved for the module",
            shown(read.consumer)
        );
    }
    serving.prepare_attempts();
    serving.pick_due();
    let answer = serving.run(caller.filter(|_| read.form == Form::Native));
    serving.record();
    answer
}

/// One stream of a read.
struct Part<'a> {
    group: Group<'a>,
    key: &'a &'a [u8],
    id: &'a &'a [u8],
    rules: Option<(Rc<GroupState>, Rc<DeliveryRules>)>,
    /// The most entries that the reply may have; `None` is no limit.
    count: Option<u64>,
    due: Option<Picked>,
    /// Whether a new entry's first attempt is also its last.
    new_go_alone: bool,
    /// Whether its breaker is open, so that the one entry it may get is a probe.
    is_probe: bool,
    /// The due entry that it has been given as a last attempt, and whether that is a suspect.
    last_attempt: Option<(Id, bool)>,
    /// `None` while it has no place in the reply.
    entries: Option<Vec<Value>>,
}

impl Part<'_> {
    fn is_for_new(&self) -> bool {
        asks_for_new(self.id)
    }

    /// Whether due entries are for it. Under `ORDERBY` the server's `CLAIM` would take held entries, so it is left out.
    fn is_plain(&self, read: &Read) -> bool {
        read.is_plain() || (self.order().is_some() && !read.options.no_ack)
    }

    fn owed_to_due(&self) -> u64 {
        (self.rules.as_ref()).map_or(0, |(state, _)| state.serving.owed_to_due.get())
    }

    fn is_turn_of_due(&self) -> bool {
        self.owed_to_due() > 0
    }

    fn end_turn_of_new(&self, entries: usize) {
        if let Some((state, _)) = &self.rules {
            state.serving.owed_to_due.set(entries.max(1) as u64);
        }
    }

    fn has_last_attempt(&self) -> bool {
        self.due.as_ref().is_some_and(|due| due.is_last_attempt)
    }

    fn has_suspect(&self) -> bool {
        self.due.as_ref().is_some_and(|due| due.is_suspect)
    }

    /// Lowers its count to what the limits let out now. A re-read is not limited, because its consumer
    /// would take a short reply for the end of its pending entries.
    fn apply_limits(&mut self, read: &Read) {
        let host = self.group.stream.host;
        if let Some((state, _)) = self.rules.as_ref().filter(|_| self.is_for_new()) {
            // Nothing would ever acknowledge a probe that was read with `NOACK`.
            let probes =
                room::for_probe(state, host).map(|room| room * u64::from(!read.options.no_ack));
            let rooms = [probes, room::for_any(state, host), self.count];
            (self.is_probe, self.count) = (probes.is_some(), rooms.into_iter().flatten().min());
        }
    }

    fn is_closed(&self) -> bool {
        self.count == Some(0)
    }

    /// How many new entries it may take of those `wanted`.
    fn allowed(&self, read: &Read, wanted: Option<u64>) -> Result<Option<u64>> {
        let wanted = if self.new_go_alone {
            wanted.map(|wanted| wanted.min(1))
        } else {
            wanted
        };
        match &self.rules {
            Some((state, rules)) if self.is_for_new() => {
                room::for_new(state, self.group, rules, read, wanted)
            }
            _ => Ok(wanted),
        }
    }
}

struct Serving<'a> {
    host: &'a dyn Host,
    group_states: &'a GroupStates,
    read: &'a Read<'a>,
    parts: Vec<Part<'a>>,
    /// What has been delivered, each with the number of its part.
    handed: Vec<(usize, Origin, Handed)>,
    /// Whether the consumer must get no new or due entry now, because of a suspect.
    is_withheld: bool,
    /// Of the entries that have been put into the reply one by one.
    reply_bytes: u64,
}

impl<'a> Serving<'a> {
    fn add_part(&mut self, key: &'a &'a [u8], id: &'a &'a [u8]) {
        let (read, group) = (
            self.read,
            Stream::new(self.host, key).group(self.read.group),
        );
        let rules = self
            .group_states
            .find(group)
            .and_then(|state| Some((state.clone(), state.rules()?)));
        let mut part = Part {
            group,
            key,
            id,
            rules,
            count: read.options.count,
            due: None,
            new_go_alone: false,
            is_probe: false,
            last_attempt: None,
            entries: None,
        };
        if let Some((state, _)) = &part.rules {
            state.see(read.consumer, read.connection);
        }
        if let Some((state, rules)) = part.rules.as_ref().filter(|_| part.is_for_new()) {
            if state.serving.may_be_overrun.take() {
                // This fails only if the read will.
                let _ = self.group_states.losses.end_overrun(group);
                self.group_states.caps.forget_measurement(key, false);
            }
            close_if_nothing_failed(state, group);
            update_lines(state, group, false);
            if rules.retry.is_some() && part.is_plain(read) && !read.takes_all {
                part.count.get_or_insert(DEFAULT_COUNT);
                part.new_go_alone = rules.is_last_attempt(0);
            }
        }
        // The server refuses a `COUNT` above `MAXCOUNT`.
        part.count = part.count.into_iter().chain(read.options.max_count).min();
        part.apply_limits(read);
        self.parts.push(part);
    }

    fn pick_due(&mut self) {
        let read = self.read;
        if self.is_withheld || self.parts.iter().any(|part| part.due.is_some()) {
            return;
        }
        for part in (self.parts.iter_mut()).filter(|part| {
            part.is_plain(read) && part.is_for_new() && !part.is_closed() && !part.is_probe
        }) {
            if let Some((state, rules)) = part.rules.as_ref().filter(|(_, rules)| rules.redeliver())
            {
                part.due = Picked::from(
                    state,
                    part.group,
                    rules,
                    part.count.unwrap_or(u64::MAX),
                    read.consumer.len(),
                );
            }
            if let Some(due) = part.due.as_mut().filter(|_| read.takes_all) {
                due.is_last_attempt = false;
            }
        }
    }

    fn run(&mut self, caller: Option<&dyn Caller>) -> Result<Option<Answer>> {
        let outcome = match (caller, self.count_for_one_call()) {
            (_, Err(cause)) => Err(cause),
            (Some(caller), Ok(Some(Some(count)))) if self.parts[0].order().is_some() => {
                match self.relay_in_order(caller, count) {
                    Ok(Some(answer)) => return Ok(Some(answer)),
                    outcome => outcome.map(drop),
                }
            }
            (Some(caller), Ok(Some(count))) => return self.relay(caller, count),
            (_, Ok(_)) => self.compose(),
        };
        let has_answer = self.parts.iter().any(|part| part.entries.is_some());
        match (outcome, caller) {
            // What has been delivered must reach the reader, whatever failed afterwards.
            _ if has_answer => Ok(Some(self.answer().into())),
            (Ok(()), _) => Ok(None),
            (Err(cause), Some(caller)) if !self.may_be_mended(&cause) => {
                self.run_natively(caller, &cause)
            }
            (Err(cause), _) => Err(cause),
        }
    }

    fn may_be_mended(&self, error: &Error) -> bool {
        let may_recreate = |part: &Part| self.group_states.may_recreate(part.key, self.read.group);
        error.is(Code::NoGroup) && self.parts.iter().any(may_recreate)
    }

    /// For a missing group, this is what gives the server's own error. Otherwise it could break an order.
    fn run_natively(&mut self, caller: &dyn Caller, cause: &Error) -> Result<Option<Answer>> {
        if !is_gone(cause) && self.parts.iter().any(|part| part.order().is_some()) {
            return Err(cause.clone());
        }
        let answer = self.relay(caller, self.read.options.count)?;
        if !is_gone(cause) {
            let rules = self.parts.iter().flat_map(|part| &part.rules);
            rules.for_each(|(state, _)| state.note_unserved(cause.message()));
        }
        Ok(answer)
    }

    /// The `COUNT` with which one native call does the whole read, if there is one.
    fn count_for_one_call(&self) -> Result<Option<Option<u64>>> {
        let is_simple = |part: &Part| {
            let holds_back = part
                .rules
                .as_ref()
                .is_some_and(|(_, rules)| rules.hold_back());
            part.due.is_none()
                && !part.new_go_alone
                && !holds_back
                && part.count == self.parts[0].count
        };
        Ok(match &self.parts[..] {
            parts if self.is_withheld || parts.iter().any(|part| part.is_probe) => None,
            [part] if part.due.is_none() && part.order().is_some() => {
                let fits = |&count: &u64| count > 0 && Some(count) <= part.room_to_hold();
                let count = part.allowed(self.read, part.count)?.filter(fits);
                count.filter(|_| self.read.is_plain()).map(Some)
            }
            [part] if part.due.is_none() => {
                Some(part.allowed(self.read, part.count)?).filter(|&count| count != Some(0))
            }
            parts => parts.iter().all(is_simple).then_some(parts[0].count),
        })
    }

    fn relay(&mut self, caller: &dyn Caller, count: Option<u64>) -> Result<Option<Answer>> {
        let (parts, mut handed, mut missing) = (&self.parts, Vec::new(), None);
        let is_given = self.read.with_native_args(count, |args| {
            caller.relay(c"XREADGROUP", args, &mut |reply| {
                if let Some(text) = reply.error() {
                    missing =
                        Some(Error::from_server(text)).filter(|error| self.may_be_mended(error));
                    return missing.is_none();
                }
                let Ok(streams) = summarize_read(reply) else {
                    return true;
                };
                let (is_wanted, mut unmatched) = (!streams.is_empty(), parts.iter().enumerate());
                for (key, entries) in streams {
                    if let Some((number, part)) = unmatched.find(|(_, part)| *part.key == key) {
                        part.end_turn_of_new(entries.count);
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
        self.handed = handed;
        self.handed.iter().for_each(|handed| self.count(handed));
        missing.map_or(Ok(is_given.then_some(Answer::Given)), Err)
    }

    /// Tells the limits of what one stream has given to the reply.
    fn count(&self, (number, origin, handed): &(usize, Origin, Handed)) {
        let (part, entries) = (&self.parts[*number], handed.count as u64);
        let become_pending = *origin == Origin::New && !self.read.options.no_ack;
        let newly_pending = if become_pending { entries } else { 0 };
        if let Some((state, _)) = part
            .rules
            .as_ref()
            .filter(|_| part.is_for_new() && entries > 0)
        {
            if *origin == Origin::New {
                let new = entries.saturating_sub(handed.claimed.len() as u64);
                if new > 0 {
                    state.backlog.note_delivered(new, handed.last);
                }
                state
                    .backlog
                    .note_settled(new * u64::from(self.read.options.no_ack));
            }
            (state.limiters()).count(
                self.host,
                Outgoing {
                    entries,
                    newly_pending,
                },
            );
        }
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
}
