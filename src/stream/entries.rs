//! A stream's entries, read through the iterator so that no payload is copied unasked.

use super::{Id, Stream};
use crate::host::{Direction, Entry};
use std::ops::{ControlFlow, RangeInclusive};

pub struct Counted {
    pub count: u64,
    pub last: Option<Id>,
    /// Whether the range has no more.
    pub is_all: bool,
}

const USUAL_FIELDS: u64 = 8;
/// Stepping over more unwanted fields than this costs more than a new seek.
const SEEK_COST_IN_FIELDS: usize = 64;

impl Stream<'_> {
    pub fn visit(
        self,
        ids: RangeInclusive<Id>,
        mut visit: impl FnMut(&mut dyn Entry) -> ControlFlow<()>,
    ) {
        self.host
            .entries(self.key, ids, Direction::OldestFirst, &mut visit);
    }

    pub fn first_in(self, ids: RangeInclusive<Id>) -> Option<Id> {
        self.end_of(ids, Direction::OldestFirst)
    }

    pub fn last_in(self, ids: RangeInclusive<Id>) -> Option<Id> {
        self.end_of(ids, Direction::NewestFirst)
    }

    /// Counts up to `limit` entries of `ids`; fewer if they are wide, as each field is a step.
    pub fn count_up_to(self, ids: RangeInclusive<Id>, direction: Direction, limit: u64) -> Counted {
        let mut counted = Counted {
            count: 0,
            last: None,
            is_all: true,
        };
        let mut fields = 0;
        self.host.entries(self.key, ids, direction, &mut |entry| {
            if counted.count >= limit || fields >= limit.saturating_mul(USUAL_FIELDS) {
                counted.is_all = false;
                return ControlFlow::Break(());
            }
            counted.count += 1;
            counted.last = Some(entry.id());
            fields += entry.field_count() as u64;
            ControlFlow::Continue(())
        });
        counted
    }

    fn end_of(self, ids: RangeInclusive<Id>, direction: Direction) -> Option<Id> {
        let mut found = None;
        self.host.entries(self.key, ids, direction, &mut |entry| {
            found = Some(entry.id());
            ControlFlow::Break(())
        });
        found
    }

    /// Looks up ascending `ids` in one merged pass, until `found` breaks.
    pub fn look_up(
        self,
        ids: &[Id],
        mut found: impl FnMut(Option<&mut dyn Entry>) -> ControlFlow<()>,
    ) {
        let mut wanted = ids;
        let mut stopped = false;
        while let (Some(&first), Some(&last), false) = (wanted.first(), wanted.last(), stopped) {
            let mut stepped_over = 0;
            self.visit(first..=last, |entry| {
                let id = entry.id();
                stepped_over += entry.field_count();
                while let [next, rest @ ..] = wanted
                    && *next <= id
                    && !stopped
                {
                    wanted = rest;
                    stepped_over = 0;
                    stopped = found(if *next == id { Some(&mut *entry) } else { None }).is_break();
                }
                if stopped || stepped_over > SEEK_COST_IN_FIELDS {
                    ControlFlow::Break(())
                } else {
                    ControlFlow::Continue(())
                }
            });
            if !stopped && stepped_over <= SEEK_COST_IN_FIELDS {
                // The stream has nothing more in the range.
                let _ = wanted.iter().try_for_each(|_| found(None));
                return;
            }
        }
    }

    /// For each of the ascending `ids`, whether its payload is gone.
    pub fn orphaned(self, ids: impl Iterator<Item = Id>) -> Vec<bool> {
        let ids: Vec<Id> = ids.collect();
        let mut orphaned = Vec::with_capacity(ids.len());
        self.look_up(&ids, |entry| {
            orphaned.push(entry.is_none());
            ControlFlow::Continue(())
        });
        orphaned
    }
}
