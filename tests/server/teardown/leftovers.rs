//! A fence, pad or trash key whose job has gone is undone by the module itself.

use std::process::Command;

use testkit::{Client, Cluster, Id, Server, call, cmd, eventually};

use crate::support::checks::let_ticks_pass;
use crate::support::jobs::{JobControl, slow};
use crate::support::queue::{SIZE, UNREAD, id, queue, serving, serving_from};
use testkit::redis_cli;

const DELETE_GROUP: &str = "STREAM.SAFEDEL s GROUP g";

fn position(client: &mut Client, key: &str) -> Id {
    call!(client, "XINFO", "GROUPS", key)[0]["last-delivered-id"].id()
}

/// The group must get exactly the entries that it had not read.
#[track_caller]
fn assert_group_comes_back(client: &mut Client, key: &str) {
    eventually("the fence is lifted", || position(client, key) == id(SIZE));
    let consumers = call!(client, "XINFO", "CONSUMERS", key, "g");
    let names: Vec<_> = consumers
        .items()
        .iter()
        .map(|consumer| consumer["name"].text())
        .collect();
    assert_eq!(names, ["alice", "bob"]);
    let read = call!(
        client,
        "XREADGROUP",
        "GROUP",
        "g",
        "alice",
        "STREAMS",
        key,
        ">"
    );
    assert_eq!(read[0][1].items().len() as i64, UNREAD);
}

#[test]
fn a_copy_of_a_fenced_group_comes_back_and_the_original_stays_fenced() {
    let (_server, mut client) = serving(&queue(SIZE));
    let job = client.start_paused(DELETE_GROUP);
    client.run("COPY s t");
    assert_group_comes_back(&mut client, "t");
    assert_eq!(position(&mut client, "s"), Id::new(u64::MAX, u64::MAX));
    client.finish(&job);
}

#[test]
fn a_fenced_group_comes_back_when_its_stream_arrives_alone_with_the_guard_off() {
    let (_source, mut client) = serving(&queue(SIZE));
    let target = Server::builder()
        .module_args("guard off monitor-interval-ms 0")
        .start();
    client.start_paused(DELETE_GROUP);
    call!(
        client,
        "MIGRATE",
        "127.0.0.1",
        target.port(),
        "s",
        0,
        60_000
    );
    assert_group_comes_back(&mut target.client(), "s");
    target.wait_for_log("the group is back at 10000-0");
}

#[test]
fn a_group_that_its_user_put_at_the_last_id_is_left_there() {
    let (_server, mut client) = serving(&queue(SIZE));
    let last = Id::new(u64::MAX, u64::MAX);
    call!(client, "XGROUP", "SETID", "s", "g", last);
    client.run("DEBUG RELOAD");
    client.await_discovery();
    let_ticks_pass(&mut client);
    assert_eq!(position(&mut client, "s"), last);
}

#[test]
fn a_restart_without_the_stored_jobs_lifts_the_fence_and_frees_the_trash() {
    let (mut server, mut client) = serving(&queue(SIZE));
    queue(SIZE).restore(&mut client, "doomed");
    client.start_paused(DELETE_GROUP);
    client.start_paused("STREAM.SAFEDEL doomed");
    client.run("SAVE");
    server.restart_with(|setup| setup.without_module());
    let mut client = server.client();
    let stored = client.state_keys("job");
    assert_eq!(call!(client, "DEL", stored), 2);
    client.run("SAVE");
    server.restart_with(|setup| setup.with_module());
    let mut client = server.client();
    assert_group_comes_back(&mut client, "s");
    eventually("the trash is gone", || client.run("DBSIZE") == 1);
}

#[test]
fn paused_jobs_keep_their_marks_across_a_restart() {
    let (mut server, mut client) = serving(&queue(SIZE));
    queue(SIZE).restore(&mut client, "doomed");
    let jobs = [DELETE_GROUP, "STREAM.SAFEDEL doomed"].map(|command| client.start_paused(command));
    let stored = client.state_keys("");
    client.run("SAVE");
    server.restart();
    let mut client = server.client();
    client.await_discovery();
    let_ticks_pass(&mut client);
    assert_eq!(client.state_keys(""), stored);
    for job in &jobs {
        client.finish(job);
    }
}

#[test]
fn a_trash_key_that_is_renamed_back_loses_its_pads_and_can_be_trimmed() {
    let (_server, mut client) = serving(&queue(SIZE));
    let job = client.start_paused("STREAM.SAFEDEL s");
    let trash = client.state_keys("trash");
    call!(client, "RENAME", trash, "s");
    eventually("the pads are gone", || {
        client.group_names("s") == ["g", "other"]
    });
    client.outcome(&job);
    client.pipeline([
        "XGROUP DESTROY s g",
        "XGROUP DESTROY s other",
        "XGROUP CREATE s new $",
        "XADD s * n 1",
        "XGROUP SETID s new $",
    ]);
    client.complete("STREAM.TRIM s");
    assert_eq!(client.run("XLEN s"), 0);
}

#[test]
fn a_stream_that_migrates_alone_and_is_brought_back_by_cluster_fix_has_a_working_group() {
    let cluster = Cluster::start(slow(), 0);
    let home = cluster.owner_of("s");
    let away = &cluster.nodes[(home + 1) % 3];
    let mut client = cluster.client_for("s");
    queue(SIZE).restore(&mut client, "s");
    let job = client.start_paused(DELETE_GROUP);
    let (slot, home_id) = (cluster.slot_of("s"), client.run("CLUSTER MYID"));
    call!(
        away.client(),
        "CLUSTER",
        "SETSLOT",
        slot,
        "IMPORTING",
        home_id
    );
    call!(client, "MIGRATE", "127.0.0.1", away.port(), "s", 0, 60_000);
    client.ask(cmd!("STREAM.JOB", "RESUME", job["id"]));
    client.await_field(&job, "state", "failed");

    let mut fix = Command::new(redis_cli::program());
    fix.args([
        "--cluster",
        "fix",
        &format!("127.0.0.1:{}", away.port()),
        "--cluster-yes",
    ]);
    assert!(fix.output().expect("redis-cli runs").status.success());
    cluster.wait_until_whole();
    assert_group_comes_back(&mut cluster.client_for("s"), "s");
}

#[test]
fn marks_stay_while_their_slot_migrates_and_are_undone_if_it_stays_without_the_jobs() {
    let cluster = Cluster::start(slow().module_args("monitor-interval-ms 100"), 0);
    let away = &cluster.nodes[(cluster.owner_of("s") + 1) % 3];
    let mut client = cluster.client_for("s");
    for key in ["s", "{s}doomed"] {
        queue(SIZE).restore(&mut client, key);
    }
    client.start_paused(DELETE_GROUP);
    client.start_paused("STREAM.SAFEDEL {s}doomed");
    let set_slot = cmd!("CLUSTER", "SETSLOT", cluster.slot_of("s"));
    let [home_id, away_id] = [
        client.run("CLUSTER MYID"),
        away.client().run("CLUSTER MYID"),
    ];
    call!(away.client(), set_slot, "IMPORTING", home_id);
    call!(client, set_slot, "MIGRATING", away_id);
    for job in client.state_keys("job") {
        call!(client, "MIGRATE", "127.0.0.1", away.port(), job, 0, 60_000);
    }
    eventually("the jobs have left", || client.stat("jobs_paused") == 0);

    // A new group starts a scan. No replica will answer the `WAIT`, so ticks pass.
    client.pipeline(["XGROUP CREATE s new $", "WAIT 1 1000"]);
    assert_eq!(position(&mut client, "s"), Id::new(u64::MAX, u64::MAX));
    assert_eq!(client.state_keys("trash").len(), 1);

    call!(client, set_slot, "STABLE");
    assert_group_comes_back(&mut client, "s");
    eventually("the trash is gone", || client.run("DBSIZE") == 1);
}

#[test]
fn a_fence_among_too_many_consumers_is_logged_and_lifted_once_they_may_be_listed() {
    let (mut server, mut client) = serving_from(
        Server::builder().module_args("max-consumers 1"),
        &queue(SIZE),
    );
    client.start_paused(format!("{DELETE_GROUP} FORCE"));
    client.run("COPY s t");
    server.wait_for_log("raise max-consumers");
    client.run("SAVE");
    server.restart_with(|_| Server::builder());
    assert_group_comes_back(&mut server.client(), "t");
}
