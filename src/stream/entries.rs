//! A stream's entries, read through the iterator so that no payload is copied unasked.

use super::{Id, Stream};
use crate::host::{Direction, Entry};
use crate::value::Strings;
use std::ops::{ControlFlow, RangeInclusive};

/// An entry's fields; `None` if it was trimmed or deleted.
pub type Payload = Option<Strings>;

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
        self.count_up_to(ids, Direction::OldestFirst, 1).1
    }

    pub fn last_in(self, ids: RangeInclusive<Id>) -> Option<Id> {
        self.count_up_to(ids, Direction::NewestFirst, 1).1
    }

    /// Counts up to `limit` entries of `ids`, and gives the last one counted.
    pub fn count_up_to(
        self,
        ids: RangeInclusive<Id>,
        direction: Direction,
        limit: u64,
    ) -> (u64, Option<Id>) {
        let (mut count, mut last) = (0, None);
        self.host.entries(self.key, ids, direction, &mut |entry| {
            count += 1;
            last = Some(entry.id());
            if count < limit {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        });
        (count, last)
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

    /// The payloads of the leading `ids`, up to the one that brings them to `max_bytes`.
    pub fn payloads(self, ids: &[Id], max_bytes: usize) -> Vec<Payload> {
        let mut payloads = Vec::with_capacity(ids.len());
        let mut bytes = 0;
        self.look_up(ids, |entry| {
            payloads.push(entry.map(|entry| {
                let mut fields = Strings::default();
                entry.read_fields(usize::MAX, &mut fields);
                bytes += fields.weight();
                fields
            }));
            if bytes < max_bytes {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        });
        payloads
    }
}
