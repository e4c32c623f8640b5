//! The guard knows a dangerous stream however it came. In `refuse` a miss shows in the reply.

use testkit::fixture::Rdb;
use testkit::{call, cmd, paths};

use super::*;
use crate::support::callers::Route;
use crate::support::checks::let_ticks_pass;
use crate::support::persistence::Files;

/// With the monitor off, nothing but the guard looks at the streams.
fn refusing() -> ServerBuilder {
    guard("refuse").module_args("monitor-interval-ms 0")
}

/// Many keys keep a scan from reaching the stream soon.
fn crowded_file() -> Rdb {
    let keys = Rdb::builder().strings("key:", 20_000);
    keys.database(5).stream("s", &holding(PENDING)).finish()
}

/// In database 5, both before the scan has found the stream and after.
fn assert_known_after(client: &mut Client, arrival: &[&str]) {
    assert_guard_refused(&back_to_back(
        client,
        &[arrival, &["SELECT 5", "DEL s"]].concat(),
    ));
    client.await_discovery();
    assert_guard_refused(&client.ask("DEL s"));
}

#[test]
fn filled_a_moment_ago() {
    let (_server, mut client) = settled(refusing());
    let fill = "for n = 1, 600 do redis.call('XADD', KEYS[1], '*', 'n', n) end";
    for route in Route::ALL {
        let key = format!("{route:?}");
        route.run(&mut client, format!("xgroup create {key} g 0 MKSTREAM"));
        call!(client, "EVAL", fill, 1, key);
        // A look that finds it harmless must not be remembered.
        client.run(format!("XPENDING {key} g IDLE 1 - + 1"));
        let read = format!("XREADGROUP GROUP g c STREAMS {key} >");
        assert_guard_refused(&back_to_back(&mut client, &[&read, &format!("DEL {key}")]));
    }
}

#[test]
fn restored_renamed_copied_moved_or_swapped() {
    let (_server, mut client) = settled(guard("protect").module_args("monitor-interval-ms 0"));
    let journeys: [&[&str]; 7] = [
        &["DEL @"],
        &["RENAME @ @1", "DEL @1"],
        &["RENAMENX @ @1", "rename @1 @2", "DEL @2"],
        &["COPY @ @1", "DEL @1"],
        &["COPY @ @1 DB 4", "SELECT 4", "DEL @1"],
        &["MOVE @ 9", "SELECT 9", "DEL @"],
        &["SWAPDB 0 2", "SELECT 2", "DEL @"],
    ];
    for (number, journey) in journeys.iter().enumerate() {
        let key = format!("stream{number}-");
        client.run("SELECT 0");
        // Dumped by the server itself, so that it has this release's type byte.
        plant(&mut client, "original");
        let dump = client.run("DUMP original");
        call!(client, "RESTORE", key, 0, dump);
        let steps: Vec<_> = journey.iter().map(|step| step.replace('@', &key)).collect();
        let steps: Vec<_> = steps.iter().map(String::as_str).collect();
        assert_frees_lazily(&mut client, 1, |client| {
            assert_eq!(back_to_back(client, &steps), 1)
        });
    }
}

#[test]
fn renamed_or_moved_earlier_in_the_same_transaction_or_script() {
    let (_server, mut client) = settled(refusing());
    let journeys: [&[&str]; 3] = [
        &["RENAME s t", "RENAME t u", "DEL u"],
        &["MOVE s 1", "SELECT 1", "DEL s"],
        &["SWAPDB 0 2", "SELECT 2", "DEL s"],
    ];
    for journey in journeys {
        client.pipeline(["FLUSHALL ASYNC", "SELECT 0"]);
        plant(&mut client, "s");
        client.pipeline(["MULTI", journey[0], journey[1]]);
        let refusal = client.ask(journey[2]);
        // Where the filter cannot be sure, the stand-in frees it in the background instead.
        match refusal.error() {
            Some(_) => drop(client.fail("EXEC")),
            None => assert_frees_lazily(&mut client, 1, |client| drop(client.run("EXEC"))),
        }
    }
    plant(&mut client, "a");
    let script = "redis.call('RENAME', 'a', 'b') return redis.pcall('DEL', 'b')";
    assert_guard_refused(&client.ask(cmd!("EVAL", script, 0)));
}

#[test]
fn migrated_from_another_server() {
    let (target, mut client) = settled(refusing());
    let source = Server::builder().without_module().start();
    let mut sender = source.client();
    plant(&mut sender, "s");
    call!(
        sender,
        "MIGRATE",
        "127.0.0.1",
        target.port(),
        "s",
        5,
        60_000
    );
    assert_known_after(&mut client, &[]);
}

#[test]
fn loaded_from_each_kind_of_file() {
    for files in Files::ALL {
        let mut server = files.on(refusing()).start();
        let mut client = server.client();
        client.run("SELECT 5");
        // A rewrite as commands drops pending entries that have no payload.
        entries(PENDING)
            .group(backlog("g", PENDING))
            .restore(&mut client, "s");
        files.write(&mut client);
        server.restart();
        assert_known_after(&mut server.client(), &[]);
    }
}

#[test]
fn loaded_by_a_reload_while_the_server_runs() {
    let (server, mut client) = settled(refusing());
    std::fs::copy(crowded_file().path(), server.dir().join("dump.rdb")).expect("a copy");
    assert_known_after(&mut client, &["DEBUG RELOAD NOSAVE"]);
}

#[test]
fn there_before_module_load() {
    let server = Server::builder()
        .without_module()
        .rdb(&crowded_file())
        .start();
    let library = paths::module();
    let load = format!(
        "MODULE LOAD {} guard refuse guard-threshold {THRESHOLD}",
        library.display()
    );
    assert_known_after(&mut server.client(), &[&load]);
}

#[test]
fn replicated_to_a_server_that_is_then_promoted() {
    let primary = Server::builder()
        .without_module()
        .rdb(&crowded_file())
        .start();
    let (replica, mut client) = settled(refusing());
    call!(client, "REPLICAOF", "127.0.0.1", primary.port());
    replica.catch_up_with(&primary);
    plant(&mut primary.client(), "streamed");
    replica.catch_up_with(&primary);
    assert_known_after(&mut client, &["REPLICAOF NO ONE"]);
    client.run("SELECT 0");
    assert_guard_refused(&client.ask("DEL streamed"));
}

#[test]
fn still_known_after_a_flood_of_short_lived_names() {
    let (_server, mut client) = settled(refusing());
    plant(&mut client, "s");
    let flood = "for n = 1, 80000 do redis.pcall('XGROUP', 'CREATE', 'gone:' .. n) end";
    call!(client, "EVAL", flood, 0);
    assert_guard_refused(&client.ask("DEL s"));
    let_ticks_pass(&mut client);
    client.await_discovery();
    assert_guard_refused(&client.ask("DEL s"));
}
