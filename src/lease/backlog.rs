//! The backlog of a group with `MAXBACKLOG`: its undelivered and its pending entries.
//!
//! The server's `lag` can stay wrong for good after a deletion or a failover, and counting a long backlog
//! for each `XADD` would stall it. So the undelivered entries are counted once, a page at a time. After
//! that only the new ones are, and the group's reads are taken off.

use super::Moment;
use crate::base::error::Result;
use crate::host::Direction::OldestFirst;
use crate::stream::{GroupInfo, Id, Stream};
use std::cell::Cell;

/// The most entries that one measurement counts: about a quarter of a millisecond.
const PAGE: u64 = 4096;
/// A longer count is not begun again more often than this.
const RECOUNT_REST_MS: u64 = 1000;

/// The entries after `position`, as far as `last`.
#[derive(Clone, Copy)]
struct Count {
    position: Id,
    last: Id,
    entries: u64,
    begun: Moment,
    /// Some of them may have been deleted, or read without the module's seeing how many.
    may_be_too_high: bool,
}

#[derive(Default)]
pub struct BacklogGauge {
    count: Cell<Option<Count>>,
    /// For the filter, which has to refuse a transaction's `XADD` without a look at the stream.
    at_least: Cell<u64>,
    is_counting: Cell<bool>,
}

impl BacklogGauge {
    pub fn at_least(&self) -> u64 {
        self.at_least.get()
    }

    /// Whether the last measurement was not sure, and the next should follow at once.
    pub fn is_counting(&self) -> bool {
        self.is_counting.get()
    }

    /// Up to so many entries may be about to leave the backlog.
    #[inline]
    pub fn note_settled(&self, entries: u64) {
        self.at_least.update(|least| least.saturating_sub(entries));
    }

    /// A read has got so many new entries, up to `last`.
    #[inline]
    pub fn note_delivered(&self, entries: u64, last: Id) {
        self.count.update(|count| {
            count.filter(|count| last < count.last).map(|count| Count {
                position: last,
                entries: count.entries.saturating_sub(entries),
                ..count
            })
        });
    }

    pub(super) fn note_deletion(&self, ids: impl Iterator<Item = Id>) {
        if let Some(mut count) = self.count.get() {
            for id in ids.filter(|&id| id > count.position) {
                count.may_be_too_high |= id <= count.last;
                self.note_settled(1);
            }
            self.count.set(Some(count));
        }
    }

    /// The count may now be too high by any number.
    pub(super) fn doubt(&self) {
        (self.count).update(|count| {
            count.map(|count| Count {
                may_be_too_high: true,
                ..count
            })
        });
        self.at_least.set(0);
    }

    pub(super) fn forget(&self) {
        self.count.take();
        self.at_least.take();
    }

    /// The backlog. Until the count has reached its end or `most`, the server's `lag` stands in.
    pub fn measure(&self, stream: Stream, info: &GroupInfo, most: u64, now: Moment) -> Result<u64> {
        let (length, position) = (stream.require()?.length, info.position);
        let is_usable = |count: &Count| {
            let is_in_doubt = count.may_be_too_high || count.position != position;
            let may_recount = count.entries <= PAGE || now.ms_since(count.begun) >= RECOUNT_REST_MS;
            (count.position..count.last).contains(&position)
                && count.entries <= length
                && !(is_in_doubt && may_recount)
        };
        let mut count = self.count.get().filter(is_usable).unwrap_or_else(|| {
            let finished = stream.nth(
                Id::MIN..=position,
                OldestFirst,
                length.div_ceil(2).min(PAGE),
            );
            let whole = finished.err().zip(stream.last_in(Id::MIN..=Id::MAX));
            Count {
                position,
                last: whole.map_or(position, |(_, last)| last.max(position)),
                entries: whole.map_or(0, |(finished, _)| length - finished),
                begun: now,
                may_be_too_high: false,
            }
        });
        count.may_be_too_high |= count.position != position;
        let mut is_sure = true;
        if let Some(next) = count.last.next() {
            let (more, last) = match stream.nth(next..=Id::MAX, OldestFirst, PAGE) {
                Ok(last) => (PAGE, Some(last)),
                Err(0) => (0, None),
                Err(rest) => (rest, stream.last_in(next..=Id::MAX)),
            };
            (count.entries, count.last) = (count.entries + more, last.unwrap_or(count.last));
            is_sure = more < PAGE || count.entries + info.pending >= most;
        }
        self.count.set(Some(count));
        self.is_counting.set(!is_sure);
        self.at_least.set(count.entries + info.pending);
        let guess = info
            .lag
            .filter(|_| !is_sure)
            .map_or(0, |lag| lag.min(length));
        Ok(count.entries.max(guess) + info.pending)
    }
}
