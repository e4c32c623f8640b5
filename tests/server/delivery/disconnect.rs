//! `DISCONNECT`.

use super::*;
use crate::support::callers::blocked_on;

const SHORT: &str = "RETRY 3600000 DISCONNECT 20";
/// Long enough for a test to get a command in.
const LONG: &str = "RETRY 3600000 DISCONNECT 1500";

#[track_caller]
fn assert_stays_leased(client: &mut Client, wait_ms: u64) {
    assert!(
        client
            .run(format!(
                "XREADGROUP GROUP g other BLOCK {wait_ms} STREAMS s >"
            ))
            .is_nil()
    );
}

#[test]
fn a_dead_workers_entries_come_back_however_many_and_a_slow_ones_do_not() {
    let (server, mut client) = or_refused!(ruled(SHORT, 1001));
    let (mut slow, mut doomed) = (server.client(), server.client());
    read(&mut slow, "slow", 1);
    read(&mut doomed, "doomed", 1000);
    let (mut reader, _) = blocked_on(&server, "XREADGROUP GROUP g b COUNT 1 BLOCK 0 STREAMS s >");
    drop(doomed);
    assert_eq!(delivered(&reader.read()), [2]);
    assert_eq!(holder(&mut client, 2), ("b".into(), 2));
    eventually("the rest have come back", || {
        read(&mut client, "c", 1000);
        client.run(GET)["redelivered"] == 1000
    });
    assert_stays_leased(&mut client, 200);
    assert_eq!(holder(&mut client, 1), ("slow".into(), 1));
    server.wait_for_log("consumer-disconnected db=0 key=s group=g consumer=doomed");
    assert_eq!(client.stat("consumers_disconnected"), 1);
}

#[test]
fn it_is_a_failed_attempt_with_its_backoff_and_its_dead_letter() {
    let (server, mut client) = or_refused!(ruled(&format!("{SHORT} DLQ dlq MAXDELIVERIES 1"), 2));
    read(&mut server.client(), "a", 1);
    assert_eq!(await_letters(&mut client, 1)[0].0, 1);
    set(
        &mut client,
        "s",
        "RETRY 3600000 BACKOFF 3600000 3600000 DISCONNECT 0 BREAKER 1 3600000",
    );
    read(&mut server.client(), "a", 1);
    server.wait_for_log("breaker-open");
    assert_eq!(client.run("STREAM.PENDINGSTATS s g")["delayed"], 1);
}

#[test]
fn a_consumer_lives_while_any_of_its_connections_does() {
    let (server, mut client) = or_refused!(ruled(SHORT, 1));
    let (mut first, mut second) = (server.client(), server.client());
    read(&mut first, "a", 1);
    read(&mut second, "a", 1);
    drop(first);
    assert_stays_leased(&mut client, 200);
    drop(second);
    assert_eq!(await_delivery(&mut client, "b"), [1]);
}

#[test]
fn any_sign_of_life_on_another_connection_keeps_its_leases_until_that_closes() {
    let (server, mut client) = or_refused!(ruled(LONG, 0));
    let signs = [
        "XACK s g 1",
        "STREAM.EXTEND s g w1 3",
        "XCLAIM s g w2 0 5",
        "XREADGROUP GROUP g w3 STREAMS s 9",
    ];
    let mut others = Vec::new();
    for (number, sign) in (0..).zip(signs) {
        add(&mut client, [2 * number + 1, 2 * number + 2]);
        let mut reader = server.client();
        for _ in 0..2 {
            read(&mut reader, &format!("w{number}"), 1);
        }
        let id = reader.run("CLIENT ID").int();
        let mut other = server.client();
        other.pipeline([format!("CLIENT KILL ID {id}"), sign.into()]);
        others.push(other);
    }
    assert_stays_leased(&mut client, 1800);
    drop(others);
    eventually("all come back", || {
        read(&mut client, "b", 9);
        client.run(GET)["redelivered"] == 7
    });
}

#[test]
fn a_name_that_comes_back_too_late_keeps_only_what_it_reads_then() {
    let (server, mut client) = or_refused!(ruled(SHORT, 1));
    read(&mut server.client(), "a", 1);
    server.wait_for_log("consumer-disconnected");
    assert_eq!(await_delivery(&mut client, "a"), [1]);
    assert_stays_leased(&mut server.client(), 200);
}

#[test]
fn a_pause_holds_it_back_and_the_lease_after_a_takeover_does_not() {
    let (server, mut client) = or_refused!(ruled(SHORT, 1));
    client.pipeline(["DEBUG RELOAD", "STREAM.POLICY PAUSE s g"]);
    read(&mut server.client(), "a", 1);
    assert_stays_leased(&mut client, 200);
    client.run("STREAM.POLICY RESUME s g");
    assert_eq!(await_delivery(&mut client, "b"), [1]);
}

#[test]
fn without_the_rule_or_a_known_connection_the_lease_runs_its_time() {
    let (server, mut client) = or_refused!(ruled(RETRY, 2));
    read(&mut server.client(), "a", 1);
    set(&mut client, "s", SHORT);
    (server.client())
        .run("EVAL return(redis.call('XREADGROUP','GROUP','g','b','STREAMS',KEYS[1],'>')) 1 s");
    assert_stays_leased(&mut client, 200);
}
