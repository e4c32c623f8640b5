//! A guarded `XGROUP` answers as the native one only once it has left what that would.

use testkit::call;

use super::*;
use crate::support::callers::blocked_on;
use crate::support::checks::{assert_mentions, let_the_clock_move};
use crate::support::queue::{SIZE, failing, id};

fn assert_alice_is_gone(client: &mut Client) {
    let consumers = client.run("XINFO CONSUMERS s g");
    assert!(consumers.items().len() == 1 && consumers[0]["name"] == "bob");
    assert_eq!(client.pending("s", "g"), SIZE / 2);
}

/// Gives alice her last 500 entries again, and a new one. Answers how many more she then holds.
fn read_on(client: &mut Client) -> i64 {
    let_the_clock_move();
    call!(client, "XADD", "s", id(SIZE + 1), "n", 1);
    client.run(format!(
        "XREADGROUP GROUP g alice STREAMS s {}",
        SIZE - 1000
    ));
    client.run("XREADGROUP GROUP g alice STREAMS s >");
    1
}

fn slow_guard_with_payloads() -> (Server, Client) {
    let (server, mut client) = slow_guard();
    failing(SIZE).replace(&mut client, "s");
    (server, client)
}

#[test]
fn a_consumer_that_reads_on_is_deleted_all_the_same() {
    let (server, mut client) = slow_guard_with_payloads();
    let (mut caller, _) = blocked_on(&server, DELCONSUMER);
    let gained = read_on(&mut client);
    assert_eq!(caller.read(), SIZE / 2 + gained);
    assert_alice_is_gone(&mut client);
}

#[test]
fn behind_a_paused_deletion_of_the_consumer_it_counts_what_was_left() {
    let (_server, mut client) = slow_guard_with_payloads();
    let job = client.start_paused("STREAM.SAFEDEL s GROUP g CONSUMER alice");
    let gained = read_on(&mut client);
    let left = SIZE / 2 - job["affected"].int() + gained;
    assert_eq!(client.run(DELCONSUMER), left);
    assert_alice_is_gone(&mut client);
    assert_eq!(client.job("INFO", &job)["state"], "done");
}

#[test]
fn behind_a_paused_deletion_of_the_group_it_resumes_the_job() {
    let (server, mut client) = slow_guard();
    let job = client.start_paused("STREAM.SAFEDEL s GROUP g");
    assert_eq!(client.run(DESTROY), 1);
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
