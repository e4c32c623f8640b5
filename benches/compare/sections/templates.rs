//! What many streams under one template cost, and how soon the template acts among them.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use testkit::fixture::{Entry, Group, Rdb, Stream};
use testkit::report::{bytes, count, time};
use testkit::{Client, Id, Server, call, cmd, eventually, eventually_within, now_ms};

use super::Section;
use crate::data::{Fixtures, server_from};
use crate::measure::idle_cpu_shares;
use crate::report::{Report, finding, percent};

pub const SECTION: Section = Section {
    name: "templates",
    about: "10,000 and 100,000 streams under one template",
    operations: &[],
    judge,
};

/// Long enough for a group to count as quiet while its entry is leased.
const LEASE: Duration = Duration::from_secs(15);
const BUSY_STREAMS: u64 = 100;
/// Each busy stream gets one message in each round.
const ROUND: Duration = Duration::from_millis(100);
const TRIALS: u64 = 10;

fn key(tenant: u64) -> String {
    format!("tenant:{tenant}:orders")
}

fn tenants(streams: u64) -> Rdb {
    let group = Group::new("g")
        .last_delivered(Id::new(3, 0))
        .consumer("worker", now_ms());
    let stream = Stream::new()
        .entries(3, |n| Entry::new(Id::new(n + 1, 0), [("n", "1")]))
        .group(group);
    (0..streams)
        .fold(Rdb::builder(), |rdb, tenant| {
            rdb.stream(key(tenant), &stream)
        })
        .finish()
}

/// Adds, reads and acknowledges on the busy streams of each server, for as long as `work` takes.
fn under_traffic<T: Send>(servers: &[&Server], work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| {
        let (working, mut clients) = (
            scope.spawn(work),
            Vec::from_iter(servers.iter().map(|server| server.client())),
        );
        let mut next_round = Instant::now();
        while !working.is_finished() {
            for client in &mut clients {
                let keys = || (0..BUSY_STREAMS).map(key);
                let ids = client.pipeline(keys().map(|key| cmd!("XADD", key, "*", "n", 1)));
                client.pipeline(keys().map(|key| {
                    cmd!(
                        "XREADGROUP",
                        "GROUP",
                        "g",
                        "worker",
                        "COUNT",
                        10,
                        "STREAMS",
                        key,
                        ">"
                    )
                }));
                client.pipeline(keys().zip(ids).map(|(key, id)| cmd!("XACK", key, "g", id)));
            }
            next_round += ROUND;
            sleep(next_round.saturating_duration_since(Instant::now()));
        }
        working.join().expect("the work succeeds")
    })
}

/// A message fails twice. Answers how late it came back to a blocked reader, and how late it was
/// dead-lettered with no reader there.
fn lateness(mut client: Client, key: &str) -> [Duration; 2] {
    call!(client, "XADD", key, "*", "n", 1);
    let [first, second] = [(); 2].map(|()| {
        call!(
            client,
            "XREADGROUP",
            "GROUP",
            "g",
            "worker",
            "BLOCK",
            0,
            "STREAMS",
            key,
            ">"
        );
        Instant::now()
    });
    sleep(LEASE);
    eventually("it is dead-lettered", || {
        call!(client, "XLEN", format!("{{{key}}}:dlq")) == 1
    });
    [second - first, second.elapsed()].map(|took| took.saturating_sub(LEASE))
}

/// From `XGROUP CREATE` to the first trim of a new stream.
fn time_to_cover(client: &mut Client, key: &str) -> Duration {
    let start = Instant::now();
    client.pipeline([
        cmd!("XADD", key, "*", "n", 1),
        cmd!("XGROUP", "CREATE", key, "g", "$"),
    ]);
    eventually("it is trimmed", || call!(client, "XLEN", key) == 0);
    start.elapsed()
}

fn judge(_: &Fixtures, report: &mut Report) {
    for (streams, share) in [(10_000, 0.02), (100_000, 0.05)] {
        let rdb = tenants(streams);
        let (plain, server) = (
            server_from(&rdb).without_module().start(),
            server_from(&rdb).start(),
        );
        let mut client = server.client();
        let stat = |client: &mut Client, name: &str| {
            client.info("safestream").int(&format!("safestream_{name}")) as u64
        };
        let lease_ms = LEASE.as_millis();
        let start = Instant::now();
        client.run(format!("STREAM.TEMPLATE SET tenants tenant:* * RETRY {lease_ms} DLQ :dlq MAXDELIVERIES 2 REAP 86400000 TRIM"));
        eventually_within(
            Duration::from_secs(300),
            "every stream is trimmed and counted",
            || {
                let lengths = client.pipeline(
                    (0..streams)
                        .step_by(97)
                        .map(|tenant| cmd!("XLEN", key(tenant))),
                );
                sleep(ROUND);
                (lengths.iter().all(|length| *length == 0)
                    && stat(&mut client, "streams") == streams)
                    .then_some(())
            },
        );
        let first_round = start.elapsed();

        let [without, with] = under_traffic(&[&plain, &server], || {
            sleep(LEASE);
            idle_cpu_shares([&plain, &server])
        });
        let (memory, among) = (stat(&mut client, "memory_bytes"), count(streams));
        report.target(
            format!(
                "{among} streams, 100 of them busy, cost under {} of a core",
                percent(share)
            ),
            |_| {
                let figures = format!(
                    "{} more than the {} without the module; all were covered in {}",
                    percent(with - without),
                    percent(without),
                    time(first_round)
                );
                finding(with - without < share, with - without, figures)
            },
        );
        if streams == 100_000 {
            report.target("and under 1 KiB of module memory each", |_| {
                finding(
                    memory / streams < 1024,
                    memory / streams,
                    bytes(memory / streams),
                )
            });
        }

        let (late, covered) = under_traffic(&[&server], || {
            thread::scope(|scope| {
                let trials = Vec::from_iter((1..=TRIALS).map(|trial| {
                    let client = server.client();
                    scope.spawn(move || {
                        sleep(ROUND * 7 * trial as u32);
                        lateness(client, &key(streams - trial * 397))
                    })
                }));
                let covered = (0..TRIALS)
                    .map(|trial| time_to_cover(&mut server.client(), &key(streams + trial)))
                    .max();
                (
                    Vec::from_iter(
                        trials
                            .into_iter()
                            .map(|trial| trial.join().expect("a trial")),
                    ),
                    covered.unwrap_or_default(),
                )
            })
        });
        let [redelivered, dead] =
            [0, 1].map(|step| late.iter().map(|late| late[step]).max().unwrap_or_default());
        report.target(
            format!("among {among}, a due entry is redelivered or dead-lettered within 1 s"),
            |_| {
                finding(
                    redelivered.max(dead) < Duration::from_secs(1),
                    redelivered.max(dead),
                    format!("{} and {}", time(redelivered), time(dead)),
                )
            },
        );
        report.target(
            format!("among {among}, a new group is covered within 1 s"),
            |_| finding(covered < Duration::from_secs(1), covered, time(covered)),
        );
        let longest = Duration::from_micros(stat(&mut client, "longest_slice_cpu_us"));
        report.target(format!("among {among}, no slice is over 5 ms"), |_| {
            finding(longest < Duration::from_millis(5), longest, time(longest))
        });
    }
}
