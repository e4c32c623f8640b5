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
    for (rules, route) in Route::ALL
        .map(|route| ("~* +@all", route))
        .into_iter()
        .chain([("~* +xgroup", Route::Direct)])
    {
        let (server, mut client) = slow_guard();
        let mut creator = login(&server, "app", rules);
        let_ticks_pass(&mut client);
        let (mut caller, _) = blocked_on(&server, DESTROY);
        let reply = route.ask(&mut creator, "XGROUP CREATE s g $");
        assert!(
            reply == "OK" || !rules.contains("+@all"),
            "{route:?}: {reply:?}"
        );
        let_ticks_pass(&mut client);
        client.run("XADD s 99999-1 n 1");
        assert_eq!(caller.read(), 1);
        if reply == "OK" || client.has_acl_checks() {
            eventually("the group exists", || {
                client.group_names("s") == ["audit", "g"]
            });
            assert_eq!(
                client.run("XREADGROUP GROUP g c STREAMS s >")[0][1]
                    .items()
                    .len(),
                1
            );
        }
    }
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
