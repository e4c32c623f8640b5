//! Reading new entries under `ORDERBY`. The native command gives them to the reader's consumer, and those
//! whose line is taken go on to the holding consumer before anyone sees them.

use super::{Part, Serving};
use crate::base::error::{Error, Result};
use crate::base::resp::Reader;
use crate::catalog::NameHash;
use crate::delivery::ordering::{check_settlements, line_of};
use crate::host::{Answer, Caller};
use crate::lease::{GroupState, HOLDING_CONSUMER, LineName, Origin};
use crate::rules::OrderRule;
use crate::stream::{Handed, Id, ReadEntry, read_entries, read_values};
use std::rc::Rc;

/// One read holds about this many entries at most, in a millisecond or so. A tick goes on for a blocked reader.
const MOST_HELD_AT_ONCE: usize = 256;

impl Part<'_> {
    /// `None` unless it reads new entries under the rule.
    pub(super) fn order(&self) -> Option<(&Rc<GroupState>, &OrderRule)> {
        let (state, rules) = self.rules.as_ref()?;
        Some((state, rules.order.as_ref().filter(|_| self.is_for_new())?))
    }

    /// How many entries may be read, if all turned out to be held.
    pub(super) fn room_to_hold(&self) -> Option<u64> {
        (self.order()).map(|(state, order)| order.hold.saturating_sub(state.held()))
    }

    /// Puts entries that have just been read in their lines, and answers the IDs of those that must wait.
    fn line_up(&self, entries: &[(Id, LineName)], no_ack: bool) -> Vec<Id> {
        let Some((state, _)) = self.order() else {
            return Vec::new();
        };
        let has_clash =
            |&(_, name): &(Id, LineName)| state.lines().is_some_and(|lines| lines.is_taken(name));
        if entries.iter().any(has_clash) {
            // If this fails, more entries wait than need to, until the next look.
            let _ = check_settlements(state, self.group);
        }
        // A group that was rewound reads its pending entries again, and their turns stand.
        let must_wait = |&&(id, name): &&(Id, LineName)| {
            state
                .lines()
                .is_some_and(|mut lines| match lines.knows(id) {
                    true if lines.is_in(id, name) => lines.is_waiting(id),
                    _ if no_ack && !lines.is_taken(name) => false,
                    is_known => {
                        if is_known && let Some(next) = lines.leave(id) {
                            state.expect(next..=next, 0, 0);
                        }
                        !lines.join(id, name, false)
                    }
                })
        };
        entries
            .iter()
            .filter(must_wait)
            .map(|(id, _)| *id)
            .collect()
    }

    /// Takes the entries that must wait out of `entries`, and from their consumer.
    fn hold(&self, entries: &mut Vec<ReadEntry>, held: &[Id], no_ack: bool) {
        let Some(((state, _), (&first, &last))) = self.order().zip(held.first().zip(held.last()))
        else {
            return;
        };
        entries.retain(|entry| held.binary_search(&entry.id).is_err());
        let texts = Vec::from_iter(held.iter().map(|id| id.text()));
        let options: &[&[u8]] = &[b"RETRYCOUNT", b"0", b"FORCE"];
        // If this fails they keep their places, and come after a lease.
        let _ = (self.group).claim(
            HOLDING_CONSUMER,
            texts.iter().map(|id| &**id),
            &options[..2 + usize::from(no_ack)],
        );
        let lease_ms = state
            .rules()
            .and_then(|rules| rules.retry)
            .map_or(0, |retry| retry.lease_ms);
        state.expect(first..=last, held.len(), lease_ms);
        state.backlog.note_delivered(held.len() as u64, last);
    }
}

impl Serving<'_> {
    /// Up to `count` new entries whose turn it is.
    pub(super) fn read_new(&self, number: usize, count: Option<u64>) -> Result<Vec<ReadEntry>> {
        self.read_new_past_hold(number, count, false)
    }

    pub(super) fn read_new_past_hold(
        &self,
        number: usize,
        count: Option<u64>,
        passes_hold: bool,
    ) -> Result<Vec<ReadEntry>> {
        let (part, no_ack) = (&self.parts[number], self.read.options.no_ack);
        let Some((state, order)) = part.order() else {
            return self.read_natively(number, part.id, count);
        };
        let (mut entries, mut held_here) = (Vec::new(), 0);
        loop {
            let missing = count.map(|count| count - entries.len() as u64);
            let asked = missing
                .into_iter()
                .chain(part.room_to_hold().filter(|_| !passes_hold))
                .min();
            let mut more = match asked {
                Some(0) => break,
                _ => match self.read_natively(number, part.id, asked) {
                    Err(_) if !entries.is_empty() => break,
                    more => more?,
                },
            };
            let is_last = Some(more.len() as u64) < asked;
            let named =
                |entry: &ReadEntry| (entry.id, line_of(entry.fields.as_ref(), &order.field));
            let held = part.line_up(&Vec::from_iter(more.iter().map(named)), no_ack);
            part.hold(&mut more, &held, no_ack);
            entries.append(&mut more);
            held_here += held.len();
            if is_last || (self.read.options.max_size.is_some() && !entries.is_empty()) {
                break;
            }
            if held_here >= MOST_HELD_AT_ONCE && (passes_hold || !self.read.takes_all) {
                state.serving.has_news.set(true);
                state.wake_at(state.now());
                break;
            }
        }
        Ok(entries)
    }

    /// For a plain read of one stream. Unless an entry must wait, the native reply is passed on as it is.
    pub(super) fn relay_in_order(
        &mut self,
        caller: &dyn Caller,
        count: u64,
    ) -> Result<Option<Answer>> {
        let (part, mut outcome) = (
            &self.parts[0],
            Ok((Handed::default(), Vec::new(), Vec::new())),
        );
        let field = part.order().map_or(&[][..], |(_, order)| &order.field);
        // All that was read, what of it is held, and in that case the entries.
        let sort = |reply: Reader| -> Result<_> {
            if let Some(text) = reply.error() {
                return Err(Error::from_server(text));
            }
            let named = read_values(reply.clone(), field, NameHash::of)?;
            let held = part.line_up(&named, false);
            let entries = if held.is_empty() {
                Vec::new()
            } else {
                read_entries(reply)?
            };
            Ok((Handed::of(named.iter().map(|(id, _)| *id)), held, entries))
        };
        let is_given = self.read.with_native_args(Some(count), |args| {
            caller.relay(c"XREADGROUP", args, &mut |reply| {
                outcome = sort(reply);
                matches!(&outcome, Ok((read, held, _)) if read.count > 0 && held.is_empty())
            })
        })?;
        let (read, held, mut entries) = outcome?;
        if is_given {
            part.end_turn_of_new(read.count);
            self.handed = vec![(0, Origin::New, read)];
            self.count(&self.handed[0]);
            return Ok(Some(Answer::Given));
        }
        part.hold(&mut entries, &held, false);
        if read.count as u64 == count
            && (entries.is_empty() || self.read.options.max_size.is_none())
        {
            entries.extend(
                self.read_new(0, Some(held.len() as u64))
                    .unwrap_or_default(),
            );
        }
        part.end_turn_of_new(entries.len());
        if !entries.is_empty() {
            self.hand(
                0,
                Origin::New,
                entries.into_iter().map(|entry| (entry, 1)).collect(),
            );
        }
        Ok(None)
    }
}
