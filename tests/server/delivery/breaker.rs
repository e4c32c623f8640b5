//! `BREAKER`.

use super::*;
use crate::support::callers::{blocked_on, heard, listener, login};
use crate::support::checks::{assert_mentions, assert_refused, let_ticks_pass};
use crate::support::migration::Migration;
use crate::support::persistence::Files;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};
use testkit::Cluster;

/// It sends no probe during a test.
const SLOW: &str = "RETRY 3600000 DLQ dlq MAXDELIVERIES 2 BREAKER 3 3600000";
const QUICK: &str = "RETRY 3600000 DLQ dlq MAXDELIVERIES 2 BREAKER 3 20";
const NOTHING: [i64; 0] = [];

fn phase(client: &mut Client) -> String {
    client.run(GET)["breaker"].text()
}

fn nack(client: &mut Client, entries: &[i64]) {
    let answer = call!(
        client,
        "STREAM.NACK",
        "s",
        "g",
        "a",
        "IDS",
        entries.len(),
        entries
    );
    assert!(answer.items().iter().all(|done| *done == 1), "{answer:?}");
}

/// Entries 1 to 3 have failed once.
fn opened(rules: &str, entries: i64) -> Option<(Server, Client)> {
    let (server, mut client) = ruled(rules, entries)?;
    read(&mut client, "a", 3);
    nack(&mut client, &[1, 2, 3]);
    assert_eq!(phase(&mut client), "open");
    Some((server, client))
}

#[test]
fn leases_that_run_out_open_it_and_an_acknowledgement_closes_it() {
    let (server, mut client) = or_refused!(ruled(SLOW, 9));
    let mut events = listener(&server, EVENTS);
    read(&mut client, "a", 4);
    expire(&mut client, &[1, 2]);
    let_ticks_pass(&mut client);
    assert_eq!(phase(&mut client), "closed");
    expire(&mut client, &[3]);
    server.wait_for_log("breaker-open");
    assert_eq!(
        (phase(&mut client), read(&mut client, "b", 9)),
        ("open".into(), vec![])
    );
    assert!(
        client
            .run("XREADGROUP GROUP g b NOACK STREAMS s >")
            .is_nil()
    );
    let (mut reader, _) = blocked_on(&server, "XREADGROUP GROUP g b COUNT 1 BLOCK 0 STREAMS s >");

    // None of these settles an entry of the group.
    client.pipeline([
        "XACK s g 9",
        "SELECT 1",
        "XACK s g 4",
        "SELECT 0",
        "MULTI",
        "XACK s g 4",
        "DISCARD",
    ]);
    client.fail("XACK s g 4 bad");
    assert_eq!(phase(&mut client), "open");
    assert_eq!(client.run("XACK s g 4"), 1);
    assert_eq!(delivered(&reader.read()), [1]);
    assert_eq!(
        heard(&mut events),
        [
            "breaker-open db=0 key=s group=g failures=3",
            "breaker-closed db=0 key=s group=g"
        ]
        .map(|event| format!("{EVENTS} {event}"))
    );
    let_ticks_pass(&mut client);
    assert_eq!(
        (phase(&mut client), client.state_keys("notes").len()),
        ("closed".into(), 0)
    );
}

#[test]
fn only_first_attempts_that_fail_in_a_row_count() {
    let (_server, mut client) = or_refused!(ruled(
        "RETRY 3600000 DLQ dlq MAXDELIVERIES 9 BREAKER 3 3600000",
        20
    ));
    read(&mut client, "a", 20);
    nack(&mut client, &[1, 2]);
    client.run("XACK s g 3");
    nack(&mut client, &[4, 5]);
    client.pipeline([
        "STREAM.NACK s g a SILENT IDS 1 6",
        "STREAM.NACK s g a FATAL IDS 1 7",
    ]);
    assert_eq!(read(&mut client, "a", 4), [1, 2, 4, 5]);
    nack(&mut client, &[1, 2, 4, 5]);
    assert_eq!(phase(&mut client), "closed");

    // Poison among good messages runs out long after those were acknowledged.
    client.run("XACK s g 8 10 12 14 16");
    expire(&mut client, &[9, 11, 13, 15]);
    let_ticks_pass(&mut client);
    assert_eq!(phase(&mut client), "closed");
}

#[test]
fn a_native_release_is_a_failure_too() {
    let (server, mut client) = or_refused!(ruled(SLOW, 9));
    if client.has_xnack() {
        read(&mut client, "a", 3);
        client.run("XNACK s g FAIL IDS 3 1 2 3");
        server.wait_for_log("breaker-open");
    }
}

#[test]
fn probes_are_new_entries_and_then_the_others_in_turn_and_cost_no_attempt() {
    let (_server, mut client) = or_refused!(opened(QUICK, 5));
    for expected in [4, 5, 1, 2, 3, 4, 5, 1] {
        assert_eq!(await_delivery(&mut client, "a"), [expected]);
        assert_eq!(phase(&mut client), "probing");
        assert_eq!(holder(&mut client, expected).1, i64::from(expected <= 3));
        if expected == 2 {
            let_ticks_pass(&mut client);
            assert_eq!(read(&mut client, "b", 9), NOTHING);
            expire(&mut client, &[expected]);
        } else {
            nack(&mut client, &[expected]);
        }
    }
    add(&mut client, [6, 7]);
    assert_eq!(await_delivery(&mut client, "a"), [6]);
    client.run("XACK s g 6");
    assert_eq!(
        (phase(&mut client), client.run("XLEN dlq").int()),
        ("closed".into(), 0)
    );
}

#[test]
fn of_the_readers_that_wait_one_gets_each_probe_and_all_go_on_when_it_closes() {
    let (server, mut client) = or_refused!(opened(SLOW, 9));
    let wait = "XREADGROUP GROUP g a COUNT 1 BLOCK 0 STREAMS s >";
    let mut readers = [(); 4].map(|()| blocked_on(&server, wait).0);
    set(&mut client, "s", QUICK);
    assert_eq!(delivered(&readers[0].read()), [4]);
    nack(&mut client, &[4]);
    assert_eq!(delivered(&readers[1].read()), [5]);
    let_ticks_pass(&mut client);
    assert_eq!(client.stat("blocked_readers"), 2);
    client.run("XACK s g 5");
    readers[2..]
        .iter_mut()
        .for_each(|reader| assert_eq!(delivered(&reader.read()).len(), 1));
}

#[test]
fn while_it_is_open_no_attempt_is_used_and_a_last_one_is_given_back() {
    let (_server, mut client) = or_refused!(ruled(SLOW, 6));
    read(&mut client, "a", 6);
    client.pipeline([1, 2].map(|n| format!("XCLAIM s g a 0 {n} RETRYCOUNT 2 JUSTID")));
    nack(&mut client, &[3, 4, 5]);
    client.pipeline(["XAUTOCLAIM s g b 0 6", "XCLAIM s g a 0 6"]);
    assert_eq!(holder(&mut client, 6), ("a".into(), 1));
    expire(&mut client, &[1]);
    nack(&mut client, &[2]);
    eventually("both have one more", || {
        [1, 2].map(|n| holder(&mut client, n).1) == [1, 1]
    });

    assert_eq!(client.run("STREAM.POLICY RESUME s g")["breaker"], "closed");
    client.run("XACK s g 2 3 4 5");
    assert_eq!(await_delivery(&mut client, "a"), [1]);
    client.run("XACK s g 6");
    nack(&mut client, &[1]);
    assert_eq!(await_letters(&mut client, 1)[0].0, 1);
}

#[test]
fn it_is_the_one_finding_also_on_a_replica_and_nothing_is_advised_to_be_dropped() {
    let (server, mut client) =
        or_refused!(ruled("RETRY 3600000 BREAKER 3 3600000 MAXPENDING 200", 201));
    let replica = server.replica();
    let held = read(&mut client, "a", 200);
    set_idle(&mut client, &held, 2 * HOUR_MS);
    server.wait_for_log("breaker-open db=0 key=s group=g failures=3");
    for mut client in [server.client(), replica.client()] {
        eventually("it is the only finding", || {
            client.run("STREAM.PENDINGSTATS s g")["findings"].texts() == ["breaker-open"]
        });
        let report = client.run("STREAM.DOCTOR s").text();
        assert!(
            report.contains("[breaker-open]") && !report.contains("PURGE"),
            "{report}"
        );
    }
    assert_eq!(client.complete("STREAM.PURGE s g IDLE 1000")["affected"], 0);
}

#[test]
fn a_last_attempt_of_an_outage_is_given_back_although_it_runs_out_later() {
    let (_server, mut client) = or_refused!(ruled(QUICK, 9));
    read(&mut client, "a", 5);
    client.run("XCLAIM s g a 0 1 RETRYCOUNT 2 JUSTID");
    nack(&mut client, &[2, 3, 4]);
    let_ticks_pass(&mut client);
    client.run("XACK s g 5");
    expire(&mut client, &[1]);
    eventually("it has one more", || holder(&mut client, 1).1 == 1);
}

#[test]
fn a_schedule_that_is_quicker_than_the_breaker_gives_up_on_nothing_but_lone_poison() {
    let (_server, mut client) = or_refused!(ruled(
        "RETRY 3600000 DLQ dlq MAXDELIVERIES 1 BREAKER 3 3600000",
        1
    ));
    read(&mut client, "a", 1);
    nack(&mut client, &[1]);
    assert_eq!(await_letters(&mut client, 1)[0].0, 1);
    add(&mut client, 2..=9);
    read(&mut client, "a", 1);
    client.run("XACK s g 2");
    for number in 3..=5 {
        assert_eq!(read(&mut client, "a", 1), [number]);
        nack(&mut client, &[number]);
        let_ticks_pass(&mut client);
    }
    assert_eq!(
        (phase(&mut client), client.run("XLEN dlq").int()),
        ("open".into(), 1)
    );
}

#[test]
fn a_cap_that_is_full_of_failures_opens_it_and_cannot_keep_it_open() {
    let rules = "RETRY 3600000 DLQ dlq MAXDELIVERIES 2 BREAKER 50 20 MAXPENDING 3";
    let (_server, mut client) = or_refused!(opened(rules, 9));
    for expected in [1, 2, 3, 1, 4] {
        assert_eq!(await_delivery(&mut client, "a"), [expected]);
        nack(&mut client, &[expected]);
    }
    assert_eq!(await_delivery(&mut client, "a"), [2]);
}

#[test]
fn a_probe_keeps_the_order_of_a_cap_of_one() {
    let (_server, mut client) = or_refused!(ruled("RETRY 3600000 BREAKER 1 1 MAXPENDING 1", 9));
    for _ in 0..5 {
        assert_eq!(await_delivery(&mut client, "a"), [1]);
        nack(&mut client, &[1]);
    }
}

#[test]
fn a_probe_obeys_a_pause_and_a_throttle() {
    let (_server, mut client) = or_refused!(opened(&format!("{SLOW} THROTTLE 4 3600000"), 9));
    client.run("STREAM.POLICY PAUSE s g DELIVERY");
    set(&mut client, "s", &format!("{QUICK} THROTTLE 4 3600000"));
    let_ticks_pass(&mut client);
    assert_eq!(read(&mut client, "a", 9), NOTHING);
    client.run("STREAM.POLICY PAUSE s g");
    assert_eq!(await_delivery(&mut client, "a"), [4]);
    nack(&mut client, &[4]);
    let_ticks_pass(&mut client);
    assert_eq!(
        (read(&mut client, "a", 9), phase(&mut client)),
        (vec![], "open".into())
    );
}

#[test]
fn a_worker_without_the_stand_in_for_xack_still_closes_it() {
    let (server, mut client) = or_refused!(opened(SLOW, 9));
    let mut worker = login(&server, "worker", "~s +xack");
    assert_eq!(worker.run("XACK s g 1"), 1);
    assert_eq!(phase(&mut client), "closed");
}

#[test]
fn it_stays_open_through_a_restart_and_a_failover_also_under_a_template() {
    for setting in ["STREAM.POLICY SET s g", "STREAM.TEMPLATE SET t s g"] {
        let (mut server, mut client) = or_refused!(ruled_from(
            Files::AofOfCommands.on(Server::builder()),
            RETRY,
            9
        ));
        client.pipeline(["STREAM.POLICY DEL s g".into(), format!("{setting} {SLOW}")]);
        let replica = server.replica();
        read(&mut client, "a", 3);
        expire(&mut client, &[1, 2, 3]);
        server.wait_for_log("breaker-open");
        replica.catch_up_with(&server);
        server.restart();
        replica.client().run("REPLICAOF NO ONE");
        for mut client in [server.client(), replica.client()] {
            assert_eq!(read(&mut client, "b", 9), NOTHING);
            client.await_discovery();
            let_ticks_pass(&mut client);
            assert_eq!(phase(&mut client), "open");
            client.run("XACK s g 1");
            assert_eq!(read(&mut client, "b", 1), [4]);
            eventually("its notes and any mark have gone", || {
                client.state_keys("notes").len() + client.state_keys("policy").len()
                    == usize::from(setting.contains("POLICY"))
            });
        }
    }
}

#[test]
fn it_moves_with_its_slot() {
    const KEY: &str = "{b}s";
    let cluster = Cluster::start(Server::builder(), 0);
    let mut client = cluster.client_for(KEY);
    call!(client, "XGROUP", "CREATE", KEY, "g", 0, "MKSTREAM");
    if !set(
        &mut client,
        KEY,
        "RETRY 3600000 BREAKER 1 3600000 MAXBACKLOG 2",
    ) {
        return;
    }
    client.pipeline([1, 2].map(|n| cmd!("XADD", KEY, n, "n", n)));
    let read = format!("XREADGROUP GROUP g a COUNT 1 STREAMS {KEY} >");
    client.pipeline([read.clone(), format!("STREAM.NACK {KEY} g a IDS 1 1")]);
    Migration::of(&cluster, KEY).key_by_key(|key| key == KEY);
    let mut client = cluster.nodes[1].client();
    assert!(
        client
            .fail(cmd!("XADD", KEY, 3, "n", 3))
            .starts_with("BACKLOGFULL")
    );
    assert!(client.run(read).is_nil());
}

#[test]
fn an_outage_far_longer_than_the_schedule_dead_letters_only_the_poison() {
    const MESSAGES: i64 = 300;
    let is_poison = |number: i64| number % 25 == 10;
    let (server, mut client) = or_refused!(ruled(
        "RETRY 3600000 DLQ dlq MAXDELIVERIES 3 BREAKER 5 30",
        MESSAGES
    ));
    let (mut runs, mut outage) = (BTreeMap::new(), None);
    while runs.len() as i64 + client.run("XLEN dlq").int() < MESSAGES {
        for number in delivered(&client.run("XREADGROUP GROUP g a COUNT 10 BLOCK 20 STREAMS s >")) {
            let is_down = runs.len() >= 100
                && outage.get_or_insert_with(Instant::now).elapsed() < Duration::from_secs(1);
            if is_down || is_poison(number) {
                nack(&mut client, &[number]);
            } else {
                call!(client, "XACK", "s", "g", number);
                *runs.entry(number).or_insert(0) += 1;
            }
        }
    }
    assert!(runs.values().all(|&times| times == 1));
    let letters = await_letters(&mut client, 0);
    assert!(
        letters.iter().all(|(number, ..)| is_poison(*number as i64)),
        "{letters:?}"
    );
    assert_mentions(&server.log(), &["breaker-open", "breaker-closed"]);
}

#[test]
fn the_record_tells_how_long_the_schedule_lasts() {
    let (_server, mut client) = or_refused!(ruled(RETRY, 0));
    assert!(client.run(GET)["gives-up-after-ms"].is_nil() && client.run(GET)["breaker"].is_nil());
    for (rules, expected) in [
        (
            "RETRY 30000 BACKOFF 1000 600000 DLQ dlq MAXDELIVERIES 5",
            165_000,
        ),
        ("RETRY 10 DLQ dlq MAXDELIVERIES 2 IDLE 500", 510),
        ("RETRY 1 BACKOFF 1 2 DLQ dlq MAXDELIVERIES 101", 101 + 199),
        (
            "RETRY 9 BACKOFF 9 9 DLQ dlq MAXDELIVERIES 9223372036854775807",
            i64::MAX,
        ),
    ] {
        set(&mut client, "s", rules);
        assert_eq!(client.run(GET)["gives-up-after-ms"], expected, "{rules}");
    }
}

#[test]
fn a_bad_rule_for_outages_is_named_and_changes_nothing() {
    let (_server, mut client) = or_refused!(ruled(SLOW, 1));
    assert_refused(
        &mut client,
        "POLICY SET s g BREAKER 5 100 | ERR | BREAKER needs a RETRY
         POLICY SET s g RETRY 9 BREAKER 0 100 | ERR | BREAKER n
         POLICY SET s g RETRY 9 BREAKER 10001 100 | ERR | BREAKER n
         POLICY SET s g RETRY 9 BREAKER 5 10s | ERR | BREAKER cooldown-ms
         POLICY SET s g RETRY 9 BREAKER 5 | ERR | BREAKER is incomplete
         TEMPLATE SET t * * DISCONNECT 5 | ERR | DISCONNECT needs a RETRY
         POLICY SET s g RETRY 9 DISCONNECT -1 | ERR | DISCONNECT
         POLICY SET s g MAXBACKLOG 0 | ERR | MAXBACKLOG
         POLICY SET s g RECREATE RECREATE | ERR | RECREATE is given twice",
    );
}

#[test]
fn attempts_that_the_application_ends_itself_open_it_too() {
    for retake in [
        "XREADGROUP GROUP g a STREAMS s 0",
        "XAUTOCLAIM s g b 0 0",
        "XCLAIM s g b 0 1 2 3",
    ] {
        let (_server, mut client) = or_refused!(ruled(SLOW, 3));
        read(&mut client, "a", 3);
        client.run(retake);
        assert_eq!(phase(&mut client), "open", "{retake}");
    }
}

#[test]
fn a_worker_that_keeps_starting_with_its_own_entries_gets_as_far_as_a_probe() {
    let (_server, mut client) = or_refused!(ruled(QUICK, 4));
    read(&mut client, "a", 3);
    for expected in [&[1, 2, 3][..], &[]] {
        assert_eq!(
            delivered(&client.run("XREADGROUP GROUP g a STREAMS s 0")),
            expected
        );
    }
    assert_eq!(await_delivery(&mut client, "a"), [4]);
    assert_eq!(client.run("XLEN dlq"), 0);
}

#[test]
fn attempts_that_were_used_up_at_once_in_a_short_outage_are_followed_by_one_more() {
    let (_server, mut client) = or_refused!(ruled(SLOW, 2));
    for _ in 0..2 {
        for _ in 0..2 {
            let got = read(&mut client, "a", 1);
            nack(&mut client, &got);
        }
    }
    let_ticks_pass(&mut client);
    assert_eq!(client.run("XLEN dlq"), 0);
    add(&mut client, [3]);
    read(&mut client, "a", 1);
    client.run("XACK s g 3");
    let mut again = [(); 2].map(|()| await_delivery(&mut client, "a")[0]);
    again.sort_unstable();
    assert_eq!(again, [1, 2]);
    client.run("XACK s g 1");
    nack(&mut client, &[2]);
    assert_eq!(
        await_letters(&mut client, 1),
        [letter(2, 2, "max-deliveries")]
    );
}

/// Fails every delivery until the breaker is open.
fn fail_until_open(client: &mut Client) {
    eventually("it is open", || {
        read(client, "a", 20);
        phase(client) != "closed"
    });
    assert_eq!(client.run("XLEN dlq"), 0);
}

#[test]
fn no_limit_lets_an_outage_dead_letter_its_first_messages() {
    for (limit, entries) in [("THROTTLE 1 400", 20), ("MAXBACKLOG 2", 2)] {
        let rules = format!("RETRY 50 DLQ dlq MAXDELIVERIES 2 BREAKER 3 20 {limit}");
        let (_server, mut client) = or_refused!(ruled(&rules, entries));
        fail_until_open(&mut client);
    }
}

#[test]
fn an_outage_that_goes_on_after_one_success_opens_it_again_under_a_full_cap() {
    let rules = "RETRY 200 DLQ dlq MAXDELIVERIES 3 BREAKER 5 3600000 MAXPENDING 20";
    let (_server, mut client) = or_refused!(ruled(rules, 200));
    fail_until_open(&mut client);
    client.run("XACK s g 20");
    fail_until_open(&mut client);
}

#[test]
fn poison_that_fills_the_backlog_lets_a_good_message_in() {
    let (_server, mut client) = or_refused!(opened(&format!("{QUICK} MAXBACKLOG 3"), 3));
    assert!(client.fail("XADD s 4 n 4").starts_with("BACKLOGFULL"));
    for _ in 0..4 {
        let probe = await_delivery(&mut client, "a");
        nack(&mut client, &probe);
    }
    add(&mut client, [4]);
    assert!(client.fail("XADD s 5 n 5").starts_with("BACKLOGFULL"));
    assert_eq!(await_delivery(&mut client, "a"), [4]);
}

#[test]
fn successes_that_were_deleted_still_end_a_run() {
    let (_server, mut client) = or_refused!(ruled(SLOW, 7));
    read(&mut client, "a", 7);
    client.pipeline(["XACK s g 2 4 6", "XDEL s 2 4 6"]);
    expire(&mut client, &[1, 3, 5, 7]);
    let_ticks_pass(&mut client);
    assert_eq!(phase(&mut client), "closed");
}

#[test]
fn a_killed_worker_does_not_make_the_others_sit_out_a_cooldown() {
    let (server, mut client) = or_refused!(ruled(&format!("{SLOW} DISCONNECT 0"), 5));
    read(&mut server.client(), "killed", 5);
    let probe = await_delivery(&mut client, "a");
    call!(client, "XACK", "s", "g", &probe[..]);
    assert_eq!(phase(&mut client), "closed");
}

#[test]
fn a_group_that_is_made_again_starts_closed() {
    let (_server, mut client) = or_refused!(opened(SLOW, 3));
    client.pipeline(["XGROUP DESTROY s g", "XGROUP CREATE s g 0"]);
    assert_eq!(read(&mut client, "a", 9), [1, 2, 3]);
}

#[test]
fn an_entry_is_given_up_on_although_no_reader_comes_for_those_after_it() {
    let (_server, mut client) =
        or_refused!(ruled("RETRY 200 DLQ dlq MAXDELIVERIES 2 BREAKER 3 10", 5));
    read(&mut client, "a", 1);
    client.run("XCLAIM s g a 0 1 RETRYCOUNT 2 JUSTID");
    assert_eq!(await_letters(&mut client, 1)[0].0, 1);
}
