//! Jobs across `kill -9`, and their files on a server without the module.

use testkit::fixture::{Group, Rdb};
use testkit::{
    Client, Command, Reply, Server, ServerBuilder, call, cmd, eventually, eventually_some,
};

use crate::support::cases::{Kind, Started, cases, dead_letters};
use crate::support::checks::{assert_mentions, let_ticks_pass};
use crate::support::jobs::{JobControl, slow};
use crate::support::memory::lazyfreed;
use crate::support::persistence::Files;
use crate::support::queue::{SIZE, id, queue, serving_from};

#[test]
fn running_jobs_carry_on_after_a_kill() {
    for files in Files::ALL {
        let mut server = files.on(slow()).start();
        let mut client = server.client();
        client.run("SELECT 7");
        let jobs = Started::running(&mut client, "");
        files.write(&mut client);
        jobs.await_progress(&mut client);

        server.restart_with(|_| files.on(Server::builder()));
        let mut client = server.client();
        client.run("SELECT 7");
        jobs.await_done(&mut client);

        files.write(&mut client);
        server.restart();
        let mut client = server.client();
        client.run("SELECT 7");
        jobs.assert_finished(&mut client);
    }
}

#[test]
fn files_written_mid_job_load_without_the_module_and_paused_jobs_stay_paused() {
    for files in Files::ALL {
        let mut server = files.on(Server::builder()).start();
        let mut client = server.client();
        let mut jobs = Started::paused(&mut client, "rewritten-");
        files.write(&mut client);
        if files != Files::Rdb {
            jobs.0.extend(Started::paused(&mut client, "appended-").0);
        }
        let keys = client.run("DBSIZE");

        server.restart_with(ServerBuilder::without_module);
        let mut client = server.client();
        assert_eq!(client.run("DBSIZE"), keys, "{files:?}");
        assert_eq!(client.state_keys("job").len(), jobs.0.len());

        server.restart_with(ServerBuilder::with_module);
        let mut client = server.client();
        client.await_discovery();
        let_ticks_pass(&mut client);
        jobs.assert_still_paused(&mut client);
        jobs.finish(&mut client);
    }
}

#[test]
fn a_half_deleted_stream_is_safe_to_unlink_without_the_module() {
    let mut server = Server::start();
    let mut client = server.client();
    let audit = Group::new("audit");
    queue(SIZE).group(audit).restore(&mut client, "s");
    client.start_paused("STREAM.SAFEDEL s");
    client.run("SAVE");

    server.restart_with(ServerBuilder::without_module);
    let mut client = server.client();
    assert_eq!(call!(client, "UNLINK", client.state_keys("")), 2);
    assert_eq!(client.run("DBSIZE"), 0);
    eventually("the background thread frees it", || {
        lazyfreed(&mut client) == 1
    });
}

#[test]
fn a_group_deletion_can_still_be_cancelled_after_a_restart() {
    for files in Files::ALL {
        let (mut server, mut client) = serving_from(files.on(Server::builder()), &queue(SIZE));
        let before = client.run("XINFO GROUPS s")[0].clone();
        let job = client.start_paused("STREAM.SAFEDEL s GROUP g");
        files.write(&mut client);

        server.restart();
        let mut client = server.client();
        client.await_discovery();
        assert_eq!(client.job("CANCEL", &job)["state"], "cancelled");
        let after = &client.run("XINFO GROUPS s")[0];
        for field in ["last-delivered-id", "entries-read"] {
            assert_eq!(after.get(field), before.get(field), "{files:?} {field}");
        }
    }
}

/// Runs `prepare` and restarts. The scan then has a crowded database to pass before it reaches the client's.
fn ahead_of_the_scan<T>(prepare: impl FnOnce(&mut Client) -> T) -> (Server, Client, T) {
    let crowded = Rdb::builder().strings("key:", 200_000).finish();
    let mut server = Server::builder().rdb(&crowded).start();
    let mut client = server.client();
    client.run("SELECT 1");
    let prepared = prepare(&mut client);
    client.run("SAVE");

    server.restart_with(|_| slow());
    let mut client = server.client();
    client.run("SELECT 1");
    (server, client, prepared)
}

#[test]
fn a_retry_finds_its_job_before_the_scan_does_and_spares_the_new_stream() {
    let (_server, mut client, job) = ahead_of_the_scan(|client| {
        queue(SIZE).restore(client, "s");
        let job = client.start_paused("STREAM.SAFEDEL s");
        client.run("XADD s 1-1 new 1");
        job
    });
    assert_eq!(client.run("STREAM.SAFEDEL s")["id"], job["id"]);
    assert_eq!(client.stat("discovery_complete"), 0);
    assert_eq!(client.run("XLEN s"), 1);
}

#[test]
fn jobs_carry_on_after_the_data_is_reloaded_in_place() {
    let server = Server::start();
    let mut client = server.client();
    let jobs = Started::paused(&mut client, "");
    client.run("DEBUG RELOAD");
    client.await_discovery();
    jobs.assert_still_paused(&mut client);
    jobs.finish(&mut client);
}

/// Pauses a job of each kind that drops messages. Answers its command and record, and a backup from before it.
fn start_dropping(client: &mut Client) -> Vec<(Command, Reply, Reply)> {
    dead_letters("s").restore(client, "dlq");
    let mut commands = vec![("dlq".to_owned(), "STREAM.DLQ DISCARD dlq ALL".into())];
    for case in cases("") {
        if [Kind::Group, Kind::Consumer, Kind::Purge, Kind::Trim].contains(&case.kind) {
            case.prepare(client);
            commands.push((case.key.clone(), case.command()));
        }
    }
    let start = |(key, command): (String, Command)| {
        let backup = call!(client, "DUMP", key);
        (command.clone(), client.start_paused(command), backup)
    };
    commands.into_iter().map(start).collect()
}

#[test]
fn a_backup_that_was_restored_while_nobody_watched_is_never_touched() {
    let mut server = Server::start();
    let mut client = server.client();
    let jobs = start_dropping(&mut client);
    client.run("SAVE");

    server.restart_with(ServerBuilder::without_module);
    let (mut client, mut restored) = (server.client(), Vec::new());
    for (_, job, backup) in &jobs {
        call!(client, "RESTORE", job["key"], 0, backup, "REPLACE");
        // Workers may have got to it since.
        if job["key"] == "Purge" {
            let ids = Vec::from_iter((1..=SIZE).map(id));
            call!(client, "XCLAIM", "Purge", "g", "carol", 0, ids, "JUSTID");
        }
        restored.push(client.snapshot(job["key"].text()));
    }
    client.run("SAVE");

    server.restart_with(ServerBuilder::with_module);
    let mut client = server.client();
    client.await_discovery();
    for ((_, job, _), restored) in jobs.iter().zip(restored) {
        client.ask(cmd!("STREAM.JOB", "RESUME", job["id"]));
        client.await_field(job, "state", "failed");
        assert!(client.snapshot(job["key"].text()) == restored, "{job:?}");
    }
    assert_eq!(client.state_keys(""), [""; 0]);
}

#[test]
fn a_request_for_a_backup_that_was_restored_before_the_scan_came_starts_afresh() {
    let (_server, mut client, mut jobs) = ahead_of_the_scan(start_dropping);
    // Its fence is checked when it next works.
    jobs.retain(|(_, job, _)| job["key"] != "Group");
    for (command, job, backup) in jobs {
        let restore = cmd!("RESTORE", job["key"], 0, backup, "REPLACE");
        assert_ne!(client.pipeline([restore, command])[1]["id"], job["id"]);
        assert_eq!(client.job("INFO", &job)["state"], "failed");
    }
    assert_eq!(client.stat("discovery_complete"), 0);
}

#[test]
fn a_job_whose_drops_a_rewind_has_undone_fails_with_that_cause_and_can_be_repeated() {
    for command in [
        "STREAM.SAFEDEL s GROUP g CONSUMER alice",
        "XGROUP DELCONSUMER s g alice",
    ] {
        let (mut server, mut client) = serving_from(slow(), &queue(100_000));
        let mut deleter = server.client();
        deleter.send(command);
        let job = eventually_some("the job has dropped some", || {
            let jobs = client.run("STREAM.JOB LIST");
            let job = jobs.items().first()?;
            (job["affected"].int() > 0).then(|| job.clone())
        });
        client.pipeline([
            "XGROUP SETID s g 0",
            "XREADGROUP GROUP g carol COUNT 50000 STREAMS s >",
            "SAVE",
        ]);

        server.restart_with(|_| Server::builder());
        let mut client = server.client();
        let record = client.await_field(&job, "state", "failed");
        assert_mentions(&record["error"].text(), &["rewound"]);
        assert!(record["affected"].int() < 25_000, "{record:?}");
        assert_eq!(client.run("XPENDING s g - + 1 alice").items().len(), 1);

        client.run(command);
        eventually("alice has gone", || {
            client.run("XINFO CONSUMERS s g")[0]["name"] == "bob"
        });
        assert_eq!(client.run("XPENDING s g")[0], 75_000);
    }
}
