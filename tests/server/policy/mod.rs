//! `STREAM.POLICY`, but for clusters.

mod alerts;
mod commands;
mod durability;
mod maintenance;
mod retention;
mod targets;
mod templates;

use testkit::{Client, Reply, Server, ServerBuilder, eventually, eventually_some};

use crate::support::jobs::JobControl;
use crate::support::queue::{queue, serving_from};

/// Of the entries of `queue(BACKLOG)`, the [`EXHAUSTED`] ones have had five deliveries.
const SWEEPING: &str = "STREAM.POLICY SET s g DLQ dlq MAXDELIVERIES 5 IDLE 60000";
const BACKLOG: i64 = 20;
const EXHAUSTED: i64 = 4;
const EVENTS: &str = "safestream:events";
const GET: &str = "STREAM.POLICY GET s g";

/// A server whose policy on group `g` of `s` has made its first sweep.
fn swept(setup: ServerBuilder) -> (Server, Client) {
    let (server, mut client) = serving_from(setup, &queue(BACKLOG));
    client.run(SWEEPING);
    await_letters(&mut client, EXHAUSTED);
    (server, client)
}

#[track_caller]
fn await_letters(client: &mut Client, count: i64) {
    eventually(&format!("there are {count} dead letters"), || {
        client.run("XLEN dlq").int() >= count
    });
    assert_eq!(client.run("XLEN dlq"), count);
}

/// Makes entry 1 qualify for [`SWEEPING`].
fn exhaust_one(client: &mut Client) {
    client.run("XCLAIM s g alice 0 1-0 IDLE 90000 RETRYCOUNT 5 FORCE JUSTID");
}

#[track_caller]
fn await_held_up(client: &mut Client) -> String {
    eventually_some("the policy is held up", || {
        let reason = client.run(GET)["held-up"].clone();
        (!reason.is_nil()).then(|| reason.text())
    })
}

#[track_caller]
fn await_clear(client: &mut Client) {
    eventually("the policy is no longer held up", || {
        client.run(GET)["held-up"].is_nil()
    });
}

#[track_caller]
fn stored_key(client: &mut Client) -> String {
    let [key] = &client.state_keys("policy")[..] else {
        panic!("there should be one stored policy");
    };
    key.clone()
}

/// The fields of a policy's record that `SET` decides.
fn rules(record: &Reply) -> String {
    let names = [
        "key",
        "group",
        "dlq",
        "max-deliveries",
        "idle-ms",
        "orphans",
        "rate",
        "reap-ms",
        "trim",
        "alert",
    ];
    format!("{:?}", names.map(|name| &record[name])).replace('"', "")
}
