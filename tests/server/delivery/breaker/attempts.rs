//! An outage uses up no message's attempts, and poison is still given up on.

use super::*;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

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
fn an_entry_is_given_up_on_although_no_reader_comes_for_those_after_it() {
    let (_server, mut client) =
        or_refused!(ruled("RETRY 200 DLQ dlq MAXDELIVERIES 2 BREAKER 3 10", 5));
    read(&mut client, "a", 1);
    client.run("XCLAIM s g a 0 1 RETRYCOUNT 2 JUSTID");
    assert_eq!(await_letters(&mut client, 1)[0].0, 1);
}
