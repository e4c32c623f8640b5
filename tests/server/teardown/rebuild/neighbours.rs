//! What clients, policies and other jobs notice of a rebuild.

use testkit::{call, eventually};

use super::*;
use crate::support::callers::{blocked_on, heard, listener};
use crate::support::checks::{assert_mentions, everything};
use crate::support::memory::{await_lazyfree, lazyfreed};
use crate::support::queue::{HOUR_MS, numbers, serving, serving_from};

#[test]
fn the_old_stream_is_freed_in_the_background_on_a_plain_replica_too_and_little_is_replicated() {
    let server = Server::start();
    let (replica, mut client) = (server.plain_replica(), server.client());
    bloated(20)
        .group(Group::new("a-first-and-empty"))
        .restore(&mut client, "s");
    let before = everything(&mut client);
    assert_rebuilt(&client.run(format!("{DELETE} DRYRUN")));
    assert!(everything(&mut client) == before);

    let offset = |client: &mut Client| client.info("replication").int("master_repl_offset");
    let sent = offset(&mut client);
    let job = client.run(DELETE);
    assert_rebuilt(&job);
    assert_eq!(
        ["total", "affected"].map(|field| job[field].int()),
        [SIZE; 2]
    );
    assert!(offset(&mut client) - sent < SIZE);
    replica.catch_up_with(&server);
    for mut client in [client, replica.client()] {
        await_lazyfree(&mut client);
        assert_eq!(lazyfreed(&mut client), 1);
    }
}

#[test]
fn orphans_after_the_last_entry_stay_pending_wherever_a_page_of_the_copy_ends() {
    let (_server, mut client) = serving_from(slicing(), &entries(1));
    for length in 1024..1024 + 33 {
        bloated(length).replace(&mut client, "s");
        client.run(format!("XCLAIM s other carol 0 {length} FORCE JUSTID"));
        client.run(format!("XDEL s {length}"));
        assert_rebuilt(&client.complete(DELETE));
        assert_eq!(client.pending("s", "other"), 5);
    }
}

#[test]
fn every_job_tells_its_method() {
    let (_server, mut client) = serving(&entries(1));
    for (command, method) in [
        ("STREAM.SAFEDEL s", "paced"),
        ("STREAM.SAFEDEL s LAZYFREE", "lazyfree"),
        ("STREAM.SAFEDEL s GROUP g", "paced"),
        ("STREAM.PURGE s g ALL", "paced"),
        (PURGE, "rebuild"),
        ("STREAM.TRIM s", "paced"),
    ] {
        bloated(20).replace(&mut client, "s");
        let job = client.complete(command);
        assert!(
            job["method"] == method && job["paced-because"].is_nil(),
            "{job:?}"
        );
        assert!(
            job.names().ends_with(
                &[
                    "skipped-because",
                    "method",
                    "paced-because",
                    "warning",
                    "scheduled"
                ]
                .map(String::from)
            )
        );
    }
}

#[test]
fn lazyfree_finishes_a_paced_job_that_is_under_way() {
    for (length, command) in [
        (20, DELETE),
        (20, PURGE),
        (LONG / 4, DELETE),
        (LONG / 4, PURGE),
    ] {
        let (_server, mut client) = serving_from(slicing(), &bloated(length));
        let job = client.start_paused(command.replace(" LAZYFREE", ""));
        assert_eq!(client.run(command)["state"], "paused");
        let resume = format!("STREAM.JOB RESUME {}", job["id"].text());
        assert_eq!(client.atomically([&resume, command])[1]["id"], job["id"]);
        let ended = client.finish(&job);
        assert_rebuilt(&ended);
        assert_eq!(ended["affected"], SIZE);
        assert_eq!(client.run("DBSIZE"), 1);
    }
}

#[test]
fn blocked_readers_wait_on_unless_their_group_has_gone() {
    for command in [DELETE, PURGE, "STREAM.REAP s other LAZYFREE"] {
        let (server, mut client) = serving(
            &entries(20)
                .group(backlog("g", 100))
                .group(Group::new("other")),
        );
        client.pipeline(["XGROUP SETID s g $", "XGROUP SETID s other $"]);
        let readers = [
            "XREADGROUP GROUP g w BLOCK 0 STREAMS s >",
            "XREADGROUP GROUP other w BLOCK 0 STREAMS s >",
            "XREAD BLOCK 0 STREAMS s $",
        ];
        let [mut of_g, of_other, plain] = readers.map(|read| blocked_on(&server, read).0);
        assert_rebuilt(&client.run(command));
        client.run("XADD s 200-0 n 1");
        for mut reader in [of_other, plain] {
            assert_eq!(numbers(&reader.read()[0][1]), [200]);
        }
        match of_g.read() {
            Reply::Error(error) => {
                assert!(command == DELETE && error.starts_with("NOGROUP"), "{error}")
            }
            read => assert_eq!(numbers(&read[0][1]), [200]),
        }
    }
}

#[test]
fn a_watch_fails_and_subscribers_see_the_swap() {
    let (server, mut client) = serving_from(
        Server::builder().config("notify-keyspace-events KA"),
        &bloated(20),
    );
    let (mut watcher, mut events) = (server.client(), listener(&server, "__keyspace@0__:s"));
    watcher.pipeline(["WATCH s", "MULTI"]);
    assert_rebuilt(&client.run(DELETE));
    assert!(watcher.run("EXEC").is_nil());
    assert_eq!(
        heard(&mut events),
        ["del", "rename_to", "xgroup-destroy"].map(|event| format!("__keyspace@0__:s {event}"))
    );
}

#[test]
fn a_busy_stream_stays_busy_for_the_eviction_policy() {
    let setup = Server::builder().config("maxmemory-policy allkeys-lfu\nlfu-log-factor 0");
    let (_server, mut client) = serving_from(setup, &bloated(5));
    client.pipeline((0..200).map(|_| "XLEN s"));
    assert_rebuilt(&client.run(DELETE));
    assert!(client.run("OBJECT FREQ s").int() >= 200);
}

#[test]
fn the_streams_other_jobs_carry_on_but_not_those_of_the_deleted_group() {
    let (_server, mut client) = serving(&bloated(20));
    let [staying, going] = [
        "STREAM.DLQ SWEEP s dlq other MAXDELIVERIES 1 IDLE 1 RATE 5",
        "STREAM.PURGE s g IDLE 1",
    ]
    .map(|command| client.start_paused(command));
    assert_rebuilt(&client.run(DELETE));
    assert_mentions(
        &client.outcome(&going)["error"].text(),
        &["group was destroyed"],
    );
    assert_eq!(client.finish(&staying)["affected"], 4);
    assert_eq!(client.run("XLEN dlq"), 4);
}

#[test]
fn leases_delays_and_the_cap_carry_on() {
    let (server, mut client) = serving(&entries(6).group(backlog("g", SIZE)));
    client.run("XGROUP CREATE s other 0");
    let rules = format!("STREAM.POLICY SET s other RETRY {HOUR_MS} MAXPENDING 4");
    if !client.is_at_least(7, 0) {
        return assert_mentions(&client.fail(rules), &["Redis 7.0"]);
    }
    client.run(rules);
    client.run("XREADGROUP GROUP other w STREAMS s >");
    // Entry 1 is leased, 2 is delayed, and 3 and 4 are due.
    call!(
        client,
        "STREAM.NACK",
        "s",
        "other",
        "w",
        "DELAY",
        HOUR_MS,
        "IDS",
        1,
        "2-0"
    );
    client.run("STREAM.NACK s other w SILENT IDS 1 3-0");
    call!(
        client,
        "XCLAIM",
        "s",
        "other",
        "w",
        0,
        "4-0",
        "IDLE",
        2 * HOUR_MS,
        "JUSTID"
    );
    assert_rebuilt(&client.run(DELETE));

    let mut received = Vec::new();
    eventually("both due entries have come", || {
        received.extend(
            client
                .run("STREAM.RECEIVE s other v COUNT 9")
                .items()
                .iter()
                .map(|entry| (entry[0].id().ms, entry[2].int())),
        );
        received.len() >= 2
    });
    assert_eq!(received, [(3, 1), (4, 2)]);
    let (mut reader, _) = blocked_on(&server, "XREADGROUP GROUP other v BLOCK 0 STREAMS s >");
    assert_rebuilt(&client.run("STREAM.PURGE s other ALL LAZYFREE"));
    assert_eq!(numbers(&reader.read()[0][1]), [5, 6]);
}
