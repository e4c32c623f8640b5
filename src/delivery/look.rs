//! Reading a page of a pending list, to bring the agenda up to date.

use crate::base::error::{Code, Error, Result};
use crate::lease::{Agenda, Assessor, Ledger, Standing};
use crate::stream::{Group, Id, Row, rows_before};
use std::ops::RangeInclusive;
use std::rc::Rc;

/// How soon a list that could not be read is tried again.
pub const RETRY_MS: u64 = 250;

/// One group with a `RETRY` rule, during one entry point.
pub struct Leases<'a> {
    pub ledger: &'a Rc<Ledger>,
    pub group: Group<'a>,
    pub(super) assessor: Assessor,
}

impl<'a> Leases<'a> {
    /// `None` without a `RETRY` rule.
    pub fn new(ledger: &'a Rc<Ledger>, group: Group<'a>) -> Option<Self> {
        Some(Self {
            ledger,
            group,
            assessor: ledger.assessor()?,
        })
    }

    pub fn lease_ms(&self) -> u64 {
        self.assessor.retry.lease_ms
    }

    /// Gives `act` up to `size` rows from `ids`, with their standings. It answers how many it dealt
    /// with. The result is the part of `ids` that those cover, if any.
    pub fn page(
        &self,
        ids: RangeInclusive<Id>,
        size: usize,
        act: impl FnOnce(&[Row], &[Standing]) -> Result<usize>,
    ) -> Result<Option<RangeInclusive<Id>>> {
        let mut walk = self.ledger.upkeep.walk.take();
        walk.move_to(ids.clone());
        walk.page_of(self.group, size, |rows| {
            let mut standings = self.assessor.assess(self.group, rows)?;
            self.judge_last_attempts(rows, &mut standings);
            act(rows, &standings)
        })?;
        let last = walk
            .remaining()
            .map_or(Some(*ids.end()), |rest| rest.start().previous());
        self.ledger.upkeep.walk.set(walk);
        Ok(last
            .map(|last| *ids.start()..=last)
            .filter(|covered| !covered.is_empty()))
    }

    /// Looks at one page from `start` on, and answers the ID after it.
    pub fn look_from(&self, start: Id) -> Result<Option<Id>> {
        let (stream, mut found) = (self.group.stream, Vec::new());
        let ids = self.ledger.agenda.borrow().timetable.rest_of_stretch(start);
        let covered = self.page(ids, Agenda::PAGE, |rows, standings| {
            found.extend(rows.iter().map(|row| row.id).zip(standings.iter().copied()));
            let due = found
                .iter()
                .filter(|row| row.1 == Standing::Due)
                .map(|row| row.0);
            let mut orphaned = stream.orphaned(due, stream.page_limit()).into_iter();
            let mut first_left = None;
            for (id, standing) in found.iter_mut().filter(|row| row.1 == Standing::Due) {
                match orphaned.next() {
                    Some(true) => *standing = Standing::Spent,
                    Some(false) => {}
                    None => _ = first_left.get_or_insert(*id),
                }
            }
            found.truncate(rows_before(rows, first_left));
            Ok(found.len())
        })?;
        self.ledger.upkeep.reading_trouble.take();
        let Some(covered) = covered else {
            return Ok(Some(start));
        };
        self.forget_ended_attempts(covered.clone(), &found);
        let (next, now) = (covered.end().next(), self.ledger.now());
        self.ledger
            .agenda
            .borrow_mut()
            .record_look(covered, &found, now);
        Ok(next)
    }

    /// The start of a stretch whose time has come.
    pub fn stretch_to_check(&self) -> Option<Id> {
        let (at, start) = self.ledger.agenda.borrow().timetable.next_check()?;
        (at <= self.ledger.now()).then_some(start)
    }

    /// The list could not be read.
    pub fn note_failure(&self, error: &Error) {
        self.ledger.clear();
        // The policy's own review reports a group that has gone.
        if !is_gone(error) {
            self.ledger
                .upkeep
                .reading_trouble
                .replace(Some(error.message().into()));
            self.ledger.expect(Id::MIN..=Id::MAX, 0, RETRY_MS);
        } else {
            self.ledger.last_attempts.take();
        }
    }
}

/// Whether the error says that there is no such group.
pub fn is_gone(error: &Error) -> bool {
    error.is(Code::NoGroup) || error.is(Code::WrongType)
}
