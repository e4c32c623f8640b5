//! Where a rebuild cannot be faithful and bounded, the work is paced, or `REAP` refuses.

use testkit::fixture::Entry;
use testkit::{call, cmd};

use super::traffic::kept_state;
use super::*;
use crate::support::checks::{assert_mentions, everything, let_the_clock_move};
use crate::support::memory::used_memory;
use crate::support::queue::{id, serving_from};

/// `hinder` is given a server with [`bloated`], and answers whether it can set its obstacle there.
#[track_caller]
fn assert_hindered(setup: ServerBuilder, cause: &str, hinder: impl Fn(&mut Client) -> bool) {
    let (_server, mut client) = serving_from(setup, &bloated(20));
    if !hinder(&mut client) {
        return;
    }
    let entries = client.run("XRANGE s - +");
    assert_mentions(
        &client.complete(format!("{PURGE} DRYRUN"))["paced-because"].text(),
        &[cause],
    );
    for command in [PURGE, DELETE] {
        let job = client.complete(command);
        assert_eq!(job["method"], "paced");
        assert_mentions(&job["paced-because"].text(), &[cause]);
        if command == PURGE {
            assert_eq!(client.pending("s", "g"), 0);
            let before = everything(&mut client);
            assert_mentions(&client.fail(REAP), &["cannot be rebuilt", cause]);
            assert!(everything(&mut client) == before);
        }
    }
    assert!(!client.group_names("s").contains(&"g".into()));
    assert_eq!(client.run("XRANGE s - +"), entries);
    assert_eq!(client.run("DBSIZE"), 1);
}

#[test]
fn another_group_with_too_much() {
    assert_hindered(Server::builder(), "consumers (5,00", |client| {
        let create = |n| cmd!("XGROUP", "CREATECONSUMER", "s", "other", n);
        client.pipeline((0..5000).map(create));
        true
    });
    assert_hindered(Server::builder(), "names", |client| {
        call!(
            client,
            "XGROUP",
            "CREATECONSUMER",
            "s",
            "other",
            vec![b'c'; 4 << 20]
        );
        true
    });
}

#[test]
fn an_entry_that_is_too_large_or_too_wide() {
    assert_hindered(Server::builder(), "is too large to copy", |client| {
        call!(client, "XADD", "s", "*", "n", vec![b'x'; 4 << 20])
            .error()
            .is_none()
    });
    assert_hindered(Server::builder(), "is too large to copy", |client| {
        call!(client, "XADD", "s", "*", vec!["f"; 100_000])
            .error()
            .is_none()
    });
}

#[test]
fn a_time_to_live_that_runs_out_within_the_script() {
    let (_server, mut client) = serving_from(Server::builder(), &crowded(20));
    let script = "redis.call('PEXPIRE', 's', 20)
        local function now() local time = redis.call('TIME') return time[1] * 1000 + time[2] / 1000 end
        local began, rounds = now(), 0
        repeat rounds = rounds + 1 until now() > began + 30 or rounds > 100000
        redis.pcall('STREAM.REAP', 's', 'g', 'LAZYFREE')
        return redis.call('XLEN', 's')";
    assert_eq!(call!(client, "EVAL", script, 1, "s"), 20);
}

#[test]
fn producers_that_use_idmp() {
    assert_hindered(Server::builder(), "IDMP", |client| {
        client.has_command("XCFGSET")
            && client.run("XADD s IDMP producer 1 * n 1").error().is_none()
    });
}

#[test]
fn a_pending_id_beyond_the_last() {
    assert_hindered(Server::builder(), "beyond", |client| {
        client.pipeline(["XTRIM s MAXLEN 0", "XSETID s 2-0"]);
        true
    });
}

#[test]
fn an_orphan_whose_deletion_the_stream_has_not_recorded_hinders_only_a_copy_in_slices() {
    let (_server, mut client) = serving_from(slicing(), &entries(1));
    for length in [2, LONG] {
        let gapped = Stream::new().entries(length as u64, |index| {
            Entry::new(id(1 + 2 * index as i64), [("n", "1")])
        });
        gapped
            .group(backlog("g", SIZE))
            .group(backlog("other", 4))
            .replace(&mut client, "s");
        let before = kept_state(&mut client, "s");
        let job = client.complete(DELETE);
        match before.get("max-deleted-entry-id") {
            Some(_) if length == LONG => {
                assert_mentions(&job["paced-because"].text(), &["max-deleted-entry-id"])
            }
            _ => assert_rebuilt(&job),
        }
        let after = kept_state(&mut client, "s");
        assert!(after["entries"] == before["entries"] && after["groups"][0] == before["groups"][1]);
        assert_eq!(
            after.get("max-deleted-entry-id"),
            before.get("max-deleted-entry-id")
        );
    }
}

#[test]
fn a_renamed_command() {
    let setup = Server::builder().config("rename-command XSETID \"\"");
    assert_hindered(setup, "XSETID", |_| true);
}

#[test]
fn the_streams_own_idmp_settings_are_no_obstacle() {
    let (_server, mut client) = serving_from(Server::builder(), &bloated(20));
    if client.has_command("XCFGSET") {
        client.run("XCFGSET s IDMP-DURATION 777 IDMP-MAXSIZE 5");
    }
    let settings = |client: &mut Client| {
        let info = client.run("XINFO STREAM s");
        ["idmp-duration", "idmp-maxsize"].map(|field| info.get(field).cloned())
    };
    let before = settings(&mut client);
    assert_rebuilt(&client.run(DELETE));
    assert_eq!(settings(&mut client), before);
}

#[test]
fn more_entries_than_are_worth_copying() {
    let (_server, mut client) = serving_from(Server::builder(), &bloated(SIZE));
    let job = client.complete(DELETE);
    assert_eq!(
        (job["method"].text().as_str(), job["affected"].int()),
        ("paced", SIZE)
    );
    assert_mentions(
        &job["paced-because"].text(),
        &["10,000 entries would take longer"],
    );
}

#[test]
fn a_copy_never_makes_the_server_evict() {
    let setup = slicing().config("maxmemory-policy allkeys-random");
    let (_server, mut client) = serving_from(setup, &crowded(LONG));
    // The estimate goes by the oldest entries and the newest, so it misses these.
    client.pipeline((0..100).map(|_| cmd!("XADD", "s", "*", "n", vec![b'x'; 100_000])));
    client.run("XADD s * n 1");
    for (spare, command) in [(500_000, DELETE), (500_000, REAP), (5_000_000, REAP)] {
        let limit = used_memory(&mut client) + spare;
        call!(client, "CONFIG", "SET", "maxmemory", limit);
        let answer = client.ask(format!("{command} WAIT"));
        let error = answer
            .error()
            .map_or_else(|| answer["error"].text(), String::from);
        assert_mentions(&error, &["room under maxmemory"]);
        assert_eq!(answer.error().is_some(), spare == 500_000);
    }
    assert_eq!(client.run("DBSIZE"), 1);
    assert_eq!(client.info("stats").int("evicted_keys"), 0);
}

/// What spoils a copy that is under way, and the cause that the job then gives.
type Spoiler = (fn(&mut Client), &'static str);
const SPOILERS: [Spoiler; 5] = [
    (
        |client| {
            let copy = client.state_keys("copy");
            call!(client, "EXPIRE", copy, 9999);
        },
        "evicted or changed",
    ),
    (
        |client| {
            let copy = client.state_keys("copy");
            call!(client, "DEL", copy);
        },
        "evicted or changed",
    ),
    (
        // Entry 1 is copied by now, and the stream gets another of that ID.
        |client| {
            client.pipeline([
                "XTRIM s MAXLEN 0",
                "XSETID s 0-1",
                "XADD s 1-0 another one",
                "XSETID s 99999-0",
            ]);
        },
        "XSETID",
    ),
    (
        |client| drop(client.run("XREADGROUP GROUP other carol STREAMS s >")),
        "too many to copy",
    ),
    (
        |client| drop(client.run("CONFIG SET maxmemory 1")),
        "maxmemory",
    ),
];

#[test]
fn a_spoiled_copy_is_discarded_and_the_job_is_paced_or_fails() {
    for (spoil, cause) in SPOILERS {
        for (stream, command) in [
            (bloated(LONG), DELETE),
            (crowded(LONG), DELETE),
            (crowded(LONG), REAP),
        ] {
            let (_server, mut client) = serving_from(slicing(), &stream);
            let is_paced = client.pending("s", "g") > 0;
            let position = client.run("XINFO GROUPS s")[0]["last-delivered-id"].clone();
            let job = start_copying(&mut client, command);
            spoil(&mut client);
            let before = kept_state(&mut client, "s");
            let ended = client.outcome(&job);
            assert_eq!(
                ended["state"],
                if is_paced { "done" } else { "failed" },
                "{cause}"
            );
            assert_mentions(
                &ended[if is_paced { "paced-because" } else { "error" }].text(),
                &[cause],
            );
            let after = kept_state(&mut client, "s");
            assert!(after["entries"] == before["entries"]);
            assert!(after["groups"].items().last() == before["groups"].items().last());
            assert!(is_paced || after["groups"][0]["last-delivered-id"] == position);
            assert_eq!(client.run("DBSIZE"), 1);
        }
    }
}

#[test]
fn a_purge_spares_what_a_rewound_group_reads_during_the_copy() {
    for is_rewound_before in [false, true] {
        let (_server, mut client) = serving_from(slicing(), &bloated(LONG));
        let rewind = |client: &mut Client| client.run(format!("XGROUP SETID s g {}", LONG - 1));
        is_rewound_before.then(|| rewind(&mut client));
        let job = client.start_paused(PURGE);
        rewind(&mut client);
        let_the_clock_move();
        client.run("XREADGROUP GROUP g carol STREAMS s >");
        assert_eq!(client.finish(&job)["method"], "paced");
        assert_eq!(client.run("XPENDING s g")[1].id(), id(LONG));
    }
}

#[test]
fn producers_that_outpace_the_copy_end_it() {
    let (_server, mut client) = serving_from(slicing(), &crowded(LONG));
    let job = start_copying(&mut client, REAP);
    client.pipeline((0..3 * SIZE).map(|_| "XADD s * n 1"));
    assert_mentions(
        &client.outcome(&job)["error"].text(),
        &["faster than they are copied"],
    );
    assert_eq!(client.run("XLEN s"), LONG + 3 * SIZE);
    assert_eq!(client.run("DBSIZE"), 1);
}
