//! Empties a pending list of a stream that the background thread will free afterwards.
//!
//! When 8 MiB in a row become free, jemalloc returns them to the kernel at once, on the thread that
//! freed the last piece. That takes milliseconds. So a few scattered entries are spared for a
//! while, which keeps the free runs short until jemalloc's own thread has returned them. The
//! entries still spared at the end are freed with the stream.

use crate::base::error::Result;
use crate::jobs::Turn;
use crate::stream::{Group, Id, Walk};
use std::collections::VecDeque;
use std::time::{Duration, Instant};

const SPARED_ONE_IN: usize = 16_384;
/// How long an entry is spared. jemalloc's thread needs ten seconds. Sparing entries for good would
/// slow every later lookup.
const SPARED_FOR: Duration = Duration::from_secs(15);

#[derive(Default)]
struct Spared {
    entries: VecDeque<(Instant, Id)>,
    rows_since: usize,
}

impl Spared {
    /// Whether to spare `first`, which begins a page of `rows`.
    fn takes(&mut self, first: Id, rows: usize, now: Instant) -> bool {
        let is_due = self.rows_since >= SPARED_ONE_IN;
        self.rows_since = self.rows_since % SPARED_ONE_IN + rows;
        self.entries.extend(is_due.then_some((now, first)));
        is_due
    }

    fn release(&mut self, now: Instant) -> Option<Id> {
        self.entries
            .front()
            .filter(|(since, _)| now - *since >= SPARED_FOR)?;
        self.entries.pop_front().map(|(_, id)| id)
    }
}

pub struct Drain {
    walk: Walk,
    spared: Spared,
}

impl Drain {
    pub fn new() -> Self {
        Self {
            walk: Walk::everything(),
            spared: Spared::default(),
        }
    }

    pub fn is_over(&self) -> bool {
        self.walk.is_over()
    }

    pub fn page(&mut self, group: Group, turn: &mut Turn) -> Result<()> {
        let now = turn.host.now();
        self.walk.page(group, turn.deadline, |rows| {
            let released = self.spared.release(now).map(Id::text);
            let dropped = match rows {
                [first, rest @ ..] if self.spared.takes(first.id, rows.len(), now) => rest,
                _ => rows,
            };
            let ids = dropped.iter().map(|row| row.id_text);
            let drained = group.acknowledge(ids.chain(released.as_deref()))?;
            turn.counts.advance(drained, drained);
            Ok(rows.len())
        })?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::clock::{Clock, ManualClock};

    #[test]
    fn whatever_the_page_size_as_many_are_spared_and_each_only_for_a_while() {
        for size in [1, 100, 256] {
            let (mut spared, start) = (Spared::default(), ManualClock::new().now());
            let pages = (0..SPARED_ONE_IN * 7 / 2).step_by(size);
            let firsts = pages.map(|row| Id::new(row as u64, 0));
            let taken: Vec<_> = firsts.filter(|&id| spared.takes(id, size, start)).collect();
            assert_eq!(taken.len(), 3);
            assert_eq!(spared.release(start + SPARED_FOR / 2), None);
            assert!(std::iter::from_fn(|| spared.release(start + SPARED_FOR)).eq(taken));
        }
    }
}
