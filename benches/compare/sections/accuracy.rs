//! `STREAM.PENDINGSTATS` against the known truth, on traffic of several shapes.

use std::sync::Arc;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use testkit::fixture::{Entry, Group, Pending, Stream};
use testkit::report::{figure, time};
use testkit::{Client, Id, Server, call, now_ms};

use super::Section;
use crate::data::{Fixtures, GROUP, KEY, PATIENCE, server_from};
use crate::in_parallel;
use crate::measure::time_in_server;
use crate::report::{Report, finding, highest, percent};

pub const SECTION: Section = Section {
    name: "accuracy",
    about: "the statistics against the truth, and the time that a sample takes",
    operations: &[],
    judge,
};

const DAYS: f64 = 7.0;
const DAY_MS: f64 = 86_400_000.0;
const ORPHAN_SHARE: f64 = 0.65;
const STUCK_SHARE: f64 = 0.3;
/// Samples may differ, so the worst of several is judged.
const SAMPLES: usize = 20;

/// When, as a share of the week, the given share of all entries had arrived.
type Arrival = fn(f64) -> f64;

const STEADY: Arrival = |share| share;
/// A hundred times the rate at the end.
const GROWING: Arrival = |share| (1.0 + 99.0 * share).log(100.0);
/// 95% of each day's entries in its first half.
const DAY_AND_NIGHT: Arrival = |share| {
    let (day, within) = ((share * DAYS).floor(), (share * DAYS).fract());
    let hour = if within < 0.95 {
        within / 0.95
    } else {
        1.0 + (within - 0.95) / 0.05
    };
    (day + hour / 2.0) / DAYS
};

fn judge(fixtures: &Fixtures, report: &mut Report) {
    let size = fixtures.pending as usize;
    let shapes = [
        ("steady", STEADY),
        ("growing", GROWING),
        ("day/night", DAY_AND_NIGHT),
    ];
    for (name, arrival) in shapes {
        let loaded = in_parallel(&[size, size.div_ceil(10)], |&size| {
            Traffic::load(arrival, size)
        });
        let command = format!("STREAM.PENDINGSTATS {KEY} {GROUP}");
        let [full, tenth] =
            [0, 1].map(|index| time_in_server(&mut loaded[index].server.client(), &command));
        report.target(format!("{name}: a sample takes under 5 ms, and at most twice its time at a tenth of the size"), |_| {
            finding(full < Duration::from_millis(5) && full <= tenth * 2, full, format!("{} against {}", time(full), time(tenth)))
        });
        let mut client = loaded[0].server.client().timeout(PATIENCE);
        loaded[0].judge_samples(name, &mut client, report);
        loaded[0].judge_exact(name, &mut client, report);
    }
}

/// A week of entries that were each delivered on arrival and never acknowledged.
struct Traffic {
    ids: Arc<[Id]>,
    orphans: usize,
    server: Server,
}

impl Traffic {
    fn load(arrival: Arrival, size: usize) -> Self {
        let ids = random_ids(arrival, size);
        let orphans = (size as f64 * ORPHAN_SHARE) as usize;
        let (pending, kept) = (Arc::clone(&ids), Arc::clone(&ids));
        let group = Group::new(GROUP).consumers("worker-", 4, now_ms()).pending(
            size as u64,
            move |index| {
                let id = pending[index as usize];
                Pending {
                    id,
                    owner: index as usize / 20 % 4,
                    delivered_ms: id.ms,
                    deliveries: 1,
                }
            },
        );
        let stream = Stream::new()
            .entries((size - orphans) as u64, move |index| {
                Entry::new(kept[orphans + index as usize], [("n", "1")])
            })
            .group(group);
        // The pace changes no answer, only how long EXACT takes.
        let server = server_from(&stream.rdb(KEY))
            .module_args("cpu-percent 90")
            .start();
        Self {
            ids,
            orphans,
            server,
        }
    }

    fn judge_samples(&self, name: &str, client: &mut Client, report: &mut Report) {
        let (size, threshold) = (self.ids.len() as f64, self.stuck_threshold());
        let mut worst = [0.0_f64; 4];
        for _ in 0..SAMPLES {
            let stats = call!(client, "STREAM.PENDINGSTATS", KEY, GROUP, "IDLE", threshold);
            let share_idle_for = |idle: u64| self.idle_for(idle, now_ms()) as f64 / size;
            let rank =
                |quantile: &str| 1.0 - share_idle_for(stats["idle-ms"][quantile].int() as u64);
            let errors = [
                rank("p50") - 0.5,
                rank("p90") - 0.9,
                stats["stuck"].int() as f64 / size - share_idle_for(threshold),
                (stats["orphans"].int() as f64 - self.orphans as f64) / size,
            ];
            worst = std::array::from_fn(|index| worst[index].max(errors[index].abs() * 100.0));
        }
        report.target(
            format!("{name}: a sample's p50, p90, stuck and orphan shares within 5 points"),
            |_| {
                let figures = format!(
                    "{} points, the worst of {SAMPLES}",
                    worst.map(figure).join(", ")
                );
                finding(
                    worst.iter().all(|&points| points <= 5.0),
                    highest(worst),
                    figures,
                )
            },
        );
    }

    fn judge_exact(&self, name: &str, client: &mut Client, report: &mut Report) {
        let (size, threshold) = (self.ids.len(), self.stuck_threshold());
        let start = now_ms();
        let stats = call!(
            client,
            "STREAM.PENDINGSTATS",
            KEY,
            GROUP,
            "EXACT",
            "IDLE",
            threshold
        );
        // Entries go on ageing during the walk.
        let stuck = self.idle_for(threshold, start)..=self.idle_for(threshold, now_ms());
        let counts_exact = stats["examined"] == size as i64
            && stats["orphans"] == self.orphans as i64
            && stuck.contains(&(stats["stuck"].int() as usize));
        let errors = [("p50", 0.5), ("p90", 0.9), ("p99", 0.99)].map(|(field, quantile)| {
            let truth = start - self.ids[(size as f64 * (1.0 - quantile)) as usize].ms;
            (stats["idle-ms"][field].int() as f64 / truth as f64 - 1.0).abs()
        });
        let worst = errors.into_iter().fold(0.0, f64::max);
        report.target(
            format!("{name}: EXACT has exact counts, and quantiles within 1%"),
            |_| {
                let counts = if counts_exact { "exact" } else { "WRONG" };
                finding(
                    counts_exact && worst <= 0.01,
                    worst,
                    format!("counts {counts}, quantiles within {}", percent(worst)),
                )
            },
        );
    }

    fn stuck_threshold(&self) -> u64 {
        now_ms() - self.ids[(self.ids.len() as f64 * STUCK_SHARE) as usize].ms
    }

    /// How many entries have been idle for that long at `now`.
    fn idle_for(&self, idle_ms: u64, now: u64) -> usize {
        self.ids.partition_point(|id| id.ms + idle_ms <= now)
    }
}

/// Random arrivals, because evenly spaced IDs would make their density too easy to estimate.
fn random_ids(arrival: Arrival, size: usize) -> Arc<[Id]> {
    let mut random = SmallRng::seed_from_u64(size as u64);
    let start = now_ms() - (DAYS * DAY_MS) as u64;
    let mut times: Vec<u64> = (0..size)
        .map(|_| start + (arrival(random.random()) * DAYS * DAY_MS) as u64)
        .collect();
    times.sort_unstable();
    let same_ms = times.chunk_by(u64::eq);
    same_ms
        .flat_map(|times| (0..).zip(times).map(|(seq, &ms)| Id::new(ms, seq)))
        .collect()
}
