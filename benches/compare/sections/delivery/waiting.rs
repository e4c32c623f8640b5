//! Blocked readers: how soon they get a due entry, and what they cost while nothing is due.

use std::time::Duration;

use testkit::fixture::Rdb;
use testkit::report::count;
use testkit::{Server, call, cmd, eventually, now_ms};

use super::{LEASE_MS, blocking_read, policy, queue, start_with_policy};
use crate::data::{GROUP, HEALTHY_STREAMS, KEY, healthy_key, server_from, with_healthy_streams};
use crate::measure::idle_cpu_shares;
use crate::report::{Report, finding, percent};

const TRIALS: u64 = 500;
const TRIAL_SPACING_MS: u64 = 17;
/// Time to load the data before the first entry falls due.
const HEAD_START_MS: u64 = 4000;
const READERS_PER_GROUP: u64 = 5;

pub fn judge_promptness(pending: u64, report: &mut Report) {
    let (now, spacing) = (now_ms(), pending.div_ceil(TRIALS));
    let trials = pending.div_ceil(spacing);
    // The entries that fall due are spread over the pending list, and do so out of order.
    let due_ms = move |index: u64| match index % spacing {
        0 => now + HEAD_START_MS + (index / spacing * 211 % trials) * TRIAL_SPACING_MS,
        _ => now + LEASE_MS,
    };
    let (_server, mut client) = start_with_policy(&queue(pending, 0, move |index| {
        (due_ms(index) - LEASE_MS, 1)
    }));
    let mut delays_ms: Vec<u64> = (0..trials)
        .map(|_| {
            let reply = client.run(blocking_read(1));
            let (arrived, id) = (now_ms(), reply[0][1][0][0].id());
            call!(client, "XACK", KEY, GROUP, id);
            arrived
                .checked_sub(due_ms(id.ms - 1))
                .expect("no entry comes before it is due")
        })
        .collect();
    delays_ms.sort_unstable();
    let [p50, p99, worst] =
        [50, 99, 100].map(|share| delays_ms[(delays_ms.len() - 1) * share / 100]);
    report.target(
        format!(
            "a blocked reader gets a due entry within 20 ms at p99, with {} pending",
            count(pending)
        ),
        |_| {
            finding(
                p99 <= 20,
                p99,
                format!("p50 {p50} ms, p99 {p99} ms, worst {worst} ms"),
            )
        },
    );
}

pub fn judge_idle_readers(report: &mut Report) {
    let setup = server_from(&with_healthy_streams(Rdb::builder(), HEALTHY_STREAMS).finish());
    let (plain, ours) = (setup.clone().without_module().start(), setup.start());
    let keys = || (0..HEALTHY_STREAMS).map(healthy_key);
    ours.client()
        .pipeline(keys().map(|key| policy(&key, &format!("{{{key}}}:dlq"))));
    let block_readers = |server: &Server| {
        let read = |key: &str| {
            cmd!(
                "XREADGROUP",
                "GROUP",
                GROUP,
                "reader",
                "BLOCK",
                0,
                "STREAMS",
                key,
                ">"
            )
        };
        let mut client = server.client();
        client.pipeline(keys().map(|key| read(&key)));
        let mut readers = Vec::new();
        for key in (0..READERS_PER_GROUP).flat_map(|_| keys()) {
            let mut reader = server.client();
            reader.send(read(&key));
            readers.push(reader);
        }
        eventually("every reader is blocked", || {
            client.info("clients").int("blocked_clients") == readers.len() as i64
        });
        readers
    };
    let readers = [&plain, &ours].map(block_readers);
    let served = ours
        .client()
        .info("safestream")
        .int("safestream_blocked_readers");
    assert_eq!(
        served,
        readers[1].len() as i64,
        "the module holds every reader"
    );
    std::thread::sleep(Duration::from_secs(2));
    let [plain, ours] = idle_cpu_shares([&plain, &ours]);
    report.target(
        format!(
            "{} blocked readers on 1,000 groups cost under 1% of a core",
            count(served as u64)
        ),
        |_| {
            let figures = format!(
                "{} more than the {} without the module",
                percent(ours - plain),
                percent(plain)
            );
            finding(ours - plain < 0.01, ours - plain, figures)
        },
    );
}
