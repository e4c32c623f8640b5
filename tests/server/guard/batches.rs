//! A worker's read of a dangerous backlog gets a batch.

use super::*;
use crate::support::callers::{Route, blocked_on};

fn unread(count: i64) -> Stream {
    entries(count).group(Group::new("g"))
}

fn batch(reply: &Reply) -> i64 {
    if reply.is_nil() {
        0
    } else {
        reply[0][1].items().len() as i64
    }
}

#[test]
fn every_entry_comes_once_in_batches_whatever_the_mode_refuses() {
    for mode in ["protect", "refuse"] {
        let (_server, mut client) = settled(guard_with_limit(mode, 0));
        for options in ["", " BLOCK 1", " COUNT 0", " count 999999 NOACK"] {
            client.run("FLUSHALL ASYNC");
            unread(PENDING).restore(&mut client, "s");
            let read = || batch(&client.run(format!("XREADGROUP GROUP g c{options} STREAMS s >")));
            let batches: Vec<_> = std::iter::repeat_with(read)
                .take_while(|&count| count > 0)
                .collect();
            assert!(
                batches.iter().all(|&count| count <= THRESHOLD),
                "{batches:?}"
            );
            assert_eq!(batches.iter().sum::<i64>(), PENDING);
        }
        assert!(matches!(interventions(&mut client), [(1..), 0, 0]));
    }
}

#[test]
fn in_transactions_scripts_rereads_and_blocking_xreads() {
    let (_server, mut client) = settled(guard_with_limit("protect", 0));
    entries(PENDING)
        .group(Group::new("g"))
        .group(backlog("old", PENDING))
        .restore(&mut client, "s");
    let read = "XREADGROUP GROUP g c STREAMS s >";
    let mut reads = vec![
        (Route::Multi, read),
        (Route::Script, "XREADGROUP GROUP g c COUNT 9999 STREAMS s >"),
        (Route::Direct, "XREADGROUP GROUP old alice STREAMS s 0"),
        (Route::Direct, "XREAD BLOCK 0 STREAMS s 0"),
    ];
    reads.extend(client.is_at_least(7, 0).then_some((Route::Script, read)));
    for (route, command) in reads {
        let count = batch(&route.run(&mut client, command));
        assert!(
            (THRESHOLD / 2..=THRESHOLD).contains(&count),
            "{command}: {count}"
        );
    }
    // On Redis 6.2 this must at least leave the server whole.
    Route::Script.run(&mut client, read);
}

#[test]
fn a_harmless_read_of_a_long_stream_is_whole_and_warn_cuts_none() {
    let (_server, mut client) = settled(guard_with_limit("protect", 0));
    entries(PENDING)
        .group(Group::new("g").last_delivered(crate::support::queue::id(PENDING - 400)))
        .restore(&mut client, "s");
    assert_eq!(batch(&client.run("XREADGROUP GROUP g c STREAMS s >")), 400);

    let (_server, mut client) = settled(guard_with_limit("warn", 0));
    unread(PENDING).restore(&mut client, "s");
    assert_eq!(
        batch(&client.run("XREADGROUP GROUP g c STREAMS s >")),
        PENDING
    );
    assert_eq!(interventions(&mut client), [0, 0, 1]);
}

#[test]
fn large_entries_make_a_smaller_batch() {
    let (_server, mut client) = settled(guard_with_limit("protect", 0));
    client.run("XGROUP CREATE s g 0 MKSTREAM");
    client.pipeline((0..100).map(|_| cmd!("XADD", "s", "*", "n", vec![b'x'; 50_000])));
    assert!((5..=11).contains(&batch(
        &client.run("XREADGROUP GROUP g c COUNT 100 STREAMS s >")
    )));
}

#[test]
fn a_blocked_reader_that_a_new_position_floods() {
    let (server, mut client) = settled(guard_with_limit("protect", 0));
    unread(PENDING).restore(&mut client, "s");
    client.run("XGROUP SETID s g $");
    let (mut reader, _) = blocked_on(&server, "XREADGROUP GROUP g c BLOCK 0 STREAMS s >");
    client.pipeline(["XGROUP SETID s g 0", "XADD s * n 1"]);
    assert!((1..=THRESHOLD).contains(&batch(&reader.read())));
}

#[test]
fn a_rule_keeps_its_own_default_and_bounds_a_huge_count() {
    let (_server, mut client) = settled(guard_with_limit("protect", 0));
    if client.is_at_least(7, 0) {
        unread(PENDING).restore(&mut client, "s");
        client.run("STREAM.POLICY SET s g RETRY 3600000");
        assert_eq!(batch(&client.run("XREADGROUP GROUP g c STREAMS s >")), 100);
        assert!((101..=THRESHOLD).contains(&batch(
            &client.run("XREADGROUP GROUP g c COUNT 9999 STREAMS s >")
        )));
        client.run("STREAM.POLICY SET s g MAXPENDING 99999");
        assert!(
            (101..=THRESHOLD).contains(&batch(&client.run("XREADGROUP GROUP g c STREAMS s >")))
        );
    }
}

#[test]
fn a_read_under_the_limit_is_whole_unless_it_ends_a_backlog_that_was_over_it() {
    let (_server, mut client) = settled(guard_with_limit("protect", 8));
    for (backlog, largest) in [(PENDING, PENDING), (SIZE, THRESHOLD)] {
        client.run("FLUSHALL ASYNC");
        unread(backlog).restore(&mut client, "s");
        let read = || batch(&client.run("XREADGROUP GROUP g c STREAMS s >"));
        let batches = std::iter::repeat_with(read).take_while(|&count| count > 0);
        assert!((largest / 2..=largest).contains(&batches.max().expect("a batch")));
    }
}
