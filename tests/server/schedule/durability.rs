//! Each message is added once, whatever happens to its server.

use super::*;
use crate::support::migration::Migration;
use crate::support::persistence::Files;
use std::io::Read;
use testkit::{Cluster, ServerBuilder};

#[test]
fn through_a_restart_also_by_way_of_a_server_without_the_module() {
    for files in Files::ALL {
        let mut server = files.on(Server::builder()).start();
        let mut client = server.client();
        client.run("XADD s 1 n 0");
        schedule_at(&mut client, "s", now_ms() + 700, 1..=200);
        files.write(&mut client);
        server.restart_with(ServerBuilder::without_module);
        server.restart_with(ServerBuilder::with_module);
        assert_eq!(
            await_all(&mut server.client(), "s"),
            Vec::from_iter(0..=200),
            "{files:?}"
        );
    }
}

#[test]
fn a_replica_adds_nothing_until_it_is_promoted() {
    let (mut server, mut client) = start();
    let replica = server.replica();
    schedule_at(&mut client, "s", now_ms() + 500, 1..=200);
    replica.catch_up_with(&server);
    server.kill();
    let mut client = replica.client();
    std::thread::sleep(std::time::Duration::from_millis(600));
    let waiting = client.run("STREAM.SCHEDULED s COUNT 999")[1].items().len() as i64;
    assert_eq!(client.run("XLEN s").int() + waiting, 200);
    client.run("REPLICAOF NO ONE");
    assert_eq!(await_all(&mut client, "s"), Vec::from_iter(1..=200));
}

#[test]
fn a_replica_gets_each_step_as_one_transaction_of_native_commands() {
    let (server, mut client) = start();
    let mut link = crate::support::callers::sync_listener(&server);
    client.run("STREAM.SCHEDULE s DELAY 50 FIELDS n 1");
    await_all(&mut client, "s");
    client.run("SET end-of-test 1");
    let (mut sent, mut buffer) = (String::new(), [0; 4096]);
    while !sent.contains("end-of-test") {
        let length = link.read(&mut buffer).expect("the server sends on");
        sent += &String::from_utf8_lossy(&buffer[..length]);
    }
    let names = [
        "MULTI",
        "EXEC",
        "ZADD",
        "HSET",
        "XADD",
        "ZREMRANGEBYLEX",
        "HDEL",
        "UNLINK",
        "STREAM.SCHEDULE",
    ];
    let seen = Vec::from_iter(sent.lines().filter(|line| names.contains(line)));
    assert_eq!(
        seen.join(" "),
        "MULTI ZADD HSET EXEC MULTI XADD ZREMRANGEBYLEX HDEL UNLINK EXEC"
    );
}

#[test]
fn through_a_migration_whichever_key_goes_first() {
    const KEY: &str = "{b}s";
    let orders: [fn(&str) -> bool; 3] = [
        |key| key == KEY,
        |key| key.contains("scheduled"),
        |key| key.contains("due-times"),
    ];
    for is_early in orders.map(Some).into_iter().chain([None]) {
        let cluster = Cluster::start(Server::builder(), 0);
        let mut client = cluster.client_for(KEY);
        call!(client, "XADD", KEY, 1, "n", 0);
        let first_ms = now_ms();
        (1..=100).for_each(|n| schedule_at(&mut client, KEY, first_ms + 10 * n as u64, [n]));
        let mut migration = Migration::of(&cluster, KEY);
        match is_early {
            Some(is_early) => migration.key_by_key_with(is_early, |source| {
                source.fail(cmd!("STREAM.SCHEDULE", KEY, "DELAY", 0, "FIELDS", "n", -1));
            }),
            None => migration.atomically(),
        }
        let mut client = cluster.nodes[1].client();
        eventually("the slot has arrived", || {
            client.ask(cmd!("XLEN", KEY)).error().is_none()
        });
        assert_eq!(await_all(&mut client, KEY), Vec::from_iter(0..=100));
    }
}

#[test]
fn an_order_that_was_evicted_is_made_again_from_the_messages() {
    let (_server, mut client) = start();
    schedule_at(&mut client, "s", now_ms() + 700, 1..=300);
    let times = client.state_keys("due-times");
    call!(client, "DEL", &times[0]);
    assert_eq!(await_all(&mut client, "s"), Vec::from_iter(1..=300));
}

#[test]
fn one_of_a_later_release_is_left_alone() {
    let (server, mut client) = start();
    schedule_at(&mut client, "s", now_ms() + HOUR_MS, [1]);
    let messages = client.state_keys("scheduled").remove(0);
    call!(client, "HSET", &messages, "", &b"\0\0\0\x012"[..]);
    assert_mentions(
        &client.fail("STREAM.SCHEDULE s DELAY 0 FIELDS n 2"),
        &["a later release"],
    );
    client.run("DEBUG RELOAD");
    server.wait_for_log("leaving the stored key");
    let_ticks_pass(&mut client);
    assert_eq!(call!(client, "HLEN", &messages), 2);
}
