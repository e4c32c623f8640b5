//! `BREAKER`: what opens and closes it.

mod attempts;
mod durability;
mod probes;

use super::*;
use crate::support::callers::{blocked_on, heard, listener, login};
use crate::support::checks::{assert_mentions, assert_refused, let_ticks_pass};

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
fn a_worker_without_the_stand_in_for_xack_still_closes_it() {
    let (server, mut client) = or_refused!(opened(SLOW, 9));
    let mut worker = login(&server, "worker", "~s +xack");
    assert_eq!(worker.run("XACK s g 1"), 1);
    assert_eq!(phase(&mut client), "closed");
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
fn successes_that_were_deleted_still_end_a_run() {
    let (_server, mut client) = or_refused!(ruled(SLOW, 7));
    read(&mut client, "a", 7);
    client.pipeline(["XACK s g 2 4 6", "XDEL s 2 4 6"]);
    expire(&mut client, &[1, 3, 5, 7]);
    let_ticks_pass(&mut client);
    assert_eq!(phase(&mut client), "closed");
}

#[test]
fn a_group_that_is_made_again_starts_closed() {
    let (_server, mut client) = or_refused!(opened(SLOW, 3));
    client.pipeline(["XGROUP DESTROY s g", "XGROUP CREATE s g 0"]);
    assert_eq!(read(&mut client, "a", 9), [1, 2, 3]);
}
