//! Reading a page of a pending list, to bring the pending index up to date.

use crate::base::error::{Code, Error, Result};
use crate::lease::{Classifier, EntryState, GroupState, PendingIndex};
use crate::stream::{Group, Id, Row, rows_before};
use std::ops::RangeInclusive;
use std::rc::Rc;

/// How soon a list that could not be read is tried again.
pub const RETRY_MS: u64 = 250;

/// One group with a `RETRY` rule, during one entry point.
pub struct Leases<'a> {
    pub state: &'a Rc<GroupState>,
    pub group: Group<'a>,
    pub(super) classifier: Classifier,
}

impl<'a> Leases<'a> {
    /// `None` without a `RETRY` rule.
    pub fn new(state: &'a Rc<GroupState>, group: Group<'a>) -> Option<Self> {
        Some(Self {
            state,
            group,
            classifier: Classifier::of(state)?,
        })
    }

    pub fn lease_ms(&self) -> u64 {
        self.classifier.retry.lease_ms
    }

    /// Gives `act` up to `size` rows from `ids`, with their states. It answers how many it dealt
    /// with. The result is the part of `ids` that those cover, if any.
    pub fn page(
        &self,
        ids: RangeInclusive<Id>,
        size: usize,
        act: impl FnOnce(&[Row], &[EntryState]) -> Result<usize>,
    ) -> Result<Option<RangeInclusive<Id>>> {
        let mut walk = self.state.upkeep.walk.take();
        walk.move_to(ids.clone());
        walk.page_of(self.group, size, |rows| {
            let rows = &rows[..self.learn_lines(rows)];
            let mut entry_states = self.classifier.classify(self.group, rows)?;
            self.take_held_from_workers(rows, &entry_states);
            self.apply_breaker(rows, &mut entry_states);
            self.judge_last_attempts(rows, &mut entry_states);
            act(rows, &entry_states)
        })?;
        let last = walk
            .remaining()
            .map_or(Some(*ids.end()), |rest| rest.start().previous());
        self.state.upkeep.walk.set(walk);
        Ok(last
            .map(|last| *ids.start()..=last)
            .filter(|covered| !covered.is_empty()))
    }

    /// Looks at one page from `start` on, and answers the ID after it.
    pub fn look_from(&self, start: Id) -> Result<Option<Id>> {
        let (stream, mut found) = (self.group.stream, Vec::new());
        let ids = self
            .state
            .pending_index
            .borrow()
            .timetable
            .rest_of_stretch(start);
        let awaits_delivery =
            |entry_state| matches!(entry_state, EntryState::Due | EntryState::Held);
        let covered = self.page(ids, PendingIndex::PAGE, |rows, entry_states| {
            found.extend(
                rows.iter()
                    .map(|row| row.id)
                    .zip(entry_states.iter().copied()),
            );
            let due = found
                .iter()
                .filter(|row| awaits_delivery(row.1))
                .map(|row| row.0);
            let mut orphaned = stream.orphaned(due, stream.page_limit()).into_iter();
            let mut first_left = None;
            for (id, entry_state) in found.iter_mut().filter(|row| awaits_delivery(row.1)) {
                match orphaned.next() {
                    Some(true) => *entry_state = EntryState::Spent,
                    Some(false) => {}
                    None => _ = first_left.get_or_insert(*id),
                }
            }
            found.truncate(rows_before(rows, first_left));
            Ok(found.len())
        })?;
        self.state.troubles.set_reading(None);
        let Some(covered) = covered else {
            return Ok(Some(start));
        };
        self.forget_ended_attempts(covered.clone(), &found);
        self.forget_settled(covered.clone(), &found);
        let (next, now) = (covered.end().next(), self.state.now());
        self.state
            .pending_index
            .borrow_mut()
            .record_look(covered, &found, now);
        Ok(next)
    }

    /// The start of a stretch whose time has come.
    pub fn stretch_to_check(&self) -> Option<Id> {
        let (at, start) = self.state.pending_index.borrow().timetable.next_check()?;
        (at <= self.state.now()).then_some(start)
    }

    /// The list could not be read.
    pub fn note_failure(&self, error: &Error) {
        self.state.clear();
        // The policy's own review reports a group that has gone.
        if !is_gone(error) {
            self.state
                .troubles
                .set_reading(Some(error.message().into()));
            self.state.expect(Id::MIN..=Id::MAX, 0, RETRY_MS);
        } else {
            self.state.last_attempts.take();
            self.state.close_breaker();
        }
    }
}

/// Whether the error says that there is no such group.
pub fn is_gone(error: &Error) -> bool {
    error.is(Code::NoGroup) || error.is(Code::WrongType)
}
