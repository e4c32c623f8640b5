//! `STREAM.JOB`, the job record, and how jobs share the server.

use testkit::fixture::incident;
use testkit::{Reply, Server, cmd};

use crate::support::callers::login;
use crate::support::cases::{Started, cases};
use crate::support::checks::{assert_mentions, writes};
use crate::support::jobs::{JobControl, slow};
use crate::support::queue::{SIZE, queue, serving, serving_from};

const PURGE: &str = "STREAM.PURGE s g ALL";
const FIELDS: &str = "id kind state db key group total examined affected elapsed-ms eta-ms \
    started-by error dry-run waiting-for skipped orphans-dropped blocked-by";

#[test]
fn the_record_has_its_fields_in_order_in_both_protocols() {
    let server = Server::start();
    for (mut client, is_map) in [(server.client(), false), (server.client().resp3(), true)] {
        client.pipeline(["SELECT 3", "DEL s"]);
        queue(SIZE).restore(&mut client, "s");
        let ended = client.complete(PURGE);
        // Redis 6.2 has no call with which a module could send a map.
        let is_map = is_map && client.is_at_least(7, 0);
        assert_eq!(matches!(ended, Reply::Map(_)), is_map);
        assert_eq!(ended.names()[..18].join(" "), FIELDS);
        for (field, value) in [("kind", "purge"), ("key", "s"), ("group", "g")] {
            assert_eq!(ended[field], value);
        }
        for field in ["total", "examined", "affected"] {
            assert_eq!(ended[field], SIZE);
        }
        assert_eq!(ended["db"], 3);
        assert_eq!(ended["dry-run"], 0);
        assert!(ended["elapsed-ms"].int() > 0);
        for field in "error waiting-for skipped orphans-dropped blocked-by".split(' ') {
            assert!(ended[field].is_nil(), "{field}");
        }
        assert_eq!(client.job("INFO", &ended), ended);
        assert_eq!(client.job("WAIT", &ended), ended);
        assert_eq!(client.run("STREAM.JOB LIST")[0], ended);
        assert!(client.complete("STREAM.SAFEDEL s")["group"].is_nil());
    }
}

#[test]
fn work_that_fits_one_slice_is_done_inside_the_command() {
    let (_server, mut client) =
        serving_from(Server::builder().module_args("slice-us 20000"), &queue(20));
    for command in [
        "STREAM.SAFEDEL s GROUP g CONSUMER alice HANDOVER bob",
        PURGE,
        "STREAM.SAFEDEL s GROUP other",
        "STREAM.TRIM s",
        "STREAM.SAFEDEL s",
    ] {
        assert_eq!(client.run(command)["state"], "done", "{command}");
    }
    assert_eq!(client.run("DBSIZE"), 0);
}

#[test]
fn a_running_job_shows_progress_and_a_paused_one_stands_still() {
    let (_server, mut client) = serving_from(slow(), &incident(200_000));
    queue(300).restore(&mut client, "clock");
    let job = client.run("STREAM.PURGE s stlm ALL");
    assert_eq!(job["state"], "running");
    client.await_progress(&job);
    assert!(client.job("INFO", &job)["eta-ms"].int() > 0);
    assert_eq!(client.stat("jobs_running"), 1);

    let paused = client.job("PAUSE", &job);
    assert!(paused["eta-ms"].is_nil());
    client.complete("STREAM.PURGE clock g ALL");
    assert_eq!(client.job("PAUSE", &job)["examined"], paused["examined"]);
    let left = 200_000 - paused["affected"].int();
    assert_eq!(client.pending("s", "stlm"), left);
    assert_eq!(client.stat("jobs_paused"), 1);

    assert_eq!(client.job("RESUME", &job)["state"], "running");
    client.await_progress(&paused);
    let cancelled = client.job("CANCEL", &job);
    assert_eq!(cancelled["state"], "cancelled");
    let left = 200_000 - cancelled["affected"].int();
    assert_eq!(client.pending("s", "stlm"), left);
    for verb in ["PAUSE", "RESUME", "CANCEL"] {
        let error = client.fail(cmd!("STREAM.JOB", verb, job["id"]));
        assert_mentions(&error, &["ERR ", "cancelled"]);
    }
    let totals = ["jobs_started", "jobs_done", "jobs_cancelled", "jobs_failed"];
    assert_eq!(totals.map(|name| client.stat(name)), [2, 1, 1, 0]);
}

#[test]
fn a_repeat_answers_the_same_job_only_for_the_same_request() {
    let (_server, mut client) = serving(&queue(SIZE));
    let job = client.start_paused("STREAM.PURGE s g IDLE 5 MINDELIVERIES 2");
    let repeat = client.run("stream.purge s g mindeliveries 2 idle 5");
    assert_eq!(
        (&repeat["id"], &repeat["state"]),
        (&job["id"], &job["state"])
    );
    for other in [
        "g IDLE 5 MINDELIVERIES 2 DRYRUN",
        "g IDLE 5 MINDELIVERIES 5",
        "other IDLE 5 MINDELIVERIES 2",
    ] {
        assert_ne!(
            client.run(format!("STREAM.PURGE s {other}"))["id"],
            job["id"]
        );
    }
    client.pipeline(["COPY s s DB 1", "SELECT 1"]);
    let elsewhere = client.complete("STREAM.PURGE s g IDLE 5 MINDELIVERIES 2");
    assert_ne!(elsewhere["id"], job["id"]);
}

#[test]
fn every_kind_of_job_answers_a_repeat_and_leaves_no_key_when_cancelled() {
    let server = Server::start();
    let mut client = server.client();
    for (case, job) in Started::paused(&mut client, "").0 {
        assert_eq!(client.run(case.command())["id"], job["id"], "{case:?}");
        assert_eq!(client.job("CANCEL", &job)["state"], "cancelled");
    }
    assert_eq!(client.state_keys(""), [""; 0]);
}

#[test]
fn a_dry_run_counts_what_would_happen_and_writes_nothing() {
    let server = Server::start();
    let mut client = server.client();
    for case in cases("") {
        case.prepare(&mut client);
        let before = writes(&mut client);
        let ended = client.complete(case.command().arg("DRYRUN"));
        assert_eq!(ended["dry-run"], 1);
        assert_eq!(ended["affected"], case.affected(), "{case:?}");
        assert_eq!(writes(&mut client), before, "{case:?}");
    }
}

#[test]
fn a_small_job_is_not_starved_by_large_ones_and_those_advance_together() {
    let server = Server::builder().module_args("cpu-percent 5").start();
    let mut client = server.client();
    let large = ["a", "b", "c"].map(|key| {
        incident(100_000).restore(&mut client, key);
        client.start_paused(format!("STREAM.PURGE {key} stlm ALL"))
    });
    queue(3000).restore(&mut client, "s");
    let resume = |job: &Reply| cmd!("STREAM.JOB", "RESUME", job["id"]);
    let start = large.iter().map(resume).chain([PURGE.into()]);
    let small = client.atomically(start)[3].clone();
    client.finish(&small);
    for job in &large {
        let now = client.job("PAUSE", job);
        assert!(now["examined"].int() > job["examined"].int());
    }
}

#[test]
fn max_jobs_refuses_a_new_job_but_not_a_repeat() {
    let (_server, mut client) =
        serving_from(Server::builder().module_args("max-jobs 1"), &queue(SIZE));
    let job = client.start_paused(PURGE);
    assert_mentions(&client.fail("STREAM.SAFEDEL s"), &["ERR ", "max-jobs"]);
    assert_eq!(client.run(PURGE)["id"], job["id"]);
    client.finish(&job);
    client.complete("STREAM.SAFEDEL s");
}

#[test]
fn the_history_keeps_the_newest_ended_jobs_and_every_live_one() {
    let (_server, mut client) =
        serving_from(Server::builder().module_args("job-history 3"), &queue(SIZE));
    let live = client.start_paused(PURGE);
    let ended = [(); 5].map(|()| client.complete("STREAM.PURGE s other ALL"));
    let listed = client.run("STREAM.JOB LIST");
    let listed: Vec<_> = listed.items().iter().map(|job| &job["id"]).collect();
    let expected = [&live, &ended[4], &ended[3], &ended[2]];
    assert_eq!(listed, expected.map(|job| &job["id"]));
    for verb in ["INFO", "WAIT", "PAUSE", "RESUME", "CANCEL"] {
        let error = client.fail(cmd!("STREAM.JOB", verb, ended[0]["id"]));
        assert_mentions(&error, &["ERR no such job", "STREAM.JOB LIST"]);
    }
}

#[test]
fn starts_and_ends_are_logged_with_the_caller() {
    let (server, _) = serving(&queue(SIZE));
    let mut client = login(&server, "ops", "~* &* +@all");
    let ended = client.complete("STREAM.SAFEDEL s GROUP g");
    let caller = ended["started-by"].text();
    assert_mentions(&caller, &["ops", "127.0.0.1"]);
    let log = server.log();
    let id = ended["id"].text();
    let lines: Vec<_> = log.lines().filter(|line| line.contains(&id)).collect();
    assert_eq!(lines.len(), 2, "{log}");
    assert_mentions(lines[0], &["started", "safedel", &caller]);
    assert_mentions(lines[1], &["done", &caller, &SIZE.to_string()]);
}

#[test]
fn a_plain_replica_ends_in_the_same_state_through_small_native_commands() {
    let server = Server::start();
    let replica = server.plain_replica();
    let (mut client, mut copy) = (server.client(), replica.client());
    let jobs = Started::paused(&mut client, "");
    jobs.finish(&mut client);
    jobs.assert_same_on(&replica, &server);
    let acknowledgements = copy.info("commandstats").part("cmdstat_xack", "calls");
    assert!(acknowledgements > Some(20));
    assert_eq!(client.info("stats").int("sync_full"), 1);
}
