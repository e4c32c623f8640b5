//! Leases, the cap and pauses. The schedule's own timing is tested in `src/delivery/model/`.
//!
//! Leases here last an hour. A test that needs one to run out sets the entry's idle time.

mod backlog;
mod blocking;
mod breaker;
mod cap;
mod cluster;
mod commands;
mod databases;
mod differential;
mod disconnect;
mod durability;
mod example;
mod fair_attempts;
mod giving_up;
mod inspection;
mod late;
mod leases;
mod leaving;
mod load;
mod notes;
mod order;
mod recreate;
mod rights;
mod throttle;
mod trimming;
mod users;
mod worker;

use testkit::{Client, Reply, Server, ServerBuilder, call, cmd, eventually, eventually_some};

use crate::support::jobs::JobControl;
use crate::support::queue::{HOUR_MS, numbers};

const RETRY: &str = "RETRY 3600000";
const GET: &str = "STREAM.POLICY GET s g";
const PARKING: &str = "safestream:parked";

/// A server whose group `g` of `s` has these rules and entries 1 to `entries`, none of them read.
/// On Redis 6.2 the rules must be refused, and there is nothing more to test.
fn ruled(rules: &str, entries: i64) -> Option<(Server, Client)> {
    ruled_from(Server::builder(), rules, entries)
}

fn ruled_from(setup: ServerBuilder, rules: &str, entries: i64) -> Option<(Server, Client)> {
    let server = setup.start();
    let mut client = server.client();
    client.await_discovery();
    client.run("XGROUP CREATE s g 0 MKSTREAM");
    add(&mut client, 1..=entries);
    set(&mut client, "s", rules).then_some((server, client))
}

/// False on Redis 6.2.
#[track_caller]
fn set(client: &mut Client, key: &str, rules: &str) -> bool {
    let command = format!("STREAM.POLICY SET {key} g {rules}");
    if !client.is_at_least(7, 0) {
        assert!(client.fail(command).contains("Redis 7.0"));
        return false;
    }
    client.run(command);
    true
}

/// Ends the test on Redis 6.2.
macro_rules! or_refused {
    ($setup:expr) => {
        match $setup {
            Some(found) => found,
            None => return,
        }
    };
}
use or_refused;

fn add(client: &mut Client, numbers: impl IntoIterator<Item = i64>) {
    client.pipeline(numbers.into_iter().map(|n| cmd!("XADD", "s", n, "n", n)));
}

/// The numbers of the entries in a RESP2 reply for one stream.
#[track_caller]
fn delivered(reply: &Reply) -> Vec<i64> {
    if reply.is_nil() {
        Vec::new()
    } else {
        numbers(&reply[0][1])
    }
}

#[track_caller]
fn read(client: &mut Client, consumer: &str, count: i64) -> Vec<i64> {
    delivered(&client.run(format!(
        "XREADGROUP GROUP g {consumer} COUNT {count} STREAMS s >"
    )))
}

/// The owner and the delivery count of a pending entry.
#[track_caller]
fn holder(client: &mut Client, number: i64) -> (String, i64) {
    let row = &call!(client, "XPENDING", "s", "g", number, number, 1)[0];
    (row[1].text(), row[3].int())
}

#[track_caller]
fn set_idle(client: &mut Client, entries: &[i64], idle_ms: u64) {
    let claims: Vec<_> = entries
        .iter()
        .map(|&n| {
            cmd!(
                "XCLAIM",
                "s",
                "g",
                holder(client, n).0,
                0,
                n,
                "IDLE",
                idle_ms,
                "JUSTID"
            )
        })
        .collect();
    client.pipeline(claims);
}

/// Lets their leases of an hour run out.
#[track_caller]
fn expire(client: &mut Client, entries: &[i64]) {
    set_idle(client, entries, HOUR_MS);
}

/// Each dead letter's entry number, delivery count and reason, once there are `count`.
#[track_caller]
fn await_letters(client: &mut Client, count: usize) -> Vec<(u64, String, String)> {
    eventually("the dead letters are there", || {
        client.run("XLEN dlq").int() >= count as i64
    });
    let describe = |record: &Reply| {
        (
            record["dlq:source_id"].id().ms,
            record["dlq:retry_count"].text(),
            record["dlq:reason"].text(),
        )
    };
    crate::support::letters::contents(client, "dlq")
        .iter()
        .map(describe)
        .collect()
}

fn letter(number: u64, count: i64, reason: &str) -> (u64, String, String) {
    (number, count.to_string(), reason.into())
}

const EVENTS: &str = "safestream:events";

#[track_caller]
fn await_delivery(client: &mut Client, consumer: &str) -> Vec<i64> {
    eventually_some("something is delivered", || {
        Some(read(client, consumer, 100)).filter(|entries| !entries.is_empty())
    })
}
