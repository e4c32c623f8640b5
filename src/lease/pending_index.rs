//! Where in one pending list there is something to do, now or later.

use super::delays::Delays;
use super::ranges::Ranges;
use super::timetable::{Pieces, STRETCH_ROWS, Timetable};
use super::{EntryState, Moment};
use crate::stream::Id;
use std::ops::RangeInclusive;

/// A stretch is looked at no more often than this, however close together its entries fall due.
const GRAIN_MS: u64 = 4;
/// A look notes the end of at most this many delays, and only of those that end this soon.
const DELAYS_TIMED: usize = 12;
const TIMED_WITHIN_MS: u64 = 60_000;

/// What all pending indexes together hold, which bounds their memory.
#[derive(Default)]
pub(super) struct IndexShares {
    pieces: Pieces,
    delays: Pieces,
}

pub struct PendingIndex {
    pub timetable: Timetable,
    delays: Delays,
    /// Where there may be entries to deliver again, and entries to give up on.
    pub due: Ranges,
    pub spent: Ranges,
    /// Where redelivery goes on. It goes round, so that old entries that keep failing cannot starve
    /// newer ones.
    pub next_to_deliver: Id,
}

impl PendingIndex {
    /// The rows that one look reads.
    pub const PAGE: usize = STRETCH_ROWS;

    pub(super) fn new(shares: &IndexShares, explore_at: Option<Moment>) -> Self {
        let pieces = &shares.pieces;
        Self {
            timetable: Timetable::new(pieces.another_share(), explore_at),
            delays: Delays::new(shares.delays.another_share()),
            due: Ranges::new(pieces.another_share()),
            spent: Ranges::new(pieces.another_share()),
            next_to_deliver: Id::MIN,
        }
    }

    /// Takes the state of every pending entry among `ids`, a part of one stretch.
    pub fn record_look(&mut self, ids: RangeInclusive<Id>, rows: &[(Id, EntryState)], now: Moment) {
        for (entry_state, ranges) in [
            (EntryState::Due, &mut self.due),
            (EntryState::Spent, &mut self.spent),
        ] {
            let mut found = rows
                .iter()
                .filter(|row| row.1 == entry_state)
                .map(|row| row.0);
            if let Some(first) = found.next() {
                // From the start of the look, so that a long run of such entries is one range.
                let start = if first == rows[0].0 {
                    *ids.start()
                } else {
                    first
                };
                ranges.add(start..=found.next_back().unwrap_or(first));
            }
        }
        let wait_ms = self.time_delays(ids.clone(), rows, now);
        let check_at = wait_ms.map(|ms| now.after(ms.max(GRAIN_MS)));
        self.timetable.revise(ids, rows.len(), check_at, now);
    }

    /// Notes the exact times of the first few delays to end, which then need no look each. Answers how
    /// long the rest of `rows` can wait for one.
    fn time_delays(
        &mut self,
        ids: RangeInclusive<Id>,
        rows: &[(Id, EntryState)],
        now: Moment,
    ) -> Option<u64> {
        self.delays.forget(ids);
        let (mut delays, mut first_lease_ms) = (Vec::new(), u64::MAX);
        for &(id, entry_state) in rows {
            match entry_state {
                EntryState::Delayed(ms) => delays.push((ms, id)),
                EntryState::Leased(ms) => first_lease_ms = first_lease_ms.min(ms),
                _ => {}
            }
        }
        delays.sort_unstable();
        let timed = (delays.iter().take(self.delays.room().min(DELAYS_TIMED)))
            .take_while(|(ms, _)| *ms < TIMED_WITHIN_MS)
            .count();
        let next_delay = delays.get(timed).or(delays.last());
        let wait_ms = next_delay.map_or(first_lease_ms, |(ms, _)| first_lease_ms.min(*ms));
        for &(ms, id) in delays.iter().take_while(|(ms, _)| *ms < wait_ms) {
            self.delays.add(id, now.after(ms));
        }
        (wait_ms < u64::MAX).then_some(wait_ms)
    }

    /// Has the entries whose delays have ended by `now` delivered.
    pub fn end_delays(&mut self, now: Moment) {
        for id in std::iter::from_fn(|| self.delays.take_ended(now)).take(Self::PAGE) {
            self.due.add(id..=id);
        }
    }

    /// When a stretch needs its next look, or a delay ends.
    pub fn next_change(&self) -> Option<Moment> {
        let look = self.timetable.next_check().map(|(at, _)| at);
        look.into_iter().chain(self.delays.first_end()).min()
    }

    /// Takes the state of one entry.
    pub fn record(&mut self, id: Id, entry_state: EntryState, now: Moment) {
        match (entry_state, entry_state.wait_ms()) {
            (_, Some(ms)) => self.timetable.expect(id..=id, 0, now.after(ms), now),
            (EntryState::Due, _) => self.due.add(id..=id),
            (EntryState::Spent, _) => self.spent.add(id..=id),
            _ => {}
        }
    }
}
