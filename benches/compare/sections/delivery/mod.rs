//! What leases cost a worker and the server, and how soon a due entry is delivered.

mod flood;
mod producing;
mod reading;
mod waiting;

use testkit::fixture::{Entry, Group, Pending, Stream};
use testkit::{Client, Command, Id, Server, cmd, now_ms};

use super::Section;
use crate::data::{CONSUMER, DLQ, Fixtures, GROUP, KEY, MAX_DELIVERIES, PATIENCE, server_from};
use crate::measure::wait_until_quiet;
use crate::report::Report;

pub const SECTION: Section = Section {
    name: "delivery",
    about: "reads and adds under RETRY, blocked readers, and many entries falling due (Redis 7.0 or later)",
    operations: &[],
    judge,
};

const LEASE_MS: u64 = 3_600_000;

fn judge(fixtures: &Fixtures, report: &mut Report) {
    if !Server::builder().start().client().is_at_least(7, 0) {
        return report.not_run(SECTION.name, SECTION.about);
    }
    let leased = fixtures.pending.div_ceil(5);
    reading::judge(leased, report);
    producing::measure(report);
    waiting::judge_promptness(leased.div_ceil(10), report);
    waiting::judge_idle_readers(report);
    flood::judge(leased, report);
}

fn id(index: u64) -> Id {
    Id::new(index + 1, 0)
}

/// A stream whose first `pending` entries are held, each as `held` says: since when, and how often delivered.
fn queue(
    pending: u64,
    undelivered: u64,
    held: impl Fn(u64) -> (u64, u64) + Send + Sync + 'static,
) -> Stream {
    let group = Group::new(GROUP)
        .consumer(CONSUMER, now_ms())
        .last_delivered(Id::new(pending, 0))
        .pending(pending, move |index| {
            let (delivered_ms, deliveries) = held(index);
            Pending {
                id: id(index),
                owner: 0,
                delivered_ms,
                deliveries,
            }
        });
    Stream::new()
        .entries(pending + undelivered, |index| {
            Entry::new(id(index), [("body", [b'x'; 100])])
        })
        .group(group)
}

/// Every delivery rule, with a cap and a rate that are never reached.
fn policy(key: &str, dlq: &str) -> Command {
    cmd!(
        "STREAM.POLICY",
        "SET",
        key,
        GROUP,
        "RETRY",
        LEASE_MS,
        "BACKLOG",
        "REPLAY"
    )
    .arg(cmd!(
        "DLQ",
        dlq,
        "MAXDELIVERIES",
        MAX_DELIVERIES,
        "RATE",
        1_000_000,
        "MAXPENDING",
        1_000_000_000
    ))
}

fn blocking_read(count: u64) -> String {
    format!("XREADGROUP GROUP {GROUP} reader COUNT {count} BLOCK 0 STREAMS {KEY} >")
}

fn start_with_policy(stream: &Stream) -> (Server, Client) {
    let server = server_from(&stream.rdb(KEY)).start();
    let mut client = server.client().timeout(PATIENCE);
    wait_until_quiet(&mut client);
    client.run(policy(KEY, DLQ));
    (server, client)
}
