//! A client's `XTRIM`, or `XADD` with a bound, on a stream whose groups have rules.
//!
//! The native command runs as it came. With `~` nobody knows beforehand what it will remove. So the pending
//! entries within its reach are copied first, and those that have then gone are dead-lettered, in the same
//! transaction as the trim. Only a `MAXBACKLOG` changes the bound, so that the trim stops at what is unfinished.

use crate::stream::{Id, Row, Stream, Walk, rows_before};
use std::ffi::CStr;
use std::rc::Rc;

use super::giving_up::{Cause, give_up};
use super::ruled_stream::{Ruled, RuledStream};
use crate::base::error::{Code, Result};
use crate::host::Direction::{NewestFirst, OldestFirst};
use crate::host::{Answer, Caller, Passing, config};
use crate::lease::{Classifier, GroupState, Owed, PendingIndex};
use crate::native::{Bound, TrimSyntax};
use crate::recovery::{DeadLetters, PAGE_BYTES, PendingEntry, ReadLimit, read_payloads};

/// A group that keeps up has fewer entries than this to finish.
const FEW_OWED: u64 = 64;
/// Otherwise the finished entries are counted up to this many, which is how many more an `XADD` may then
/// remove unwatched.
const MOST_COUNTED: u64 = 1024;
/// The server's default `LIMIT` is this many nodes, and at most the second figure.
const DEFAULT_LIMIT: (u64, u64) = (100, 1_000_000);
const USUAL_NODE_ENTRIES: u64 = 100;

pub struct ClientTrim<'a> {
    pub target: RuledStream<'a>,
    pub syntax: TrimSyntax,
}

impl ClientTrim<'_> {
    pub fn run(&self, caller: &dyn Caller, native: &CStr, args: &[&[u8]]) -> Result<Answer> {
        let pass_on = |args: &[&[u8]]| caller.pass_on(native, args, Passing::new(true));
        let (caps, key) = (&self.target.group_states.caps, self.target.stream.key);
        if self.target.group_states.knows_every_policy()
            && caps.admit(
                key,
                &self.syntax,
                self.target.group_states.templates.edition(),
            )
        {
            return pass_on(args);
        }
        caps.forget_measurement(key, false);
        let groups = self.target.groups()?;
        let owed = self.owed(&groups)?;
        if !owed.is_some_and(|owed| owed.may_be_reached_by(&self.syntax)) {
            self.remember(owed);
            return pass_on(args);
        }
        let (mut args, mut reach) = (args.to_vec(), self.reach()?);
        let first_unfinished = self
            .first_unfinished(&groups)?
            .filter(|&first| Some(first) <= reach);
        let bound = first_unfinished.map(Id::text);
        if let Some((first, bound)) = first_unfinished.zip(bound.as_ref()) {
            args[self.syntax.keyword_place - 1] = b"MINID";
            (args[self.syntax.place - 1], reach) = (bound, first.previous());
        }
        let endangered = match self.prepare(&groups, reach) {
            // The queue cannot take them now. The next `XADD` trims all the more.
            Err(_) if self.syntax.adds => {
                (
                    args[self.syntax.keyword_place - 1],
                    args[self.syntax.place - 1],
                ) = (b"MINID", b"0");
                return pass_on(&args);
            }
            endangered => endangered?,
        };
        let answer = pass_on(&args)?;
        let first_kept = self.target.stream.first_in(Id::MIN..=Id::MAX);
        for (ruled, mut entries) in endangered {
            entries.retain(|entry| first_kept.is_none_or(|first| entry.id < first));
            self.save(ruled, &mut entries);
        }
        Ok(answer)
    }

    /// The oldest entry, present or future, that a group with `MAXBACKLOG` has not finished.
    fn first_unfinished(&self, groups: &[Ruled]) -> Result<Option<Id>> {
        let (stream, mut oldest) = (self.target.stream, Vec::new());
        let first = stream.first_in(Id::MIN..=Id::MAX).unwrap_or(Id::MAX);
        for Ruled { info, .. } in groups.iter().filter(|ruled| ruled.rules.bound_backlog()) {
            oldest.extend(stream.group(&info.name).first_pending(first..=Id::MAX)?);
            oldest.extend(info.position.next());
        }
        Ok(oldest.into_iter().min())
    }

    /// `None` if no trim can concern these groups.
    fn owed(&self, groups: &[Ruled]) -> Result<Option<Owed>> {
        let (stream, mut oldest) = (self.target.stream, Vec::new());
        let first = stream.first_in(Id::MIN..=Id::MAX).unwrap_or(Id::MAX);
        for Ruled { info, rules, .. } in groups {
            let group = stream.group(&info.name);
            if rules.bound_backlog()
                || !self
                    .target
                    .group_states
                    .losses
                    .is_overrun(group, info.position)
            {
                oldest.extend(info.position.next());
            }
            if (rules.queue_for_trimmed().is_some() || rules.bound_backlog()) && info.pending > 0 {
                oldest.extend(group.first_pending(first..=Id::MAX)?);
            }
        }
        let Some(oldest) = oldest.into_iter().min() else {
            return Ok(None);
        };
        let length = stream.require()?.length;
        let finished = oldest.previous().map(|last| Id::MIN..=last);
        let count_at_most = match (
            stream.nth(oldest..=Id::MAX, OldestFirst, FEW_OWED),
            finished,
        ) {
            (Err(owed), _) => owed,
            (Ok(_), Some(ids)) => length - stream.count_up_to(ids, OldestFirst, MOST_COUNTED).count,
            (Ok(_), None) => length,
        };
        Ok(Some(Owed {
            oldest,
            count_at_most,
        }))
    }

    /// Tells the filter, which knows the stream by its name alone, and so must hear of every database.
    fn remember(&self, mut owed: Option<Owed>) {
        let (Stream { key, .. }, group_states) = (self.target.stream, self.target.group_states);
        let elsewhere = self.target.visit_namesakes(|groups| {
            owed = owed.into_iter().chain(self.owed(groups)?).reduce(Owed::and);
            Ok(())
        });
        if elsewhere.is_ok() && group_states.knows_every_policy() {
            let added = u64::from(self.syntax.adds);
            let owed = owed.map(|owed| Owed {
                count_at_most: owed.count_at_most + added,
                ..owed
            });
            group_states
                .caps
                .set_measurement(key, owed, group_states.templates.edition());
        }
    }

    /// The last ID that the trim can remove, if any.
    fn reach(&self) -> Result<Option<Id>> {
        let (stream, syntax, all) = (self.target.stream, &self.syntax, || Id::MIN..=Id::MAX);
        let length = stream.require()?.length;
        let (ids, surplus) = match syntax.bound {
            Bound::From(first_kept) => (first_kept.previous().map(|last| Id::MIN..=last), u64::MAX),
            Bound::Length(kept) => (
                Some(all()),
                (length + u64::from(syntax.adds)).saturating_sub(kept),
            ),
        };
        let most = surplus.min(self.limit(surplus.min(length)));
        Ok(ids.filter(|_| most > 0).map(|ids| {
            let end = *ids.end();
            match length.checked_sub(most) {
                None => end,
                Some(left) if left < most && end == Id::MAX => {
                    stream.nth(all(), NewestFirst, left + 1).unwrap_or(end)
                }
                Some(_) => stream.nth(ids, OldestFirst, most).unwrap_or(end),
            }
        }))
    }

    /// At least the most entries that the server removes in one command, of `surplus` that could go.
    fn limit(&self, surplus: u64) -> u64 {
        let usual = DEFAULT_LIMIT.0 * USUAL_NODE_ENTRIES;
        match self.syntax.limit {
            Some(limit) if limit > 0 => limit,
            None if self.syntax.is_approximate && surplus > usual => {
                let in_a_node = config(self.target.stream.host, "stream-node-max-entries")
                    .and_then(|text| text.parse::<u64>().ok());
                in_a_node
                    .map_or(u64::MAX, |entries| entries.saturating_mul(DEFAULT_LIMIT.0))
                    .clamp(usual, DEFAULT_LIMIT.1)
            }
            _ => u64::MAX,
        }
    }

    /// Starts counting the unread entries within reach, and answers copies of the pending ones.
    fn prepare<'r>(
        &self,
        groups: &'r [Ruled],
        reach: Option<Id>,
    ) -> Result<Vec<(&'r Ruled, Vec<PendingEntry>)>> {
        let (stream, mut endangered) = (self.target.stream, Vec::new());
        let Some(last) = reach else {
            return Ok(endangered);
        };
        for ruled @ Ruled { info, state, rules } in groups {
            let group = stream.group(&info.name);
            if info.position < last
                && !self
                    .target
                    .group_states
                    .losses
                    .is_overrun(group, info.position)
            {
                self.target.group_states.losses.begin_overrun(group, info)?;
                state.serving.may_be_overrun.set(true);
            }
            if let Some(rule) = rules.queue_for_trimmed().filter(|_| info.pending > 0) {
                let letters = DeadLetters::new(group, &rule.queue);
                let entries = copy_pending(letters, state, last).inspect_err(|cause| {
                    // A slot that is on the move soon arrives.
                    if !cause.is(Code::TryAgain) {
                        state.note_bypass(format!(
                            "a trim is held back, because pending entries could not be saved: {}",
                            cause.message()
                        ));
                    }
                })?;
                endangered.push((ruled, entries));
            }
        }
        Ok(endangered)
    }

    /// The producer has its answer, so a failure can only be reported.
    fn save(&self, Ruled { info, state, rules }: &Ruled, entries: &mut [PendingEntry]) {
        let (group, rule) = (
            self.target.stream.group(&info.name),
            rules.queue_for_trimmed(),
        );
        let outcome = entries
            .chunks_mut(PendingIndex::PAGE)
            .try_for_each(|page| give_up(state, group, rule, page, Cause::Trim).map(drop));
        if let Err(cause) = outcome {
            state.note_bypass(format!(
                "a trim removed pending entries that could not be saved: {}",
                cause.message()
            ));
        }
    }
}

/// The entries up to `last` that the rule looks after, but for orphans. Fails if the queue cannot take them.
fn copy_pending(
    letters: DeadLetters,
    state: &Rc<GroupState>,
    last: Id,
) -> Result<Vec<PendingEntry>> {
    let (group, rule) = (letters.source, Classifier::of(state));
    let now_ms = group.stream.host.now_ms();
    let is_owed = |row: &Row| {
        rule.as_ref()
            .is_some_and(|rule| rule.looks_after(row, now_ms))
    };
    let ids = group
        .stream
        .first_in(Id::MIN..=last)
        .map(|first| first..=last);
    let (mut walk, mut entries) = (Walk::new(ids, None), Vec::new());
    while !walk.is_over() {
        walk.page_of(group, PendingIndex::PAGE, |rows| {
            let mut room = ReadLimit {
                entries: usize::MAX,
                bytes: PAGE_BYTES,
                bytes_added_to_each: 0,
            };
            let owed: Vec<_> = rows.iter().copied().filter(is_owed).collect();
            let (found, read) =
                read_payloads(group, &owed, |_| true, |_, is_orphan| !is_orphan, &mut room);
            if entries.is_empty() && !found.is_empty() {
                letters.require_queue()?;
                letters.queue.require_room(found.len() as u64)?;
            }
            entries.extend(found);
            Ok(rows_before(rows, owed.get(read).map(|row| row.id)))
        })?;
    }
    Ok(entries)
}
