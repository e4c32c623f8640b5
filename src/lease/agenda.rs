//! Where in one pending list there is something to do, now or later.

use super::ranges::Ranges;
use super::timetable::{Pieces, STRETCH_ROWS, Timetable};
use super::{Moment, Standing};
use crate::stream::Id;
use std::ops::RangeInclusive;

/// A stretch is looked at no more often than this, however close together its entries fall due.
const GRAIN_MS: u64 = 4;

pub struct Agenda {
    pub timetable: Timetable,
    /// Where there may be entries to deliver again, and entries to give up on.
    pub due: Ranges,
    pub spent: Ranges,
    /// Where redelivery goes on. It goes round, so that old entries that keep failing cannot starve
    /// newer ones.
    pub next_to_deliver: Id,
}

impl Agenda {
    /// The rows that one look reads.
    pub const PAGE: usize = STRETCH_ROWS;

    pub(super) fn new(pieces: &Pieces, explore_at: Option<Moment>) -> Self {
        Self {
            timetable: Timetable::new(pieces.another_share(), explore_at),
            due: Ranges::new(pieces.another_share()),
            spent: Ranges::new(pieces.another_share()),
            next_to_deliver: Id::MIN,
        }
    }

    /// Takes the standing of every pending entry among `ids`, a part of one stretch.
    pub fn record_look(&mut self, ids: RangeInclusive<Id>, rows: &[(Id, Standing)], now: Moment) {
        for (standing, ranges) in [
            (Standing::Due, &mut self.due),
            (Standing::Spent, &mut self.spent),
        ] {
            let mut found = rows.iter().filter(|row| row.1 == standing).map(|row| row.0);
            if let Some(first) = found.next() {
                ranges.add(first..=found.next_back().unwrap_or(first));
            }
        }
        let wait_ms = rows
            .iter()
            .filter_map(|(_, standing)| standing.wait_ms())
            .min();
        let check_at = wait_ms.map(|ms| now.after(ms.max(GRAIN_MS)));
        self.timetable.revise(ids, rows.len(), check_at, now);
    }

    /// Takes the standing of one entry.
    pub fn record(&mut self, id: Id, standing: Standing, now: Moment) {
        match (standing, standing.wait_ms()) {
            (_, Some(ms)) => self.timetable.expect(id..=id, 0, now.after(ms), now),
            (Standing::Due, _) => self.due.add(id..=id),
            (Standing::Spent, _) => self.spent.add(id..=id),
            _ => {}
        }
    }
}
