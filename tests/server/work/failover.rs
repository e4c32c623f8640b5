//! Jobs when a primary and its replica change places.

use testkit::{Sentinels, Server, call, eventually};

use crate::support::callers::blocked_on;
use crate::support::cases::Started;
use crate::support::checks::{assert_mentions, let_ticks_pass, writes};
use crate::support::jobs::{JobControl, slow};

#[test]
fn a_replica_leaves_jobs_alone_until_it_is_promoted() {
    let mut primary = Server::start();
    let mut client = primary.client();
    let mut jobs = Started::paused(&mut client, "synced-");
    let replica = primary.replica();
    jobs.0.extend(Started::paused(&mut client, "streamed-").0);
    replica.catch_up_with(&primary);
    primary.kill();

    let mut client = replica.client();
    client.await_discovery();
    assert_eq!(client.run("STREAM.JOB LIST").items().len(), 0);
    assert_mentions(&client.fail(jobs.0[0].0.command()), &["READONLY"]);
    client.run("CONFIG SET replica-read-only no");
    assert_mentions(&client.fail(jobs.0[0].0.command()), &["primary"]);

    client.run("REPLICAOF NO ONE");
    jobs.assert_still_paused(&mut client);
    jobs.finish(&mut client);
}

#[test]
fn running_jobs_move_to_the_new_primary_in_a_planned_failover() {
    let old = slow().start();
    let new = old.replica();
    let mut client = old.client();
    let jobs = Started::running(&mut client, "");
    client.run("FAILOVER");
    eventually("the replica takes over", || new.is_primary());

    let mut client = new.client();
    jobs.await_done(&mut client);
    jobs.assert_same_on(&old, &new);
    assert_eq!(client.info("stats").int("sync_full"), 0);
}

#[test]
fn running_jobs_finish_on_the_primary_that_sentinel_chooses() {
    let mut old = slow().start();
    let new = old.replica();
    let sentinels = Sentinels::watch(&old, 1000);
    let jobs = Started::running(&mut old.client(), "");
    new.catch_up_with(&old);
    old.kill();
    eventually("they fail over", || sentinels.primary_port() == new.port());
    jobs.await_done(&mut new.client());
}

#[test]
fn a_demoted_primary_stops_writing_at_once_and_tells_its_waiters() {
    let unreachable = Server::builder().without_module().start();
    unreachable.freeze();
    let server = slow().start();
    let mut client = server.client();
    let jobs = Started::running(&mut client, "");
    let wait = jobs.each("WAIT").remove(0);
    let (mut waiter, _) = blocked_on(&server, wait);

    call!(client, "REPLICAOF", "127.0.0.1", unreachable.port());
    let before = writes(&mut client);
    // The server may disconnect a blocked client itself.
    match waiter.try_read() {
        Ok(answer) => assert!(answer.error().is_some() || answer["state"] == "failed"),
        Err(_) => assert_eq!(client.info("clients").int("connected_clients"), 1),
    }
    let_ticks_pass(&mut client);
    assert_eq!(writes(&mut client), before);
    assert_eq!(client.stat("jobs_running"), 0);
    assert_eq!(client.state_keys("job").len(), jobs.0.len());

    client.run("REPLICAOF NO ONE");
    client.await_discovery();
    jobs.await_progress(&mut client);
}
