//! A rebuild leaves what the native commands leave, on the primary, on a replica without the module
//! and in the AOF.

use rand::Rng;
use testkit::{Cluster, Command, call, cmd, now_ms};

use super::traffic::{Traffic, kept_state};
use super::*;
use crate::support::callers::Route;
use crate::support::env::number_from_env;
use crate::support::memory::used_memory;
use crate::support::persistence::Files;
use crate::support::queue::HOUR_MS;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Operation {
    Delete,
    Purge,
    Reap,
}

impl Operation {
    fn of(seed: u64) -> Self {
        [Self::Delete, Self::Purge, Self::Reap][seed as usize % 3]
    }

    fn ours(self, key: &str) -> Command {
        let line = match self {
            Self::Delete => DELETE,
            Self::Purge => PURGE,
            Self::Reap => REAP,
        };
        line.replace(" s ", &format!(" {key} ")).into()
    }

    /// Answers how many pending entries or consumers have gone.
    fn natively(self, client: &mut Client, key: &str) -> i64 {
        let pending = call!(client, "XPENDING", key, "g", "-", "+", 1_000_000);
        let consumers = call!(client, "XINFO", "CONSUMERS", key, "g");
        let empty = consumers
            .items()
            .iter()
            .filter(|consumer| consumer["pending"] == 0);
        let commands: Vec<_> = match self {
            Self::Delete => vec![cmd!("XGROUP", "DESTROY", key, "g")],
            Self::Purge => (pending.items().iter())
                .map(|row| cmd!("XACK", key, "g", row[0]))
                .collect(),
            Self::Reap => empty
                .map(|consumer| cmd!("XGROUP", "DELCONSUMER", key, "g", consumer["name"]))
                .collect(),
        };
        let count = if self == Self::Reap {
            commands.len()
        } else {
            pending.items().len()
        };
        client.pipeline(commands);
        count as i64
    }
}

fn seeds(count: u64) -> impl Iterator<Item = u64> {
    (number_from_env("SEED", 0) * 1000..).take(count as usize)
}

/// Two equal streams, some of them empty, and some with a time to live.
fn short_twins(client: &mut Client, seed: u64) -> Traffic {
    let mut traffic = Traffic::new(client, seed);
    let steps = [0, 3, 30, 120][traffic.random.random_range(0..4)];
    (0..steps).for_each(|_| traffic.step(client));
    let (is_emptied, expires) = (
        traffic.random.random_bool(0.15),
        traffic.random.random_bool(0.3),
    );
    let expiry = now_ms() + HOUR_MS;
    for key in &traffic.keys {
        if is_emptied {
            call!(client, "XTRIM", key, "MAXLEN", 0);
        }
        if expires {
            call!(client, "PEXPIREAT", key, expiry);
        }
    }
    traffic
}

/// Names the innermost place at which the two differ.
fn assert_same(found: &Reply, expected: &Reply, place: &str) {
    match (found, expected) {
        (Reply::Array(found), Reply::Array(expected)) if found.len() == expected.len() => {
            for (index, pair) in found
                .iter()
                .zip(expected)
                .enumerate()
                .filter(|(_, pair)| pair.0 != pair.1)
            {
                assert_same(pair.0, pair.1, &format!("{place}/{index}"));
            }
        }
        _ => assert_eq!(found, expected, "{place}"),
    }
}

/// The time to live counts in whole seconds where the server has no `PEXPIRETIME`.
fn assert_alike(client: &mut Client, key: &str, reference: &mut Client, twin: &str) {
    let (found, expected) = (kept_state(client, key), kept_state(reference, twin));
    assert_same(&found, &expected, key);
    let (command, tolerance) = if client.has_command("PEXPIRETIME") {
        ("PEXPIRETIME", 0)
    } else {
        ("TTL", 60)
    };
    let (found, expected) = (
        call!(client, command, key).int(),
        call!(reference, command, twin).int(),
    );
    assert!(
        found.abs_diff(expected) <= tolerance,
        "{key}: {found}, not {expected}"
    );
}

fn rebuild_in_one_step(client: &mut Client, seed: u64) -> [String; 2] {
    let (keys, operation) = (short_twins(client, seed).keys, Operation::of(seed));
    let planned = client.run(operation.ours(&keys[0]).arg("DRYRUN"));
    let route = if client.info("cluster").int("cluster_enabled") == 1 {
        Route::Multi
    } else {
        Route::ALL[seed as usize / 3 % 3]
    };
    let job = route.run(client, operation.ours(&keys[0]));
    let affected = operation.natively(client, &keys[1]);
    for job in [planned, job] {
        assert_rebuilt(&job);
        assert_eq!(job["affected"], affected, "seed {seed}");
    }
    keys
}

/// Checks each pair on the primary, then ours on a replica and after a replay of the AOF.
fn assert_faithful_everywhere(
    setup: ServerBuilder,
    rebuild: impl Fn(&mut Client) -> Vec<[String; 2]>,
) {
    // A rewrite as commands would drop every orphan, with or without the module.
    let mut server = Files::AofOfCommands
        .on(setup)
        .config("auto-aof-rewrite-percentage 0")
        .start();
    let (replica, mut client) = (server.plain_replica(), server.client());
    let pairs = rebuild(&mut client);
    replica.catch_up_with(&server);
    assert_eq!(client.run("DBSIZE"), 2 * pairs.len() as i64);
    for [ours, twin] in &pairs {
        assert_alike(&mut server.client(), ours, &mut client, twin);
        assert_alike(&mut replica.client(), ours, &mut client, twin);
    }
    call!(replica.client(), "REPLICAOF", "NO", "ONE");
    server.kill();
    server.restart_with(ServerBuilder::without_module);
    for [ours, _] in &pairs {
        assert_alike(&mut server.client(), ours, &mut replica.client(), ours);
    }
}

#[test]
fn in_one_step() {
    assert_faithful_everywhere(Server::builder(), |client| {
        seeds(90)
            .map(|seed| rebuild_in_one_step(client, seed))
            .collect()
    });
}

#[test]
fn in_a_cluster() {
    let cluster = Cluster::start(Server::builder(), 0);
    let mut client = cluster.client_for("{b}");
    for seed in seeds(18) {
        let [ours, twin] = rebuild_in_one_step(&mut client, seed);
        assert_alike(&mut client, &ours, &mut cluster.client_for("{b}"), &twin);
    }
    assert_eq!(client.run("DBSIZE"), 36);
}

#[test]
fn near_maxmemory_and_over_it() {
    let server = Server::start();
    let mut client = server.client();
    for seed in seeds(18) {
        let ([ours, twin], operation) = (short_twins(&mut client, seed).keys, Operation::of(seed));
        let spare = [-100_000, 2000, 30_000, 1_000_000][seed as usize % 4];
        let limit = used_memory(&mut client) + spare;
        call!(client, "CONFIG", "SET", "maxmemory", limit);
        let job = client.ask(operation.ours(&ours).arg("WAIT"));
        client.run("CONFIG SET maxmemory 0");
        match job.error() {
            Some(error) => assert!(
                operation == Operation::Reap && error.contains("maxmemory"),
                "{error}"
            ),
            None => assert_eq!(job["affected"], operation.natively(&mut client, &twin)),
        }
        if spare.abs() >= 100_000 {
            assert_rebuilt(&job);
        }
        assert_alike(&mut client, &ours, &mut server.client(), &twin);
    }
    assert_eq!(client.state_keys(""), [""; 0]);
}

fn rebuild_under_traffic(client: &mut Client, seed: u64) -> [String; 2] {
    let (mut traffic, operation) = (Traffic::new(client, seed), Operation::of(seed));
    traffic.groups.retain(|group| group != b"g");
    // Group `g` reads more than the stream keeps, so that a copy is the quicker way.
    for key in traffic.keys.clone() {
        let fill = "for n = 1, ARGV[1] do redis.call('XADD', KEYS[1], '0-' .. n, 'n', n) end";
        call!(
            client,
            "EVAL",
            fill,
            1,
            key,
            if operation == Operation::Reap {
                1
            } else {
                SIZE
            }
        );
        call!(
            client,
            "XREADGROUP",
            "GROUP",
            "g",
            "bob",
            "STREAMS",
            key,
            ">"
        );
        call!(
            client, "XCLAIM", key, "g", "bob", 0, "0-1", "TIME", 5, "JUSTID"
        );
        call!(client, "XGROUP", "CREATECONSUMER", key, "g", "leaked");
        call!(client, "XTRIM", key, "MAXLEN", 0);
    }
    traffic.add(client, LONG as u64);
    (0..40).for_each(|_| traffic.step(client));

    let job = client.run(operation.ours(&traffic.keys[0]));
    assert_eq!(job["state"], "running");
    let affected = operation.natively(client, &traffic.keys[1]);
    if operation == Operation::Purge {
        traffic.groups.push(b"g");
    }
    // Each can cost the copy one of its eight comparisons.
    traffic.deletions_left = 6;
    while client.job("INFO", &job)["state"] == "running" {
        traffic.step(client);
    }
    let ended = client.finish(&job);
    assert_eq!(ended["affected"], affected);
    assert_rebuilt(&ended);
    pass_on_read_counters(client, &traffic.keys[0]);
    traffic.keys
}

/// The last read may have come after the swap, and a replica of Redis 7.0 does not count what is
/// read. `in_one_step` checks that a rebuild gives replicas these counters.
fn pass_on_read_counters(client: &mut Client, key: &str) {
    for group in call!(client, "XINFO", "GROUPS", key).items() {
        if let Some(read) = group.get("entries-read") {
            let read = if read.is_nil() { -1 } else { read.int() };
            let (name, position) = (&group["name"], &group["last-delivered-id"]);
            call!(
                client,
                "XGROUP",
                "SETID",
                key,
                name,
                position,
                "ENTRIESREAD",
                read
            );
        }
    }
}

#[test]
fn in_slices_under_traffic() {
    // The fixed share leaves room for several commands between two slices.
    let setup = Server::builder().module_args("slice-us 200 cpu-percent 20");
    assert_faithful_everywhere(setup, |client| {
        seeds(12)
            .map(|seed| rebuild_under_traffic(client, seed))
            .collect()
    });
}
