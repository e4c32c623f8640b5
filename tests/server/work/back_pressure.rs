//! Jobs wait whenever the server would hold back or refuse a client's write.

use std::fs;
use std::io;
use std::process::Command;

use testkit::fixture::incident;
use testkit::{Client, Server, call, cmd, eventually};

use crate::support::callers::sync_listener;
use crate::support::cases::Started;
use crate::support::checks::{let_ticks_pass, writes};
use crate::support::jobs::{JobControl, slow};
use crate::support::memory::used_memory;
use crate::support::persistence::Files;
use crate::support::queue::{SIZE, id, queue, serving, serving_from};

/// Resumes the jobs, which must all say that they wait for `reason`, and do no work.
fn assert_held(client: &mut Client, jobs: &Started, reason: &str) {
    client.pipeline(jobs.each("RESUME"));
    let before = writes(client);
    let_ticks_pass(client);
    for job in jobs.records() {
        let held = client.await_field(job, "waiting-for", reason);
        assert_eq!(held["state"], "running");
        assert_eq!(held["examined"], job["examined"]);
    }
    assert_eq!(writes(client), before);
}

/// On a connection of its own, because Redis 7.0.0 sends a stray line end after `MISCONF`.
fn await_refusal(server: &Server, code: &str) {
    eventually("the server refuses writes", || {
        let reply = server.client().ask("SET probe 1");
        reply.error().is_some_and(|error| error.starts_with(code))
    });
}

#[test]
fn a_stopped_replica_never_overflows_its_buffer_or_needs_a_full_resync() {
    let limit = "client-output-buffer-limit replica 2mb 0 0";
    let data = incident(500_000).rdb("s");
    let primary = Server::builder().config(limit).rdb(&data).start();
    let replica = primary.plain_replica();
    let mut client = primary.client();
    replica.freeze();
    let job = client.run("STREAM.PURGE s stlm ALL");
    let held = client.await_field(&job, "waiting-for", "replica-lag");
    let_ticks_pass(&mut client);
    assert_eq!(client.job("INFO", &job)["examined"], held["examined"]);

    replica.thaw();
    client.await_progress(&held);
    // A replica reports once a second, so the rest would take long at this limit.
    let roomy = ["client-output-buffer-limit", "replica 0 0 0"];
    call!(client, "CONFIG", "SET", roomy);
    assert!(client.finish(&job)["waiting-for"].is_nil());
    replica.catch_up_with(&primary);
    assert_eq!(replica.client().pending("s", "stlm"), 0);
    let stats = client.info("stats");
    assert_eq!(stats.int("sync_full") + stats.int("sync_partial_ok"), 1);
}

#[test]
fn every_kind_waits_for_a_lagging_replica_until_it_is_gone() {
    let setup = Server::builder().module_args("max-replica-lag-bytes 1000");
    let primary = setup.start();
    let mut replica = primary.plain_replica();
    let mut client = primary.client();
    replica.freeze();
    let jobs = Started::paused(&mut client, "");
    assert_held(&mut client, &jobs, "replica-lag");
    replica.kill();
    jobs.await_done(&mut client);
}

#[test]
fn a_replica_that_is_still_syncing_holds_jobs() {
    // The primary puts the copy off for as long as this delay stands.
    let delay = "repl-diskless-sync yes\nrepl-diskless-sync-delay 600";
    let primary = Server::builder().config(delay).start();
    let mut client = primary.client();
    let replica = Server::builder()
        .without_module()
        .replica_of(&primary)
        .start();
    eventually("the replica waits for its copy", || {
        client.info("replication").0.contains("state=wait_bgsave")
    });
    let jobs = Started::paused(&mut client, "");
    assert_held(&mut client, &jobs, "replica-sync");

    client.run("CONFIG SET repl-diskless-sync-delay 0");
    jobs.await_done(&mut client);
    jobs.assert_same_on(&replica, &primary);
    assert_eq!(client.info("stats").int("sync_full"), 1);
}

#[test]
fn client_pause_holds_jobs() {
    let primary = Files::AofWithPreamble.on(Server::builder()).start();
    let replica = primary.plain_replica();
    let mut client = primary.client();
    let jobs = Started::paused(&mut client, "");
    client.run("CLIENT PAUSE 600000 WRITE");
    assert_held(&mut client, &jobs, "client-pause");
    client.run("CLIENT UNPAUSE");
    jobs.await_done(&mut client);
    jobs.assert_same_on(&replica, &primary);
}

#[test]
fn a_cancellation_during_a_pause_takes_effect_after_it() {
    let (_server, mut client) =
        serving_from(Files::AofWithPreamble.on(Server::builder()), &queue(SIZE));
    let job = client.start_paused("STREAM.SAFEDEL s GROUP g");
    client.run("CLIENT PAUSE 600000 WRITE");
    let before = writes(&mut client);
    client.job("CANCEL", &job);
    let_ticks_pass(&mut client);
    assert_eq!(writes(&mut client), before);

    client.run("CLIENT UNPAUSE");
    client.await_field(&job, "state", "cancelled");
    let group = &client.run("XINFO GROUPS s")[0];
    assert_eq!(group["last-delivered-id"].id(), id(SIZE));
}

#[test]
fn a_failover_in_progress_holds_jobs() {
    let primary = Server::start();
    let replica = primary.plain_replica();
    let mut client = primary.client();
    replica.freeze();
    let jobs = Started::paused(&mut client, "");
    client.run("FAILOVER");
    assert_held(&mut client, &jobs, "client-pause");
    for stop in [jobs.each("PAUSE"), jobs.each("CANCEL")].concat() {
        let error = client.fail(stop);
        assert!(error.starts_with("TRYAGAIN a FAILOVER"), "{error}");
    }
    client.run("FAILOVER ABORT");
    replica.thaw();
    jobs.await_done(&mut client);
    jobs.assert_same_on(&replica, &primary);
}

#[test]
fn a_shutdown_holds_jobs_and_they_carry_on_after_the_start() {
    let files = Files::AofWithPreamble;
    let mut primary = files.on(slow()).start();
    let replica = primary.plain_replica();
    let mut client = primary.client();
    replica.freeze();
    let jobs = Started::running(&mut client, "");
    let waits_for_replicas = client.is_at_least(7, 0);
    if waits_for_replicas {
        client.run("CONFIG SET shutdown-timeout 600");
    }
    let mut operator = primary.client();
    operator.send("SHUTDOWN");
    if waits_for_replicas {
        for job in jobs.records() {
            client.await_field(job, "waiting-for", "client-pause");
        }
    }
    replica.thaw();
    eventually("the server exits", || !primary.is_running());
    drop(replica);
    primary.restart_with(|_| files.on(Server::builder()));
    jobs.await_done(&mut primary.client());
}

#[test]
fn too_few_replicas_hold_jobs() {
    let primary = Server::start();
    let mut client = primary.client();
    let jobs = Started::paused(&mut client, "");
    client.run("CONFIG SET min-replicas-to-write 1");
    await_refusal(&primary, "NOREPLICAS");
    assert_held(&mut client, &jobs, "min-replicas");
    let replica = primary.plain_replica();
    jobs.await_done(&mut client);
    jobs.assert_same_on(&replica, &primary);
}

#[test]
fn a_failed_snapshot_holds_jobs() {
    let server = Server::builder().config("save 3600 1").start();
    let mut client = server.client();
    let jobs = Started::paused(&mut client, "");
    let obstacle = server.dir().join("dump.rdb");
    fs::create_dir(&obstacle).expect("a directory in the file's place");
    client.run("BGSAVE");
    await_refusal(&server, "MISCONF");
    assert_held(&mut client, &jobs, "disk");

    fs::remove_dir(obstacle).expect("the directory goes");
    client.run("SAVE");
    jobs.await_done(&mut client);
}

fn limit_file_size(server: &Server, bytes: &str) {
    let args = [
        format!("--pid={}", server.pid()),
        format!("--fsize={bytes}:"),
    ];
    let status = Command::new("prlimit").args(args).status();
    assert!(status.expect("prlimit runs").success());
}

#[test]
fn a_full_disk_under_the_aof_holds_jobs() {
    // With the signal ignored, a write beyond the limit fails as on a full disk.
    let shell = ["sh", "-c", "trap '' XFSZ; exec \"$@\"", "sh"];
    let setup = Files::AofWithPreamble.on(Server::builder());
    let mut server = setup.under(&shell).start();
    let mut client = server.client();
    let jobs = Started::paused(&mut client, "");
    limit_file_size(&server, "100000");
    await_refusal(&server, "MISCONF");
    assert_held(&mut client, &jobs, "disk");

    limit_file_size(&server, "unlimited");
    jobs.await_done(&mut client);
    server.restart();
    jobs.assert_finished(&mut server.client());
}

#[test]
fn maxmemory_holds_only_the_jobs_that_add_data() {
    let server = Server::start();
    let mut client = server.client();
    let all = Started::paused(&mut client, "").0.into_iter();
    let (adding, removing) = all.partition(|(case, _)| case.adds_data());
    let (adding, removing) = (Started(adding), Started(removing));
    client.run("CONFIG SET maxmemory 1");
    for job in removing.records() {
        client.finish(job);
    }
    assert_held(&mut client, &adding, "memory");
    client.run("CONFIG SET maxmemory 0");
    adding.await_done(&mut client);
}

#[test]
fn a_listener_that_never_acknowledges_holds_jobs_only_while_it_does_not_read() {
    let setup = Server::builder().module_args("max-replica-lag-bytes 100000");
    let (server, mut client) = serving_from(setup, &queue(SIZE));
    let mut listener = sync_listener(&server);
    let jobs = Started::paused(&mut client, "");
    // More than the sockets between the two can hold.
    call!(client, "SET", "ballast", vec![0_u8; 32 << 20]);
    assert_held(&mut client, &jobs, "replica-lag");
    std::thread::spawn(move || io::copy(&mut listener, &mut io::sink()));
    jobs.await_done(&mut client);
    assert_eq!(client.info("replication").int("connected_slaves"), 1);
}

#[test]
fn a_server_that_evicts_at_its_limit_takes_dead_letters_until_it_refuses_writes_itself() {
    let (server, mut client) = serving(&queue(SIZE));
    let cache = |n: i64| cmd!("SET", format!("cache:{n}"), vec![0_u8; 10_000], "EX", 9999);
    client.pipeline((0..1000).map(cache));
    client.run("CONFIG SET maxmemory-policy volatile-lru");
    let limit = used_memory(&mut client) - (1 << 20);
    call!(client, "CONFIG", "SET", "maxmemory", limit);
    for n in 1..=50 {
        // The write takes the server over its limit, and nothing is evicted inside a transaction.
        let add = cmd!("STREAM.DLQ", "ADD", "s", "dlq", "g", "why", n);
        let set = cmd!("SET", format!("new:{n}"), vec![0_u8; 1000], "EX", 9999);
        let grow = cmd!("SETRANGE", format!("new:{n}"), 50_000, "x");
        let replies = client.atomically([set, grow, add]);
        assert!(replies[2].error().is_none(), "{:?}", replies[2]);
    }
    let sweep = client.run("STREAM.DLQ SWEEP s dlq g MAXDELIVERIES 1 IDLE 0");
    client.await_field(&sweep, "state", "done");
    assert_eq!(client.run("XLEN dlq"), SIZE);

    client.run("CONFIG SET maxmemory 1");
    eventually("nothing is left to evict", || {
        client.info("keyspace").0.contains(",expires=0,")
    });
    await_refusal(&server, "OOM");
    for command in [
        "STREAM.DLQ ADD s dlq other why 1",
        "STREAM.RECLAIM s other bob 0 DLQ dlq MAXDELIVERIES 1",
    ] {
        assert!(client.fail(command).starts_with("OOM"));
    }
}
