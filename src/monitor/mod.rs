//! Keeps figures on every stream with a group, for `STREAM.METRICS` and `INFO`.

mod series;

use crate::base::pace::Deadline;
use crate::base::value::{Strings, Value};
use crate::base::{counters, settings};
use crate::host::access::Visibility;
use crate::host::{Db, Host};
use crate::inspect::{Effort, Finding, Options, Rounds, Severity, Skipped, Stats};
use crate::stream::Stream;
use crate::work::{Place, Swap, dead_letter_counts};
use series::Series;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::time::{Duration, Instant};

/// A pass rests at least this many times as long as it worked, whatever the interval.
const REST_FACTOR: u32 = 20;
/// A new stream does not wait a whole interval for its first figures.
const NEWS_DELAY: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Totals {
    streams: u64,
    groups: u64,
    pending: u64,
    undelivered: u64,
    with_findings: u64,
    would_stall: u64,
    largest_pending: u64,
    unlisted_streams: u64,
}

/// What one pass found.
#[derive(Default)]
struct Figures {
    totals: Totals,
    /// The worst groups; the number breaks ties.
    worst: BTreeMap<(Severity, u64), Series>,
}

impl Figures {
    fn add(&mut self, stream: &Place, stats: &Stats) {
        let totals = &mut self.totals;
        totals.groups += 1;
        totals.pending += stats.pending;
        totals.undelivered += stats.undelivered.estimate;
        totals.with_findings += u64::from(stats.is_troubled());
        totals.would_stall += u64::from(stats.has(Finding::DelWouldStall));
        totals.largest_pending = totals.largest_pending.max(stats.pending);
        self.worst.insert(
            (stats.severity(), totals.groups),
            Series::new(stream, stats),
        );
        while self.worst.len() as u64 > settings::METRICS_MAX_GROUPS.get() {
            self.worst.pop_first();
        }
    }
}

struct Pass {
    started: Instant,
    cost: Duration,
    /// The stream last begun, and what is left of its groups.
    current: Option<(Place, Option<Rounds>)>,
    figures: Figures,
}

pub struct Monitor {
    streams: BTreeSet<Place>,
    has_news: bool,
    pass: Option<Pass>,
    last_started: Option<Instant>,
    /// The earliest that the last pass's cost lets the next one start.
    rested: Instant,
    figures: Figures,
}

impl Default for Monitor {
    fn default() -> Self {
        Self {
            streams: BTreeSet::new(),
            has_news: false,
            pass: None,
            last_started: None,
            rested: Instant::now(),
            figures: Figures::default(),
        }
    }
}

pub fn interval() -> Option<Duration> {
    Some(Duration::from_millis(settings::MONITOR_INTERVAL_MS.get()))
        .filter(|interval| !interval.is_zero())
}

impl Monitor {
    /// A key that turns out to be no stream with groups is dropped again by the next pass.
    pub fn include(&mut self, db: Db, key: &[u8]) {
        if interval().is_some() {
            self.has_news |= self.streams.insert(Place::new(db, key));
        }
    }

    /// A scan finds the swapped streams again. Those with dead-letter counts are listed at once,
    /// because a pass that ended before that scan would forget their counts.
    pub fn follow(&mut self, swap: Swap) {
        for stream in dead_letter_counts::follow(swap) {
            self.include(stream.db, &stream.key);
        }
    }

    pub fn due(&self) -> Option<Instant> {
        let interval = interval()?;
        if let Some(pass) = &self.pass {
            return Some(pass.started);
        }
        let wait = if self.has_news {
            interval.min(NEWS_DELAY)
        } else {
            interval
        };
        let due = self
            .last_started
            .map_or(self.rested, |started| self.rested.max(started + wait));
        (!self.streams.is_empty()).then_some(due)
    }

    pub fn work(&mut self, host: &dyn Host, deadline: Deadline) {
        let now = Instant::now();
        let mut pass = self.pass.take().unwrap_or_else(|| {
            self.has_news = false;
            Pass {
                started: now,
                cost: Duration::ZERO,
                current: None,
                figures: Figures::default(),
            }
        });
        while self.step(host, &mut pass) {
            if deadline.is_due() {
                pass.cost += now.elapsed();
                self.pass = Some(pass);
                return;
            }
        }
        self.last_started = Some(pass.started);
        self.rested = Instant::now() + (pass.cost + now.elapsed()) * REST_FACTOR;
        self.figures = pass.figures;
        dead_letter_counts::retain_streams(|stream| self.streams.contains(stream));
    }

    /// False when the pass is over.
    fn step(&mut self, host: &dyn Host, pass: &mut Pass) -> bool {
        if let Some((place, Some(rounds))) = &mut pass.current
            && !rounds.is_over()
        {
            host.select(place.db);
            if let Some(stats) = rounds.next_group(host, Options::WITHOUT_CONSUMERS, Effort::LIGHT)
            {
                pass.figures.add(place, &stats);
            }
            return true;
        }
        let after = pass
            .current
            .take()
            .map_or(Unbounded, |(place, _)| Excluded(place));
        let Some(place) = self.streams.range((after, Unbounded)).next().cloned() else {
            return false;
        };
        host.select(place.db);
        let rounds = Rounds::begin(Stream::new(host, &place.key));

        match &rounds {
            Ok(rounds) => {
                pass.figures.totals.streams += 1;
                dead_letter_counts::retain_groups(&place, |group| rounds.has_group(group));
            }
            Err(Skipped::TooManyGroups(_)) => pass.figures.totals.unlisted_streams += 1,
            Err(Skipped::NothingToSee) => drop(self.streams.remove(&place)),
        }
        pass.current = Some((place, rounds.ok()));
        true
    }

    pub fn gauges(&self) -> [(&'static str, u64); 9] {
        let Figures { totals, worst } = &self.figures;
        [
            ("streams", totals.streams),
            ("groups", totals.groups),
            ("groups_omitted", totals.groups - worst.len() as u64),
            ("groups_with_findings", totals.with_findings),
            ("groups_that_would_stall", totals.would_stall),
            ("total_pending", totals.pending),
            ("total_undelivered", totals.undelivered),
            ("largest_pending", totals.largest_pending),
            ("streams_with_too_many_groups", totals.unlisted_streams),
        ]
    }

    /// `STREAM.METRICS`: the module's own figures, then each group's, the worst first.
    pub fn metrics(
        &self,
        host: &dyn Host,
        visibility: &Visibility,
        gauges: &[(&'static str, u64)],
    ) -> Value {
        let strings = 2 * series::PER_GROUP * (self.figures.worst.len() + 4);
        let mut pairs = Strings::with_capacity(strings, strings * 24);
        for (name, value) in gauges.iter().copied().chain(counters::totals()) {
            series::push_pair(&mut pairs, name, b"", value);
        }
        let now_ms = host.now_ms();
        for series in self.figures.worst.values().rev().filter(|series| {
            host.select(series.stream.db) && visibility.shows(host, &series.stream.key)
        }) {
            series.push_to(&mut pairs, now_ms);
        }
        Value::StringMap(pairs)
    }
}
