//! The program on a node that lacks the module. Where the module can do the same, it is the reference.

mod managed;
mod removing;
mod seeing;
mod stopping;

use serde_json::{Value, json};
use testkit::fixture::{self, Entry, Group, INCIDENT_GROUP, Pending, Stream};
use testkit::{Client, Id, Server, call, cmd, eventually, now_ms};

use crate::support::{fill, on, pending, plain, program, writes};

const HOUR_MS: u64 = 3_600_000;

/// The incident's stream `big`, with an empty group that makes `UNLINK` take it for a small one.
fn trap(client: &mut Client, pending: u64) {
    fixture::incident(pending).restore(client, "big");
    client.run("XGROUP CREATE big audit $");
}

#[track_caller]
fn assert_freed_in_the_background(client: &mut Client) {
    assert_eq!(client.run("EXISTS big"), 0);
    eventually("the background thread has freed it", || {
        client.info("memory").int("lazyfreed_objects") == 1
    });
}
