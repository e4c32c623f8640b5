//! `STREAM.REAP`.

use testkit::fixture::{Group, Stream};
use testkit::{Client, now_ms};

use crate::support::checks::{assert_mentions, everything};
use crate::support::jobs::JobControl;
use crate::support::memory::{await_lazyfree, lazyfreed};
use crate::support::queue::{HOUR_MS, backlog, entries, serving};

/// Alice and bob hold entries. `fresh` and the `leaked` ones do not.
fn leaking(leaked: usize) -> Stream {
    let group = backlog("g", 6).consumer("fresh", now_ms()).consumers(
        "leaked-",
        leaked,
        now_ms() - HOUR_MS,
    );
    entries(10)
        .group(group)
        .group(Group::new("other").consumer("idle", 0))
}

fn consumers(client: &mut Client, group: &str) -> Vec<String> {
    let listed = client.run(format!("XINFO CONSUMERS s {group}"));
    listed
        .items()
        .iter()
        .map(|consumer| consumer["name"].text())
        .collect()
}

#[test]
fn idle_removes_the_empty_consumers_that_are_unseen_and_a_dry_run_counts_them() {
    let (_server, mut client) = serving(&leaking(3000));
    let before = everything(&mut client);
    let planned = client.complete("STREAM.REAP s g IDLE 600000 DRYRUN");
    assert!(everything(&mut client) == before);
    for job in [planned, client.complete("STREAM.REAP s g IDLE 600000")] {
        assert!(job["kind"] == "reap" && job["method"] == "paced", "{job:?}");
        assert_eq!(
            ["total", "examined", "affected"].map(|field| job[field].int()),
            [3003, 3003, 3000]
        );
    }
    assert_eq!(consumers(&mut client, "g"), ["alice", "bob", "fresh"]);
    assert_eq!(consumers(&mut client, "other"), ["idle"]);
}

#[test]
fn a_consumer_that_reads_meanwhile_stays_and_the_job_outlasts_a_restart() {
    let (mut server, mut client) = serving(&leaking(9000));
    let job = client.start_paused("STREAM.REAP s g IDLE 600000");
    client.run("XREADGROUP GROUP g leaked-999 COUNT 1 STREAMS s >");
    client.run("SAVE");
    server.restart();
    let mut client = server.client();
    assert_eq!(client.finish(&job)["affected"], 8999);
    assert_eq!(
        consumers(&mut client, "g"),
        ["alice", "bob", "fresh", "leaked-999"]
    );
}

#[test]
fn lazyfree_removes_more_than_can_be_listed_and_idle_points_to_it() {
    let (_server, mut client) = serving(&leaking(50_000));
    assert_mentions(
        &client.fail("STREAM.REAP s g IDLE 1"),
        &["50,003 consumers", "STREAM.REAP s g LAZYFREE"],
    );
    for options in ["DRYRUN", ""] {
        let job = client.run(format!("STREAM.REAP s g LAZYFREE {options}"));
        assert!(
            job["state"] == "done" && job["method"] == "rebuild",
            "{job:?}"
        );
        assert_eq!(job["affected"], 50_001);
    }
    await_lazyfree(&mut client);
    assert_eq!(lazyfreed(&mut client), 1);
    assert_eq!(consumers(&mut client, "g"), ["alice", "bob"]);
    assert_eq!(consumers(&mut client, "other"), ["idle"]);
    assert_eq!(client.pending("s", "g"), 6);
}
