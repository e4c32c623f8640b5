//! Rules and readers when a whole database is swapped, flushed or reloaded.

use super::*;
use crate::support::callers::blocked_on;
use crate::support::checks::let_ticks_pass;

const WAIT: &str = "XREADGROUP GROUP g b BLOCK 0 STREAMS s >";
/// More than the module frees at the moment of an event.
const MANY: usize = 1000;

fn gauge(client: &mut Client, name: &str) -> i64 {
    client.info("safestream").int(&format!("safestream_{name}"))
}

#[test]
fn a_blocked_reader_gets_the_rules_and_the_retries_of_the_data_that_is_swapped_in() {
    let (server, mut client) = or_refused!(ruled("MAXPENDING 1", 3));
    read(&mut client, "a", 1);
    let (mut reader, _) = blocked_on(&server, WAIT);
    client.pipeline(["SELECT 1", "XGROUP CREATE s g 0 MKSTREAM"]);
    set(&mut client, "s", &format!("{RETRY} THROTTLE 3 3600000"));
    add(&mut client, 7..=8);
    read(&mut client, "a", 2);

    client.pipeline(["SWAPDB 0 1", "SELECT 0"]);
    let_ticks_pass(&mut client);
    assert_eq!(gauge(&mut client, "blocked_readers"), 1);
    expire(&mut client, &[7]);
    assert_eq!(delivered(&reader.read()), [7]);

    // The throttle's count has come along, and the cap has gone with its own data.
    add(&mut client, [9]);
    assert!(read(&mut client, "a", 5).is_empty());
    client.run("SELECT 1");
    assert!(read(&mut client, "a", 5).is_empty());
    client.run("XACK s g 1");
    assert_eq!(read(&mut client, "a", 5), [2]);
}

#[test]
fn flushed_rules_stop_at_once_and_their_freeing_spares_new_ones_of_the_same_names() {
    let (_server, mut client) = or_refused!(ruled("MAXPENDING 1", 0));
    let each = |form: &str| Vec::from_iter((0..MANY).map(|n| form.replace('#', &n.to_string())));
    let fill = [
        each("XGROUP CREATE s# g 0 MKSTREAM"),
        each("XADD s# 1 n 1"),
        each("XADD s# 2 n 2"),
        each("XADD s# 3 n 3"),
    ]
    .concat();
    client.pipeline([&fill[..], &each("STREAM.POLICY SET s# g MAXPENDING 1")].concat());
    let flushed = client.atomically(["FLUSHDB", "INFO safestream"]);
    assert!(flushed[1].text().contains("safestream_policies:0\r"));

    let mut capped = each("STREAM.POLICY SET s# g MAXPENDING 2");
    capped.truncate(MANY / 2);
    client.pipeline([fill, capped].concat());
    let_ticks_pass(&mut client);
    let replies = client.pipeline(each("XREADGROUP GROUP g a STREAMS s# >"));
    let counts = Vec::from_iter(replies.iter().map(|reply| delivered(reply).len()));
    assert_eq!(counts, [[2; MANY / 2], [3; MANY / 2]].concat());
    assert_eq!(gauge(&mut client, "policies"), MANY as i64 / 2);

    let before = gauge(&mut client, "memory_bytes");
    client.run("FLUSHALL");
    eventually("a KiB for each policy is freed", || {
        gauge(&mut client, "memory_bytes") < before - 1024 * MANY as i64 / 2
    });
}

#[test]
fn a_blocked_reader_follows_the_template_of_a_group_that_no_command_has_read_yet() {
    let fill = [
        "XGROUP CREATE s g 0 MKSTREAM",
        "STREAM.TEMPLATE SET t s * MAXPENDING 1",
        "XADD s 1 n 1",
        "XADD s 2 n 2",
    ];
    for (before, after) in [
        ("FLUSHALL", &["PING"][..]),
        ("SELECT 1", &["SWAPDB 0 1", "SELECT 0"]),
    ] {
        let (server, mut client) = or_refused!(ruled("MAXPENDING 5", 0));
        let (mut reader, _) = blocked_on(&server, WAIT);
        client.atomically([&[before], &fill[..], after].concat());
        assert_eq!(delivered(&reader.read()), [1], "{before}");
    }
}

#[test]
fn a_flushed_group_is_no_longer_held_up_however_many_others_there_are() {
    let (_server, mut client) = or_refused!(ruled(RETRY, 0));
    for (db, groups) in [(0, 3 * MANY), (1, 20)] {
        client.run(format!("SELECT {db}"));
        client.pipeline((0..groups).flat_map(|number| {
            let key = format!("{db}:{number}");
            [
                format!("XGROUP CREATE {key} g 0 MKSTREAM"),
                format!("STREAM.POLICY SET {key} g {RETRY}"),
            ]
        }));
    }
    for number in 0..20 {
        client.fail(format!(
            "XREADGROUP GROUP g a NEWOPTION STREAMS 1:{number} >"
        ));
    }
    assert_eq!(gauge(&mut client, "policies_held_up"), 20);
    client.run("FLUSHDB");
    assert_eq!(gauge(&mut client, "policies_held_up"), 0);
}
