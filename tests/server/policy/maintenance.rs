//! Dead-lettering, reaping and trimming, for consumers that use only native commands.

use std::time::{Duration, Instant};

use testkit::fixture::{Group, INCIDENT_GROUP, incident};
use testkit::now_ms;

use super::*;
use crate::support::callers::{heard, listener};
use crate::support::checks::{assert_mentions, let_ticks_pass};
use crate::support::queue::{HOUR_MS, backlog, consumed, entries, id, pending_numbers, serving};

fn consumer_names(client: &mut Client) -> Vec<String> {
    let consumers = client.run("XINFO CONSUMERS s g");
    consumers
        .items()
        .iter()
        .map(|consumer| consumer["name"].text())
        .collect()
}

#[test]
fn a_sweep_takes_the_exhausted_and_idle_and_anything_over_the_limit() {
    let (_server, mut client) =
        serving(&entries(5).group(backlog("g", 5)).group(backlog("other", 5)));
    for (id, idle, count) in [
        (1, 2 * HOUR_MS, 3),
        (2, 0, 3),
        (3, 2 * HOUR_MS, 2),
        (4, 0, 4),
        (5, 2 * HOUR_MS, 9),
    ] {
        client.run(format!(
            "XCLAIM s g bob 0 {id} IDLE {idle} RETRYCOUNT {count} JUSTID"
        ));
    }
    client.run("XDEL s 5");
    let policy = format!("STREAM.POLICY SET s g DLQ dlq MAXDELIVERIES 3 IDLE {HOUR_MS}");
    client.run(&policy);
    await_letters(&mut client, 2);
    assert_eq!(pending_numbers(&mut client), [2, 3, 5]);

    client.run(format!("{policy} ORPHANS"));
    await_letters(&mut client, 3);
    let letters = client.run("XRANGE dlq - +");
    let expected = [
        ("1-0", "3", "intact"),
        ("4-0", "4", "intact"),
        ("5-0", "9", "lost"),
    ];
    for (letter, (id, count, payload)) in letters.items().iter().zip(expected) {
        let fields = [
            "source",
            "source_id",
            "group",
            "consumer",
            "retry_count",
            "reason",
            "payload",
        ];
        let found = fields.map(|field| letter[1][&*format!("dlq:{field}")].text());
        assert_eq!(
            found,
            ["s", id, "g", "bob", count, "max-deliveries", payload]
        );
    }
    assert_eq!(letters[1][1]["n"], "4");
    assert_eq!(client.pending("s", "other"), 5);
    assert_eq!(client.run(GET)["dead-lettered"], 3);
    assert_eq!(client.stat("dead_lettered"), 3);
}

#[test]
fn a_poison_message_leaves_a_consumer_that_retries_without_pause() {
    let (_server, mut client) = serving(&entries(2).group(Group::new("g")));
    client.run(SWEEPING);
    client.pipeline(["XREADGROUP GROUP g c STREAMS s >", "XACK s g 1-0"]);
    eventually("there is nothing left to retry", || {
        client.run("XREADGROUP GROUP g c STREAMS s 0")[0][1]
            .items()
            .is_empty()
    });
    await_letters(&mut client, 1);
    assert_eq!(client.run("XRANGE dlq - +")[0][1]["dlq:source_id"], "2-0");
}

#[test]
fn dead_lettering_is_capped_by_default_and_says_so() {
    for (option, rate) in [("", 100), ("RATE 10", 10)] {
        let (server, mut client) = serving(&queue(10_000));
        let (mut events, started) = (listener(&server, EVENTS), Instant::now());
        client.run(format!(
            "STREAM.POLICY SET s g DLQ dlq MAXDELIVERIES 1 IDLE 1 {option}"
        ));
        assert_mentions(&await_held_up(&mut client), &["rate"]);
        eventually("it goes on at that rate", || {
            client.run("XLEN dlq").int() > rate * 5 / 2
        });
        let moved = client.run("XLEN dlq").int() as f64;
        assert!(moved <= rate as f64 * (1.1 + started.elapsed().as_secs_f64()));
        assert_eq!(client.run(GET)["rate"], rate);
        assert_eq!(
            heard(&mut events),
            [format!(
                "{EVENTS} dead-letter-rate-limited db=0 key=s group=g rate={rate}"
            )]
        );
    }
}

#[test]
fn a_queue_that_cannot_take_records_holds_the_policy_up_and_loses_nothing() {
    for (fault, reason, cure) in [
        ("SET dlq text", "dlq", "DEL dlq"),
        (
            "XADD dlq 18446744073709551615-18446744073709551615 n 1",
            "ID",
            "DEL dlq",
        ),
        ("CONFIG SET maxmemory 1", "memory", "CONFIG SET maxmemory 0"),
    ] {
        let (_server, mut client) = serving(&queue(BACKLOG));
        client.atomically([SWEEPING, fault]);
        assert_mentions(&await_held_up(&mut client), &[reason]);
        assert_eq!(client.pending("s", "g"), BACKLOG);
        assert_eq!(client.stat("policies_held_up"), 1);
        client.run(cure);
        await_letters(&mut client, EXHAUSTED);
        await_clear(&mut client);
    }
}

#[test]
fn nothing_is_written_during_a_pause() {
    let (primary, mut client) = serving(&queue(BACKLOG));
    client.run("CONFIG SET repl-ping-replica-period 3600");
    let replica = primary.plain_replica();
    client.atomically([
        &format!("{SWEEPING} REAP 1 ALERT 1"),
        "CLIENT PAUSE 60000 WRITE",
    ]);
    let offset = client.info("replication").int("master_repl_offset");
    let_ticks_pass(&mut client);
    assert_eq!(client.pending("s", "g"), BACKLOG);
    assert_eq!(client.info("replication").int("master_repl_offset"), offset);
    client.run("CLIENT UNPAUSE");
    await_letters(&mut client, EXHAUSTED);
    replica.catch_up_with(&primary);
    assert!(replica.client().snapshot("dlq") == client.snapshot("dlq"));
}

#[test]
fn reaping_removes_only_the_unseen_that_hold_nothing() {
    let (long_ago, always_fresh) = (now_ms() - HOUR_MS, now_ms() + HOUR_MS);
    let group = backlog("g", 1)
        .consumers("gone", 2000, long_ago)
        .consumer("live", always_fresh);
    let (_server, mut client) = serving(
        &entries(1)
            .group(group)
            .group(Group::new("other").consumer("idle", long_ago)),
    );
    client.run("STREAM.POLICY SET s g REAP 100");
    eventually("they are reaped", || {
        client.run(GET)["reaped"].int() >= 2001
    });
    assert_eq!(consumer_names(&mut client), ["alice", "live"]);
    assert_eq!(client.pending("s", "g"), 1);
    assert_eq!(client.run("XINFO CONSUMERS s other").items().len(), 1);
}

#[test]
fn reaping_never_drops_an_entry_of_a_consumer_that_wakes_up() {
    const WAKING: i64 = 1000;
    let (_server, mut client) =
        serving(&entries(0).group(Group::new("g").consumers("c", 3000, now_ms() - HOUR_MS)));
    client.run("STREAM.POLICY SET s g REAP 1");
    let mut delivered = 0;
    // Fewer than half of them wake up, so only reaping can end this.
    eventually("only consumers with entries are left", || {
        for _ in 0..10 {
            let read = format!(
                "XREADGROUP GROUP g c{} STREAMS s >",
                2999 - delivered % WAKING
            );
            client.pipeline(["XADD s * n 1", &read]);
            delivered += 1;
        }
        client.run("XINFO GROUPS s")[0]["consumers"] == delivered.min(WAKING)
    });
    assert_eq!(client.pending("s", "g"), delivered);
    assert!(client.run(GET)["reaped"].int() >= 3000 - WAKING);
}

#[test]
fn reaping_waits_one_period_after_a_start_and_after_a_promotion() {
    const PERIOD: Duration = Duration::from_millis(1500);
    let (mut primary, mut client) =
        serving(&entries(1).group(Group::new("g").consumer("quiet", now_ms() - HOUR_MS)));
    let replica = primary.replica();
    client.run("STREAM.POLICY SET s g REAP 999999999");
    let stored = stored_key(&mut client);
    // Hidden from the running policy, which would otherwise reap before the restart.
    client.atomically([
        format!("HSET {stored} reap {}", PERIOD.as_millis()),
        "CLIENT PAUSE 60000 WRITE".into(),
    ]);
    // The child that served the replica may not have been collected yet.
    eventually("it is saved", || client.ask("SAVE") == "OK");
    replica.catch_up_with(&primary);
    primary.kill();
    replica.freeze();

    let assert_waits = |server: &Server, since: Instant| {
        let mut client = server.client();
        eventually("it is reaped", || consumer_names(&mut client).is_empty());
        assert!(since.elapsed() >= PERIOD);
    };
    let started = Instant::now();
    primary.restart();
    assert_waits(&primary, started);
    primary.kill();
    replica.thaw();

    let (mut client, promoted) = (replica.client(), Instant::now());
    assert_eq!(consumer_names(&mut client), ["quiet"]);
    client.run("REPLICAOF NO ONE");
    assert_waits(&replica, promoted);
}

#[test]
fn reaping_is_held_up_by_more_consumers_than_one_step_may_list() {
    let server = Server::builder().module_args("max-consumers 10").start();
    let mut client = server.client();
    entries(1)
        .group(Group::new("g").consumers("c", 11, 1))
        .restore(&mut client, "s");
    client.run("STREAM.POLICY SET s g REAP 1");
    assert_mentions(&await_held_up(&mut client), &["max-consumers"]);
    assert_eq!(consumer_names(&mut client).len(), 11);
}

#[test]
fn trimming_stops_at_what_any_group_still_needs_and_goes_on_once_it_is_released() {
    let (_server, mut client) =
        serving(&consumed(500).group(Group::new("slow").last_delivered(id(200))));
    client.run("STREAM.POLICY SET s g TRIM");
    for (change, trimmed) in [("PING", 200), ("XGROUP DESTROY s slow", 500)] {
        client.run(change);
        eventually("it trims", || client.run(GET)["trimmed"].int() >= trimmed);
        assert_eq!(client.run(GET)["trimmed"], trimmed);
        assert_eq!(
            client.run("XRANGE s - + COUNT 1")[0][0].id(),
            id(trimmed + 1)
        );
    }
}

#[test]
fn a_huge_group_does_not_starve_a_small_one() {
    let server = Server::builder().module_args("cpu-percent 5").start();
    let mut client = server.client();
    incident(100_000).restore(&mut client, "huge");
    queue(BACKLOG).restore(&mut client, "s");
    client.pipeline([
        &format!("STREAM.POLICY SET huge {INCIDENT_GROUP} DLQ heap MAXDELIVERIES 1 IDLE 1 ORPHANS RATE 1000000"),
        SWEEPING,
    ]);
    await_letters(&mut client, EXHAUSTED);
    assert!(client.pending("huge", INCIDENT_GROUP) > 50_000);
    eventually("the huge one is served too", || {
        client.run("EXISTS heap") == 1
    });
}

#[test]
fn a_sweep_that_is_held_by_its_rate_comes_back_for_an_older_entry() {
    let (_server, mut client) = serving(&queue(10_000));
    client.run(format!("{SWEEPING} RATE 10"));
    assert_mentions(&await_held_up(&mut client), &["rate"]);
    exhaust_one(&mut client);
    eventually("the oldest entry is dead-lettered", || {
        client.run("XPENDING s g 1-0 1-0 1").items().is_empty()
    });
    assert_mentions(&await_held_up(&mut client), &["rate"]);
}
