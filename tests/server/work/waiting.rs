//! `WAIT` and `STREAM.JOB WAIT`.

use testkit::{Server, call, cmd, eventually, fail};

use crate::support::callers::blocked_on;
use crate::support::checks::{assert_mentions, let_ticks_pass};
use crate::support::jobs::JobControl;
use crate::support::queue::{SIZE, queue, serving, serving_from};

const PURGE: &str = "STREAM.PURGE s g ALL";
const PURGE_AND_WAIT: &str = "STREAM.PURGE s g ALL WAIT";

#[test]
fn every_waiter_gets_the_record_however_the_job_ends() {
    for state in ["done", "cancelled", "failed"] {
        let (server, mut client) = serving(&queue(SIZE));
        let job = client.start_paused(PURGE);
        let waits = [PURGE_AND_WAIT.into(), cmd!("STREAM.JOB", "WAIT", job["id"])];
        let waiters = waits.map(|wait| blocked_on(&server, wait).0);
        assert_eq!(client.stat("waiting_clients"), 2);
        match state {
            "done" => client.job("RESUME", &job),
            "cancelled" => client.job("CANCEL", &job),
            _ => client.run("DEL s"),
        };
        for mut waiter in waiters {
            let ended = waiter.read();
            assert_eq!(ended["id"], job["id"]);
            assert_eq!(ended["state"], state);
            assert_eq!(waiter.run("PING"), "PONG");
        }
        assert_eq!(client.stat("waiting_clients"), 0);
    }
}

#[test]
fn a_timeout_answers_the_record_as_it_stands() {
    let (_server, mut client) = serving(&queue(SIZE));
    let job = client.start_paused(PURGE);
    for timeout in [1, 150] {
        let record = call!(client, "STREAM.JOB", "WAIT", job["id"], "TIMEOUT", timeout);
        assert_eq!(record["state"], "paused");
    }
    client.job("RESUME", &job);
    let record = call!(client, "STREAM.JOB", "WAIT", job["id"], "TIMEOUT", i64::MAX);
    assert_eq!(record["state"], "done");
}

#[test]
fn waiting_in_a_transaction_or_a_script_is_refused_before_anything_starts() {
    let (_server, mut client) = serving(&queue(SIZE));
    for command in [PURGE_AND_WAIT, "STREAM.SAFEDEL s WAIT"] {
        let queued = client.atomically([command]);
        assert_mentions(queued[0].error().expect("an error"), &["WAIT", "MULTI"]);
        let words: Vec<_> = command.split(' ').collect();
        let error = fail!(client, "EVAL", "return redis.call(unpack(ARGV))", 0, words);
        assert_mentions(&error, &["WAIT", "script"]);
    }
    assert_eq!(client.pending("s", "g"), SIZE);
    assert_eq!(client.stat("jobs_started"), 0);

    let job = client.start_paused(PURGE);
    let queued = client.atomically([cmd!("STREAM.JOB", "WAIT", job["id"])]);
    assert_mentions(queued[0].error().expect("an error"), &["WAIT", "MULTI"]);
}

#[test]
fn a_waiter_that_leaves_frees_its_place_and_the_job_goes_on() {
    let (server, mut client) =
        serving_from(Server::builder().module_args("max-waiters 1"), &queue(SIZE));
    let job = client.start_paused(PURGE);
    for way in ["disconnect", "kill", "TIMEOUT", "ERROR"] {
        let (mut waiter, id) = blocked_on(&server, PURGE_AND_WAIT);
        let error = client.fail("STREAM.SAFEDEL s WAIT");
        assert_mentions(&error, &["ERR ", "max-waiters"]);
        match way {
            "disconnect" => drop(waiter),
            "kill" => assert_eq!(call!(client, "CLIENT", "KILL", "ID", id), 1),
            _ => {
                assert_eq!(call!(client, "CLIENT", "UNBLOCK", id, way), 1);
                assert_mentions(waiter.read().error().expect("an error"), &["UNBLOCKED"]);
                assert_eq!(waiter.run("PING"), "PONG");
            }
        }
        eventually("its place is free", || client.stat("waiting_clients") == 0);
    }
    assert_eq!(client.finish(&job)["affected"], SIZE);
}

#[test]
fn unblocking_a_waiter_just_as_its_job_ends_gives_it_exactly_one_reply() {
    let (server, mut client) = serving(&queue(SIZE));
    let job = client.start_paused(PURGE);
    let (mut waiter, id) = blocked_on(&server, PURGE_AND_WAIT);
    client.atomically([
        cmd!("STREAM.JOB", "CANCEL", job["id"]),
        cmd!("CLIENT", "UNBLOCK", id),
    ]);
    waiter.read();
    client.complete(PURGE);
    assert_eq!(waiter.run("PING"), "PONG");
}

/// Before Redis 7.0.12, the server's `WAIT` forgets what was written while its client was blocked.
#[test]
fn the_servers_wait_never_vouches_for_a_replica_that_lacks_the_jobs_writes() {
    let (primary, mut client) = serving(&queue(SIZE));
    let replica = primary.plain_replica();
    let job = client.start_paused("STREAM.PURGE s g ALL");
    let (mut caller, _) = blocked_on(&primary, "STREAM.PURGE s g ALL WAIT");
    assert_eq!(client.run("WAIT 1 0"), 1);
    replica.freeze();
    client.job("RESUME", &job);
    client.await_field(&job, "state", "done");

    let_ticks_pass(&mut client);
    if client.stat("waiting_clients") == 0 {
        assert_eq!(caller.read()["state"], "done");
        assert_eq!(caller.run("WAIT 1 100"), 0);
        replica.thaw();
    } else {
        replica.thaw();
        assert_eq!(caller.read()["state"], "done");
        assert_eq!(replica.client().pending("s", "g"), 0);
    }
    assert_eq!(caller.run("WAIT 1 0"), 1);
}
