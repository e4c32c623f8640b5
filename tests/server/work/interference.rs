//! What other clients do to a job's target while it runs.

use std::time::Duration;

use testkit::{Client, Command, Probe, Reply, Server, call, cmd, eventually};

use crate::support::cases::{Case, Kind, Started, cases};
use crate::support::jobs::JobControl;
use crate::support::queue::{SIZE, backlog, entries, id, queue, serving};

/// A key deletion has moved its stream away, so nothing done to the name concerns it.
fn cases_in_place() -> impl Iterator<Item = Case> {
    cases("").into_iter().filter(|case| case.kind != Kind::Key)
}

/// Resumes the job and runs `;`-separated commands in the same tick. `$` stands for its key.
fn interfere(client: &mut Client, case: &Case, job: &Reply, commands: &str) {
    let commands = commands.replace('$', &case.key);
    let resume = cmd!("STREAM.JOB", "RESUME", job["id"]);
    let commands = commands.split(';').map(Command::from);
    let replies = client.atomically([resume].into_iter().chain(commands));
    let failed = replies.items().iter().find_map(Reply::error);
    assert_eq!(failed, None);
}

#[track_caller]
fn assert_failed_cleanly(client: &mut Client, job: &Reply) {
    let ended = client.job("WAIT", job);
    assert_eq!(ended["state"], "failed", "{ended:?}");
    assert!(!ended["error"].bytes().is_empty());
    for db in [1, 0] {
        call!(client, "SELECT", db);
        assert_eq!(client.state_keys(""), [""; 0], "{ended:?}");
    }
}

#[test]
fn a_stream_that_takes_the_targets_name_is_never_touched() {
    let server = Server::start();
    let mut client = server.client();
    // Every kind of job would find work in it, beyond where its first slice ended.
    let twin = entries(SIZE).group(backlog("g", SIZE));
    client.run("SELECT 2");
    twin.restore(&mut client, "twin");
    let ids: Vec<_> = (1..SIZE - 100).map(id).collect();
    call!(client, "XACK", "twin", "g", ids);
    client.run("XTRIM twin MAXLEN 200");
    let expected = client.snapshot("twin");
    for way in [
        "DEL $; SELECT 2; COPY twin $ DB 0",
        "SET $ text; UNLINK $; SELECT 2; COPY twin $ DB 0",
        "SELECT 2; COPY twin $ DB 0 REPLACE",
        "SELECT 2; COPY twin new DB 0; SELECT 0; RENAME new $",
        "RENAME $ old; SELECT 2; COPY twin $ DB 0",
        "FLUSHDB; SELECT 2; COPY twin $ DB 0",
        "SELECT 2; COPY twin $ DB 1; SWAPDB 0 1",
    ] {
        for case in cases_in_place() {
            client.pipeline(["SELECT 1", "FLUSHDB", "SELECT 0", "FLUSHDB"]);
            case.prepare(&mut client);
            let job = client.start_paused(case.command());
            interfere(&mut client, &case, &job, way);
            assert_failed_cleanly(&mut client, &job);
            assert!(client.snapshot(&case.key) == expected, "{way} {case:?}");
        }
    }
}

#[test]
fn a_group_that_takes_the_targets_name_is_never_touched() {
    let server = Server::start();
    let mut client = server.client();
    for case in cases_in_place().filter(|case| case.kind != Kind::Trim) {
        case.prepare(&mut client);
        let job = client.start_paused(case.command());
        let recreate = "XGROUP DESTROY $ g; XGROUP CREATE $ g 0; \
            XCLAIM $ g alice 0 9999 FORCE IDLE 9000000 RETRYCOUNT 9";
        interfere(&mut client, &case, &job, recreate);
        assert_failed_cleanly(&mut client, &job);
        assert_eq!(client.pending(&case.key, "g"), 1, "{case:?}");
    }
}

#[test]
fn an_expired_or_overwritten_target_ends_the_job() {
    let server = Server::start();
    let mut client = server.client();
    for way in ["PEXPIREAT $ 1", "SET $ text", "FLUSHALL ASYNC"] {
        for case in cases_in_place() {
            case.prepare(&mut client);
            let job = client.start_paused(case.command());
            interfere(&mut client, &case, &job, way);
            assert_failed_cleanly(&mut client, &job);
        }
    }
}

#[test]
fn a_paused_job_ends_when_its_target_expires() {
    let (_server, mut client) = serving(&queue(SIZE));
    let job = client.start_paused("STREAM.PURGE s g ALL");
    client.run("PEXPIRE s 1");
    assert_failed_cleanly(&mut client, &job);
}

#[test]
fn a_fenced_group_gets_its_position_back_wherever_its_stream_goes() {
    for (way, db, key) in [
        ("RENAME s t", 0, "t"),
        ("MOVE s 1", 1, "s"),
        ("SWAPDB 0 1", 1, "s"),
        ("RENAME s t; MOVE t 1; SWAPDB 1 2", 2, "t"),
    ] {
        let (_server, mut client) = serving(&queue(SIZE));
        let job = client.start_paused("STREAM.SAFEDEL s GROUP g");
        client.atomically(way.split(';'));
        assert_failed_cleanly(&mut client, &job);
        call!(client, "SELECT", db);
        let group = &call!(client, "XINFO", "GROUPS", key)[0];
        assert_eq!(group["last-delivered-id"].id(), id(SIZE), "{way}");
    }
}

#[test]
fn a_key_deletion_leaves_nothing_after_a_flush_or_a_swap() {
    for way in ["FLUSHDB", "FLUSHALL", "SWAPDB 0 1"] {
        let (_server, mut client) = serving(&queue(SIZE));
        let job = client.start_paused("STREAM.SAFEDEL s");
        client.run(way);
        assert_ne!(client.outcome(&job)["state"], "running");
        assert_eq!(client.info("keyspace").0.trim(), "# Keyspace", "{way}");
    }
}

#[test]
fn changes_to_other_databases_and_groups_leave_jobs_alone() {
    let server = Server::start();
    let mut client = server.client();
    client.run("SELECT 9");
    let jobs = Started::paused(&mut client, "");
    for case in cases_in_place() {
        let key = &case.key;
        call!(client, "XGROUP", "CREATE", key, "passing", 0);
        call!(client, "XGROUP", "DESTROY", key, "passing");
        call!(client, "RENAME", key, key);
        server
            .client()
            .pipeline([cmd!("SET", key, 1), cmd!("DEL", key)]);
    }
    let mut elsewhere = server.client();
    elsewhere.pipeline(["FLUSHDB", "SWAPDB 0 1", "SWAPDB 9 9", "SET home 0"]);
    elsewhere.pipeline(jobs.each("RESUME"));
    assert_eq!(elsewhere.run("KEYS *").texts(), ["home"]);
    jobs.await_done(&mut client);
}

#[test]
fn producers_and_consumers_keep_working_during_a_job() {
    let (server, mut client) = serving(&queue(SIZE));
    let job = client.start_paused("STREAM.PURGE s g ALL");
    let traffic = ["XADD s * a 1", "XREADGROUP GROUP g bob STREAMS s >"];
    let traffic = traffic.map(|line| Probe::repeating(&server, line, Duration::from_micros(200)));
    assert_eq!(client.finish(&job)["affected"], SIZE);
    drop(traffic.map(Probe::finish));
    client.run("XREADGROUP GROUP g bob STREAMS s >");
    let delivered_since = client.run("XLEN s").int() - SIZE;
    assert_eq!(client.pending("s", "g"), delivered_since);
}

#[test]
fn cleanup_works_over_maxmemory() {
    let server = Server::start();
    let mut client = server.client();
    let mut cases = cases("");
    cases.retain(|case| !case.adds_data());
    cases.iter().for_each(|case| case.prepare(&mut client));
    client.run("CONFIG SET maxmemory 1");
    assert!(client.fail("XADD s * a 1").starts_with("OOM"));
    for case in &cases {
        client.complete(case.command());
        case.assert_finished(&mut client);
    }
}

#[test]
fn a_stored_form_that_is_removed_is_written_again() {
    let server = Server::start();
    let mut client = server.client();
    let jobs = Started::paused(&mut client, "");
    let stored = client.state_keys("job");
    assert_eq!(call!(client, "DEL", stored), jobs.0.len() as i64);
    eventually("they are back", || client.state_keys("job") == stored);
    jobs.finish(&mut client);
}
