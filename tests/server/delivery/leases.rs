//! What a plain reader gets under a `RETRY` rule.

use super::*;
use crate::support::callers::Route;
use crate::support::checks::{assert_mentions, everything, let_ticks_pass};
use crate::support::queue::{failing, serving};

#[test]
fn a_dead_workers_entries_go_to_the_next_reader_whatever_the_guard_does() {
    for guard in ["guard protect", "guard off"] {
        let (_server, mut client) = or_refused!(ruled_from(
            Server::builder().module_args(guard),
            "RETRY 50",
            3
        ));
        assert_eq!(read(&mut client, "dead", 10), [1, 2, 3]);
        let again = client.run("XREADGROUP GROUP g alive BLOCK 0 STREAMS s >");
        assert_eq!(again[0][1][0][1].texts(), ["n", "1"]);
        assert_eq!(holder(&mut client, 1), ("alive".into(), 2));
        assert_eq!(
            client.run(GET)["redelivered"],
            delivered(&again).len() as i64
        );
    }
}

#[test]
fn due_entries_come_first_in_both_protocols_and_by_every_route() {
    let (server, mut client) = or_refused!(ruled(RETRY, 2));
    read(&mut client, "a", 2);
    for (new, route) in (3..).zip(Route::ALL) {
        add(&mut client, [new]);
        expire(&mut client, &[2]);
        assert_eq!(
            delivered(&route.run(&mut client, "XREADGROUP GROUP g b STREAMS s >")),
            [2, new]
        );
    }
    expire(&mut client, &[1]);
    let reply = server
        .client()
        .resp3()
        .run("XREADGROUP GROUP g b STREAMS s >");
    assert!(
        matches!(reply, Reply::Map(_)) && numbers(&reply["s"]) == [1],
        "{reply:?}"
    );
    assert_eq!(holder(&mut client, 2), ("b".into(), 4));
}

#[test]
fn a_read_gets_at_most_its_count_and_due_entries_take_half_while_new_ones_wait() {
    let (_server, mut client) = or_refused!(ruled(RETRY, 106));
    assert_eq!(
        delivered(&client.run("XREADGROUP GROUP g a STREAMS s >")).len(),
        100
    );
    expire(&mut client, &Vec::from_iter(1..=12));
    assert_eq!(read(&mut client, "b", 5), [1, 2, 101, 102, 103]);
    let singly: Vec<_> = (0..4).flat_map(|_| read(&mut client, "b", 1)).collect();
    assert_eq!(singly, [104, 3, 105, 4]);
    assert_eq!(read(&mut client, "b", 6), [5, 6, 7, 8, 9, 106]);
    assert_eq!(read(&mut client, "b", 6), [10, 11, 12]);
}

#[test]
fn reads_with_noack_with_claim_or_from_an_id_get_no_due_entries() {
    let (_server, mut client) = or_refused!(ruled(RETRY, 2));
    read(&mut client, "a", 1);
    expire(&mut client, &[1]);
    assert_eq!(
        delivered(&client.run("XREADGROUP GROUP g b NOACK STREAMS s >")),
        [2]
    );
    assert_eq!(
        delivered(&client.run("XREADGROUP GROUP g b STREAMS s 0")),
        [0; 0]
    );
    let claiming = client.ask("XREADGROUP GROUP g b CLAIM 999999999 STREAMS s >");
    assert!(claiming.is_nil() || !client.is_at_least(8, 4));
    assert_eq!(holder(&mut client, 1), ("a".into(), 1));
}

#[test]
fn an_acknowledgement_renews_the_later_entries_of_its_reply_and_not_those_passed_over() {
    let (_server, mut client) = or_refused!(ruled(RETRY, 6));
    read(&mut client, "a", 4);
    read(&mut client, "a", 2);
    expire(&mut client, &[1, 2, 3, 4, 5, 6]);
    client.run("XACK s g 2");
    assert_eq!(read(&mut client, "b", 10), [1, 5, 6]);
    // An idle time that is set afterwards counts, and a redelivered batch is renewed as well.
    expire(&mut client, &[4, 5, 6]);
    client.run("XACK s g 1");
    assert_eq!(read(&mut client, "c", 10), [4]);
}

#[test]
fn renewal_reaches_across_the_streams_of_a_reply_and_through_a_very_long_one() {
    let (_server, mut client) = or_refused!(ruled(RETRY, 3000));
    client.pipeline(["XGROUP CREATE plain g 0 MKSTREAM", "XADD plain 7 n 7"]);
    client.run("XREADGROUP GROUP g a COUNT 5000 STREAMS plain s > >");
    expire(&mut client, &[1, 2999]);
    client.run("XACK plain g 7");
    // One read looks at only a few pages of so long a list, and leaves the rest to the ticks.
    let_ticks_pass(&mut client);
    assert_eq!(read(&mut client, "b", 10), [0; 0]);

    add(&mut client, 3001..=6000);
    read(&mut client, "a", 5000);
    expire(&mut client, &[3001, 4501, 6000]);
    client.run("XACK s g 4500");
    assert_eq!(await_delivery(&mut client, "b"), [3001]);
    let_ticks_pass(&mut client);
    assert_eq!(read(&mut client, "b", 10), [0; 0]);
}

#[test]
fn the_last_attempt_is_delivered_alone_also_among_several_streams() {
    let (_server, mut client) = or_refused!(ruled(&format!("{RETRY} DLQ dlq MAXDELIVERIES 2"), 4));
    client.pipeline(["XGROUP CREATE plain g 0 MKSTREAM", "XADD plain 7 n 7"]);
    read(&mut client, "a", 2);
    expire(&mut client, &[1, 2]);
    let mut next = || {
        let reply = client.run("XREADGROUP GROUP g b STREAMS plain s > >");
        reply
            .items()
            .iter()
            .flat_map(|stream| numbers(&stream[1]))
            .collect::<Vec<_>>()
    };
    assert_eq!([next(), next(), next()], [vec![1], vec![2], vec![7, 3, 4]]);

    set(
        &mut client,
        "s",
        &format!("{RETRY} DLQ dlq MAXDELIVERIES 1"),
    );
    add(&mut client, 5..=6);
    assert_eq!(read(&mut client, "b", 10), [5]);
}

#[test]
fn the_backoff_follows_the_lease_and_doubles() {
    let (_server, mut client) = or_refused!(ruled(
        &format!("{RETRY} BACKOFF {HOUR_MS} {}", 3 * HOUR_MS),
        1
    ));
    read(&mut client, "a", 1);
    for hours in [1, 2, 3, 3] {
        set_idle(&mut client, &[1], (1 + hours) * HOUR_MS - 100_000);
        assert_eq!(read(&mut client, "a", 1), [0; 0], "{hours}");
        set_idle(&mut client, &[1], HOUR_MS + hours * HOUR_MS * 11 / 10);
        assert_eq!(read(&mut client, "a", 1), [1], "{hours}");
    }
}

#[test]
fn a_backlog_is_counted_and_then_replayed_or_left_alone() {
    // Two thirds have been idle for two hours or more, and counting them takes many slices.
    let (_server, mut client) = serving(&failing(30_000));
    if !set(&mut client, "s", "MAXPENDING 99999") {
        return;
    }
    let (command, before) = (
        "STREAM.POLICY SET s g RETRY 7000000",
        everything(&mut client),
    );
    assert_mentions(
        &client.fail(command),
        &["20,000 entries", "BACKLOG REPLAY", "BACKLOG SKIP"],
    );
    assert_mentions(
        &Route::Multi.fail(&mut client, command),
        &["at least", "BACKLOG"],
    );
    assert!(everything(&mut client) == before);
    client.pipeline([
        "STREAM.POLICY SET s g RETRY 99999999",
        "STREAM.POLICY DEL s g",
    ]);

    client.run(format!("{command} BACKLOG SKIP DLQ dlq MAXDELIVERIES 9"));
    let_ticks_pass(&mut client);
    assert_eq!(read(&mut client, "b", 10), [0; 0]);
    // Setting it again, as every deployment may, keeps the same backlog.
    let until = client.run(format!("{command} BACKLOG SKIP"))["backlog-until-ms"].clone();
    assert_eq!(client.run(command)["backlog-until-ms"], until);
    client.run(format!("{command} BACKLOG REPLAY"));
    let reply = client.run("XREADGROUP GROUP g b COUNT 4 BLOCK 0 STREAMS s >");
    assert_eq!(delivered(&reply), [1, 2, 4, 5]);
}

#[test]
fn a_group_with_no_rule_is_not_touched_and_removing_the_rule_strands_nothing() {
    let (_server, mut client) = or_refused!(ruled(RETRY, 150));
    client.pipeline(["XGROUP CREATE s other 0", "CONFIG RESETSTAT"]);
    assert_eq!(
        delivered(&client.run("XREADGROUP GROUP other a STREAMS s >")).len(),
        150
    );
    assert!(!client.info("commandstats").0.contains("stream.guard"));

    read(&mut client, "a", 2);
    client.pipeline([
        "STREAM.NACK s g a DELAY 999999 REASON why IDS 1 1",
        "STREAM.POLICY DEL s g",
        "CONFIG RESETSTAT",
    ]);
    assert_eq!(client.state_keys(""), [""; 0]);
    assert_eq!(numbers(&client.run("XAUTOCLAIM s g b 0 0")[1]), [1, 2]);
    assert_eq!(
        delivered(&client.run("XREADGROUP GROUP g a STREAMS s >")).len(),
        148
    );
    assert!(!client.info("commandstats").0.contains("stream.guard"));
}

#[test]
fn a_rule_applies_in_its_own_database_only_and_follows_a_swap() {
    let (_server, mut client) = or_refused!(ruled("MAXPENDING 1", 150));
    client.pipeline(["SELECT 1", "XGROUP CREATE s g 0 MKSTREAM"]);
    add(&mut client, 1..=150);
    assert_eq!(read(&mut client, "a", 140).len(), 140);
    let replies = client.pipeline([
        "SWAPDB 0 1",
        "XREADGROUP GROUP g a STREAMS s >",
        "SELECT 0",
        "XREADGROUP GROUP g a STREAMS s >",
    ]);
    assert_eq!(
        [1, 3].map(|place| delivered(&replies[place]).len()),
        [1, 10]
    );
}

#[test]
fn changes_that_no_command_announces_are_found_and_a_group_being_deleted_gets_nothing() {
    let (_server, mut client) = or_refused!(ruled(RETRY, 5000));
    read(&mut client, "a", 5000);
    client.pipeline(["MULTI", "XCLAIM s g a 0 7 IDLE 3600000 JUSTID"]);
    std::thread::sleep(std::time::Duration::from_millis(50));
    client.run("EXEC");
    assert_eq!(
        delivered(&client.run("XREADGROUP GROUP g b BLOCK 0 STREAMS s >")),
        [7]
    );

    expire(&mut client, &[5000]);
    client.run("CONFIG SET safestream.slice-us 50");
    client.start_paused("STREAM.SAFEDEL s GROUP g");
    assert_eq!(read(&mut client, "b", 10), [0; 0]);
}

#[test]
fn in_a_transaction_or_a_script_a_read_without_count_takes_everything() {
    for rules in [RETRY.into(), format!("{RETRY} DLQ dlq MAXDELIVERIES 1")] {
        for route in Route::UNABLE_TO_WAIT {
            let (_server, mut client) = or_refused!(ruled(&rules, 250));
            let reply = route.run(&mut client, "XREADGROUP GROUP g a STREAMS s >");
            assert_eq!(delivered(&reply), Vec::from_iter(1..=250), "{rules}");
        }
    }
}
