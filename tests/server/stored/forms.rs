//! Stored forms: those of version 1 stay readable, and others are reported and left alone.

use std::collections::BTreeMap;

use testkit::{Client, Command, Id, Reply, Server, call, cmd, eventually, now_ms};

use crate::support::cases::{Started, cases};
use crate::support::checks::{assert_mentions, let_ticks_pass};
use crate::support::jobs::JobControl;
use crate::support::queue::{SIZE, pending_numbers, queue, serving, serving_from};

/// Jobs as release 0.1 stores them, a key with its fields on each line: one for each of `cases`,
/// then two with every option. Never edit these: servers in the field hold such keys.
const VERSION_1: &str = include_str!("version_1.txt");
const COMMON_FIELDS: &str = "version 1 started-by ops@host user ops paused 0 examined 0 affected 0";
const TRASH: &str = "safestream:trash:{568}:2094d461fe18f043";
const POLICY: &str = "safestream:policy:{44935}:8da6a67bf3cfb296177ae0e47526a1aa";
const POLICY_FIELDS: &str = "version 1 key s group other dlq d max-deliveries 5 idle 1000 \
    orphans 1 rate 500 reap 60000 trim 1 alert 99";

/// Writes a line of `VERSION_1`, and answers the hash, which has a record's `id` and `started-by`.
fn write_by_hand(client: &mut Client, line: &str) -> Reply {
    let words: Vec<_> = line.split(',').collect();
    let common = cmd!(Command::from(COMMON_FIELDS), "started-ms", now_ms());
    call!(client, "HSET", words, common);
    call!(client, "HGETALL", words[0])
}

/// Saves what was written without the module, and starts with it.
fn load_module(server: &mut Server) -> Client {
    server.client().run("SAVE");
    server.restart_with(|setup| setup.with_module());
    let mut client = server.client();
    client.await_discovery();
    client
}

#[test]
fn every_kind_of_job_of_version_1_is_picked_up_and_finishes() {
    let mut server = Server::builder().without_module().start();
    let mut client = server.client();
    let jobs = cases("")
        .into_iter()
        .zip(VERSION_1.lines())
        .map(|(case, line)| {
            case.prepare(&mut client);
            (case, write_by_hand(&mut client, line))
        });
    let jobs = Started(jobs.collect());
    call!(client, "RENAME", "Key", TRASH);
    client.run(format!("XGROUP SETID Group g {}", Id::MAX));
    jobs.await_done(&mut load_module(&mut server));
}

#[test]
fn options_and_cursors_of_version_1_keep_their_meaning() {
    let (mut server, mut client) = serving_from(Server::builder().without_module(), &queue(SIZE));
    let lines = VERSION_1.lines().skip(cases("").len());
    let jobs: Vec<_> = lines.map(|line| write_by_hand(&mut client, line)).collect();

    let mut client = load_module(&mut server);
    let affected = jobs.iter().map(|job| client.finish(job)["affected"].int());
    assert_eq!(affected.collect::<Vec<_>>(), [400, 3000]);
    let is_purged = |n: &i64| (8001..=9000).contains(n) && n % 2 == 0 && n % 5 > 0;
    let left = (3001..=SIZE).filter(|n| !is_purged(n));
    assert!(pending_numbers(&mut client).into_iter().eq(left));
    assert_eq!(
        client.run("XRANGE d - + COUNT 1")[0][1]["dlq:reason"],
        "why"
    );
}

#[test]
fn a_policy_of_version_1_is_picked_up_and_applied() {
    let (mut server, mut client) = serving_from(Server::builder().without_module(), &queue(4));
    call!(client, "HSET", POLICY, Command::from(POLICY_FIELDS));

    let mut client = load_module(&mut server);
    eventually("it dead-letters", || client.run("XLEN d") == 1);
    let policy = client.run("STREAM.POLICY GET s other");
    for (name, value) in [
        ("max-deliveries", 5),
        ("idle-ms", 1000),
        ("orphans", 1),
        ("rate", 500),
        ("reap-ms", 60_000),
        ("trim", 1),
        ("alert", 99),
    ] {
        assert_eq!(policy[name], value, "{name}");
    }
}

/// The fields of a hash, but for those whose value depends on the moment.
fn lasting_fields<'a>(pairs: impl IntoIterator<Item = &'a str>) -> BTreeMap<&'a str, &'a str> {
    let varying = "id started-ms started-by user paused examined affected remaining";
    let words: Vec<_> = pairs.into_iter().collect();
    let value = |pair: &[&'a str]| {
        if varying.split(' ').any(|name| name == pair[0]) {
            ""
        } else {
            pair[1]
        }
    };
    // Later releases add these, and version 1 ignores them.
    let pairs = (words.chunks(2)).filter(|pair| !pair[0].starts_with("dropped-"));
    pairs.map(|pair| (pair[0], value(pair))).collect()
}

#[test]
fn every_kind_of_job_and_a_policy_are_stored_as_version_1_has_them() {
    let (_server, mut client) = serving(&queue(4));
    client.run("STREAM.POLICY SET s other DLQ d MAXDELIVERIES 5 IDLE 1000 ORPHANS RATE 500 REAP 60000 TRIM ALERT 99");
    let policy = call!(client, "HGETALL", POLICY).texts();
    assert_eq!(
        lasting_fields(policy.iter().map(String::as_str)),
        lasting_fields(POLICY_FIELDS.split_whitespace())
    );
    for (case, line) in cases("").into_iter().zip(VERSION_1.lines()) {
        case.prepare(&mut client);
        let (key, fields) = line.split_once(',').expect("a key and fields");
        let stored = client.atomically([case.command(), cmd!("HGETALL", key)])[1].texts();
        let common = COMMON_FIELDS.split(' ').chain(["started-ms", "0"]);
        assert_eq!(
            lasting_fields(stored.iter().map(String::as_str)),
            lasting_fields(fields.split(',').chain(common))
        );
    }
}

#[test]
fn a_damaged_or_newer_job_is_reported_and_left_alone() {
    const PURGE: &str = "STREAM.PURGE s g ALL";
    for (damage, cause) in [
        ("HSET $ version 2", "version 2"),
        ("HDEL $ version", "version"),
        ("HDEL $ remaining", "remaining"),
        ("HSET $ remaining 5-x", "remaining"),
        ("HSET $ affected -1", "affected"),
        ("HSET $ form defragment", "defragment"),
        ("HSET $ key another", "name"),
        ("SET $ text", "not a hash"),
    ] {
        let (mut server, mut client) = serving(&queue(SIZE));
        client.start_paused(PURGE);
        let key = client.state_keys("job").remove(0);
        call!(client, "HSET", key, "paused", 0);
        client.run(damage.replace('$', &key));
        let pending = client.pending("s", "g");

        let mut client = load_module(&mut server);
        let stored = call!(client, "DUMP", key);
        assert_eq!(client.stat("unreadable_state_keys"), 1, "{damage}");
        let digest = &key[key.len() - 32..][..8];
        let log = server.log();
        let report = log.lines().find(|line| line.contains(digest));
        assert_mentions(report.expect(&log), &[cause]);
        assert_mentions(&client.fail(PURGE), &[digest, cause]);
        let_ticks_pass(&mut client);
        assert_eq!(client.pending("s", "g"), pending);
        assert_eq!(call!(client, "DUMP", key), stored);

        call!(client, "DEL", key);
        assert_eq!(client.complete(PURGE)["affected"], pending);
    }
}

#[test]
fn a_newer_policy_is_reported_and_not_applied() {
    let (mut server, mut client) = serving_from(Server::builder().without_module(), &queue(4));
    call!(
        client,
        "HSET",
        POLICY,
        Command::from(POLICY_FIELDS),
        "version",
        99
    );

    let mut client = load_module(&mut server);
    assert_eq!(client.stat("unreadable_state_keys"), 1);
    assert_mentions(&client.fail("STREAM.POLICY GET s other"), &["version 99"]);
    let_ticks_pass(&mut client);
    assert_eq!(client.pending("s", "other"), 4);
    assert_eq!(call!(client, "HGET", POLICY, "version"), "99");
}
