//! `ORDERBY`.

use super::*;
use crate::support::callers::{Route, blocked_on};
use crate::support::checks::{assert_mentions, assert_refused, let_ticks_pass};
use crate::support::migration::Migration;
use crate::support::persistence::Files;
use testkit::Cluster;

const ORDERED: &str = "RETRY 3600000 DLQ dlq MAXDELIVERIES 2 ORDERBY k";
const HOLDING: &str = "safestream:held";
const STATS: &str = "STREAM.PENDINGSTATS s g IDLE 0";
const NOTHING: [i64; 0] = [];

/// One entry for each letter, numbered from `first`. A dot has no value.
fn add_keyed(client: &mut Client, first: i64, values: &str) {
    client.pipeline(values.chars().zip(first..).map(|(value, n)| match value {
        '.' => cmd!("XADD", "s", n, "n", n),
        _ => cmd!("XADD", "s", n, "n", n, "k", value.to_string()),
    }));
}

fn ordered(more_rules: &str, values: &str) -> Option<(Server, Client)> {
    let (server, mut client) = ruled(&format!("{ORDERED} {more_rules}"), 0)?;
    add_keyed(&mut client, 1, values);
    Some((server, client))
}

#[test]
fn one_entry_of_each_value_is_out_and_the_next_follows_its_acknowledgement() {
    for route in [Route::Direct, Route::Multi, Route::Script] {
        let (_server, mut client) = or_refused!(ordered("", "aab..ab"));
        let mut next = |count| {
            delivered(&route.run(
                &mut client,
                format!("XREADGROUP GROUP g x COUNT {count} STREAMS s >"),
            ))
        };
        assert_eq!(
            [next(2), next(9), next(9)],
            [vec![1, 3], vec![4, 5], vec![]]
        );
        assert_eq!(holder(&mut client, 2), (HOLDING.into(), 0));
        let stats = client.run(STATS);
        assert_eq!(
            ["held", "leased", "stuck", "consumer-count"].map(|name| stats[name].int()),
            [3, 4, 0, 1]
        );

        for (done, following) in [(3, 7), (1, 2), (2, 6)] {
            route.run(&mut client, cmd!("XACK", "s", "g", done));
            assert_eq!(read(&mut client, "y", 9), [following]);
            assert_eq!(holder(&mut client, following), ("y".into(), 1));
        }
        assert_eq!(client.run(GET)["redelivered"], 0);
    }
}

#[test]
fn only_an_acknowledgement_that_happens_ends_a_turn() {
    let (server, mut client) = or_refused!(ordered("", "aa"));
    read(&mut client, "x", 9);
    let (mut reader, _) = blocked_on(&server, "XREADGROUP GROUP g y BLOCK 0 STREAMS s >");
    client.pipeline([
        "SELECT 1",
        "XACK s g 1",
        "SELECT 0",
        "MULTI",
        "XACK s g 1",
        "DISCARD",
    ]);
    client.fail("XACK s g 1 bad");
    client.pipeline(["MULTI", "XACK s g 1"]);
    let_ticks_pass(&mut server.client());
    assert_eq!(holder(&mut server.client(), 2).0, HOLDING);
    client.run("EXEC");
    assert_eq!(delivered(&reader.read()), [2]);
}

#[test]
fn a_failed_entry_keeps_its_turn_until_it_is_dead_lettered_and_a_redrive_comes_next_but_one() {
    let (_server, mut client) = or_refused!(ordered("", "aaa"));
    read(&mut client, "x", 9);
    client.run("STREAM.NACK s g x DELAY 100 IDS 1 1");
    assert_eq!(await_delivery(&mut client, "x"), [1]);
    expire(&mut client, &[1]);
    assert_eq!(await_delivery(&mut client, "x"), [2]);
    assert_eq!(await_letters(&mut client, 1)[0].0, 1);

    assert_mentions(
        &client.fail("STREAM.DLQ REDRIVE dlq s g ALL TO x"),
        &["ORDERBY", "ONLY"],
    );
    client.complete("STREAM.DLQ REDRIVE dlq s g ALL ONLY KEEP");
    for (done, following) in [(2, 1), (1, 3)] {
        let_ticks_pass(&mut client);
        assert_eq!(read(&mut client, "x", 9), NOTHING);
        call!(client, "XACK", "s", "g", done);
        assert_eq!(await_delivery(&mut client, "x"), [following]);
    }
}

#[test]
fn a_hot_key_is_bounded_and_named_while_the_others_go_on() {
    let (server, mut client) = or_refused!(ordered("HOLD 4", "bbaaaaac"));
    assert_eq!(read(&mut client, "x", 9), [1, 3]);
    assert_eq!(client.pending("s", "g"), 6);
    let replica = server.replica();
    for mut client in [server.client(), replica.client()] {
        let stats = client.run("STREAM.PENDINGSTATS s g");
        assert_eq!(
            (stats["findings"].texts(), stats["hot-key"].text()),
            (vec!["hot-key".into()], "a".into())
        );
        assert_mentions(
            &client.run("STREAM.DOCTOR s").text(),
            &["[hot-key]", "\"a\"", "ORDERBY k HOLD 40"],
        );
    }
    client.run("XACK s g 1");
    assert_eq!(read(&mut client, "x", 9), [2]);
    client.run("XACK s g 3");
    assert_eq!(read(&mut client, "x", 9), [4, 8]);
}

#[test]
fn a_blocked_reader_gets_past_a_long_run_of_one_value() {
    let (_server, mut client) = or_refused!(ordered("", &("a".repeat(3000) + "b")));
    let mut next = || delivered(&client.run("XREADGROUP GROUP g x COUNT 1 BLOCK 0 STREAMS s >"));
    assert_eq!([next(), next()], [[1], [3001]]);
    assert_eq!(client.run(STATS)["held"], 2999);
}

#[test]
fn held_entries_do_not_count_against_the_cap_or_the_throttle_but_in_the_backlog() {
    let (_server, mut client) = or_refused!(ordered(
        "MAXPENDING 2 THROTTLE 3 3600000 MAXBACKLOG 5",
        "aaabc"
    ));
    assert_eq!(
        [(); 2].map(|()| read(&mut client, "x", 9)),
        [vec![1, 4], vec![]]
    );
    assert!(client.fail("XADD s 6 n 6").starts_with("BACKLOGFULL"));
    client.run("XACK s g 1");
    assert_eq!(read(&mut client, "x", 9), [2]);
    add(&mut client, [6]);
}

#[test]
fn a_probe_keeps_the_order() {
    let (_server, mut client) = or_refused!(ordered("BREAKER 1 10", "aab"));
    for expected in [1, 3, 1, 3] {
        assert_eq!(
            eventually_some("a probe comes", || read(&mut client, "x", 1).pop()),
            expected
        );
        call!(client, "STREAM.NACK", "s", "g", "x", "IDS", 1, expected);
    }
    assert_eq!(holder(&mut client, 2), (HOLDING.into(), 0));
}

#[test]
fn a_held_entry_is_owed_like_any_other() {
    let (_server, mut client) = or_refused!(ordered("", "aaaaa"));
    read(&mut client, "x", 9);
    client.pipeline([
        "XACK s g 2",
        "XDEL s 3",
        "XGROUP DELCONSUMER s g safestream:held",
    ]);
    assert_eq!(client.complete("STREAM.PURGE s g IDLE 0")["affected"], 0);
    eventually("two have left", || client.run(STATS)["held"] == 2);
    client.run("XADD s MAXLEN 2 6 n 6 k a");
    let letters = await_letters(&mut client, 3);
    assert_eq!(
        letters[1..],
        [letter(1, 1, "trimmed"), letter(4, 0, "trimmed")]
    );
    assert_eq!(await_delivery(&mut client, "x"), [5]);
}

#[test]
fn a_deleted_entry_in_flight_holds_its_value_also_after_a_reload() {
    let (_server, mut client) = or_refused!(ordered("", "aa"));
    read(&mut client, "x", 9);
    client.pipeline([
        "XDEL s 1",
        "XCLAIM s g x 0 1 JUSTID",
        "XAUTOCLAIM s g y 0 0",
    ]);
    for step in ["PING", "DEBUG RELOAD"] {
        client.run(step);
        let_ticks_pass(&mut client);
        assert_eq!(read(&mut client, "y", 9), NOTHING);
    }
    client.run("XACK s g 1");
    assert_eq!(await_delivery(&mut client, "y"), [2]);
}

#[test]
fn the_applications_own_claims_take_only_what_has_its_turn() {
    let (_server, mut client) = or_refused!(ordered("", "aabbc"));
    set(&mut client, "s", "RETRY 3600000 ORDERBY k");
    read(&mut client, "x", 9);
    assert_eq!(numbers(&client.run("XCLAIM s g y 0 1 2 4")), [1]);
    assert_eq!(
        client.run("XCLAIM s g y 0 2 3 IDLE 5 JUSTID").texts(),
        ["3-0"]
    );
    assert_eq!(
        numbers(&client.run("STREAM.RECLAIM s g y 0")["entries"]),
        [1, 3, 5]
    );
    let (mut cursor, mut claimed) = ("-".to_owned(), Vec::new());
    while cursor != "0-0" {
        let reply = call!(client, "XAUTOCLAIM", "s", "g", "z", 0, &cursor, "COUNT", 9);
        claimed.extend(numbers(&reply[1]));
        cursor = reply[0].text();
    }
    assert_eq!(claimed, [1, 3, 5]);
    for bad in [
        "XAUTOCLAIM s g z 0 0 COUNT 0",
        "XAUTOCLAIM s g z 0 x",
        "XAUTOCLAIM s g z 0 0 WHAT",
    ] {
        client.fail(bad);
    }
    add_keyed(&mut client, 6, "ad");
    assert_eq!(
        delivered(&client.run("XREADGROUP GROUP g z NOACK STREAMS s >")),
        [7]
    );
    assert_eq!(
        [2, 4, 6].map(|n| holder(&mut client, n)),
        [(); 3].map(|()| (HOLDING.to_owned(), 0))
    );

    add_keyed(&mut client, 8, "ae");
    client.run("XACK s g 1");
    let reply = client.ask("XREADGROUP GROUP g z CLAIM 0 STREAMS s >");
    assert_eq!(reply.error().is_none(), client.is_at_least(8, 4));
    if reply.error().is_none() {
        assert_eq!(delivered(&reply), [2, 9]);
        assert!(
            reply[0][1]
                .items()
                .iter()
                .all(|entry| entry[2] == 0 && entry[3] == 0)
        );
    }
}

#[test]
fn a_read_of_several_streams_keeps_the_order_in_each_protocol() {
    let (server, mut client) = or_refused!(ordered("", "aab"));
    client.pipeline([
        "XGROUP CREATE t g 0 MKSTREAM",
        "XADD t 1 n 1 k a",
        "XADD t 2 n 2 k a",
    ]);
    let reply = server
        .client()
        .resp3()
        .run("XREADGROUP GROUP g x STREAMS s t > >");
    assert_eq!(["s", "t"].map(|key| numbers(&reply[key])), [[1, 3], [1, 2]]);
    add_keyed(&mut client, 4, "acd");
    let reply = server
        .client()
        .resp3()
        .run("XREADGROUP GROUP g x COUNT 2 STREAMS s >");
    assert_eq!(numbers(&reply["s"]), [5, 6]);
}

#[test]
fn a_group_that_is_rewound_or_made_again_keeps_the_order_and_goes_on() {
    let (_server, mut client) = or_refused!(ordered("", "aab"));
    for restart in [
        &["PING"][..],
        &["XGROUP SETID s g 0"],
        &["XGROUP DESTROY s g", "XGROUP CREATE s g 0"],
    ] {
        client.pipeline(restart.iter().copied());
        assert_eq!(read(&mut client, "x", 9), [1, 3]);
    }
}

#[test]
fn a_rule_that_comes_late_orders_the_retries_of_what_is_pending() {
    let (_server, mut client) = or_refused!(ruled(RETRY, 0));
    add_keyed(&mut client, 1, "aaa");
    read(&mut client, "x", 2);
    set(&mut client, "s", &format!("{RETRY} ORDERBY k"));
    expire(&mut client, &[1, 2]);
    eventually("its worker cannot read it again", || {
        holder(&mut client, 2) == (HOLDING.into(), 1)
    });
    for expected in 1..=3 {
        assert_eq!(await_delivery(&mut client, "y"), [expected]);
        call!(client, "XACK", "s", "g", expected);
    }
}

#[test]
fn taking_the_rule_or_the_policy_away_lets_the_held_entries_out() {
    for (set, removal) in [
        (
            "STREAM.POLICY SET s g",
            "STREAM.POLICY SET s g RETRY 3600000",
        ),
        ("STREAM.POLICY SET s g", "STREAM.POLICY SET s g ALERT 99"),
        ("STREAM.POLICY SET s g", "STREAM.POLICY DEL s g"),
        ("STREAM.TEMPLATE SET t s g", "STREAM.TEMPLATE DEL t"),
    ] {
        let (_server, mut client) = or_refused!(ordered("", "aaa"));
        client.pipeline(["STREAM.POLICY DEL s g".into(), format!("{set} {ORDERED}")]);
        read(&mut client, "x", 9);
        client.run(removal);
        let_ticks_pass(&mut client);
        assert_eq!(await_delivery(&mut client, "y"), [2, 3], "{removal}");
        assert_eq!(holder(&mut client, 1), ("x".into(), 1));
    }
}

#[test]
fn without_the_module_held_entries_can_be_claimed() {
    let (mut server, mut client) = or_refused!(ordered("", "aaa"));
    read(&mut client, "x", 9);
    client.run("SAVE");
    server.restart_with(ServerBuilder::without_module);
    assert_eq!(
        numbers(&server.client().run("XAUTOCLAIM s g y 0 0")[1]),
        [1, 2, 3]
    );
}

#[test]
fn the_order_holds_through_a_restart_and_a_failover() {
    let (mut server, mut client) = or_refused!(ruled_from(
        Files::AofOfCommands.on(Server::builder()),
        ORDERED,
        0
    ));
    let replica = server.replica();
    add_keyed(&mut client, 1, &("a".repeat(1000) + "bb"));
    client.atomically(["XREADGROUP GROUP g x STREAMS s >", "XACK s g 1001"]);
    replica.catch_up_with(&server);
    server.restart();
    replica.client().run("REPLICAOF NO ONE");
    for mut client in [server.client(), replica.client()] {
        add_keyed(&mut client, 1003, "ab");
        assert_eq!(await_delivery(&mut client, "y"), [1002]);
        client.run("XACK s g 1");
        assert_eq!(await_delivery(&mut client, "y"), [2]);
    }
}

#[test]
fn the_order_moves_with_its_slot() {
    const KEY: &str = "{b}s";
    let cluster = Cluster::start(Server::builder(), 0);
    let mut client = cluster.client_for(KEY);
    call!(client, "XGROUP", "CREATE", KEY, "g", 0, "MKSTREAM");
    if !set(&mut client, KEY, "RETRY 3600000 ORDERBY k") {
        return;
    }
    client.pipeline([1, 2, 3].map(|n| cmd!("XADD", KEY, n, "n", n, "k", "a")));
    let read = format!("XREADGROUP GROUP g x BLOCK 100 STREAMS {KEY} >");
    assert_eq!(delivered(&client.run(read.clone())), [1]);
    Migration::of(&cluster, KEY).key_by_key(|key| key == KEY);
    let mut client = cluster.nodes[1].client();
    call!(client, "XADD", KEY, 4, "n", 4, "k", "a");
    assert!(client.run(read.clone()).is_nil());
    call!(client, "XACK", KEY, "g", 1);
    assert_eq!(delivered(&client.run(read)), [2]);
}

#[test]
fn a_bad_rule_is_named_and_changes_nothing() {
    let (_server, mut client) = or_refused!(ordered("", ""));
    let record = client.run(GET);
    assert_eq!(
        (record["order-by"].text(), record["hold"].int()),
        ("k".into(), 10_000)
    );
    assert_refused(
        &mut client,
        "POLICY SET s g ORDERBY k | ERR | ORDERBY needs a RETRY
         POLICY SET s g RETRY 9 HOLD 5 | ERR | HOLD needs ORDERBY
         POLICY SET s g RETRY 9 ORDERBY | ERR | ORDERBY is incomplete
         POLICY SET s g RETRY 9 ORDERBY k HOLD 0 | ERR | HOLD
         TEMPLATE SET t * * RETRY 9 ORDERBY k HOLD 1000001 | ERR | HOLD",
    );
}

#[test]
fn poison_at_the_head_of_a_full_hold_does_not_stop_the_other_values() {
    for breaker in ["BREAKER 1 10", "BREAKER 5 10"] {
        let (_server, mut client) = or_refused!(ordered("", "aaabc"));
        set(
            &mut client,
            "s",
            &format!("RETRY 200 DLQ dlq MAXDELIVERIES 2 {breaker} ORDERBY k HOLD 2"),
        );
        let mut done = Vec::new();
        eventually("the good ones are done", || {
            for n in read(&mut client, "x", 9) {
                match n {
                    1 => client.run("STREAM.NACK s g x IDS 1 1"),
                    _ => call!(client, "XACK", "s", "g", n),
                };
                done.extend(Some(n).filter(|&n| n > 1));
            }
            done.len() == 4
        });
        assert_eq!(await_letters(&mut client, 1)[0].0, 1);
    }
}

#[test]
fn no_side_door_hands_out_an_entry_before_its_turn() {
    let (_server, mut client) = or_refused!(ordered("", "aaa"));
    read(&mut client, "x", 9);
    client.run("XACK s g 1");
    assert_eq!(read(&mut client, "x", 9), [2]);
    add_keyed(&mut client, 4, "a");
    assert_eq!(numbers(&client.run("XCLAIM s g y 0 1 3 4 FORCE")), NOTHING);
    client.fail("XCLAIM s g y 0 +3");
    client.fail("XREADGROUP GROUP g safestream:held STREAMS s 0");
    client.fail("STREAM.SAFEDEL s GROUP g CONSUMER safestream:held HANDOVER y");
    assert_eq!(holder(&mut client, 3), (HOLDING.into(), 0));
}

#[test]
fn a_transaction_that_reads_and_then_acknowledges_lets_the_next_go_at_once() {
    let (_server, mut client) = or_refused!(ordered("", &"a".repeat(20)));
    for n in 1..=20 {
        assert_eq!(read(&mut client, "x", 1), [n]);
        client.atomically([
            "XREADGROUP GROUP g x STREAMS s >".into(),
            cmd!("XACK", "s", "g", n),
        ]);
    }
}
