//! `STREAM.TRIM`.

use testkit::fixture::{Entry, Group, Stream};
use testkit::{Client, Id, Server, call, now_ms};

use crate::support::jobs::JobControl;
use crate::support::queue::{HOUR_MS, SIZE, UNREAD, backlog, consumed, entries, id, serving};

const LONG: i64 = 100_000;

fn first(client: &mut Client) -> Id {
    client.run("XRANGE s - + COUNT 1")[0][0].id()
}

#[test]
fn it_stops_at_the_first_entry_that_any_group_has_not_read_or_acknowledged() {
    let stream = consumed(900).group(Group::new("slow").last_delivered(id(500)));
    let (_server, mut client) = serving(&stream);
    let trim = |client: &mut Client, removed: i64, holder: &str| {
        for options in ["DRYRUN", ""] {
            let ended = client.complete(format!("STREAM.TRIM s {options}"));
            assert_eq!(ended["affected"], removed);
            assert_eq!(ended["blocked-by"], holder);
        }
        first(client)
    };
    client.run("XCLAIM s g bob 0 250 FORCE");
    assert_eq!(trim(&mut client, 249, "g"), id(250));
    assert_eq!(trim(&mut client, 0, "g"), id(250));
    client.run("XACK s g 250");
    assert_eq!(trim(&mut client, 251, "slow"), id(501));
    client.run("XGROUP CREATE s unstarted 0");
    client.run("XGROUP DESTROY s slow");
    assert_eq!(trim(&mut client, 0, "unstarted"), id(501));
}

#[test]
fn a_stream_with_no_groups_loses_nothing() {
    let (_server, mut client) = serving(&entries(500));
    let ended = client.complete("STREAM.TRIM s");
    assert_eq!(ended["affected"], 0);
    assert!(ended["blocked-by"].is_nil());
    assert_eq!(client.run("XLEN s"), 500);
    assert!(client.run("STREAM.TRIM none").is_nil());
}

#[test]
fn a_stream_that_is_wholly_consumed_is_emptied_and_keeps_its_key_and_groups() {
    let (_server, mut client) = serving(&consumed(500));
    client.run("XGROUP SETID s g $");
    let ended = client.complete("STREAM.TRIM s");
    assert_eq!(ended["affected"], 500 + UNREAD);
    assert!(ended["blocked-by"].is_nil());
    assert_eq!(client.run("XLEN s"), 0);
    assert_eq!(client.group_names("s"), ["g"]);
    assert_eq!(client.complete("STREAM.TRIM s")["affected"], 0);
}

#[test]
fn an_old_orphan_holds_nothing_and_a_released_entry_holds_its_place() {
    let (_server, mut client) = serving(&consumed(500));
    client.pipeline(["XCLAIM s g bob 0 1 400 FORCE", "XTRIM s MINID 10"]);
    if client.has_xnack() {
        assert_eq!(client.run("XNACK s g FAIL IDS 1 400"), 1);
    }
    client.complete("STREAM.TRIM s");
    assert_eq!(first(&mut client), id(400));
    assert_eq!(client.pending("s", "g"), 2);
}

#[test]
fn a_group_created_or_rewound_or_a_claim_made_meanwhile_holds_its_entries() {
    for (change, holder) in [
        ("XGROUP CREATE s late 90000", "late"),
        ("XGROUP SETID s g 90000", "g"),
        ("XCLAIM s g bob 0 90001 FORCE", "g"),
    ] {
        let (_server, mut client) = serving(&consumed(LONG));
        let job = client.start_paused("STREAM.TRIM s");
        client.run(change);
        assert_eq!(client.finish(&job)["blocked-by"], holder);
        assert_eq!(first(&mut client), id(90_001), "{change}");
    }
}

#[test]
fn a_group_that_is_being_deleted_holds_entries_from_its_saved_position() {
    let doomed = backlog("doomed", SIZE).last_delivered(id(SIZE + 100));
    let (_server, mut client) = serving(&consumed(2 * SIZE).group(doomed));
    let deletion = client.start_paused("STREAM.SAFEDEL s GROUP doomed");
    let pending: Vec<_> = (1..=SIZE).map(id).collect();
    call!(client, "XACK", "s", "doomed", pending);

    assert_eq!(client.complete("STREAM.TRIM s")["blocked-by"], "doomed");
    client.job("CANCEL", &deletion);
    assert_eq!(first(&mut client), id(SIZE + 101));
}

/// Up to Redis 6.2.6, `XTRIM MINID` would take all four.
#[test]
fn entries_weeks_apart_are_trimmed_exactly() {
    let server = Server::start();
    let mut client = server.client();
    let now = now_ms();
    let ids = [now - 30 * 24 * HOUR_MS, now - 3, now - 2, now - 1];
    client.run("XGROUP CREATE s g 0 MKSTREAM");
    client.pipeline(ids.map(|ms| format!("XADD s {ms} n 1")));
    client.run("XREADGROUP GROUP g w COUNT 2 STREAMS s >");
    call!(client, "XACK", "s", "g", ids[0]);
    assert_eq!(client.complete("STREAM.TRIM s")["affected"], 1);
    assert_eq!(client.run("XLEN s"), 3);
}

/// `XTRIM MINID` would leave a node with no entries, and Redis 8.8 refuses to load one.
#[test]
fn a_trim_up_to_a_deleted_entry_leaves_a_file_that_loads() {
    let (_server, mut client) = serving(&entries(3).group(Group::new("g").last_delivered(id(3))));
    client.run("XDEL s 3");
    assert_eq!(client.complete("STREAM.TRIM s")["affected"], 2);
    assert_eq!(client.run("XINFO STREAM s")["radix-tree-keys"], 0);
    client.run("DEBUG RELOAD");
}

#[test]
fn bounds_remove_only_what_is_beyond_them_and_finished() {
    let now = now_ms();
    // Entry n is 100 - n hours old, less a half.
    let aged_id = move |n: u64| Id::new(now + HOUR_MS / 2 - (100 - n) * HOUR_MS, 0);
    let aged = Stream::new().entries(100, move |n| Entry::new(aged_id(n), [("n", "1")]));
    let read_60 = aged
        .clone()
        .group(Group::new("g").last_delivered(aged_id(59)));
    let (_server, mut client) = serving(&aged);
    let hours = |hours: u64| format!("MAXAGE {}", hours * HOUR_MS);
    for (stream, bounds, left, is_blocked) in [
        (&aged, String::new(), 100, false),
        (&aged, "MAXLEN 30".into(), 30, false),
        (&aged, "MAXLEN 0".into(), 0, false),
        (&aged, hours(20), 20, false),
        (&aged, format!("MAXLEN 30 {}", hours(20)), 20, false),
        (&aged, format!("MAXLEN 10 {}", hours(20)), 10, false),
        (&aged, format!("MAXLEN 500 MAXAGE {}", i64::MAX), 100, false),
        (&read_60, "MAXLEN 70".into(), 70, false),
        (&read_60, "MAXLEN 10".into(), 40, true),
        (&read_60, hours(1), 40, true),
    ] {
        stream.replace(&mut client, "s");
        for dry_run in ["DRYRUN", ""] {
            let record = client.complete(format!("STREAM.TRIM s {bounds} {dry_run}"));
            assert_eq!(
                (record["affected"].int(), record["blocked-by"] == "g"),
                (100 - left, is_blocked),
                "{bounds}"
            );
        }
        assert_eq!(client.run("XLEN s"), left, "{bounds}");
    }
}
