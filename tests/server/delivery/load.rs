//! Rules keep working on a server that is full, crowded, or has a replica that is stuck.

use super::*;
use crate::support::callers::blocked_on;
use crate::support::checks::let_ticks_pass;
use crate::support::memory::used_memory;

/// Entry 1 is pending, and `bytes` of finished entries behind it have made the server refuse writes.
fn wedged(rules: &str, poison: i64, bytes: usize) -> Option<(Server, Client)> {
    let (server, mut client) = ruled(rules, 0)?;
    for n in 1..=poison {
        call!(client, "XADD", "s", n, "n", "x".repeat(bytes));
        read(&mut client, "a", 1);
    }
    for _ in 0..200 {
        call!(client, "XADD", "s", "*", "n", "x".repeat(20_000));
        client.run("XREADGROUP GROUP g a NOACK STREAMS s >");
    }
    let limit = used_memory(&mut client) - 1_000_000;
    call!(client, "CONFIG", "SET", "maxmemory", limit);
    assert!(client.fail("XADD s * n 1").starts_with("OOM"));
    Some((server, client))
}

#[test]
fn a_full_server_writes_the_dead_letter_that_its_trim_waits_for() {
    for rules in [
        "RETRY 3600000 DLQ dlq MAXDELIVERIES 1 TRIM",
        "MAXPENDING 9 DLQ dlq MAXDELIVERIES 1 IDLE 3600000 TRIM",
    ] {
        let (_server, mut client) = or_refused!(wedged(rules, 1, 10));
        expire(&mut client, &[1]);
        eventually("producers can add again", || {
            client.ask("XADD s * n 1").error().is_none()
        });
        assert_eq!(
            await_letters(&mut client, 1),
            [letter(1, 1, "max-deliveries")]
        );
    }
}

#[test]
fn also_one_that_a_worker_asks_for() {
    let (_server, mut client) =
        or_refused!(wedged("RETRY 3600000 DLQ dlq MAXDELIVERIES 9 TRIM", 1, 10));
    client.run("STREAM.NACK s g a FATAL IDS 1 1");
    eventually("producers can add again", || {
        client.ask("XADD s * n 1").error().is_none()
    });
}

#[test]
fn and_any_number_while_the_trim_frees_what_they_add() {
    let (_server, mut client) = or_refused!(wedged(
        "RETRY 3600000 DLQ dlq MAXDELIVERIES 1 TRIM",
        41,
        100_000
    ));
    expire(&mut client, &Vec::from_iter(1..=41));
    await_letters(&mut client, 41);
    eventually("producers can add again", || {
        client.ask("XADD s * n 1").error().is_none()
    });
}

#[test]
fn but_no_more_than_its_bound_while_that_frees_nothing() {
    let (_server, mut client) = or_refused!(wedged(
        "RETRY 3600000 DLQ dlq MAXDELIVERIES 1 TRIM",
        41,
        100_000
    ));
    expire(&mut client, &Vec::from_iter(2..=41));
    eventually("it waits", || {
        client.run(GET)["held-up"] == "waiting for: memory"
    });
    let written = client.run("XLEN dlq").int();
    assert!((1..=12).contains(&written), "{written}");
}

#[test]
fn nor_for_a_worker_that_asks() {
    let (_server, mut client) = or_refused!(wedged(
        "RETRY 3600000 DLQ dlq MAXDELIVERIES 9 TRIM",
        41,
        100_000
    ));
    let is_written = |n: &i64| {
        client
            .ask(format!("STREAM.NACK s g a FATAL IDS 1 {n}"))
            .error()
            .is_none()
    };
    let written = (2..=41).filter(is_written).count();
    assert!((1..=12).contains(&written), "{written}");
}

#[test]
fn a_stuck_replica_does_not_stop_a_capped_queue() {
    let setup = Server::builder().module_args("max-replica-lag-bytes 1000");
    let (server, mut client) = or_refused!(ruled_from(
        setup,
        &format!("{RETRY} DLQ dlq MAXDELIVERIES 1 MAXPENDING 1"),
        2
    ));
    let replica = server.plain_replica();
    replica.freeze();
    call!(client, "SET", "filler", "x".repeat(100_000));
    let_ticks_pass(&mut client);
    read(&mut client, "a", 1);
    expire(&mut client, &[1]);
    assert_eq!(
        delivered(&client.run("XREADGROUP GROUP g a BLOCK 0 STREAMS s >")),
        [2]
    );
    replica.thaw();
}

#[test]
fn an_add_does_not_measure_the_caps_that_are_full() {
    let (server, mut client) = or_refused!(ruled("MAXPENDING 1", 1));
    client.run("STREAM.TEMPLATE SET t s * MAXPENDING 1");
    let wait_at_cap = |n| {
        client.pipeline([
            format!("XGROUP CREATE s g{n} 0"),
            format!("XREADGROUP GROUP g{n} a STREAMS s >"),
        ]);
        blocked_on(
            &server,
            format!("XREADGROUP GROUP g{n} a BLOCK 0 STREAMS s >"),
        )
        .0
    };
    let mut readers: Vec<_> = (0..50).map(wait_at_cap).collect();
    let_ticks_pass(&mut client);
    let replies = client.pipeline(
        ["CONFIG RESETSTAT"]
            .into_iter()
            .chain(["XADD s * n 1"; 20])
            .chain(["INFO commandstats"]),
    );
    let stats = replies.last().expect("a reply").text();
    assert!(!stats.contains("cmdstat_xreadgroup"), "{stats}");
    client.run("XACK s g7 1");
    assert_eq!(delivered(&readers[7].read()).len(), 1);
}

#[test]
fn failures_in_one_group_do_not_end_the_renewals_in_another() {
    let (_server, mut client) = or_refused!(ruled(RETRY, 3));
    read(&mut client, "healthy", 3);
    client.run("XGROUP CREATE busy g 0 MKSTREAM");
    set(&mut client, "busy", RETRY);
    let fail_a_batch = "for i = 1, 100 do redis.call('XADD', 'busy', '*', 'n', i) end
        redis.call('XREADGROUP', 'GROUP', 'g', 'b', 'COUNT', 100, 'STREAMS', 'busy', '>')";
    client.pipeline((0..3500).map(|_| cmd!("EVAL", fail_a_batch, 0)));
    expire(&mut client, &[3]);
    client.run("XACK s g 1");
    assert!(read(&mut client, "other", 9).is_empty());
}

#[test]
fn a_long_name_is_kept_once_for_all_its_groups() {
    let server = Server::builder()
        .module_args("monitor-interval-ms 20")
        .start();
    let (mut client, key) = (server.client(), "k".repeat(300_000));
    let (before, rules) = (
        client.stat("memory_bytes"),
        if client.is_at_least(7, 0) {
            RETRY
        } else {
            "ALERT 1"
        },
    );
    // All at once, because the monitor would rest long after a pass over only some of them.
    client.atomically((0..100).flat_map(|n| {
        [
            format!("XGROUP CREATE {key} g{n} 0 MKSTREAM"),
            format!("STREAM.POLICY SET {key} g{n} {rules}"),
        ]
    }));
    eventually("the monitor has them all", || client.stat("groups") == 100);
    let used = client.stat("memory_bytes") - before;
    assert!(used < 5_000_000, "{used}");
}
