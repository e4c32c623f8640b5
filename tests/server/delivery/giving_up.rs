//! Dead letters and orphans under a `RETRY` rule.

use super::*;
use crate::support::checks::let_ticks_pass;

fn limited(attempts: i64) -> String {
    format!("{RETRY} DLQ dlq MAXDELIVERIES {attempts}")
}

#[test]
fn a_poison_message_is_dead_lettered_after_exactly_its_attempts_with_no_reader_there() {
    let (_server, mut client) = or_refused!(ruled(&limited(3), 1));
    for _ in 0..2 {
        assert_eq!(read(&mut client, "a", 10), [1]);
        expire(&mut client, &[1]);
    }
    assert_eq!(read(&mut client, "a", 10), [1]);
    let_ticks_pass(&mut client);
    assert_eq!(client.run("EXISTS dlq"), 0);
    expire(&mut client, &[1]);
    assert_eq!(
        await_letters(&mut client, 1),
        [letter(1, 3, "max-deliveries")]
    );
    assert_eq!(
        (
            client.pending("s", "g"),
            client.run(GET)["dead-lettered"].int()
        ),
        (0, 1)
    );
}

#[test]
fn an_idle_time_that_is_longer_than_the_lease_is_waited_for() {
    let (_server, mut client) =
        or_refused!(ruled(&format!("{} IDLE {}", limited(1), 2 * HOUR_MS), 1));
    read(&mut client, "a", 1);
    expire(&mut client, &[1]);
    let_ticks_pass(&mut client);
    assert_eq!(
        (read(&mut client, "b", 1).len(), client.pending("s", "g")),
        (0, 1)
    );
    set_idle(&mut client, &[1], 2 * HOUR_MS);
    await_letters(&mut client, 1);
}

#[test]
fn rereading_or_extending_cannot_keep_an_entry_that_is_past_its_limit() {
    let (_server, mut client) = or_refused!(ruled("RETRY 400 DLQ dlq MAXDELIVERIES 1", 1));
    client.atomically([
        "XREADGROUP GROUP g a STREAMS s >",
        "XREADGROUP GROUP g a STREAMS s 0",
    ]);
    eventually("it is dead-lettered although it is never idle", || {
        client.run("XREADGROUP GROUP g a STREAMS s 0");
        assert_ne!(client.run("STREAM.EXTEND s g a 1")[0], 1);
        client.run("XLEN dlq") == 1
    });
}

#[test]
fn a_due_orphan_is_never_delivered_and_is_dead_lettered_or_dropped() {
    for rules in [limited(5), RETRY.into()] {
        let (_server, mut client) = or_refused!(ruled(&rules, 3));
        read(&mut client, "a", 3);
        let age = |n| format!("XCLAIM s g a 0 {n} IDLE {HOUR_MS} JUSTID");
        let replies = client.atomically([
            &age(1),
            &age(2),
            "XDEL s 1 3",
            "XREADGROUP GROUP g b STREAMS s >",
        ]);
        assert_eq!(delivered(&replies[3]), [2]);
        eventually("the orphan has gone", || client.pending("s", "g") == 2);
        // The other orphan is still leased.
        assert_eq!(holder(&mut client, 3), ("a".into(), 1));
        if rules == RETRY {
            assert_eq!(
                [
                    client.run(GET)["orphans-dropped"].int(),
                    client.stat("orphans_dropped")
                ],
                [1, 1]
            );
        } else {
            assert_eq!(await_letters(&mut client, 1), [letter(1, 1, "orphan")]);
        }
    }
}

#[test]
fn a_released_entry_is_due_at_once_and_a_fatal_one_never() {
    let (_server, mut client) = or_refused!(ruled(RETRY, 2));
    read(&mut client, "a", 2);
    if client.has_xnack() {
        client.pipeline(["XNACK s g FAIL IDS 1 1", "XNACK s g FATAL IDS 1 2"]);
    } else {
        expire(&mut client, &[1]);
        call!(
            client,
            "XCLAIM",
            "s",
            "g",
            "a",
            0,
            2,
            "IDLE",
            HOUR_MS,
            "RETRYCOUNT",
            i64::MAX,
            "JUSTID"
        );
    }
    assert_eq!(read(&mut client, "b", 10), [1]);
    assert_eq!(client.pending("s", "g"), 2);
    set(&mut client, "s", &limited(5));
    assert_eq!(
        await_letters(&mut client, 1),
        [letter(2, i64::MAX, "fatal")]
    );
}

#[test]
fn a_queue_that_cannot_be_written_or_its_rate_holds_spent_entries_and_nothing_else() {
    let (server, mut client) = or_refused!(ruled(&format!("{} RATE 1", limited(2)), 50));
    read(&mut client, "a", 50);
    client.run("SET dlq text");
    call!(
        client,
        "XCLAIM",
        "s",
        "g",
        "a",
        0,
        Vec::from_iter(1..50),
        "IDLE",
        HOUR_MS,
        "RETRYCOUNT",
        2,
        "JUSTID"
    );
    expire(&mut client, &[50]);
    let await_held_up = |client: &mut Client, cause: &str| {
        eventually(cause, || {
            format!("{:?}", client.run(GET)["held-up"]).contains(cause)
        });
    };
    await_held_up(&mut client, "not a stream");
    assert_eq!(
        (read(&mut client, "b", 10), client.pending("s", "g")),
        (vec![50], 50)
    );
    client.run("DEL dlq");
    await_held_up(&mut client, "rate limit");
    server.wait_for_log("dead-letter-rate-limited db=0 key=s group=g rate=1");
    assert_eq!(read(&mut client, "b", 10), [0; 0]);
    set(&mut client, "s", &format!("{} RATE 1000", limited(2)));
    assert_eq!(await_letters(&mut client, 49).len(), 49);
    assert!(client.run(GET)["held-up"].is_nil());
}
