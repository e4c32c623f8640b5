//! `STREAM.PURGE`.

use testkit::{Client, Id, call, cmd};

use crate::support::checks::let_the_clock_move;
use crate::support::jobs::JobControl;
use crate::support::queue::{SIZE, UNREAD, id, pending_numbers, queue, serving};

#[test]
fn each_filter_drops_exactly_what_it_matches() {
    type Matches = fn(i64) -> bool;
    fn is_orphan(n: i64) -> bool {
        n < 300 || n == 777
    }
    let filters: [(&str, Matches); 14] = [
        ("ALL", |_| true),
        ("CONSUMER alice", |n| n % 2 == 1),
        ("CONSUMER nobody", |_| false),
        ("IDLE 5400000", |n| n % 3 > 0),
        ("IDLE 9223372036854775807", |_| false),
        ("MINDELIVERIES 4", |n| n % 5 >= 3),
        ("ORPHANS", is_orphan),
        ("RANGE 10 20", |n| (10..=20).contains(&n)),
        ("RANGE (10-0 (20-0", |n| (11..20).contains(&n)),
        ("RANGE - 5-0", |n| n <= 5),
        ("RANGE 1990-1 +", |n| n > 1990),
        ("RANGE 20 10", |_| false),
        ("RANGE 5000 +", |_| false),
        (
            "orphans Range 100 + idle 5400000 consumer alice mindeliveries 2",
            |n| is_orphan(n) && n >= 100 && n % 3 > 0 && n % 2 == 1 && n % 5 > 0,
        ),
    ];
    let (_server, mut client) = serving(&queue(2000));
    client.pipeline(["XTRIM s MINID 300", "XDEL s 777", "RENAME s original"]);
    for (filter, matches) in filters {
        client.run("COPY original s REPLACE");
        let mut expected = client.snapshot("s").expect("the stream");
        let pending = &mut expected.groups[0].pending;
        pending.retain(|row| !matches(row.id.ms as i64));
        let dropped = 2000 - pending.len() as i64;
        for options in ["DRYRUN", ""] {
            let ended = client.complete(format!("STREAM.PURGE s g {filter} {options}"));
            assert_eq!(ended["affected"], dropped, "{filter} {options}");
        }
        assert!(client.snapshot("s") == Some(expected), "{filter}");
    }
}

#[test]
fn a_bare_time_in_a_range_covers_its_whole_millisecond() {
    let (_server, mut client) = serving(&queue(4));
    client.pipeline(["XADD s 50-0 a 1", "XADD s 50-9 a 1", "XADD s 51-0 a 1"]);
    client.run("XREADGROUP GROUP g bob STREAMS s >");
    let ended = client.complete("STREAM.PURGE s g RANGE 50 50");
    assert_eq!(ended["affected"], 2);
}

#[test]
fn entries_first_delivered_after_the_command_are_never_touched() {
    let (_server, mut client) = serving(&queue(SIZE));
    call!(client, "XACK", "s", "g", id(SIZE - 5));
    let job = client.start_paused("STREAM.PURGE s g ALL");
    let_the_clock_move();
    client.run("XREADGROUP GROUP g bob STREAMS s >");
    call!(client, "XGROUP", "SETID", "s", "g", id(SIZE - 6));
    client.run("XREADGROUP GROUP g bob COUNT 1 STREAMS s >");

    client.finish(&job);
    let kept = [SIZE - 5].into_iter().chain(SIZE + 1..=SIZE + UNREAD);
    assert_eq!(pending_numbers(&mut client), kept.collect::<Vec<_>>());
}

#[test]
fn the_largest_id_ends_the_walk() {
    let (_server, mut client) = serving(&queue(4));
    call!(client, "XADD", "s", Id::MAX, "a", 1);
    client.run("XREADGROUP GROUP g bob STREAMS s >");
    client.complete("STREAM.PURGE s g ALL");
    assert_eq!(client.pending("s", "g"), 0);
}

/// Releases entries 1 to 1000 where the server can, and says how many it released.
fn release(client: &mut Client) -> i64 {
    if !client.has_xnack() {
        return 0;
    }
    let ids: Vec<_> = (1..=1000).map(id).collect();
    call!(client, "XNACK", "s", "g", "FAIL", "IDS", 1000, ids).int()
}

#[test]
fn released_entries_match_every_idle_time_and_no_consumer() {
    let (_server, mut client) = serving(&queue(2000));
    let released = release(&mut client);
    call!(client, "XCLAIM", "s", "g", "", 0, id(2000));
    let nameless = client.complete(cmd!("STREAM.PURGE", "s", "g", "CONSUMER", ""));
    assert_eq!(nameless["affected"], 1);
    let idle = client.complete("STREAM.PURGE s g IDLE 999999999999");
    assert_eq!(idle["affected"], released);
    assert_eq!(client.pending("s", "g"), 1999 - released);
}

#[test]
fn released_entries_are_drained_like_any_other() {
    for (command, affected) in [
        ("STREAM.PURGE s g ALL", 2000),
        ("STREAM.SAFEDEL s GROUP g", 2000),
        ("STREAM.SAFEDEL s", 2004),
    ] {
        let (_server, mut client) = serving(&queue(2000));
        release(&mut client);
        assert_eq!(client.complete(command)["affected"], affected);
    }
}
