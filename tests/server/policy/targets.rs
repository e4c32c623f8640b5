//! A policy belongs to the names of its key and group, and lasts as long as its stored key.

use testkit::call;

use super::*;
use crate::support::callers::{heard, listener};
use crate::support::checks::{assert_mentions, let_ticks_pass};
use crate::support::queue::serving;

#[test]
fn it_is_held_up_while_its_names_are_missing_and_applies_to_what_takes_them() {
    let changes = [
        "DEL s",
        "RENAME s elsewhere",
        "XGROUP DESTROY s g",
        "STREAM.SAFEDEL s WAIT",
        "SET s text",
    ];
    let mut servers = changes.map(|change| {
        let (server, mut client) = swept(Server::builder());
        client.run(change);
        (server, client)
    });
    for (_, client) in &mut servers {
        await_held_up(client);
        assert_eq!(client.run("STREAM.POLICY LIST").items().len(), 1);
        queue(BACKLOG).replace(client, "s");
    }
    for (_, client) in &mut servers {
        await_letters(client, 2 * EXHAUSTED);
        await_clear(client);
    }
}

#[test]
fn it_does_not_follow_a_renamed_stream_and_can_be_deleted_without_one() {
    let (_server, mut client) = serving(&queue(BACKLOG));
    client.atomically([SWEEPING, "RENAME s t"]);
    await_held_up(&mut client);
    assert_eq!(client.pending("t", "g"), BACKLOG);
    assert!(client.run("STREAM.POLICY GET t g").is_nil());
    assert_eq!(client.run("STREAM.POLICY DEL s g"), 1);
    assert_eq!(client.run("KEYS *").texts(), ["t"]);
}

#[test]
fn it_goes_along_when_its_database_is_swapped() {
    let (_server, mut client) = swept(Server::builder());
    client.run("SWAPDB 0 1");
    queue(BACKLOG).restore(&mut client, "s");
    client.run("SELECT 1");
    exhaust_one(&mut client);
    await_letters(&mut client, EXHAUSTED + 1);
    client.run("SELECT 0");
    assert_eq!(client.pending("s", "g"), BACKLOG);
    assert!(client.run(GET).is_nil());
}

#[test]
fn a_valid_edit_of_the_stored_key_takes_effect() {
    let (_server, mut client) = swept(Server::builder());
    let stored = stored_key(&mut client);
    call!(client, "HSET", stored, "dlq", "edited");
    exhaust_one(&mut client);
    eventually("the new queue is used", || client.run("XLEN edited") == 1);
    assert_eq!(client.run("XLEN dlq"), EXHAUSTED);
    assert_eq!(client.run(GET)["dlq"], "edited");
}

#[test]
fn a_damaged_or_newer_stored_key_is_reported_left_alone_and_not_applied() {
    let edits = [
        "HSET @ version 99",
        "HDEL @ version",
        "HSET @ rate never",
        "HSET @ group other",
        "SET @ text",
    ];
    let servers = edits.map(|edit| {
        let (server, mut client) = swept(Server::builder());
        let stored = stored_key(&mut client);
        client.run(edit.replace('@', &stored));
        exhaust_one(&mut client);
        let digest = client.run("DEBUG DIGEST");
        client.run("SAVE");
        (server, stored, digest)
    });
    for (mut server, stored, digest) in servers {
        let name = stored.rsplit(':').next().expect("a suffix")[..8].to_owned();
        server.wait_for_log(&name);
        let mut client = server.client();
        eventually("it is held up", || client.stat("policies_held_up") == 1);
        assert_eq!(client.run("DEBUG DIGEST"), digest);

        server.restart();
        let mut client = server.client();
        client.await_discovery();
        assert_eq!(client.stat("unreadable_state_keys"), 1);
        assert_mentions(&client.fail(GET), &["STREAM.POLICY DEL"]);
        assert_eq!(client.run("STREAM.POLICY LIST").items().len(), 0);
        assert_eq!(client.run("DEBUG DIGEST"), digest);

        assert_eq!(client.run("STREAM.POLICY DEL s g"), 1);
        client.run(SWEEPING);
        await_letters(&mut client, EXHAUSTED + 1);
    }
}

#[test]
fn an_edit_that_makes_the_stream_its_own_queue_is_not_applied() {
    let (_server, mut client) = swept(Server::builder());
    let (stored, length) = (stored_key(&mut client), client.run("XLEN s"));
    call!(client, "HSET", stored, "dlq", "s");
    exhaust_one(&mut client);
    await_held_up(&mut client);
    assert_eq!(client.run("XLEN s"), length);
}

#[test]
fn its_key_is_written_again_if_it_is_evicted_or_deleted() {
    let evict = "PEXPIRE @ 9000000, CONFIG SET maxmemory 1, EXISTS @, CONFIG SET maxmemory 0";
    for steps in ["DEL @", evict] {
        let (_server, mut client) =
            swept(Server::builder().config("maxmemory-policy volatile-lru"));
        let stored = stored_key(&mut client);
        let before = call!(client, "HGETALL", stored);
        client.pipeline(steps.split(',').map(|step| step.replace('@', &stored)));
        assert_eq!(client.run(GET)["dlq"], "dlq", "{steps}");
        eventually("it is stored again", || {
            call!(client, "HGETALL", stored) == before
        });
        assert_eq!(
            client.pipeline([format!("DEL {stored}"), "STREAM.POLICY DEL s g".into()]),
            [1, 1]
        );
        let_ticks_pass(&mut client);
        assert!(client.run(GET).is_nil() && client.state_keys("policy").is_empty());
    }
}

#[test]
fn so_are_those_of_many_quiet_ones_long_before_their_reviews() {
    let server = Server::builder()
        .config("maxmemory-policy allkeys-lru")
        .start();
    let mut client = server.client();
    // With this many, each is reviewed every 200 s.
    client.pipeline((0..4000).flat_map(|n| {
        [
            format!("XGROUP CREATE s{n} g 0 MKSTREAM"),
            format!("STREAM.POLICY SET s{n} g REAP 9000000"),
        ]
    }));
    let_ticks_pass(&mut client);
    client.run("CONFIG SET maxmemory-eviction-tenacity 100");
    // A server may give up before it has found the last keys.
    eventually("every key is evicted", || {
        client.pipeline(["CONFIG SET maxmemory 1", "DBSIZE", "CONFIG SET maxmemory 0"])[1] == 0
    });
    eventually("all are stored again", || client.run("DBSIZE") == 4000);
}

#[test]
fn it_ends_with_a_flush() {
    for flush in ["FLUSHDB", "FLUSHALL ASYNC"] {
        let (_server, mut client) = swept(Server::builder().config("maxmemory-policy allkeys-lru"));
        client.run(flush);
        queue(BACKLOG).replace(&mut client, "s");
        eventually("the policy has ended", || client.stat("policies") == 0);
        let_ticks_pass(&mut client);
        assert_eq!(client.pending("s", "g"), BACKLOG, "{flush}");
        assert!(client.run(GET).is_nil());
    }
}

#[test]
fn a_swap_keeps_its_totals_and_does_not_repeat_its_alert() {
    let (server, mut client) = swept(Server::builder().module_args("monitor-interval-ms 20"));
    let mut events = listener(&server, "safestream:events");
    client.run(format!("{SWEEPING} ALERT 1"));
    eventually("it alerts", || client.run(GET)["alerting"] == 1);
    for (swap, db) in [("SWAPDB 5 6", 0), ("SWAPDB 0 0", 0), ("SWAPDB 0 3", 3)] {
        client.pipeline([swap, &format!("SELECT {db}")]);
        client.await_discovery();
        let policy = client.run(GET);
        assert_eq!(policy["dead-lettered"], EXHAUSTED, "{swap}");
        assert_eq!(policy["alerting"], 1, "{swap}");
        let metric = format!("dead_lettered|{db}|s|g");
        let count = eventually_some("the monitor has the group", || {
            client.run("STREAM.METRICS").get(&metric).map(Reply::text)
        });
        assert_eq!(count, EXHAUSTED.to_string(), "{swap}");
    }
    assert_eq!(heard(&mut events).len(), 1);
}

#[test]
fn swaps_of_other_databases_do_not_put_reaping_off() {
    let (_server, mut client) = serving_from(Server::builder(), &queue(1));
    client.run("STREAM.POLICY SET s g REAP 300");
    eventually("the consumer that holds nothing is reaped", || {
        client.run("SWAPDB 5 6");
        client.run("XINFO CONSUMERS s g").items().len() == 1
    });
}
