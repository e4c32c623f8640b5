//! A stream's entries, read through the iterator so that no payload is copied unasked.

use super::{Id, Stream};
use crate::base::error::Result;
use crate::host::{Direction, Entry, WorkLimit};
use std::ops::{ControlFlow, RangeInclusive};

pub struct Counted {
    pub count: u64,
    pub last: Option<Id>,
    /// Whether the range has no more.
    pub is_all: bool,
}

/// A range of IDs, ends included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub first: Id,
    pub last: Id,
}

impl Span {
    pub const ALL: Self = Self {
        first: Id::MIN,
        last: Id::MAX,
    };

    pub fn ids(self) -> RangeInclusive<Id> {
        self.first..=self.last
    }

    /// How many of `length` entries lie within `wanted`, if they are spread evenly over this span.
    pub fn share(self, length: u64, wanted: Span) -> u64 {
        let (first, last) = (self.first.max(wanted.first), self.last.min(wanted.last));
        let width = |first: Id, last: Id| match self.first.ms == self.last.ms {
            true => (last.seq - first.seq) as f64 + 1.0,
            false => (last.ms - first.ms) as f64 + 1.0,
        };
        match first <= last {
            true => (length as f64 * width(first, last) / width(self.first, self.last)) as u64,
            false => 0,
        }
    }
}

pub const USUAL_FIELDS: u64 = 8;
/// The iterator must pass every field of an entry to reach the next. After an entry with more
/// fields than this, the count stops without checking for another.
const WIDE_ENTRY: usize = 10_000;
/// Stepping over more unwanted fields than this costs more than a new seek.
const SEEK_COST_IN_FIELDS: usize = 64;

impl<'a> Stream<'a> {
    pub fn visit(
        self,
        ids: RangeInclusive<Id>,
        mut visit: impl FnMut(&mut dyn Entry) -> ControlFlow<()> + Send,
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

    /// The payload of the first or the last entry.
    pub(super) fn end_bytes(self, direction: Direction) -> u64 {
        let mut bytes = 0;
        self.host
            .entries(self.key, Id::MIN..=Id::MAX, direction, &mut |entry| {
                bytes = if entry.field_count() > WIDE_ENTRY {
                    entry.field_count()
                } else {
                    entry.payload_bytes()
                };
                ControlFlow::Break(())
            });
        bytes as u64
    }

    /// From the first entry to the last.
    pub fn span(self) -> Option<Span> {
        Some(Span {
            first: self.first_in(Id::MIN..=Id::MAX)?,
            last: self.last_in(Id::MIN..=Id::MAX)?,
        })
    }

    /// Counts up to `limit` entries of `ids`. It stops earlier on wide entries, because each field
    /// costs a step.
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
            if entry.field_count() > WIDE_ENTRY {
                counted.is_all = false;
                return ControlFlow::Break(());
            }
            ControlFlow::Continue(())
        });
        counted
    }

    /// The `number`th entry of `ids` from one end, or else how many there are. It passes all those before.
    pub fn nth(
        self,
        ids: RangeInclusive<Id>,
        direction: Direction,
        number: u64,
    ) -> std::result::Result<Id, u64> {
        let mut found = Err(0);
        self.host.entries(self.key, ids, direction, &mut |entry| {
            found = match found {
                Err(passed) if passed + 1 < number => Err(passed + 1),
                _ => Ok(entry.id()),
            };
            if found.is_ok() {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        });
        found
    }

    /// Exact, at the cost of a few passes over the shorter side of `position`.
    pub fn count_after(self, position: Id) -> Result<u64> {
        let (length, mut limit) = (self.require()?.length, 128);
        let Some(next) = position.next() else {
            return Ok(0);
        };
        loop {
            if let Err(before) = self.nth(Id::MIN..=position, Direction::OldestFirst, limit) {
                return Ok(length.saturating_sub(before));
            }
            if let Err(after) = self.nth(next..=Id::MAX, Direction::OldestFirst, limit) {
                return Ok(after);
            }
            limit = limit.saturating_mul(4);
        }
    }

    fn end_of(self, ids: RangeInclusive<Id>, direction: Direction) -> Option<Id> {
        let mut found = None;
        self.host.entries(self.key, ids, direction, &mut |entry| {
            found = Some(entry.id());
            ControlFlow::Break(())
        });
        found
    }

    /// Looks up ascending `ids` in one merged pass, until `found` breaks or `limit` is reached.
    /// Answers how many it got through: at least one.
    pub fn look_up(
        self,
        ids: &[Id],
        limit: WorkLimit,
        mut found: impl FnMut(Option<&mut dyn Entry>) -> ControlFlow<()> + Send,
    ) -> usize {
        let (mut wanted, mut stopped) = (ids, false);
        while let (Some(&first), false) = (wanted.first(), stopped) {
            let (mut stepped_over, mut has_more) = (0, false);
            // The range has no upper bound. With one, the server could pass over an entry without
            // showing it, and the meter would miss that work.
            self.visit(first..=Id::MAX, |entry| {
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
                stopped |= limit.is_reached();
                has_more = stopped || wanted.is_empty() || stepped_over > SEEK_COST_IN_FIELDS;
                if has_more {
                    ControlFlow::Break(())
                } else {
                    ControlFlow::Continue(())
                }
            });
            while let ([_, rest @ ..], false) = (wanted, has_more || stopped) {
                wanted = rest;
                stopped = found(None).is_break();
            }
        }
        ids.len() - wanted.len()
    }

    /// For each of the ascending `ids`, whether its payload is gone. The answer is shorter than
    /// `ids` if `limit` was reached.
    pub fn orphaned(self, ids: impl Iterator<Item = Id>, limit: WorkLimit) -> Vec<bool> {
        let ids: Vec<Id> = ids.collect();
        let mut orphaned = Vec::with_capacity(ids.len());
        self.look_up(&ids, limit, |entry| {
            orphaned.push(entry.is_none());
            ControlFlow::Continue(())
        });
        orphaned
    }

    /// A limit for the lookups of one page of background work.
    pub fn page_limit(self) -> WorkLimit<'a> {
        WorkLimit::new(self.host, WorkLimit::PAGE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::fake::FakeHost;

    #[test]
    fn going_backwards_from_before_the_first_entry_passes_no_entry() {
        let host = FakeHost::default();
        let ids = (10..20).map(|ms| (Id::new(ms, 0), Vec::new()));
        let mut streams = host.streams.borrow_mut();
        streams.entry(b"s".to_vec()).or_default().entries = ids.collect();
        drop(streams);

        let stream = Stream::new(&host, b"s");
        for (last, expected) in [(0, 0), (9, 0), (10, 1), (15, 6), (99, 10)] {
            let ids = Id::MIN..=Id::new(last, 0);
            let counted = stream.count_up_to(ids, Direction::NewestFirst, 100);
            assert_eq!((counted.count, counted.is_all), (expected, true), "{last}");
        }
    }
}
