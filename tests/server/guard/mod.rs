//! The guard on native commands. `lazyfreed_objects` shows which thread freed a stream.

mod arrivals;
mod cluster;
mod copying;
mod differential;
mod expiry;
mod filter;
mod flushing;
mod growth;
mod idempotence;
mod limit;
mod long_commands;
mod modes;
mod other_modules;
mod overwriting;
mod payloads;
mod protect;
mod replication;
mod rights;
mod unprotected;
mod waiting;

use testkit::fixture::{Group, Stream};
use testkit::{Client, Reply, Server, ServerBuilder, cmd, eventually};

use crate::support::jobs::JobControl;
use crate::support::memory::{await_lazyfree, lazyfreed};
use crate::support::queue::{HOUR_MS, SIZE, backlog, entries};

const THRESHOLD: i64 = 500;
const PENDING: i64 = 3000;
const MODES: [&str; 4] = ["off", "warn", "refuse", "protect"];

const DESTROY: &str = "XGROUP DESTROY s g";
const DELCONSUMER: &str = "XGROUP DELCONSUMER s g alice";
/// Finds nothing, so it walks the whole list.
const IDLE_SCAN: &str = "XPENDING s g IDLE 999999999 - + 10";
const GUARDED: [&str; 5] = ["DEL s", "UNLINK s", DESTROY, DELCONSUMER, IDLE_SCAN];

fn guard(mode: &str) -> ServerBuilder {
    Server::builder().module_args(&format!("guard {mode} guard-threshold {THRESHOLD}"))
}

/// With a limit of 0, whatever cannot be made safe is refused.
fn guard_with_limit(mode: &str, refuse_ms: u64) -> ServerBuilder {
    guard(mode).module_args(&format!("guard-refuse-ms {refuse_ms}"))
}

/// Valkey has these on by default, and some tests count what is freed in the background.
fn never_lazy(setup: ServerBuilder) -> ServerBuilder {
    let ways = ["expire", "server-del", "user-del", "user-flush"];
    ways.iter().fold(setup, |setup, way| {
        setup.config(format!("lazyfree-lazy-{way} no"))
    })
}

/// Until its first scan is over the guard suspects every key, which would hide a missed arrival.
fn settled(setup: ServerBuilder) -> (Server, Client) {
    let server = setup.start();
    let mut client = server.client();
    client.await_discovery();
    (server, client)
}

/// A guarded command over [`SIZE`] entries lasts for seconds here. The other group has too many
/// consumers for a rebuild.
fn slow_guard() -> (Server, Client) {
    let (server, mut client) = settled(guard("protect").module_args("slice-us 50 cpu-percent 5"));
    let audit = Group::new("audit").consumers("c", 300, 0);
    entries(10)
        .group(audit)
        .group(backlog("g", SIZE))
        .replace(&mut client, "s");
    (server, client)
}

/// The empty group sorts first, so even `UNLINK` frees this on the main thread.
fn holding(pending: i64) -> Stream {
    entries(10)
        .group(Group::new("audit"))
        .group(backlog("g", pending))
}

/// Sends a command that has to wait. On Valkey 9.1.0 only a connection that has sent little can.
fn ask_anew(server: &Server, command: impl Into<testkit::Command>) -> Reply {
    server.client().ask(command)
}

/// Puts a dangerous stream at `key`, in place of whatever is there.
fn plant(client: &mut Client, key: &str) {
    // The guard would count or refuse a RESTORE over a dangerous stream.
    client.ask(cmd!("STREAM.SAFEDEL", key, "LAZYFREE", "WAIT"));
    holding(PENDING).replace(client, key);
}

/// How many values the background thread has freed, once it has no more to do.
fn freed_lazily(client: &mut Client) -> i64 {
    await_lazyfree(client);
    lazyfreed(client)
}

/// Runs `delete`, which must hand exactly `count` values to the background thread.
#[track_caller]
fn assert_frees_lazily(client: &mut Client, count: i64, delete: impl FnOnce(&mut Client)) {
    let before = freed_lazily(client);
    delete(client);
    eventually("the background thread has freed it", || {
        freed_lazily(client) >= before + count
    });
    assert_eq!(freed_lazily(client), before + count);
}

/// The commands protected, refused and warned of.
fn interventions(client: &mut Client) -> [i64; 3] {
    ["protected", "refused", "warned"].map(|outcome| client.stat(&format!("guard_{outcome}")))
}

/// A reply whose `XPENDING` rows no longer depend on the moment at which they were read.
fn in_whole_hours(reply: Reply) -> Reply {
    let Reply::Array(mut items) = reply else {
        return reply;
    };
    if let [
        Reply::Bytes(_),
        Reply::Bytes(_),
        Reply::Int(idle),
        Reply::Int(_),
    ] = &mut items[..]
    {
        *idle = idle.div_euclid(HOUR_MS as i64);
    }
    Reply::Array(items.into_iter().map(in_whole_hours).collect())
}

/// Has the server read the commands at once, so that no tick comes between them. Answers the last reply.
fn back_to_back(client: &mut Client, commands: &[&str]) -> Reply {
    client.send("DEBUG SLEEP 0.02");
    commands.iter().for_each(|command| client.send(command));
    for _ in commands {
        let reply = client.read();
        assert!(reply.error().is_none(), "{commands:?}: {reply:?}");
    }
    client.read()
}

#[track_caller]
fn assert_guard_refused(reply: &Reply) {
    let is_refusal = reply
        .error()
        .is_some_and(|error| error.contains("STREAM.SAFEDEL"));
    assert!(is_refusal, "the guard missed it: {reply:?}");
}
