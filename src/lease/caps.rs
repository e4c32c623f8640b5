//! The streams that clients trim, and how near each trim is to an entry that a group is owed.
//!
//! The filter cannot look at a stream. So a stand-in measures where the owed entries begin, and the
//! filter counts the entries added since, until a trim could reach them again. The room under a
//! `MAXBACKLOG` is kept in the same way.

use super::Moment;
use crate::catalog::{Column, Kept, Row, Sizes, StreamTable};
use crate::native::{Bound, TrimSyntax};
use crate::stream::Id;
use std::cell::Cell;
use std::rc::Rc;

/// Past this many names, others make room. They are learned again from the next commands.
const MOST_NAMES: usize = 100_000;

/// The entries at the end of a stream that groups with rules have yet to read, or hold pending.
#[derive(Clone, Copy, Debug)]
pub struct Owed {
    pub oldest: Id,
    pub count_at_most: u64,
}

impl Owed {
    /// For one name in two databases.
    pub fn and(self, other: Self) -> Self {
        Self {
            oldest: self.oldest.min(other.oldest),
            count_at_most: self.count_at_most.max(other.count_at_most),
        }
    }

    pub fn may_be_reached_by(self, trim: &TrimSyntax) -> bool {
        match trim.bound {
            Bound::Length(kept) => self.count_at_most + u64::from(trim.adds) > kept,
            Bound::From(first_kept) => first_kept > self.oldest,
        }
    }
}

#[derive(Clone, Copy)]
struct Measurement {
    /// `None` if no trim of this stream concerns a rule.
    owed: Option<Owed>,
    /// That of the templates, and the number of the server's events so far.
    edition: (u64, u64),
}

#[derive(Default)]
struct Record {
    /// The latest bound, and when it was seen.
    latest: Option<(Bound, Moment)>,
    /// One `XTRIM` may be an operator's. A second one, or any `XADD` with a bound, makes a cap.
    is_habit: bool,
    measured: Option<Measurement>,
    /// How many more entries every `MAXBACKLOG` surely has room for, and the edition as for a measurement.
    room: (u64, (u64, u64)),
    /// Entries that were counted when they were queued, which a measurement since would have missed.
    queued: u64,
}

impl Record {
    fn count_entry(&mut self) {
        if let Some(Measurement {
            owed: Some(owed), ..
        }) = &mut self.measured
        {
            owed.count_at_most += 1;
        }
    }
}

/// By name, in any database.
pub struct Caps {
    records: Rc<Column<Record>>,
    /// Set by the cron, because the clock costs too much for every `XADD`.
    now: Cell<Moment>,
    /// A command that moves a group or a stream may be waiting for its `EXEC`.
    has_queued_change: Cell<bool>,
    has_had_bounds: Cell<bool>,
}

impl Caps {
    /// Long enough for a trim that runs once a day.
    pub const REMEMBERED_MS: u64 = 25 * 3_600_000;

    pub fn new(table: &StreamTable) -> Self {
        Self {
            records: table.add_column(Kept::WhileMeasured, MOST_NAMES),
            now: Cell::default(),
            has_queued_change: Cell::default(),
            has_had_bounds: Cell::default(),
        }
    }

    fn with_record<T>(&self, key: &[u8], act: impl FnOnce(&mut Record) -> T) -> Option<T> {
        self.records.change(Row::named(key), act)
    }

    /// `is_worth_a_record` is asked about a name that has none.
    #[inline]
    pub fn note_trim(
        &self,
        key: &[u8],
        trim: &TrimSyntax,
        is_worth_a_record: impl FnOnce() -> bool,
    ) {
        let note = |record: &mut Record| {
            record.is_habit = trim.adds || record.latest.is_some();
            record.latest = Some((trim.bound, self.now.get()));
        };
        if self.with_record(key, note).is_none() && is_worth_a_record() {
            self.records.change_or_add(Row::named(key), note);
        }
    }

    #[inline(always)]
    pub fn has_any(&self) -> bool {
        self.records.count() > 0
    }

    /// An `XADD` with no bound. `may_be_queued` is `None` for the module's own, which tells nothing of the others.
    pub fn note_entry(&self, key: &[u8], may_be_queued: Option<bool>) {
        self.with_record(key, |record| {
            record.count_entry();
            record.room.0 = record.room.0.saturating_sub(may_be_queued.is_none().into());
            record.queued =
                may_be_queued.map_or(record.queued, |may| if may { record.queued + 1 } else { 0 });
        });
    }

    /// Whether the trim, if it runs now, surely leaves every owed entry. If so its own entry is counted.
    #[inline]
    pub fn admit(&self, key: &[u8], trim: &TrimSyntax, edition: u64) -> bool {
        let edition = (edition, self.records.databases.events());
        let admit = |record: &mut Record| {
            let is_harmless = record.measured.is_some_and(|measured| {
                measured.edition == edition
                    && !measured
                        .owed
                        .is_some_and(|owed| owed.may_be_reached_by(trim))
            });
            if is_harmless && trim.adds {
                record.count_entry();
            }
            is_harmless
        };
        self.with_record(key, admit) == Some(true)
    }

    pub fn set_measurement(&self, key: &[u8], owed: Option<Owed>, edition: u64) {
        if !self.has_queued_change.get() {
            let edition = (edition, self.records.databases.events());
            self.records.change_or_add(Row::named(key), |record| {
                let owed = owed.map(|owed| Owed {
                    count_at_most: owed.count_at_most + record.queued,
                    ..owed
                });
                record.measured = Some(Measurement { owed, edition });
            });
        }
    }

    pub(super) fn expect_bounds(&self) {
        self.has_had_bounds.set(true);
    }

    /// Whether any group on this server has had a `MAXBACKLOG`.
    #[inline(always)]
    pub(super) fn has_had_bounds(&self) -> bool {
        self.has_had_bounds.get()
    }

    /// Whether a client's `XADD` surely fits under every `MAXBACKLOG`. If so it is counted.
    #[inline]
    pub fn take_room(&self, key: &[u8], edition: u64) -> bool {
        let edition = (edition, self.records.databases.events());
        let take = |Record { room, .. }: &mut Record| {
            let fits = room.0 > 0 && room.1 == edition;
            room.0 = room.0.saturating_sub(1);
            fits
        };
        self.with_record(key, take) == Some(true)
    }

    pub fn set_room(&self, key: &[u8], entries: u64, edition: u64) {
        let entries = if self.has_queued_change.get() {
            0
        } else {
            entries
        };
        let room = (entries, (edition, self.records.databases.events()));
        (self.records).change_or_add(Row::named(key), |record| record.room = room);
    }

    /// Older entries may have become owed.
    pub fn forget_measurement(&self, key: &[u8], may_be_queued: bool) {
        self.with_record(key, |record| {
            (record.measured, record.room.0) = (None, 0);
            self.has_queued_change.update(|has| has || may_be_queued);
        });
    }

    pub(super) fn on_cron(&self, now: Moment, sizes: &Sizes) {
        self.now.set(now);
        self.has_queued_change
            .update(|has| has && sizes.may_have_queued_commands());
    }

    /// Whether any client has trimmed the stream.
    pub fn has_seen_trim(&self, key: &[u8]) -> bool {
        self.with_record(key, |record| record.latest.is_some()) == Some(true)
    }

    pub fn has_recent_trim(&self, key: &[u8]) -> bool {
        self.recent_bound(key, |_| true).is_some()
    }

    /// The bound that clients keep applying to the stream.
    pub fn cap_of(&self, key: &[u8]) -> Option<Bound> {
        self.recent_bound(key, |record| record.is_habit)
    }

    fn recent_bound(&self, key: &[u8], counts: fn(&Record) -> bool) -> Option<Bound> {
        let (bound, seen) =
            self.with_record(key, |record| record.latest.filter(|_| counts(record)))??;
        (self.now.get().ms_since(seen) < Self::REMEMBERED_MS).then_some(bound)
    }
}
