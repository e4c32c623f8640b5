//! From two readings of a group's counters to its rates.

use std::collections::VecDeque;
use std::time::Instant;

use serde::Serialize;

/// The refreshes that a sparkline covers.
const HISTORY: usize = 60;

/// A count that the server may not know, with the ID that moves whenever the count does.
#[derive(Clone)]
pub struct Progress {
    pub count: Option<u64>,
    pub id: Option<String>,
}

impl Progress {
    fn since(&self, earlier: &Self) -> Option<u64> {
        match self.id == earlier.id {
            true => Some(0),
            false => self.count?.checked_sub(earlier.count?),
        }
    }
}

#[derive(Clone)]
pub struct Reading {
    pub at: Instant,
    pub added: Progress,
    pub read: Progress,
    pub pending: u64,
    /// `None` without a `RETRY` rule, and while the group is quiet under a template.
    pub redelivered: Option<u64>,
    /// `None` without the module.
    pub dead_lettered: Option<u64>,
}

/// Entries a second. `None` is unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Rates {
    #[serde(rename = "in")]
    pub added: Option<f64>,
    pub acknowledged: Option<f64>,
    pub retried: Option<f64>,
    pub dead_lettered: Option<f64>,
}

impl Rates {
    pub fn between(earlier: &Reading, later: &Reading) -> Self {
        let seconds = later.at.duration_since(earlier.at).as_secs_f64();
        let rate = |entries: Option<u64>| Some((entries? as f64 / seconds * 100.0).round() / 100.0);
        let dead_lettered = (later.dead_lettered.zip(earlier.dead_lettered))
            .and_then(|(later, earlier)| later.checked_sub(earlier));
        // No server counts acknowledgements. They are what left the pending list, but not as dead letters.
        let acknowledged = later.read.since(&earlier.read).map(|read| {
            read.saturating_add(earlier.pending)
                .saturating_sub(later.pending + dead_lettered.unwrap_or(0))
        });
        let retried = match (earlier.redelivered, later.redelivered) {
            // Only the module can say that it retries nothing.
            (_, None) => later.dead_lettered.map(|_| 0),
            (before, Some(after)) => before.and_then(|before| after.checked_sub(before)),
        };
        Self {
            added: rate(later.added.since(&earlier.added)),
            acknowledged: rate(acknowledged),
            retried: rate(retried),
            dead_lettered: rate(dead_lettered),
        }
    }

    pub fn each(self) -> [Option<f64>; 4] {
        [
            self.added,
            self.acknowledged,
            self.retried,
            self.dead_lettered,
        ]
    }
}

/// The latest values, the oldest first.
#[derive(Clone, Default)]
pub struct History<T>(pub VecDeque<T>);

impl<T> History<T> {
    pub fn push(&mut self, value: T) {
        if self.0.len() == HISTORY {
            self.0.pop_front();
        }
        self.0.push_back(value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    fn reading(
        at: Instant,
        [added, read, pending, redelivered, dead_lettered]: [u64; 5],
    ) -> Reading {
        let progress = |count: u64| Progress {
            count: Some(count),
            id: Some(count.to_string()),
        };
        Reading {
            at,
            added: progress(added),
            read: progress(read),
            pending,
            redelivered: Some(redelivered),
            dead_lettered: Some(dead_lettered),
        }
    }

    #[test]
    fn acknowledged_is_what_was_read_and_is_neither_pending_nor_dead() {
        let start = Instant::now();
        let earlier = reading(start, [100, 90, 10, 5, 1]);
        let mut later = reading(start + Duration::from_secs(2), [300, 250, 30, 13, 5]);
        assert_eq!(
            Rates::between(&earlier, &later).each(),
            [100.0, 68.0, 4.0, 2.0].map(Some)
        );
        (later.added.count, later.read.count) = (None, Some(3));
        assert_eq!(Rates::between(&earlier, &later).each()[..2], [None, None]);
    }
}
