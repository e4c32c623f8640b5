//! Adds up pending entries in memory that does not grow with their number.

use crate::finding::{POISON_DELIVERIES, RETRIED_DELIVERIES};
use crate::records::{ConsumerInfo, Row};
use foldhash::HashMap;
use hdrhistogram::Histogram;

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
    fn widen_to(&mut self, others: &Spread) {
        if let Some(Quantiles { min, max, .. }) = &mut self.quantiles {
            (*min, *max) = (others.min.min(*min), others.max.max(*max));
        }
    }
}

pub struct Spread {
    histogram: Histogram<u64>,
    buckets: [(u64, u64); BUCKETS],
    min: u64,
    max: u64,
}

impl Spread {
    fn new(bounds: [u64; BUCKETS]) -> Self {
        Self {
            // Two digits keep the middle of a bucket within 0.4% of every value in it.
            histogram: Histogram::new(2).expect("two digits are within the library's limit"),
            buckets: bounds.map(|bound| (bound, 0)),
            min: u64::MAX,
            max: 0,
        }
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

/// What a pending entry is doing. Without a `RETRY` rule, only its idle time tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    UnderWay,
    Stuck,
    /// It waits for its turn under `ORDERBY`, and no consumer has it.
    Held,
}

pub struct Tally {
    pub all: Share,
    pub orphans: u64,
    pub released: u64,
    pub delivered_once: u64,
    pub retried: u64,
    pub poison: u64,
    pub stuck_poison: u64,
    /// Without held and released entries, which no consumer has.
    pub idle: Spread,
    pub deliveries: Spread,
    /// For the consumers that held entries at the start.
    pub by_consumer: HashMap<Vec<u8>, Share>,
}

impl Tally {
    pub fn new(consumers: &[ConsumerInfo]) -> Self {
        let holders = consumers.iter().filter(|consumer| consumer.pending > 0);
        let mut by_consumer =
            HashMap::with_capacity_and_hasher(holders.clone().count(), Default::default());
        by_consumer.extend(holders.map(|consumer| (consumer.name.clone(), Share::default())));
        Self {
            all: Share::default(),
            orphans: 0,
            released: 0,
            delivered_once: 0,
            retried: 0,
            poison: 0,
            stuck_poison: 0,
            idle: Spread::new(IDLE_BOUNDS),
            deliveries: Spread::new(DELIVERY_BOUNDS),
            by_consumer,
        }
    }

    pub fn add(&mut self, row: &Row, standing: Standing) {
        let is_stuck = standing == Standing::Stuck;
        self.all.add(row, is_stuck);
        self.delivered_once += u64::from(row.deliveries <= 1);
        self.retried += u64::from((RETRIED_DELIVERIES..Row::FATAL).contains(&row.deliveries));
        self.poison += u64::from(row.deliveries >= POISON_DELIVERIES);
        self.stuck_poison += u64::from(is_stuck && row.deliveries >= POISON_DELIVERIES);
        self.deliveries.add(row.deliveries.min(Row::FATAL));
        match row.idle_ms {
            Some(_) if standing == Standing::Held => {}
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

    pub fn share_of(&self, consumer: &ConsumerInfo) -> Share {
        (self.by_consumer.get(&consumer.name).copied()).unwrap_or_default()
    }
}

pub fn proportion(part: u64, whole: u64, total: u64) -> u64 {
    (part as f64 * total as f64 / whole.max(1) as f64).round() as u64
}

/// The figures of a whole pending list, from the entries that were examined.
#[derive(Clone, Copy)]
pub struct Estimate<'a> {
    pub pending: u64,
    pub tally: &'a Tally,
    /// The total as the sample saw it; `None` if every entry was read.
    pub sampled_total: Option<f64>,
    /// Beside a sample: the oldest entries.
    pub oldest: Option<&'a Tally>,
}

impl Estimate<'_> {
    /// How many of the oldest entries are read beside a sample.
    pub const OLDEST: usize = 32;

    /// From a count among the entries examined to one for the whole list.
    pub fn scale(&self, count: u64) -> u64 {
        match self.sampled_total {
            Some(_) => proportion(count, self.tally.all.examined, self.pending),
            None => count,
        }
    }

    /// A sample misses rare entries, and such entries are nearly always the oldest.
    fn of_rare(&self, count: fn(&Tally) -> u64) -> u64 {
        (self.scale(count(self.tally))).max(self.oldest.map_or(0, count))
    }

    pub fn stuck(&self) -> u64 {
        self.of_rare(|tally| tally.all.stuck)
    }

    pub fn orphans(&self) -> u64 {
        self.of_rare(|tally| tally.orphans)
    }

    pub fn poison(&self) -> u64 {
        self.of_rare(|tally| tally.poison)
    }

    pub fn stuck_poison(&self) -> u64 {
        self.of_rare(|tally| tally.stuck_poison)
    }

    pub fn retried(&self) -> u64 {
        self.scale(self.tally.retried)
    }

    pub fn idle(&self) -> Distribution {
        self.distribution(|tally| &tally.idle)
    }

    pub fn deliveries(&self) -> Distribution {
        self.distribution(|tally| &tally.deliveries)
    }

    fn distribution(&self, spread: fn(&Tally) -> &Spread) -> Distribution {
        let mut distribution = spread(self.tally).distribution(|count| self.scale(count));
        if let Some(oldest) = self.oldest {
            distribution.widen_to(spread(oldest));
        }
        distribution
    }

    /// Whether the sample's own estimate of the total is off by more than this factor.
    pub fn is_unreliable(&self, tolerance: f64) -> bool {
        (self.sampled_total)
            .is_some_and(|total| (total / self.pending as f64).ln().abs() > tolerance.ln())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_are_within_one_percent_and_a_fatal_count_only_moves_the_top() {
        let mut spread = Spread::new(IDLE_BOUNDS);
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
