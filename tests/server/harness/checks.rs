//! The harness itself: other tests are only as good as its checks.

use std::panic::{AssertUnwindSafe, catch_unwind};

use testkit::fixture::Rdb;
use testkit::{Cluster, Sentinels, Server, ServerBuilder, call, fixture};

fn plain() -> ServerBuilder {
    Server::builder().without_module()
}

#[test]
fn a_caught_panic_in_the_log_fails_the_test() {
    let server = plain().start();
    call!(server.client(), "DEBUG", "LOG", "caught a panic");
    assert!(catch_unwind(AssertUnwindSafe(|| drop(server))).is_err());
}

#[test]
fn a_restart_keeps_the_port_and_what_was_saved() {
    let mut server = plain().start();
    server
        .client()
        .pipeline(["SET saved 1", "SAVE", "SET lost 1"]);
    server.restart();
    assert_eq!(server.client().run("KEYS *").texts(), ["saved"]);
}

#[test]
fn a_replica_catches_up_after_a_freeze_and_snapshots_see_groups() {
    let primary = plain().start();
    let replica = primary.plain_replica();
    let mut client = primary.client();
    fixture::incident(300).restore(&mut client, "s");
    let before = client.snapshot("s").expect("the stream exists");

    replica.freeze();
    call!(
        client,
        "XACK",
        "s",
        fixture::INCIDENT_GROUP,
        before.groups[0].pending[0].id
    );
    replica.thaw();
    replica.catch_up_with(&primary);

    assert_ne!(client.snapshot("s"), Some(before));
    assert_eq!(replica.client().snapshot("s"), client.snapshot("s"));
}

#[test]
fn servers_that_start_from_a_shared_history_need_no_full_sync() {
    let file = Rdb::builder().strings("key:", 3).shared_history().finish();
    let primary = plain().rdb(&file).start();
    let replica = primary.replica_from(plain().rdb(&file));
    let mut client = primary.client();
    let full_syncs = i64::from(!client.is_at_least(7, 0));
    assert_eq!(client.info("stats").int("sync_full"), full_syncs);
    assert_eq!(replica.client().run("DBSIZE"), 3);
}

#[test]
fn a_cluster_serves_each_key_on_its_owner_only() {
    let cluster = Cluster::start(plain(), 1);
    cluster.client_for("key").run("SET key 1");
    let other = &cluster.nodes[(cluster.owner_of("key") + 1) % 3];
    assert!(other.client().fail("GET key").starts_with("MOVED "));
    assert_eq!(
        cluster
            .nodes
            .iter()
            .filter(|node| node.is_primary())
            .count(),
        3
    );
}

#[test]
fn sentinels_find_the_primary() {
    let primary = plain().start();
    let _replica = primary.plain_replica();
    assert_eq!(
        Sentinels::watch(&primary, 30_000).primary_port(),
        primary.port()
    );
}
