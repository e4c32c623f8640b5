//! A guarded `XGROUP` that takes a while has its effect at its start.

use testkit::call;

use super::*;
use crate::support::callers::{Route, blocked_on, login};
use crate::support::checks::{assert_mentions, let_the_clock_move, let_ticks_pass};
use crate::support::queue::{SIZE, failing, id, numbers};

/// Gives alice a new entry.
fn read_on(client: &mut Client) {
    call!(client, "XADD", "s", id(SIZE + 1), "n", 1);
    client.run("XREADGROUP GROUP g alice STREAMS s >");
}

fn slow_guard_with_payloads() -> (Server, Client) {
    let (server, mut client) = slow_guard();
    failing(SIZE).replace(&mut client, "s");
    (server, client)
}

#[test]
fn what_a_consumer_reads_after_its_deletion_began_stays_pending() {
    let (server, mut client) = slow_guard_with_payloads();
    let (mut caller, _) = blocked_on(&server, DELCONSUMER);
    read_on(&mut client);
    assert_eq!(client.stat("jobs_running"), 1);
    assert_eq!(caller.read(), SIZE / 2);
    assert_eq!(
        numbers(&client.run("XPENDING s g - + 10 alice")),
        [SIZE + 1]
    );
}

#[test]
fn behind_a_paused_deletion_of_the_consumer_it_counts_what_was_left() {
    let (server, mut client) = slow_guard_with_payloads();
    let job = client.start_paused("STREAM.SAFEDEL s GROUP g CONSUMER alice");
    let_the_clock_move();
    read_on(&mut client);
    let left = SIZE / 2 - job["affected"].int() + 1;
    assert_eq!(ask_anew(&server, DELCONSUMER), left);
    let consumers = client.run("XINFO CONSUMERS s g");
    assert!(consumers.items().len() == 1 && consumers[0]["name"] == "bob");
    assert_eq!(client.job("INFO", &job)["state"], "done");
}

#[test]
fn a_create_that_meets_a_destroy_ends_with_the_group_existing() {
    for route in Route::ALL {
        let (server, mut client) = slow_guard();
        let (mut caller, _) = blocked_on(&server, DESTROY);
        route.run(&mut server.client(), "XGROUP CREATE s g $");
        assert_eq!(caller.read(), 1);
        assert_eq!(client.group_names("s"), ["audit", "g"]);
        assert_eq!(client.pending("s", "g"), 0);
    }
}

#[test]
fn so_does_one_that_comes_before_the_scan_after_a_restart() {
    let (mut server, mut client) = slow_guard();
    client.run("DEBUG POPULATE 200000");
    let _caller = blocked_on(&server, DESTROY);
    client.run("SAVE");
    server.restart();
    let mut client = server.client();
    client.run("XGROUP CREATE s g $");
    assert_eq!(client.state_keys("job"), [""; 0]);
    assert_eq!(client.pending("s", "g"), 0);
}

#[test]
fn it_is_native_while_some_user_could_act_on_half_a_group() {
    let (server, mut client) = slow_guard();
    login(&server, "worker", "~s +xautoclaim");
    let_ticks_pass(&mut client);
    assert_eq!(ask_anew(&server, DELCONSUMER), SIZE / 2);
    assert_eq!(ask_anew(&server, DESTROY), 1);
    assert_eq!(interventions(&mut client), [0, 0, 2]);
    assert_mentions(&server.log(), &["some user lacks"]);
}

#[test]
fn what_a_rewound_consumer_read_just_before_its_deletion_goes() {
    let (server, mut client) = slow_guard_with_payloads();
    client.run("XGROUP SETID s g 0");
    let read = "XREADGROUP GROUP g alice COUNT 4 STREAMS s >";
    assert_eq!(
        server.client().pipeline([read, DELCONSUMER])[1],
        SIZE / 2 + 2
    );
    assert_eq!(client.run("XINFO CONSUMERS s g").items().len(), 1);
}

#[test]
fn a_stream_migrates_without_what_is_being_deleted() {
    for (command, groups, pending) in [(DESTROY, 1, None), (DELCONSUMER, 2, Some(SIZE / 2))] {
        let ((server, mut client), target) =
            (slow_guard(), Server::builder().without_module().start());
        let (mut caller, _) = blocked_on(&server, command);
        call!(
            client,
            "MIGRATE",
            "127.0.0.1",
            target.port(),
            "",
            0,
            5000,
            "KEYS",
            "s"
        );
        assert_eq!(caller.read(), pending.unwrap_or(1));
        let mut arrived = target.client();
        assert_eq!(arrived.group_names("s").len(), groups);
        assert_eq!(pending.map(|_| arrived.pending("s", "g")), pending);
    }
}

#[test]
fn it_goes_on_while_the_server_refuses_new_writes() {
    let (server, mut client) = slow_guard();
    let (mut caller, _) = blocked_on(&server, DELCONSUMER);
    client.run("CONFIG SET min-replicas-to-write 1");
    assert_eq!(caller.read(), SIZE / 2);
}

#[test]
fn a_transaction_does_not_see_it_under_a_new_name() {
    let (server, mut client) = slow_guard();
    let _caller = blocked_on(&server, DESTROY);
    let replies = client.atomically(["RENAME s t", "XPENDING t g"]);
    assert_mentions(replies[1].error().expect("an error"), &["NOGROUP"]);
}

#[test]
fn a_deletion_that_a_restart_interrupts_still_hides_its_group() {
    let (mut server, mut client) = slow_guard();
    let _caller = blocked_on(&server, DESTROY);
    client.run("SAVE");
    server.restart();
    let mut client = server.client();
    client.await_discovery();
    assert_mentions(&client.fail("XPENDING s g"), &["NOGROUP", "'g'"]);
    eventually("it has ended", || client.state_keys("job").is_empty());
    assert_eq!(client.group_names("s"), ["audit"]);
}

#[test]
fn behind_a_paused_deletion_of_the_group_it_resumes_the_job() {
    let (server, mut client) = slow_guard();
    let job = client.start_paused("STREAM.SAFEDEL s GROUP g");
    assert_eq!(ask_anew(&server, DESTROY), 1);
    assert_eq!(client.group_names("s"), ["audit"]);
    assert_eq!(client.job("INFO", &job)["state"], "done");
    assert_mentions(&server.log(), &["resumed by the native command"]);
}

#[test]
fn pausing_its_job_answers_an_error_that_names_the_job() {
    for command in [DESTROY, DELCONSUMER] {
        let (server, mut client) = slow_guard();
        let (mut caller, _) = blocked_on(&server, command);
        let job = client.run("STREAM.JOB LIST")[0].clone();
        client.job("PAUSE", &job);
        let answer = caller.read();
        assert_mentions(
            answer.error().expect("an error"),
            &[&job["id"].text(), "paused"],
        );
        assert_eq!(client.job("INFO", &job)["state"], "paused");
    }
}

#[test]
fn a_deletion_follows_its_stream_and_spares_a_later_one_of_that_name() {
    let recreate = "XGROUP CREATE s g 0 MKSTREAM";
    for (commands, groups) in [
        (["MOVE s 1", "FLUSHDB", "SELECT 1", "PING"], "audit"),
        (["MOVE s 1", "SELECT 1", "FLUSHDB", recreate], "g"),
    ] {
        let (server, mut client) = slow_guard();
        let (mut caller, _) = blocked_on(&server, DESTROY);
        client.atomically(commands);
        assert_eq!(caller.read(), 1);
        assert_eq!(client.group_names("s"), [groups]);
    }
}

#[test]
fn a_guarded_deletion_that_release_0_2_stored_ends_as_a_native_one() {
    let (_server, mut client) = slow_guard_with_payloads();
    let job = client.start_paused("STREAM.SAFEDEL s GROUP g CONSUMER alice");
    let stored = client.state_keys("job");
    call!(client, "HSET", stored[0], "takes-everything", 1);
    client.run("DEBUG RELOAD");
    eventually("it is picked up", || client.stat("jobs_paused") == 1);
    let_the_clock_move();
    read_on(&mut client);
    assert_eq!(client.finish(&job)["state"], "done");
    assert_eq!(
        numbers(&client.run("XPENDING s g - + 10 alice")),
        [SIZE + 1]
    );
}

#[test]
fn its_caller_does_not_wait_for_a_stuck_replica() {
    let (server, mut client) = slow_guard();
    let replica = server.plain_replica();
    // Redis 6.2 holds the answer until the replica is dropped, so that a `WAIT` after it tells the truth.
    if !client.is_at_least(7, 0) {
        client.run("CONFIG SET repl-timeout 10");
    }
    replica.freeze();
    call!(client, "SET", "filler", "x".repeat(40 << 20));
    let_ticks_pass(&mut client);
    assert_eq!(ask_anew(&server, DELCONSUMER), SIZE / 2);
    client.run("CONFIG SET repl-timeout 60");
    replica.thaw();
    replica.catch_up_with(&server);
    assert_eq!(replica.client().pending("s", "g"), SIZE / 2);
}
