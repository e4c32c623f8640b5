//! How much longer a server takes to load a pending list whose older entries were delivered again.
//!
//! From Redis 8.6 a pending list is also linked in the order of its delivery times. Loading inserts each
//! entry from the newest end, so it takes one step for every pair of entries that the two orders disagree on.

use crate::id::Id;
use crate::records::Row;
use crate::sample::{PendingList, sample};
use crate::tally::Estimate;
use crate::text::duration;
use std::ops::RangeInclusive;
use std::time::Instant;

/// A longer delay is a finding.
const SLOW_MS: f64 = 5000.0;
/// Measured on Redis 8.8. A list that outgrows the processor's caches takes longer.
const MS_PER_STEP: f64 = 2.5e-6;
const STRATA: usize = 12;
const DRAWS: usize = 32;
/// How many draws at one end of a sample the next sample replaces, with finer ones.
const REFINED: usize = 2;
/// Idle times that come over a network are no more exact than this.
const SAME_TIME_MS: u64 = 1000;

/// It stands for `entries` neighbours.
struct Draw {
    id: Id,
    idle_ms: u64,
    entries: f64,
}

/// As it was when the estimate `began`. An entry that `XNACK` has released loads as the oldest of all.
fn idle_ms_of(row: &Row, began: Instant) -> u64 {
    let since_ms = began.elapsed().as_millis() as u64;
    (row.idle_ms).map_or(i64::MAX as u64, |ms| ms.saturating_sub(since_ms))
}

/// The estimated delay, if it is long enough for a finding. `ids` span the `pending` entries.
pub fn slow_load_ms<L: PendingList>(
    list: &mut L,
    seed: u64,
    ids: RangeInclusive<Id>,
    pending: u64,
) -> Result<Option<u64>, L::Error> {
    let ms_to_pass_all = |entries: f64| entries * pending as f64 * MS_PER_STEP;
    if ms_to_pass_all(pending as f64 / 2.0) < SLOW_MS {
        return Ok(None);
    }
    let (began, (first, last)) = (Instant::now(), ids.clone().into_inner());
    let least_idle_ms = |rows: &[Row]| rows.iter().map(|row| idle_ms_of(row, began)).min();
    let head_ms = list.peek(ids.clone(), Estimate::OLDEST, least_idle_ms)?;
    let tail_ms = list.peek(last..=last, 1, least_idle_ms)?;
    let mut draw = |ids, entries_for: &dyn Fn(f64) -> f64| {
        let mut found = Vec::new();
        let total = sample(list, seed, ids, STRATA, DRAWS, |rows| {
            found.extend(rows.first().map(|row| (row.id, idle_ms_of(row, began))))
        })?;
        found.sort_unstable();
        let entries = entries_for(total) / DRAWS as f64;
        let draws = found.into_iter().map(|(id, idle_ms)| Draw {
            id,
            idle_ms,
            entries,
        });
        Ok(Vec::from_iter(draws))
    };
    let mut draws = draw(ids, &|_| pending as f64)?;

    // Retries begin with the oldest entries and `XNACK` takes the newest, and a few thousand are too few for one sample.
    let idle_times = || draws.iter().map(|draw| draw.idle_ms);
    let has_retried_head = head_ms.is_some_and(|head| idle_times().any(|ms| passes(head, ms)));
    let has_released_tail = tail_ms.is_some_and(|tail| idle_times().any(|ms| passes(ms, tail)));
    let is_coarse = |end: &Draw| ms_to_pass_all(end.entries) > SLOW_MS / 4.0;
    let most_at = |end: &Draw| end.entries * (REFINED + 1) as f64;
    while let Some(kept) = draws.get(REFINED)
        && let Some(end) = draws
            .first()
            .filter(|end| has_retried_head && is_coarse(end))
        && let Some(before) = kept.id.previous().filter(|&before| before >= first)
    {
        let finer = draw(first..=before, &|total| total.min(most_at(end)))?;
        draws.splice(..REFINED, finer);
    }
    while let Some(kept) = draws.len().checked_sub(REFINED + 1)
        && let Some(end) = draws
            .last()
            .filter(|end| has_released_tail && is_coarse(end))
        && let Some(start) = draws[kept].id.next().filter(|&start| start <= last)
    {
        let finer = draw(start..=last, &|total| total.min(most_at(end)))?;
        draws.splice(kept + 1.., finer);
    }
    let ms = steps(&draws) * MS_PER_STEP;
    Ok((ms >= SLOW_MS).then_some(ms as u64))
}

/// Whether loading an entry takes a step past one with a smaller ID, by their idle times.
fn passes(earlier_ms: u64, later_ms: u64) -> bool {
    earlier_ms + SAME_TIME_MS < later_ms
}

pub fn evidence(delay_ms: u64) -> String {
    format!(
        "Retries have left the pending entries out of order, which this server is slow to load. That adds about {} to \
         a restart, a replica's full resync and a migration of the key. Let the pending list shrink before you plan one.",
        duration(delay_ms)
    )
}

/// `draws` are in the order of their IDs.
fn steps(draws: &[Draw]) -> f64 {
    let steps_of = |(place, draw): (usize, &Draw)| {
        let delivered_later = draws[..place]
            .iter()
            .filter(|earlier| passes(earlier.idle_ms, draw.idle_ms));
        draw.entries * delivered_later.map(|earlier| earlier.entries).sum::<f64>()
    };
    draws.iter().enumerate().map(steps_of).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    type IdleMs = fn(u64) -> u64;

    const RELEASED: u64 = u64::MAX;

    /// One entry in each millisecond, each with the idle time that `idle_ms` gives for its place.
    struct List(u64, IdleMs);

    impl PendingList for List {
        type Error = ();

        fn peek<T>(
            &mut self,
            ids: RangeInclusive<Id>,
            count: usize,
            look: impl FnOnce(&[Row]) -> T,
        ) -> Result<T, ()> {
            let row = |ms| Row {
                id: Id::new(ms, 0),
                id_text: b"",
                consumer: b"worker",
                idle_ms: Some(self.1(ms)).filter(|&ms| ms != RELEASED),
                deliveries: 1,
            };
            let rows = (ids.start().ms..self.0).map(row);
            let rows = rows.skip_while(|row| row.id < *ids.start());
            let rows = rows.take_while(|row| row.id <= *ids.end());
            Ok(look(&Vec::from_iter(rows.take(count))))
        }
    }

    fn estimates(pending: u64, idle_ms: IdleMs) -> impl Iterator<Item = Option<u64>> {
        let ids = move || Id::MIN..=Id::new(pending - 1, 0);
        (0..50).map(move |seed| {
            slow_load_ms(&mut List(pending, idle_ms), seed, ids(), pending).unwrap()
        })
    }

    fn retried_before(first_left: u64, place: u64) -> u64 {
        if place < first_left { 0 } else { 1 << 30 }
    }

    #[test]
    fn a_list_in_order_or_with_few_retries_loads_quickly() {
        let in_order = estimates(80_000_000, |place| (1 << 30) - place);
        let few_retried = estimates(1_000_000, |place| retried_before(500, place));
        let short_and_reversed = estimates(50_000, |place| place * 1000);
        let mut all = in_order.chain(few_retried).chain(short_and_reversed);
        assert!(all.all(|ms| ms.is_none()));
    }

    /// A million entries that were all delivered at once, behind a link that stalls halfway through each pass.
    struct Distant {
        delivered: Instant,
        last_start: Id,
    }

    impl PendingList for Distant {
        type Error = ();

        fn peek<T>(
            &mut self,
            ids: RangeInclusive<Id>,
            count: usize,
            look: impl FnOnce(&[Row]) -> T,
        ) -> Result<T, ()> {
            let before = std::mem::replace(&mut self.last_start, *ids.start());
            if (before.ms..ids.start().ms).contains(&500_000) {
                std::thread::sleep(std::time::Duration::from_millis(SAME_TIME_MS + 100));
            }
            let idle_ms = Some(self.delivered.elapsed().as_millis() as u64);
            List(1_000_000, |_| 0).peek(ids, count, |rows| {
                let aged = rows.iter().map(|&row| Row { idle_ms, ..row });
                look(&Vec::from_iter(aged))
            })
        }
    }

    #[test]
    fn entries_that_age_during_the_estimate_are_not_taken_for_older_ones() {
        let mut list = Distant {
            delivered: Instant::now(),
            last_start: Id::MIN,
        };
        let ids = Id::MIN..=Id::new(999_999, 0);
        assert_eq!(slow_load_ms(&mut list, 0, ids, 1_000_000), Ok(None));
    }

    #[test]
    fn the_estimate_is_within_half_of_the_pairs_that_are_out_of_order() {
        let cases: [(u64, IdleMs, f64); 7] = [
            (
                400_000,
                |place| if place < 390_000 { 5 } else { RELEASED },
                390e3 * 10e3,
            ),
            (
                1_000_000,
                |place| retried_before(5000, place.wrapping_sub(1)),
                5000.0 * 995e3,
            ),
            (
                200_000,
                |place| if place < 170_000 { 5 } else { RELEASED },
                170e3 * 30e3,
            ),
            (
                1_000_000,
                |place| retried_before(5000, place),
                5000.0 * 995e3,
            ),
            (80_000_000, |place| retried_before(100, place), 100.0 * 80e6),
            (200_000, |place| retried_before(100_000, place), 1e10),
            (200_000, |place| place * 1000, 2e10),
        ];
        for (pending, idle_ms, pairs) in cases {
            for ms in estimates(pending, idle_ms) {
                let ratio = ms.unwrap_or(0) as f64 / (pairs * MS_PER_STEP);
                assert!((0.5..1.5).contains(&ratio), "{ratio} of {pairs} pairs");
            }
        }
    }
}
