//! What a survey says of each consumer.

use super::{Survey, proportion};
use crate::base::error::Result;
use crate::inspect::stats::ConsumerStats;
use crate::inspect::tally::Share;
use crate::stream::{ConsumerInfo, Group, Id};
use std::cmp::Reverse;

/// A listed consumer with fewer sampled entries than this has its own list looked at.
const THIN_SHARE: u64 = 12;
const THIN_SHARES_TOPPED_UP: usize = 10;

impl Survey {
    /// For a silent consumer. Under a `RETRY` rule, its entries are no trouble until they are stuck.
    pub(super) fn strands_entries(&self, consumer: &ConsumerInfo) -> bool {
        let has_stuck = || {
            self.tally
                .by_consumer
                .get(&consumer.name)
                .is_some_and(|share| share.stuck > 0)
        };
        consumer.pending > 0 && (self.rules.retry.is_none() || has_stuck())
    }

    /// The share of each consumer that was seen lately.
    pub(super) fn live_shares(&self) -> Vec<Share> {
        let live = self
            .consumers
            .iter()
            .flatten()
            .filter(|consumer| consumer.idle_ms < self.options.stuck_after_ms);
        live.map(|consumer| {
            self.tally
                .by_consumer
                .get(&consumer.name)
                .copied()
                .unwrap_or_default()
        })
        .collect()
    }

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
            let mut share = self
                .tally
                .by_consumer
                .get(&consumer.name)
                .copied()
                .unwrap_or_default();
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
