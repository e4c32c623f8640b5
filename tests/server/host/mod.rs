//! No command, job, policy, listing or metric takes a user beyond their ACL rules.

mod commands;
mod databases;
mod listings;
mod ownership;

use testkit::{Client, Server};

use crate::support::jobs::JobControl;
use crate::support::queue::queue;

/// With such long slices a listing ends inside its command, as it must in `MULTI` or a script.
fn start() -> (Server, Client) {
    let server = Server::builder()
        .module_args("slice-us 100000 monitor-interval-ms 20")
        .start();
    let mut admin = server.client();
    admin.await_discovery();
    (server, admin)
}

/// A job on `key` that lasts for many minutes, because of its rate.
fn lasting_sweep(admin: &mut Client, key: &str, dlq: &str) -> String {
    queue(1000).restore(admin, key);
    format!("STREAM.DLQ SWEEP {key} {dlq} g MAXDELIVERIES 1 IDLE 1 RATE 1")
}
