//! `STREAM.TEMPLATE`, and `STREAM.POLICY LIST` with what templates cover.

mod commands;
mod configured;
mod coverage;
mod durability;
mod pauses;
mod rights;

use testkit::{Client, Reply, Server, call, cmd, eventually};

use crate::support::checks::{assert_mentions, let_ticks_pass};
use crate::support::jobs::JobControl;

const TRIMMING: &str = "STREAM.TEMPLATE SET tenants t:* * TRIM";

fn start() -> (Server, Client) {
    let server = Server::start();
    let client = server.client();
    (server, client)
}

/// Gives the key a group `g` that has read and acknowledged three new entries.
fn finish_three(client: &mut Client, key: &str) {
    client.ask(cmd!("XGROUP", "CREATE", key, "g", 0, "MKSTREAM"));
    let ids = client.pipeline([1, 2, 3].map(|n| cmd!("XADD", key, "*", "n", n)));
    call!(client, "XREADGROUP", "GROUP", "g", "a", "STREAMS", key, ">");
    client.pipeline(ids.iter().map(|id| cmd!("XACK", key, "g", id)));
}

/// Sends none of the module's commands, which could be what applies the template.
#[track_caller]
fn await_length(client: &mut Client, key: &str, length: i64) {
    eventually(&format!("{key} has {length} entries"), || {
        client.ask(cmd!("XLEN", key)) == length
    });
}

#[track_caller]
fn assert_is_trimmed(client: &mut Client, key: &str) {
    finish_three(client, key);
    await_length(client, key, 0);
}

/// The name of the template that applies to the group, or nil.
fn template_of(client: &mut Client, key: &str, group: &str) -> Reply {
    let record = call!(client, "STREAM.POLICY", "GET", key, group);
    if record.is_nil() {
        record
    } else {
        record["template"].clone()
    }
}

fn names(client: &mut Client) -> Vec<String> {
    let all = client.run("STREAM.TEMPLATE LIST");
    all.items()
        .iter()
        .map(|record| record["name"].text())
        .collect()
}
