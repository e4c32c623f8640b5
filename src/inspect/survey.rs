//! Gathers the statistics of one group.

use super::findings::{self, Evidence, RETRIED_DELIVERIES};
use super::key_facts::KeyFacts;
use super::sample::sample;
use super::stats::{ConsumerStats, Crowd, Stats};
use super::tally::{Share, Tally};
use super::undelivered::Undelivered;
use super::{Effort, Options};
use crate::error::Result;
use crate::host::Direction;
use crate::settings;
use crate::stream::{ConsumerInfo, Group, GroupInfo, Id, Stream};
use crate::teardown::is_fenced;
use std::cmp::Reverse;
use std::ops::RangeInclusive;

const OLDEST_LOOKED_AT: usize = 32;
/// A listed consumer with fewer sampled entries than this has its own list looked at.
const THIN_SHARE: u64 = 12;
const THIN_SHARES_TOPPED_UP: usize = 10;
/// How many of the latest deliveries tell whether new messages still get through.
const RECENT_DELIVERIES: u64 = 100;

pub struct Survey {
    info: GroupInfo,
    options: Options,
    pub range: Option<RangeInclusive<Id>>,
    consumers: Option<Vec<ConsumerInfo>>,
    pub undelivered: Undelivered,
    pub tally: Tally,
    /// The total as the sample saw it; `None` if every entry was read.
    sampled_total: Option<f64>,
    tolerance: f64,
}

impl Survey {
    /// Everything but the pending entries themselves.
    pub fn begin(
        group: Group,
        facts: &KeyFacts,
        info: &GroupInfo,
        options: Options,
        effort: Effort,
    ) -> Result<Self> {
        let consumers = match info.consumers {
            0 => Some(Vec::new()),
            count if count <= effort.consumers.min(settings::MAX_CONSUMERS.get()) => {
                Some(group.consumers()?)
            }
            _ => None,
        };
        Ok(Self {
            info: info.clone(),
            options,
            range: group.pending_range(info)?,
            undelivered: Undelivered::count(group, info, facts.length, effort.entries_counted),
            tally: Tally::new(
                options.stuck_after_ms,
                consumers.as_deref().unwrap_or_default(),
            )?,
            consumers,
            sampled_total: None,
            tolerance: effort.tolerance,
        })
    }

    pub fn read(mut self, group: Group, effort: Effort) -> Result<Self> {
        match self.range.clone() {
            None => {}
            Some(ids) if self.info.pending <= effort.read_whole => {
                group.peek(ids, self.info.pending as usize, None, |rows| {
                    self.tally.add(group.stream, rows)
                })?
            }
            Some(ids) => {
                self.sampled_total =
                    Some(sample(group, ids, effort.strata, effort.draws, |rows| {
                        self.tally.add(group.stream, rows)
                    })?)
            }
        }
        Ok(self)
    }

    /// From a count among the entries examined to one for the whole list.
    fn scale(&self, count: u64) -> u64 {
        match self.sampled_total {
            Some(_) => proportion(count, self.tally.all.examined, self.info.pending),
            None => count,
        }
    }

    pub fn conclude(&self, group: Group, facts: &KeyFacts) -> Result<Stats> {
        let (tally, now_ms) = (&self.tally, group.stream.host.now_ms());
        let scale = |count| self.scale(count);
        let mut stats = Stats {
            group: self.info.name.clone(),
            length: facts.length,
            pending: self.info.pending,
            consumer_count: self.info.consumers,
            range: self.range.clone(),
            taken_ms: now_ms,
            undelivered: self.undelivered,
            is_fenced: is_fenced(&self.info),
            exact: self.sampled_total.is_none(),
            examined: tally.all.examined,
            stuck_after_ms: self.options.stuck_after_ms,
            stuck: scale(tally.all.stuck),
            orphans: scale(tally.orphans),
            released: scale(tally.released),
            retried: scale(tally.retried),
            poison: scale(tally.poison),
            idle: tally.idle.distribution(scale),
            deliveries: tally.deliveries.distribution(scale),
            memory_estimate: facts.costs.memory(self.info.pending),
            del_stall_ms: facts.del_stall_ms,
            consumers: self
                .consumers
                .as_deref()
                .map(|all| self.largest(group, all))
                .transpose()?,
            crowd: self
                .consumers
                .as_deref()
                .map(|all| Crowd::of(all, self.options.stuck_after_ms)),
            findings: Vec::new(),
        };
        if !stats.exact {
            self.look_at_oldest(group, &mut stats)?;
        }
        let live = self.live_shares();
        let live_sum = |of: fn(&Share) -> u64| scale(live.iter().map(of).sum());
        let evidence = Evidence {
            stuck_once: scale(tally.all.stuck_once),
            live_held: live_sum(|share| share.examined),
            live_stuck_once: live_sum(|share| share.stuck_once),
            all_live_retry: live.len() > 1
                && live
                    .iter()
                    .all(|share| share.max_deliveries >= RETRIED_DELIVERIES),
            // Only the rules about stuck and retried entries ask.
            nothing_gets_through: stats.stuck + stats.retried > 0
                && self.recent_deliveries_are_pending(group)?,
            sample_is_reliable: self.sampled_total.is_none_or(|total| {
                (total / self.info.pending as f64).ln().abs() <= self.tolerance.ln()
            }),
        };
        stats.findings = findings::judge(&stats, &evidence, &facts.findings);
        Ok(stats)
    }

    /// A sample misses rarities, but poison and orphans are nearly always the oldest entries.
    fn look_at_oldest(&self, group: Group, stats: &mut Stats) -> Result<()> {
        let mut oldest = Tally::new(self.options.stuck_after_ms, &[])?;
        group.peek(Id::MIN..=Id::MAX, OLDEST_LOOKED_AT, None, |rows| {
            oldest.add(group.stream, rows)
        })?;
        stats.stuck = stats.stuck.max(oldest.all.stuck);
        stats.poison = stats.poison.max(oldest.poison);
        stats.orphans = stats.orphans.max(oldest.orphans);
        stats.idle.widen_to(&oldest.idle);
        stats.deliveries.widen_to(&oldest.deliveries);
        Ok(())
    }

    /// Of each consumer that was seen lately.
    fn live_shares(&self) -> Vec<Share> {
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

    fn recent_deliveries_are_pending(&self, group: Group) -> Result<bool> {
        // Consumers that retry what they hold read no further, so no more than that can be pending.
        let (position, wanted) = (
            self.undelivered.position,
            RECENT_DELIVERIES.min(self.info.pending),
        );
        let recent = group
            .stream
            .count_up_to(Id::MIN..=position, Direction::NewestFirst, wanted);
        let Some(oldest) = recent.last else {
            return Ok(true);
        };
        group.peek(oldest..=position, recent.count as usize, None, |rows| {
            rows.len() as u64 * 4 >= recent.count * 3
        })
    }

    fn largest(&self, group: Group, all: &[ConsumerInfo]) -> Result<Vec<ConsumerStats>> {
        let mut largest: Vec<_> = all.iter().collect();
        largest.sort_by_key(|consumer| Reverse(consumer.pending));
        largest.truncate(self.options.consumers);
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
                    2 * THIN_SHARE as usize,
                    Some(&consumer.name),
                    |rows| {
                        rows.iter()
                            .for_each(|row| share.add(row, self.options.stuck_after_ms));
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

fn proportion(part: u64, whole: u64, total: u64) -> u64 {
    (part as f64 * total as f64 / whole.max(1) as f64).round() as u64
}

pub fn survey(
    stream: Stream,
    facts: &KeyFacts,
    info: &GroupInfo,
    options: Options,
    effort: Effort,
) -> Result<Stats> {
    let group = stream.group(&info.name);
    Survey::begin(group, facts, info, options, effort)?
        .read(group, effort)?
        .conclude(group, facts)
}

/// The stream's facts, and the row of one group among them.
pub fn find_group(group: Group) -> Result<(KeyFacts, GroupInfo)> {
    group.require_exists()?;
    let facts = KeyFacts::read(group.stream)?;
    let info = facts
        .groups
        .iter()
        .find(|info| info.name == group.name)
        .cloned();
    Ok((facts, info.ok_or_else(|| group.missing())?))
}

pub fn survey_group(group: Group, options: Options) -> Result<Stats> {
    let (facts, info) = find_group(group)?;
    survey(group.stream, &facts, &info, options, Effort::FULL)
}
