//! What a survey says of each consumer.

use super::Survey;
use crate::base::error::Result;
use crate::inspect::stats::ConsumerStats;
use crate::stream::{ConsumerInfo, Group, Id};
use safestream_common::tally::{Share, proportion};
use std::cmp::Reverse;

/// A listed consumer with fewer sampled entries than this has its own list looked at.
const THIN_SHARE: u64 = 12;
const THIN_SHARES_TOPPED_UP: usize = 10;

impl Survey {
    pub(super) fn largest<'a>(
        &self,
        group: Group,
        all: &'a [ConsumerInfo],
    ) -> Result<Vec<ConsumerStats>> {
        let mut largest: Vec<_> = all.iter().collect();
        let rank = |consumer: &&'a ConsumerInfo| (Reverse(consumer.pending), &consumer.name);
        if self.options.consumers < largest.len() {
            largest.select_nth_unstable_by_key(self.options.consumers, rank);
            largest.truncate(self.options.consumers);
        }
        largest.sort_unstable_by_key(rank);
        let mut top_ups = 0..THIN_SHARES_TOPPED_UP;
        let describe = |consumer: &ConsumerInfo| {
            let mut share = self.tally.counts.share_of(consumer);
            let is_sampled = self.sampled_total.is_some() && consumer.pending > 0;
            if is_sampled && share.examined < THIN_SHARE && top_ups.next().is_some() {
                share = Share::default();
                group.peek(
                    Id::MIN..=Id::MAX,
                    self.rows_per_page().min(2 * THIN_SHARE as usize),
                    Some(&consumer.name),
                    |rows| {
                        let judged = self.stuck_test.judge(group, rows);
                        judged.for_each(|(row, is_stuck, _)| share.add(row, is_stuck));
                    },
                )?;
            }
            Ok(ConsumerStats {
                info: consumer.clone(),
                stuck: match is_sampled {
                    true => (share.examined > 0)
                        .then(|| proportion(share.stuck, share.examined, consumer.pending)),
                    false => Some(share.stuck),
                },
                max_deliveries: (share.examined > 0).then_some(share.max_deliveries),
            })
        };
        largest.into_iter().map(describe).collect()
    }
}
