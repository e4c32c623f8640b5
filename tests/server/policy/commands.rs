//! `SET`, `GET`, `DEL` and `LIST` themselves.

use testkit::{call, cmd};

use super::*;
use crate::support::callers::Route;
use crate::support::checks::{assert_mentions, writes};
use crate::support::queue::serving;

#[test]
fn set_replaces_the_whole_policy_and_answers_the_previous_one() {
    let (server, _) = serving(&queue(BACKLOG));
    let full =
        "STREAM.POLICY SET s g alert 50 reap 9000000 DLQ dlq IDLE 7 ORPHANS RATE 3 MAXDELIVERIES 9";
    for mut client in [server.client(), server.client().resp3()] {
        for route in Route::ALL {
            let mut run = |command: &str| route.run(&mut client, command);
            assert!(run(GET).is_nil());
            assert!(run(full).is_nil());
            let previous = run("STREAM.POLICY SET s g ALERT 70");
            assert_eq!(rules(&previous), "[s, g, dlq, 9, 7, 1, 3, 9000000, 0, 50]");
            assert_eq!(
                rules(&run(GET)),
                "[s, g, nil, nil, nil, nil, nil, nil, 0, 70]"
            );
            assert_eq!(run("STREAM.POLICY DEL s g"), 1);
            assert_eq!(run("STREAM.POLICY DEL s g"), 0);
            assert_eq!(client.run("KEYS *").texts(), ["s"]);
            assert_eq!(client.stat("policies"), 0);
        }
    }
}

#[test]
fn a_dry_run_answers_and_refuses_as_set_does_and_writes_nothing() {
    let (_server, mut client) = serving(&queue(BACKLOG));
    client.run("STREAM.POLICY SET s g DLQ dlq MAXDELIVERIES 99 IDLE 1");
    let before = writes(&mut client);
    let previous = client.run("STREAM.POLICY SET s g ALERT 70 DRYRUN");
    assert!(previous["rate"] == 100 && previous["own-rate"].is_nil());
    assert_mentions(
        &client.fail("STREAM.POLICY SET s missing ALERT 1 DRYRUN"),
        &["NOGROUP"],
    );
    assert_eq!(
        client.pipeline([
            "STREAM.POLICY DEL s g DRYRUN",
            "STREAM.POLICY DEL s h DRYRUN"
        ]),
        [1, 0]
    );
    assert_eq!(
        client.fail("STREAM.POLICY SET s g RETRY 1000 DRYRUN"),
        client.fail("STREAM.POLICY SET s g RETRY 1000")
    );
    assert_eq!(
        (writes(&mut client), rules(&client.run(GET))),
        (before, rules(&previous))
    );
    client.run("STREAM.POLICY SET s g DLQ dlq MAXDELIVERIES 99 IDLE 1 RATE 100");
    assert_eq!(client.run(GET)["own-rate"], 100);
}

#[test]
fn a_refused_set_leaves_the_old_policy() {
    let (_server, mut client) = serving(&queue(BACKLOG));
    client.pipeline(["SET text 1", "STREAM.POLICY SET s g ALERT 50"]);
    let before = writes(&mut client);
    for (arguments, mention) in [
        ("s g", "ERR"),
        ("missing g ALERT 1", "NOGROUP"),
        ("s missing ALERT 1", "NOGROUP"),
        ("text g ALERT 1", "WRONGTYPE"),
        ("s g DLQ text MAXDELIVERIES 1 IDLE 1", "WRONGTYPE"),
        ("s g DLQ s MAXDELIVERIES 1 IDLE 1", "ERR"),
        ("s g DLQ dlq IDLE 1", "MAXDELIVERIES"),
        ("s g DLQ dlq MAXDELIVERIES 1", "IDLE"),
        ("s g DLQ dlq MAXDELIVERIES 0 IDLE 1", "MAXDELIVERIES"),
        ("s g DLQ dlq MAXDELIVERIES 1 IDLE 1 RATE 0", "RATE"),
        ("s g ALERT 1 ORPHANS", "DLQ"),
        ("s g ALERT 1 ALERT 2", "ALERT"),
        ("s g ALERT -1", "ALERT"),
        ("s g REAP 0", "REAP"),
        ("s g REAP 1 SOON", "SOON"),
    ] {
        assert_mentions(
            &client.fail(format!("STREAM.POLICY SET {arguments}")),
            &[mention],
        );
    }
    client.run("CONFIG SET maxmemory 1");
    assert_mentions(&client.fail(SWEEPING), &["OOM"]);
    assert_eq!(writes(&mut client), before);
    assert_eq!(client.run(GET)["alert"], 50);
    assert_eq!(client.run("STREAM.POLICY DEL s g"), 1);
}

#[test]
fn a_server_at_its_limit_refuses_a_new_policy_in_any_database_but_not_a_replacement() {
    const LIMIT: i64 = 10_000;
    let server = Server::start();
    let mut client = server.client();
    client.pipeline((1..=LIMIT).map(|n| format!("XGROUP CREATE s{n} g $ MKSTREAM")));
    client.pipeline((1..=LIMIT).map(|n| format!("STREAM.POLICY SET s{n} g ALERT 1")));
    assert_eq!(client.stat("policies"), LIMIT);

    let one_more = "STREAM.POLICY SET s g ALERT 1";
    for db in [1, 0] {
        call!(client, "SELECT", db);
        client.run("XGROUP CREATE s g $ MKSTREAM");
        let before = writes(&mut client);
        assert_mentions(&client.fail(one_more), &["ERR ", "10000 policies"]);
        assert_eq!(writes(&mut client), before);
        assert!(client.run(GET).is_nil());
    }
    assert_eq!(client.run("STREAM.POLICY SET s1 g ALERT 2")["alert"], 1);
    assert_eq!(client.run("STREAM.POLICY GET s1 g")["alert"], 2);

    assert_eq!(client.run("STREAM.POLICY DEL s1 g"), 1);
    assert!(client.run(one_more).is_nil());
    assert_eq!(client.stat("policies"), LIMIT);
    assert_eq!(client.state_keys("policy").len() as i64, LIMIT);
}

#[test]
fn list_shows_the_policies_of_this_database_whatever_their_names() {
    let server = Server::start();
    let mut client = server.client();
    let names: [[&[u8]; 2]; 4] = [
        [b"", b""],
        [b"a", b"bc"],
        [b"ab", b"c"],
        [b"\xff{\0%s", b"\r\n"],
    ];
    for (db, names) in [(1, &names[..1]), (0, &names)] {
        call!(client, "SELECT", db);
        for name in names {
            call!(client, "XGROUP", "CREATE", name, 0, "MKSTREAM");
            client.run(cmd!("STREAM.POLICY", "SET", name, "ALERT", db));
        }
    }
    let listed = client.run("STREAM.POLICY LIST");
    let records = listed.items().iter();
    let mut found: Vec<_> = records
        .map(|record| [record["key"].bytes(), record["group"].bytes()])
        .collect();
    found.sort();
    assert_eq!(found, names);
    assert!(listed.items().iter().all(|record| record["alert"] == 0));
    assert_eq!(client.stat("policies"), 5);

    // Redis 6.2 takes every subcommand for a write.
    let writable = if client.is_at_least(7, 0) {
        ""
    } else {
        "replica-read-only no"
    };
    let replica = server.replica_from(Server::builder().config(writable));
    let copies = replica.client().run("STREAM.POLICY LIST");
    assert!(
        copies
            .items()
            .iter()
            .map(rules)
            .eq(listed.items().iter().map(rules))
    );
}
