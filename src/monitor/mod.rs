//! Keeps figures on every stream that has a group or is large, for `STREAM.METRICS`, `STREAM.OVERVIEW` and `INFO`.
//!
//! In ticks, a pass surveys the catalog's streams one after another, and `ranking.rs` keeps the worst groups.
//! A command only formats the last finished pass, so its cost does not grow with the number of streams.

mod pass;
mod ranking;
mod series;

use crate::base::counters;
use crate::base::error::{Result, refuse};
use crate::base::pace::Deadline;
use crate::base::settings::monitor_interval;
use crate::base::value::{Strings, Value, record};
use crate::catalog::Catalog;
use crate::host::Host;
use crate::host::access::Visibility;
use crate::inspect::Sources;
use pass::{Figures, Pass, Subjects};
use std::rc::Rc;
use std::time::{Duration, Instant};

/// A pass rests at least this many times as long as it worked, whatever the interval.
const REST_FACTOR: u32 = 20;
/// How soon a new stream gets its first figures, without waiting for the interval.
const NEW_STREAM_DELAY: Duration = Duration::from_secs(1);

/// For a new stream, a pass comes early only after a rest this many times as long as it worked.
const EARLY_REST_FACTOR: u32 = 200;

/// `STREAM.OVERVIEW` gives names whole, and is sent in one step.
const MOST_NAME_BYTES: usize = 4 << 20;

pub struct Monitor {
    subjects: Subjects,
    /// The directory's total when the last pass began.
    streams_added: u64,
    pass: Option<Pass>,
    passes: usize,
    /// When the last pass began and ended, and how long it worked.
    last_pass: Option<(Instant, Instant, Duration)>,
    began: Instant,
    figures: Figures,
}

impl Monitor {
    pub fn new(catalog: &Catalog, sources: Rc<Sources>, now: Instant) -> Self {
        Self {
            subjects: Subjects {
                directory: catalog.directory.clone(),
                table: catalog.table.clone(),
                sizes: catalog.sizes.clone(),
                sources,
            },
            streams_added: 0,
            pass: None,
            passes: 0,
            last_pass: None,
            began: now,
            figures: Figures::default(),
        }
    }

    /// A monitor that is off shows no figures.
    pub fn on_cron(&mut self) {
        if monitor_interval().is_none() {
            (self.pass, self.last_pass, self.figures) = (None, None, Figures::default());
        }
    }

    pub fn due(&self) -> Option<Instant> {
        let interval = monitor_interval()?;
        if let Some(pass) = &self.pass {
            return Some(pass.started);
        }
        let directory = &self.subjects.directory;
        let due = self.last_pass.map_or(self.began, |(started, ended, cost)| {
            let regular = (started + interval).max(ended + cost * REST_FACTOR);
            let early = (started + NEW_STREAM_DELAY).max(ended + cost * EARLY_REST_FACTOR);
            if directory.streams_added() > self.streams_added {
                regular.min(early)
            } else {
                regular
            }
        });
        directory.has_streams().then_some(due)
    }

    pub fn work(&mut self, host: &dyn Host, deadline: Deadline) {
        let (started, directory) = (host.now(), &self.subjects.directory);
        let mut pass = self.pass.take().unwrap_or_else(|| {
            (self.streams_added, self.passes) = (directory.streams_added(), self.passes + 1);
            Pass::new(
                started,
                self.passes,
                directory.stream_count(),
                &self.figures,
            )
        });
        while pass.step(host, &self.subjects, &self.figures) {
            if deadline.is_due() {
                pass.cost += host.clock().since(started);
                self.pass = Some(pass);
                return;
            }
        }
        self.last_pass = Some((
            pass.started,
            host.now(),
            pass.cost + host.clock().since(started),
        ));
        self.figures = pass.figures;
    }

    pub fn gauges(&self) -> [(&'static str, u64); 9] {
        let Figures { totals, groups, .. } = &self.figures;
        [
            ("streams", totals.streams),
            ("groups", totals.groups),
            ("groups_omitted", totals.groups - groups.len()),
            ("groups_with_findings", totals.with_findings),
            ("groups_that_would_stall", totals.would_stall),
            ("total_pending", totals.pending),
            ("total_undelivered", totals.undelivered),
            ("largest_pending", totals.largest_pending),
            ("streams_with_too_many_groups", totals.unlisted_streams),
        ]
    }

    /// `STREAM.OVERVIEW`. `is_scanned` says whether every stream has been found.
    pub fn overview(
        &self,
        host: &dyn Host,
        visibility: &Visibility,
        is_scanned: bool,
    ) -> Result<Value> {
        if monitor_interval().is_none() {
            refuse!("the monitor is off, because monitor-interval-ms is 0");
        }
        let (
            Figures { totals, groups, .. },
            Subjects {
                directory, sources, ..
            },
        ) = (&self.figures, &self.subjects);
        let (mut rows, mut omitted, mut name_bytes) = (Vec::new(), totals.groups - groups.len(), 0);
        for series in groups.highest_first() {
            if name_bytes + series.name_bytes() > MOST_NAME_BYTES {
                omitted += 1;
            } else if host.select(series.stream.db) && visibility.shows(host, &series.stream.key) {
                name_bytes += series.name_bytes();
                rows.push(series.record(host, visibility, directory, &sources.group_states));
            }
        }
        let has_figures = self.last_pass.is_some() || !directory.has_streams();
        Ok(record! {
            "groups" => Value::Array(rows),
            "groups-omitted" => omitted,
            "streams-with-too-many-groups" => totals.unlisted_streams,
            "complete" => is_scanned && has_figures,
        })
    }

    /// `STREAM.METRICS`: the module's own figures, then each group's, the worst first, then those of
    /// the largest streams with no groups.
    pub fn metrics(
        &self,
        host: &dyn Host,
        visibility: &Visibility,
        gauges: &[(&'static str, u64)],
    ) -> Value {
        let Figures {
            groups, groupless, ..
        } = &self.figures;
        let strings = 2 * series::PER_GROUP * (groups.len() as usize + 4);
        let mut pairs = Strings::with_capacity(strings, strings * 24);
        for (name, value) in gauges.iter().copied().chain(counters::totals()) {
            series::push_pair(&mut pairs, name, b"", value);
        }
        let now_ms = host.now_ms();
        for series in groups
            .highest_first()
            .chain(groupless.highest_first())
            .filter(|series| {
                host.select(series.stream.db) && visibility.shows(host, &series.stream.key)
            })
        {
            series.push_to(
                &mut pairs,
                &self.subjects.directory,
                &self.subjects.sources.group_states,
                now_ms,
            );
        }
        Value::StringMap(pairs)
    }
}
