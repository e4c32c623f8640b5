//! What an open breaker lets out, and to whom.

use super::*;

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
fn a_killed_worker_does_not_make_the_others_sit_out_a_cooldown() {
    let (server, mut client) = or_refused!(ruled(&format!("{SLOW} DISCONNECT 0"), 5));
    read(&mut server.client(), "killed", 5);
    let probe = await_delivery(&mut client, "a");
    call!(client, "XACK", "s", "g", &probe[..]);
    assert_eq!(phase(&mut client), "closed");
}
