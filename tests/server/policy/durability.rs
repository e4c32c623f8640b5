//! Policies across restarts and changes of role.

use testkit::{ServerBuilder, call};

use super::*;
use crate::support::checks::{assert_mentions, let_ticks_pass, writes};
use crate::support::persistence::Files;
use crate::support::queue::serving;

#[test]
fn a_policy_survives_a_restart_from_each_kind_of_file() {
    for files in Files::ALL {
        let (mut server, mut client) = swept(files.on(Server::builder()));
        let before = rules(&client.run(GET));
        files.write(&mut client);
        server.restart_with(ServerBuilder::without_module);
        let mut client = server.client();
        exhaust_one(&mut client);
        client.run("SAVE");

        // No command of the module's is sent until the policy has acted by itself.
        server.restart_with(ServerBuilder::with_module);
        let mut client = server.client();
        await_letters(&mut client, EXHAUSTED + 1);
        assert_eq!(rules(&client.run(GET)), before, "{files:?}");
    }
}

#[test]
fn a_deleted_policy_stays_deleted_after_a_restart() {
    let (mut server, mut client) = swept(Files::AofOfCommands.on(Server::builder()));
    client.run("STREAM.POLICY DEL s g");
    server.restart();
    let mut client = server.client();
    client.await_discovery();
    assert_eq!(client.stat("policies"), 0);
    assert!(client.run(GET).is_nil());
}

#[test]
fn a_replica_shows_a_policy_and_applies_it_only_once_promoted() {
    let (mut primary, mut client) = swept(Server::builder());
    let replica = primary.replica_from(Server::builder().config("replica-read-only no"));
    assert!(replica.client().snapshot("s") == client.snapshot("s"));
    primary.kill();

    let mut client = replica.client();
    exhaust_one(&mut client);
    client.await_discovery();
    assert_mentions(&client.run(GET)["held-up"].text(), &["primary"]);
    assert_mentions(&client.fail(SWEEPING), &["primary"]);
    let_ticks_pass(&mut client);
    assert_eq!(client.run("XLEN dlq"), EXHAUSTED);
    assert_eq!(client.stat("policies"), 0);

    client.run("REPLICAOF NO ONE");
    await_letters(&mut client, EXHAUSTED + 1);
}

#[test]
fn a_policy_moves_to_the_new_primary_in_a_planned_failover() {
    let (old, mut client) = swept(Server::builder());
    let new = old.replica();
    client.run("FAILOVER");
    eventually("the replica takes over", || new.is_primary());
    let mut client = new.client();
    exhaust_one(&mut client);
    await_letters(&mut client, EXHAUSTED + 1);
    old.catch_up_with(&new);
    for key in ["s", "dlq"] {
        assert!(old.client().snapshot(key) == client.snapshot(key));
    }
    assert_eq!(old.client().stat("policies"), 0);
}

#[test]
fn a_demoted_primary_stops_applying_at_once() {
    let unreachable = Server::builder().without_module().start();
    unreachable.freeze();
    let (_server, mut client) = serving(&queue(10_000));
    client.run("STREAM.POLICY SET s g DLQ dlq MAXDELIVERIES 1 IDLE 1");
    await_held_up(&mut client);
    call!(client, "REPLICAOF", "127.0.0.1", unreachable.port());
    assert_eq!(client.stat("policies"), 0);
    let before = writes(&mut client);
    // Longer than a review's period, and than the half second that a sweep at its rate sleeps.
    assert!(client.run("XREAD BLOCK 1500 STREAMS nothing $").is_nil());
    assert_eq!(writes(&mut client), before);
}
