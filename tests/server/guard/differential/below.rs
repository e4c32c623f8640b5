//! Below the threshold a server with the module cannot be told from one without: not by replies,
//! errors, ACL results, events or call counts.

use std::collections::BTreeMap;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use testkit::call;

use super::work::{Frailties, USERS, draw};
use super::*;
use crate::support::callers::{heard, listener, login};
use crate::support::circumstances::{Setup, Shape, vary_state};
use crate::support::env::number_from_env;

const STEPS: usize = 1500;
/// Everything that a client can observe of one seed's commands, a line for each fact.
fn transcript(
    server: &Server,
    setup: Setup,
    seed: u64,
    big: &[u8],
    small: &[Vec<u8>],
) -> Vec<String> {
    setup.establish(server);
    let mut admin = server.client();
    call!(admin, "RESTORE", "big", 0, big);
    let mut events = listener(server, "__key*@[01]__*");
    let mut users: Vec<_> = USERS
        .iter()
        .enumerate()
        .map(|(number, rules)| login(server, &format!("user{number}"), rules))
        .collect();
    if admin.info("safestream").get("safestream_version").is_some() {
        admin.await_discovery();
    }
    admin.run("CONFIG RESETSTAT");

    let frailties = Frailties::of(&mut admin, setup);
    let (mut random, mut lines) = (SmallRng::seed_from_u64(seed), Vec::new());
    for step in 0..STEPS {
        let (user, command) = (
            random.random_range(..users.len()),
            draw(&mut random, step, small, None, frailties),
        );
        if step % 20 == 0 {
            // Modes cannot be changed inside a transaction.
            users[user].ask("DISCARD");
            vary_state(&mut users[user], &mut random);
        }
        lines.push(line(user, &command, users[user].ask(&command)));
    }
    lines.extend(heard(&mut events));
    lines.extend(call_counts(&mut admin));
    // Redis 6.2 also counts the errors of a module's own calls, and a tick may ask about a group that has just gone.
    let counts_own_errors = !admin.is_at_least(7, 0);
    let is_compared = |line: &&str| !(counts_own_errors && line.starts_with("errorstat_NOGROUP"));
    let errors = admin.info("errorstats").0;
    lines.extend(errors.lines().filter(is_compared).map(String::from));
    lines.extend(final_state(&mut admin, setup));
    lines
}

fn call_counts(client: &mut Client) -> Vec<String> {
    const USED_BY_THE_MODULE: [&str; 9] = [
        "memory", "xinfo", "info", "command", "cluster", "acl", "config", "client", "hello",
    ];
    let info = client.info("commandstats");
    let mut counts = BTreeMap::<String, i64>::new();
    for (field, _) in info.0.lines().filter_map(|line| line.split_once(':')) {
        let name = field.trim_start_matches("cmdstat_");
        // A `DEL` may run as `UNLINK`.
        let name = &*name.replace("unlink", "del");
        let native = name.trim_start_matches("stream.guard.");
        let container = native.split('|').next().expect("a name");
        if USED_BY_THE_MODULE.contains(&container) {
            continue;
        }
        let mut add = |name: &str, part| {
            *counts.entry(format!("cmdstat_{name} {part}")).or_default() +=
                info.part(field, part).expect("a count");
        };
        // The server counts a redirected command that it rejects, as in a read-only script, for the stand-in.
        add(container, "rejected_calls");
        // A stand-in may size a group with an `XPENDING` of its own.
        if name == native && name != "xpending" {
            add(name, "calls");
            add(name, "failed_calls");
        }
    }
    counts.retain(|_, count| *count > 0);
    counts
        .iter()
        .map(|(name, count)| format!("{name} {count}"))
        .collect()
}

fn assert_alike_in_every_mode(setup: Setup) {
    // The monitor's own calls of XPENDING would be counted with the clients'.
    let start = |server: ServerBuilder| {
        let server = setup.configure(server).module_args("monitor-interval-ms 0");
        server.config("notify-keyspace-events KEAm").start()
    };
    let seed = number_from_env("SEED", 1) * 10 + setup as u64;
    let big = holding(PENDING).payload();
    let mut small = vec![holding(8).payload(); Shape::ALL.len()];
    small.extend(Shape::ALL.map(|shape| shape.stream(8).payload()));
    let expected = transcript(
        &start(Server::builder().without_module()),
        setup,
        seed,
        &big,
        &small,
    );
    for mark in [
        "NOPERM",
        "WRONGTYPE",
        "NOGROUP",
        "QUEUED",
        "xgroup-destroy",
        "cmdstat_del",
    ] {
        assert!(expected.iter().any(|line| line.contains(mark)), "no {mark}");
    }
    for mode in MODES {
        let server = start(guard(mode));
        let found = transcript(&server, setup, seed, &big, &small);
        assert_same_lines(&found, &expected, &format!("seed {seed}, {mode}"));
        assert_eq!(
            interventions(&mut server.client()),
            [0, 0, 0],
            "{}",
            server.log().replace('\n', " ")
        );
    }
}

#[test]
fn on_a_plain_server() {
    assert_alike_in_every_mode(Setup::Plain);
}

#[test]
fn on_an_evicting_server() {
    assert_alike_in_every_mode(Setup::Evicting);
}

#[test]
fn with_many_databases() {
    assert_alike_in_every_mode(Setup::ManyDatabases);
}

#[test]
fn in_a_cluster() {
    assert_alike_in_every_mode(Setup::Cluster);
}

#[test]
fn with_a_replica_that_never_acknowledges() {
    assert_alike_in_every_mode(Setup::OddReplica);
}

#[test]
fn with_io_threads() {
    assert_alike_in_every_mode(Setup::IoThreads);
}
