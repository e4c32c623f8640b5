//! When to look at each stretch of a pending list again.
//!
//! The stretches cover every ID. Each has one time, the earliest at which anything in it can
//! change, so a million entries need a few thousand of them.

use super::Moment;
use crate::stream::Id;
use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::ops::RangeInclusive;
use std::rc::Rc;

/// The rows of a stretch, while there are few stretches.
pub const STRETCH_ROWS: usize = 128;
/// Stretches may be twice as long for every this many pieces.
const PIECES_PER_DOUBLING: usize = 4096;
const FEW_STRETCHES: usize = 4;
/// About 5 MiB.
const MOST_PIECES: usize = 40_000;
/// A stretch that has gained this many rows is cut up now, so that no due entry waits for that.
const MOST_ROWS_ADDED: usize = 4096;

/// One collection's share of a count of stretches and ranges over all groups, which bounds their
/// memory.
#[derive(Default)]
pub struct Pieces {
    total: Rc<Cell<usize>>,
    own: usize,
}

impl Pieces {
    pub fn another_share(&self) -> Self {
        Self {
            total: self.total.clone(),
            own: 0,
        }
    }

    pub fn set(&mut self, own: usize) {
        self.total.set(self.total.get() - self.own + own);
        self.own = own;
    }

    pub fn room(&self) -> usize {
        MOST_PIECES.saturating_sub(self.total.get())
    }

    pub fn are_too_many(&self) -> bool {
        self.room() == 0
    }

    fn longest_stretch(&self) -> usize {
        STRETCH_ROWS << (self.total.get() / PIECES_PER_DOUBLING).min(32)
    }
}

impl Drop for Pieces {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[derive(Clone, Copy, Default)]
struct Stretch {
    /// At the last look. The largest number stands for "unknown".
    rows: u32,
    rows_added: u32,
    check_at: Option<Moment>,
}

fn earlier(one: Option<Moment>, other: Option<Moment>) -> Option<Moment> {
    one.into_iter().chain(other).min()
}

pub struct Timetable {
    /// By their first IDs. One starts at the smallest ID.
    stretches: BTreeMap<Id, Stretch>,
    checks: BTreeSet<(Moment, Id)>,
    pieces: Pieces,
}

impl Timetable {
    /// For a list that is to be explored from `check_at` on, or that is known to be empty.
    pub fn new(pieces: Pieces, check_at: Option<Moment>) -> Self {
        let mut timetable = Self {
            stretches: BTreeMap::new(),
            checks: BTreeSet::new(),
            pieces,
        };
        let rows = check_at.map_or(0, |_| u32::MAX);
        timetable.put(
            Id::MIN,
            Stretch {
                rows,
                rows_added: 0,
                check_at,
            },
        );
        timetable
    }

    fn take(&mut self, start: Id) -> Stretch {
        let stretch = self.stretches.remove(&start).unwrap_or_default();
        if let Some(at) = stretch.check_at {
            self.checks.remove(&(at, start));
        }
        stretch
    }

    fn put(&mut self, start: Id, stretch: Stretch) {
        self.checks.extend(stretch.check_at.map(|at| (at, start)));
        self.stretches.insert(start, stretch);
        self.pieces.set(self.stretches.len());
    }

    fn around(&self, id: Id) -> (Id, Stretch) {
        let found = self.stretches.range(..=id).next_back();
        found.map_or_else(Default::default, |(&start, &stretch)| (start, stretch))
    }

    fn start_after(&self, id: Id) -> Option<Id> {
        Some(*self.stretches.range((Excluded(id), Unbounded)).next()?.0)
    }

    fn split_at(&mut self, id: Id) {
        let (start, stretch) = self.around(id);
        if start != id {
            self.put(id, stretch);
        }
    }

    /// From `id` to the end of its stretch.
    pub fn rest_of_stretch(&self, id: Id) -> RangeInclusive<Id> {
        id..=self
            .start_after(id)
            .and_then(Id::previous)
            .unwrap_or(Id::MAX)
    }

    pub fn is_short(&self) -> bool {
        self.stretches.len() <= FEW_STRETCHES
    }

    /// The stretch that is to be looked at first, and when.
    pub fn next_check(&self) -> Option<(Moment, Id)> {
        self.checks.first().copied()
    }

    /// Something among `ids` may change at `at`. `new_rows` of them have only just become pending.
    pub fn expect(&mut self, ids: RangeInclusive<Id>, new_rows: usize, at: Moment, now: Moment) {
        // Otherwise these would wait until all the rows before them had been explored.
        if self.around(*ids.start()).1.rows == u32::MAX && !self.pieces.are_too_many() {
            self.split_at(*ids.start());
        }
        let mut next = Some(self.around(*ids.start()).0);
        while let Some(start) = next.filter(|start| start <= ids.end())
            && let Some(stretch) = self.stretches.get_mut(&start)
        {
            stretch.rows_added = stretch
                .rows_added
                .saturating_add(new_rows.min(MOST_ROWS_ADDED) as u32);
            let at = if stretch.rows_added as usize >= MOST_ROWS_ADDED {
                now
            } else {
                at
            };
            if stretch.check_at.is_none_or(|planned| at < planned) {
                let stretch = self.take(start);
                self.put(
                    start,
                    Stretch {
                        check_at: Some(at),
                        ..stretch
                    },
                );
            }
            next = self.start_after(start);
        }
    }

    /// Takes what a look at `ids`, a part of one stretch, has found.
    pub fn revise(
        &mut self,
        ids: RangeInclusive<Id>,
        rows: usize,
        check_at: Option<Moment>,
        now: Moment,
    ) {
        let (mut start, last) = ids.into_inner();
        self.split_at(start);
        let before = self.take(start);
        if let Some(rest) = last
            .next()
            .filter(|rest| !self.stretches.contains_key(rest))
        {
            // The rest goes behind the checks that are already waiting.
            let check_at = before.check_at.map(|at| at.max(now));
            self.put(rest, Stretch { check_at, ..before });
        }
        let mut found = Stretch {
            rows: rows as u32,
            rows_added: 0,
            check_at,
        };
        if let Some((earlier_start, neighbour)) = start.previous().map(|id| self.around(id))
            && let joint = neighbour.rows as usize + neighbour.rows_added as usize + rows
            && joint <= self.pieces.longest_stretch()
            && neighbour.rows < u32::MAX
            // These rows would be read again with a neighbour that is waiting for its look.
            && neighbour.check_at.is_none_or(|at| at > now)
        {
            self.take(earlier_start);
            start = earlier_start;
            (found.rows, found.check_at) = (joint as u32, earlier(check_at, neighbour.check_at));
        }
        self.put(start, found);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_stretches_that_fall_due_together_are_read_once() {
        const PAGES: u64 = 30_000;
        let (start, due) = (Moment::default(), Moment::default().after(1000));
        let mut timetable = Timetable::new(Pieces::default(), Some(start));
        for (now, next_check) in [(start, Some(due)), (due.after(1), None)] {
            let mut looks = 0;
            while let Some((_, first)) = timetable.next_check().filter(|(at, _)| *at <= now) {
                let last = if first.ms + 1 < PAGES {
                    Id::new(first.ms, u64::MAX)
                } else {
                    Id::MAX
                };
                timetable.revise(first..=last, STRETCH_ROWS, next_check, now);
                looks += 1;
            }
            assert_eq!(looks, PAGES);
        }
    }

    #[test]
    fn fifty_million_rows_take_a_bounded_number_of_stretches_and_an_emptied_list_takes_one() {
        let (now, later) = (Moment::default(), Some(Moment::default().after(1)));
        let mut timetable = Timetable::new(Pieces::default(), Some(now));
        for page in 0..50_000_000 / STRETCH_ROWS as u64 {
            timetable.revise(
                Id::new(page, 0)..=Id::new(page, u64::MAX),
                STRETCH_ROWS,
                later,
                now,
            );
        }
        assert!((4096..MOST_PIECES).contains(&timetable.stretches.len()));
        let mut from = Some(Id::MIN);
        while let Some(ids) = from.map(|id| timetable.rest_of_stretch(id)) {
            from = ids.end().next();
            timetable.revise(ids, 0, None, now);
        }
        assert_eq!(
            (timetable.stretches.len(), timetable.next_check()),
            (1, None)
        );
    }
}
