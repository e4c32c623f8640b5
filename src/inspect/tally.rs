//! Adds up pending entries in memory that does not grow with their number.

use super::finding::{POISON_DELIVERIES, RETRIED_DELIVERIES};
use crate::base::error::{Error, Result};
use crate::base::value::{Bytes, Value, record};
use crate::lease::{Classifier, EntryState};
use crate::stream::{ConsumerInfo, Group, Row};
use foldhash::HashMap;
use hdrhistogram::Histogram;
use std::rc::Rc;

pub const BUCKETS: usize = 7;
const OPEN_END: u64 = i64::MAX as u64;
/// Inclusive upper bounds.
pub const IDLE_BOUNDS: [u64; BUCKETS] = [
    1000, 10_000, 60_000, 600_000, 3_600_000, 86_400_000, OPEN_END,
];
pub const DELIVERY_BOUNDS: [u64; BUCKETS] = [1, 2, 3, 5, 10, 100, OPEN_END];

/// Larger values count as this one, so that a `FATAL` count does not size the histogram.
const TRACKED_UP_TO: u64 = 1 << 42;

#[derive(Clone, Copy, Debug)]
pub struct Quantiles {
    pub min: u64,
    pub p50: u64,
    pub p90: u64,
    pub p99: u64,
    pub max: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Distribution {
    /// `None` with no values.
    pub quantiles: Option<Quantiles>,
    /// Upper bounds and counts.
    pub buckets: [(u64, u64); BUCKETS],
}

impl Distribution {
    /// Widens the minimum and maximum to include `others`, without counting its values in the
    /// quantiles.
    pub fn widen_to(&mut self, others: &Spread) {
        if let Some(Quantiles { min, max, .. }) = &mut self.quantiles {
            (*min, *max) = (others.min.min(*min), others.max.max(*max));
        }
    }

    pub fn quantiles_value(&self) -> Value {
        let of = |pick: fn(Quantiles) -> u64| self.quantiles.map(pick);
        record! {
            "min" => of(|all| all.min),
            "p50" => of(|all| all.p50),
            "p90" => of(|all| all.p90),
            "p99" => of(|all| all.p99),
            "max" => of(|all| all.max),
        }
    }

    pub fn buckets_value(&self) -> Value {
        Value::array(
            self.buckets
                .map(|(bound, count)| Value::array([bound, count])),
        )
    }
}

pub struct Spread {
    histogram: Histogram<u64>,
    buckets: [(u64, u64); BUCKETS],
    min: u64,
    max: u64,
}

impl Spread {
    fn new(bounds: [u64; BUCKETS]) -> Result<Self> {
        // Two digits keep the middle of a bucket within 0.4% of every value in it.
        let histogram = Histogram::new(2).map_err(|error| Error::new(error.to_string()))?;
        Ok(Self {
            histogram,
            buckets: bounds.map(|bound| (bound, 0)),
            min: u64::MAX,
            max: 0,
        })
    }

    fn add(&mut self, value: u64) {
        // The histogram resizes itself, so recording a value this small cannot fail.
        let _ = self.histogram.record(value.min(TRACKED_UP_TO));
        if let Some((_, count)) = self.buckets.iter_mut().find(|(bound, _)| value <= *bound) {
            *count += 1;
        }
        (self.min, self.max) = (self.min.min(value), self.max.max(value));
    }

    pub fn distribution(&self, scale: impl Fn(u64) -> u64) -> Distribution {
        let at = |quantile| match self
            .histogram
            .median_equivalent(self.histogram.value_at_quantile(quantile))
        {
            _ if self.min == self.max => self.max,
            TRACKED_UP_TO.. => self.max,
            value => value.clamp(self.min, self.max),
        };
        // Scaling the running total keeps the buckets' sum equal to the scaled whole.
        let mut so_far = 0;
        Distribution {
            quantiles: (!self.histogram.is_empty()).then(|| Quantiles {
                min: self.min,
                p50: at(0.5),
                p90: at(0.9),
                p99: at(0.99),
                max: self.max,
            }),
            buckets: self.buckets.map(|(bound, count)| {
                so_far += count;
                (bound, scale(so_far) - scale(so_far - count))
            }),
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Share {
    pub examined: u64,
    pub stuck: u64,
    /// Stuck after a single delivery: never acknowledged, and never retried either.
    pub stuck_once: u64,
    pub max_deliveries: u64,
}

impl Share {
    pub fn add(&mut self, row: &Row, stuck: bool) {
        self.examined += 1;
        self.stuck += u64::from(stuck);
        self.stuck_once += u64::from(stuck && row.deliveries <= 1 && row.idle_ms.is_some());
        self.max_deliveries = self.max_deliveries.max(row.deliveries);
    }
}

/// The pending entries of a group with a `RETRY` rule, by their state.
#[derive(Clone, Copy, Debug, Default)]
pub struct LeaseCounts {
    pub leased: u64,
    pub delayed: u64,
    /// To be delivered again, or dead-lettered.
    pub due: u64,
    pub held: u64,
}

/// Tells which entries are stuck.
#[derive(Clone)]
pub struct StuckTest {
    pub after_ms: u64,
    pub classifier: Option<Rc<Classifier>>,
}

impl StuckTest {
    /// Each row with whether it is stuck, and its state under a `RETRY` rule. An entry that is
    /// leased, delayed or held is not stuck, however long it has been idle.
    pub fn judge<'r>(
        &self,
        group: Group,
        rows: &'r [Row<'r>],
    ) -> impl Iterator<Item = (&'r Row<'r>, bool, Option<EntryState>)> + use<'r> {
        let entry_states = self
            .classifier
            .as_ref()
            .and_then(|classifier| classifier.classify(group, rows).ok());
        let (mut entry_states, after_ms) = (entry_states.into_iter().flatten(), self.after_ms);
        rows.iter().map(move |row| {
            let entry_state = entry_states.next();
            (
                row,
                row.is_idle_for(after_ms)
                    && entry_state
                        .is_none_or(|it| it.wait_ms().is_none() && it != EntryState::Held),
                entry_state,
            )
        })
    }
}

pub struct Tally {
    stuck_test: StuckTest,
    pub leases: LeaseCounts,
    pub all: Share,
    pub orphans: u64,
    pub released: u64,
    pub retried: u64,
    pub poison: u64,
    pub stuck_poison: u64,
    /// Stuck, and skipped as backlog by the `RETRY` rule.
    pub skipped: u64,
    /// Without held and released entries, which no consumer has.
    pub idle: Spread,
    pub deliveries: Spread,
    /// For the consumers that held entries at the start.
    pub by_consumer: HashMap<Bytes, Share>,
}

impl Tally {
    pub fn new(stuck_test: StuckTest, consumers: &[ConsumerInfo]) -> Result<Self> {
        let holders = consumers.iter().filter(|consumer| consumer.pending > 0);
        let mut by_consumer =
            HashMap::with_capacity_and_hasher(holders.clone().count(), Default::default());
        by_consumer.extend(holders.map(|consumer| (consumer.name.clone(), Share::default())));
        Ok(Self {
            stuck_test,
            leases: LeaseCounts::default(),
            all: Share::default(),
            orphans: 0,
            released: 0,
            retried: 0,
            poison: 0,
            stuck_poison: 0,
            skipped: 0,
            idle: Spread::new(IDLE_BOUNDS)?,
            deliveries: Spread::new(DELIVERY_BOUNDS)?,
            by_consumer,
        })
    }

    pub fn add(&mut self, group: Group, rows: &[Row], orphans: u64) {
        self.orphans += orphans;
        for (row, is_stuck, entry_state) in self.stuck_test.judge(group, rows) {
            self.all.add(row, is_stuck);
            match entry_state {
                Some(EntryState::Leased(_)) => self.leases.leased += 1,
                Some(EntryState::Delayed(_)) => self.leases.delayed += 1,
                Some(EntryState::Due | EntryState::Spent) => self.leases.due += 1,
                Some(EntryState::Held) => self.leases.held += 1,
                Some(EntryState::LeftAlone) => {
                    self.skipped += u64::from(is_stuck && row.deliveries < Row::FATAL)
                }
                None => {}
            }
            self.retried += u64::from((RETRIED_DELIVERIES..Row::FATAL).contains(&row.deliveries));
            self.poison += u64::from(row.deliveries >= POISON_DELIVERIES);
            self.stuck_poison += u64::from(is_stuck && row.deliveries >= POISON_DELIVERIES);
            self.deliveries.add(row.deliveries.min(Row::FATAL));
            match row.idle_ms {
                Some(_) if entry_state == Some(EntryState::Held) => {}
                Some(idle_ms) => self.idle.add(idle_ms),
                None => self.released += 1,
            }
            if let Some(share) = row
                .owner()
                .and_then(|owner| self.by_consumer.get_mut(owner))
            {
                share.add(row, is_stuck);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_are_within_one_percent_and_a_fatal_count_only_moves_the_top() {
        let mut spread = Spread::new(IDLE_BOUNDS).unwrap();
        (1..10_000).for_each(|value| spread.add(value * 1000));
        spread.add(Row::FATAL);
        let found = spread.distribution(|count| count * 3);
        let Quantiles {
            min, p50, p99, max, ..
        } = found.quantiles.unwrap();
        assert_eq!((min, max), (1000, Row::FATAL));
        assert!(p50.abs_diff(5_000_000) < 50_000 && p99.abs_diff(9_900_000) < 99_000);
        assert_eq!(
            found.buckets.iter().map(|bucket| bucket.1).sum::<u64>(),
            30_000
        );
    }
}
