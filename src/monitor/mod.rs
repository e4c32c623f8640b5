//! Keeps figures on every stream with a group, for `STREAM.METRICS` and `INFO`.

mod series;

use crate::base::counters;
use crate::base::pace::Deadline;
use crate::base::settings::{self, monitor_interval};
use crate::base::value::{Strings, Value};
use crate::catalog::Directory;
use crate::host::Host;
use crate::host::access::Visibility;
use crate::inspect::{Effort, Finding, Options, QuickSurvey, Severity, Skipped, Stats};
use crate::lease::Ledgers;
use crate::stream::Stream;
use crate::work::Place;
use series::Series;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

/// A pass rests at least this many times as long as it worked, whatever the interval.
const REST_FACTOR: u32 = 20;
/// How soon a new stream gets its first figures, without waiting for the interval.
const NEW_STREAM_DELAY: Duration = Duration::from_secs(1);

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
    current: Option<(Place, Option<QuickSurvey>)>,
    figures: Figures,
}

pub struct Monitor {
    directory: Rc<Directory>,
    ledgers: Rc<Ledgers>,
    /// The directory's total when the last pass began.
    streams_added: u64,
    pass: Option<Pass>,
    last_started: Option<Instant>,
    /// The earliest start of the next pass, given how long the last one worked.
    rested: Instant,
    figures: Figures,
}

impl Monitor {
    pub fn new(directory: Rc<Directory>, ledgers: Rc<Ledgers>, now: Instant) -> Self {
        Self {
            directory,
            ledgers,
            streams_added: 0,
            pass: None,
            last_started: None,
            rested: now,
            figures: Figures::default(),
        }
    }

    /// A monitor that is off shows no figures.
    pub fn on_cron(&mut self, now: Instant) {
        if monitor_interval().is_none() {
            *self = Self::new(self.directory.clone(), self.ledgers.clone(), now);
        }
    }

    pub fn due(&self) -> Option<Instant> {
        let interval = monitor_interval()?;
        if let Some(pass) = &self.pass {
            return Some(pass.started);
        }
        let wait = if self.directory.streams_added() > self.streams_added {
            interval.min(NEW_STREAM_DELAY)
        } else {
            interval
        };
        let due = self
            .last_started
            .map_or(self.rested, |started| self.rested.max(started + wait));
        self.directory.has_streams().then_some(due)
    }

    pub fn work(&mut self, host: &dyn Host, deadline: Deadline) {
        let started = host.now();
        let mut pass = self.pass.take().unwrap_or_else(|| {
            self.streams_added = self.directory.streams_added();
            Pass {
                started,
                cost: Duration::ZERO,
                current: None,
                figures: Figures::default(),
            }
        });
        while self.step(host, &mut pass) {
            if deadline.is_due() {
                pass.cost += host.clock().since(started);
                self.pass = Some(pass);
                return;
            }
        }
        self.last_started = Some(pass.started);
        self.rested = host.now() + (pass.cost + host.clock().since(started)) * REST_FACTOR;
        self.figures = pass.figures;
    }

    /// False when the pass is over.
    fn step(&mut self, host: &dyn Host, pass: &mut Pass) -> bool {
        if let Some((place, Some(survey))) = &mut pass.current
            && !survey.is_over()
        {
            host.select(place.db);
            if let Some(stats) = survey.next_group(host, Options::WITHOUT_CONSUMERS, Effort::LIGHT)
            {
                pass.figures.add(place, &stats);
            }
            return true;
        }
        let previous = pass.current.take().map(|(place, _)| place);
        let Some(place) = self.directory.stream_after(previous.as_ref()) else {
            return false;
        };
        host.select(place.db);
        let survey = QuickSurvey::begin(Stream::new(host, &place.key), &self.ledgers);
        match &survey {
            Ok(survey) => {
                pass.figures.totals.streams += 1;
                self.directory
                    .retain_groups(&place, |group| survey.has_group(group));
            }
            Err(Skipped::TooManyGroups(_)) => pass.figures.totals.unlisted_streams += 1,
            Err(Skipped::NoGroups) => self.directory.remove_stream(&place),
        }
        pass.current = Some((place, survey.ok()));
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
            series.push_to(&mut pairs, &self.directory, &self.ledgers, now_ms);
        }
        Value::StringMap(pairs)
    }
}
