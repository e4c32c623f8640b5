//! Notices a worker that is getting through a long batch. The server does not count `XACK` as being seen.

use super::Stats;
use crate::catalog::{Column, Kept, StreamTable};
use crate::stream::Group;
use safestream_common::diagnosis::SILENCE_MS;
use std::rc::Rc;

const MOST_GROUPS: usize = 4096;

struct Seen {
    pending: u64,
    /// Unix times.
    at_ms: u64,
    fell_after_ms: Option<u64>,
}

/// Of the groups that hold entries and whose consumers are silent.
pub struct Acknowledgements(Rc<Column<Seen>>);

impl Acknowledgements {
    pub fn new(table: &StreamTable) -> Self {
        Self(table.add_column(Kept::WhileMonitored, MOST_GROUPS))
    }

    /// Whether the pending count is known to have fallen lately.
    pub fn observe(&self, group: Group, stats: &Stats) -> bool {
        let (row, now_ms) = (self.0.row_of_group(group), stats.taken_ms);
        let earlier = self.0.remove(row);
        let silence_ms = stats
            .consumer_summary
            .as_ref()
            .and_then(|summary| summary.shortest_idle_ms);
        // A policy's queue lowers the count too.
        let is_dead_lettering = stats
            .dead_letters
            .as_ref()
            .is_some_and(|letters| letters.recent > 0);
        if stats.pending == 0 || silence_ms < Some(SILENCE_MS.0) || is_dead_lettering {
            return false;
        }
        let fell_after_ms = earlier.and_then(|seen| {
            if stats.pending < seen.pending {
                Some(seen.at_ms)
            } else {
                seen.fell_after_ms
            }
        });
        self.0.put(
            row,
            Seen {
                pending: stats.pending,
                at_ms: now_ms,
                fell_after_ms,
            },
        );
        fell_after_ms.is_some_and(|ms| now_ms < ms + SILENCE_MS.1)
    }
}
