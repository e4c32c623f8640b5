//! `MAXPENDING` and pauses.

use super::*;
use crate::support::callers::blocked_on;
use crate::support::checks::let_ticks_pass;

const WAIT: &str = "XREADGROUP GROUP g waiting BLOCK 0 STREAMS s >";

#[test]
fn a_full_cap_holds_back_new_entries_but_not_due_ones_or_noack_reads() {
    let (_server, mut client) = or_refused!(ruled(&format!("{RETRY} MAXPENDING 3"), 10));
    assert_eq!(read(&mut client, "a", 2), [1, 2]);
    let twice = client.run("XREADGROUP GROUP g a STREAMS s s > >");
    assert_eq!((twice.items().len(), delivered(&twice)), (1, vec![3]));
    assert_eq!(read(&mut client, "a", 5), [0; 0]);
    expire(&mut client, &[2]);
    assert_eq!(read(&mut client, "b", 5), [2]);
    assert_eq!(
        delivered(&client.run("XREADGROUP GROUP g a NOACK COUNT 2 STREAMS s >")),
        [4, 5]
    );
    client.run("XACK s g 1 3");
    assert_eq!(read(&mut client, "a", 5), [6, 7]);
}

#[test]
fn entries_that_become_pending_in_other_ways_count_at_once() {
    let (_server, mut client) = or_refused!(ruled("MAXPENDING 3", 10));
    let replies = client.pipeline([
        "XREADGROUP GROUP g a COUNT 1 STREAMS s >",
        "XCLAIM s g a 0 9 10 FORCE",
        "XREADGROUP GROUP g a COUNT 1 STREAMS s >",
    ]);
    assert!(replies[2].is_nil());
}

#[test]
fn a_read_with_claim_gets_its_idle_entries_and_stays_under_the_cap() {
    let (_server, mut client) = or_refused!(ruled("MAXPENDING 2", 10));
    read(&mut client, "a", 2);
    expire(&mut client, &[2]);
    let reply = client.ask("XREADGROUP GROUP g b CLAIM 600000 STREAMS s >");
    match reply.error() {
        Some(error) => assert!(
            error.contains("syntax") && !client.is_at_least(8, 4),
            "{error}"
        ),
        None => assert_eq!(delivered(&reply), [2]),
    }
    assert_eq!(client.pending("s", "g"), 2);
}

#[test]
fn a_blocked_reader_wakes_for_every_way_of_making_room() {
    let (server, mut client) = or_refused!(ruled("MAXPENDING 1", 10));
    read(&mut client, "waiting", 1);
    let ways: [&[&str]; 6] = [
        &["XACK s g 1"],
        &["MULTI", "XACK s g 2", "EXEC"],
        &["STREAM.DLQ ADD s dlq g why 3"],
        &["STREAM.PURGE s g ALL"],
        &["XGROUP DELCONSUMER s g waiting"],
        &["STREAM.POLICY SET s g MAXPENDING 2"],
    ];
    for (next, commands) in (2..).zip(ways) {
        let (mut reader, _) = blocked_on(&server, WAIT);
        commands.iter().for_each(|command| _ = client.run(command));
        assert_eq!(delivered(&reader.read()), [next]);
    }
    let (mut reader, _) = blocked_on(&server, WAIT);
    client.run("STREAM.POLICY DEL s g");
    assert_eq!(delivered(&reader.read()), [8, 9, 10]);
}

#[test]
fn a_cap_that_is_removed_while_full_no_longer_keeps_new_entries_from_a_blocked_reader() {
    let (server, mut client) = or_refused!(ruled(&format!("{RETRY} MAXPENDING 1"), 1));
    assert_eq!(read(&mut client, "a", 1), [1]);
    set(&mut client, "s", RETRY);
    let (mut reader, _) = blocked_on(&server, WAIT);
    add(&mut client, [2]);
    assert_eq!(delivered(&reader.read()), [2]);
}

#[test]
fn a_reader_that_waits_for_room_causes_no_reads_meanwhile() {
    let (server, mut client) = or_refused!(ruled("MAXPENDING 1", 2));
    read(&mut client, "a", 1);
    let _reader = blocked_on(&server, "XREADGROUP GROUP g b BLOCK 0 STREAMS s >");
    let reads = |client: &mut Client| {
        client
            .info("commandstats")
            .part("cmdstat_xreadgroup", "calls")
    };
    let before = reads(&mut client);
    // Longer than the rescan's rest.
    client.run("XREAD BLOCK 1500 STREAMS nothing $");
    assert_eq!(reads(&mut client), before);
}

#[test]
fn with_a_cap_of_one_blocked_readers_get_the_entries_in_order_and_one_at_a_time() {
    let (server, mut client) = or_refused!(ruled("MAXPENDING 1", 0));
    let mut readers: Vec<_> = (0..4).map(|_| blocked_on(&server, WAIT).0).collect();
    add(&mut client, 1..=4);
    for (number, reader) in (1..).zip(&mut readers) {
        assert_eq!(delivered(&reader.read()), [number]);
        assert_eq!(client.pending("s", "g"), 1);
        call!(client, "XACK", "s", "g", number);
    }
}

#[test]
fn a_pause_stops_redeliveries_and_dead_letters_and_outlasts_setting_the_policy_again() {
    let rules = format!("{RETRY} DLQ dlq MAXDELIVERIES 3 TRIM");
    let (_server, mut client) = or_refused!(ruled(&rules, 4));
    read(&mut client, "a", 3);
    assert_eq!(client.run("STREAM.POLICY PAUSE s g")["paused"], 1);
    client.pipeline(["XACK s g 1", "XCLAIM s g a 0 2 RETRYCOUNT 3 JUSTID"]);
    expire(&mut client, &[2, 3]);
    set(&mut client, "s", &rules);
    let_ticks_pass(&mut client);
    assert_eq!(read(&mut client, "b", 10), [4]);
    assert_eq!(
        [client.run("XLEN s").int(), client.pending("s", "g")],
        [4, 3]
    );

    assert_eq!(client.run("STREAM.POLICY RESUME s g")["paused"], 0);
    assert_eq!(read(&mut client, "b", 10), [3]);
    assert_eq!(holder(&mut client, 3), ("b".into(), 2));
    assert_eq!(
        await_letters(&mut client, 1),
        [letter(2, 3, "max-deliveries")]
    );
}

#[test]
fn with_delivery_paused_readers_simply_wait() {
    let server = Server::start();
    let mut client = server.client();
    client.pipeline([
        "XGROUP CREATE s g 0 MKSTREAM",
        "STREAM.POLICY SET s g ALERT 5",
    ]);
    if !client.is_at_least(7, 0) {
        assert!(
            client
                .fail("STREAM.POLICY PAUSE s g DELIVERY")
                .contains("Redis 7.0")
        );
        return assert_eq!(client.run("STREAM.POLICY PAUSE s g")["paused"], 1);
    }
    assert_eq!(
        client.run("STREAM.POLICY PAUSE s g DELIVERY")["delivery-paused"],
        1
    );
    let (mut reader, _) = blocked_on(&server, WAIT);
    add(&mut client, 1..=2);
    assert!(
        client
            .run("XREADGROUP GROUP g a NOACK BLOCK 20 STREAMS s >")
            .is_nil()
    );
    assert_eq!(client.pending("s", "g"), 0);
    client.run("STREAM.POLICY RESUME s g");
    assert_eq!(delivered(&reader.read()), [1, 2]);
}
