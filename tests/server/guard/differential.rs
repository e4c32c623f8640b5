//! Below the threshold a server with the module cannot be told from one without: not by replies,
//! errors, ACL results, events or call counts.

use std::collections::BTreeMap;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use testkit::{Command, call};

use super::*;
use crate::support::callers::{heard, listener, login};
use crate::support::circumstances::{Setup, Shape, in_some_script, vary_state};
use crate::support::env::number_from_env;

const STEPS: usize = 1500;
/// In a cluster the last is in a slot of its own.
const KEYS: [&str; 4] = ["{k}0", "{k}1", "{k}2", "k3"];
const USERS: [&str; 5] = [
    "~* +@all",
    "~* +@all",
    "~* +@all -del -xpending",
    "~{k}0 ~{k}1 +@all",
    "~* +del +unlink +xgroup +xpending +multi +exec +discard +eval +select +client +hello",
];

/// A word in angle brackets is drawn anew each time. `big` is a dangerous stream.
const TEMPLATES: &[&str] = &[
    "DEL <key>",
    // Three of the larger shapes together could reach the threshold.
    "del <key> {k}missing <key>",
    "UNLINK <key> <key>",
    "DEL",
    "SET <key> text",
    "SET <key> text GET",
    "SETEX <key> 0 text",
    "MSET <key> 1 <key> 2",
    "EXPIRE <key> 0",
    "EXPIRE <key> 9999 XX",
    "DELEX <key>",
    "SADD <key> 1",
    "SUNIONSTORE <key> <key>",
    "ZUNIONSTORE <key> 1 <key>",
    "SORT <key> STORE <key>",
    "BITOP NOT <key> <key>",
    "COPY <key> <key> REPLACE",
    "XRANGE <key> - +",
    "XREVRANGE <key> + - COUNT <count>",
    "XREVRANGE <key> <id> - COUNT <count>",
    "XREVRANGE <key> - +",
    "XRANGE big - + COUNT <count>",
    "XREAD STREAMS <key> 0",
    "XREADGROUP GROUP <group> <consumer> STREAMS <key> >",
    "XAUTOCLAIM <key> <group> <consumer> 0 0 COUNT <count> JUSTID",
    "XTRIM <key> MAXLEN <count>",
    "XPENDING big g",
    "TTL big",
    "RPUSH <key> item",
    "RESTORE <key> 0 <stream> REPLACE",
    "RESTORE <key> 0 <stream> REPLACE",
    "RESTORE <key> 0 <stream>",
    "RESTORE <key> 0 damaged",
    "XADD <key> <id> n 1",
    "XGROUP CREATE <key> <group> 0 MKSTREAM",
    "XGROUP CREATE <key>",
    "XREADGROUP GROUP <group> <consumer> COUNT 2 STREAMS <key> >",
    "XACK <key> <group> <id>",
    "XGROUP DESTROY <key> <group>",
    "XGROUP DESTROY <key> g",
    "XGROUP DESTROY <key> audit",
    "XGROUP DELCONSUMER <key> <group> <consumer>",
    "XGROUP DESTROY <key>",
    "XGROUP DESTROY big g extra",
    "XGROUP DESTROY big missing",
    "XGROUP DELCONSUMER big g",
    "XGROUP DELCONSUMER big g nobody",
    "XGROUP",
    "XPENDING <key> <group>",
    "XPENDING <key> <group> IDLE <idle> - + <count>",
    "XPENDING <key> <group> IDLE <idle> <id> + <count> <consumer>",
    "XPENDING <key> <group> IDLE",
    "XPENDING big g - + 100",
    "XPENDING big audit IDLE <idle> - + <count>",
    "RENAME <key> <key>",
    "RENAMENX <key> <key>",
    "RENAME <key>",
    "COPY <key> <key> DB <db>",
    "MOVE <key> <db>",
    "SELECT <db>",
    "SWAPDB 0 1",
    "EXISTS <key> big",
    "WATCH <key>",
    "MULTI",
    "EXEC",
    "EXEC",
    "DISCARD",
];

fn pick<T: Copy>(random: &mut SmallRng, choices: &[T]) -> T {
    choices[random.random_range(..choices.len())]
}

fn draw(
    random: &mut SmallRng,
    step: usize,
    payloads: &[Vec<u8>],
    may_script_span_slots: bool,
) -> Command {
    let template = pick(random, TEMPLATES);
    let may_span_slots = template.matches("<key>").count() + template.matches(" big").count() > 1;

    let words = template.split(' ').map(|word| match word {
        "<key>" => pick(random, &KEYS).into(),
        "<group>" => pick(random, &["g", "g", "audit"]).into(),
        "<consumer>" => pick(random, &["alice", "bob", "carol"]).into(),
        "<idle>" => pick(random, &["0", "-1", "1800000", "9000000", "soon"]).into(),
        "<count>" => pick(random, &["0", "-1", "3", "1000", "many"]).into(),
        "<db>" => pick(random, &["0", "1"]).into(),
        "<id>" => format!("{}-0", pick(random, &[1, 5, step])).into(),
        "<stream>" => payloads[random.random_range(..payloads.len())].clone(),
        word => word.into(),
    });
    let command = Command(words.collect());
    match random.random_ratio(1, 6) && (may_script_span_slots || !may_span_slots) {
        true => in_some_script(command, random),
        false => command,
    }
}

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

    // On Valkey 9 one such script breaks all later ones, and the module's calls may mend that.
    let may_script_span_slots = setup != Setup::Cluster || !admin.is_valkey();
    let (mut random, mut lines) = (SmallRng::seed_from_u64(seed), Vec::new());
    for step in 0..STEPS {
        let (user, command) = (
            random.random_range(..users.len()),
            draw(&mut random, step, small, may_script_span_slots),
        );
        if step % 20 == 0 {
            // Modes cannot be changed inside a transaction.
            users[user].ask("DISCARD");
            vary_state(&mut users[user], &mut random);
        }
        let reply = in_whole_hours(users[user].ask(&command));
        // Where the catalog is unsure, a cluster's complaint about a script's slots names the stand-in.
        let reply = format!("{reply:?}").replace("Command 'stream.guard.", "Command '");
        lines.push(format!(
            "user{user} {:.100}: {reply}",
            format!("{command:?}")
        ));
    }
    lines.extend(heard(&mut events));
    lines.extend(call_counts(&mut admin));
    lines.extend(admin.info("errorstats").0.lines().map(String::from));
    for db in 0..setup.databases() {
        call!(admin, "SELECT", db);
        for key in KEYS {
            let kind = call!(admin, "TYPE", key);
            let stream = (kind == "stream").then(|| admin.snapshot(key));
            lines.push(format!("{db} {key} {kind:?} {stream:?}"));
        }
    }
    lines
}

fn call_counts(client: &mut Client) -> Vec<String> {
    const USED_BY_THE_MODULE: [&str; 8] = [
        "memory", "xinfo", "info", "command", "cluster", "acl", "config", "client",
    ];
    let info = client.info("commandstats");
    let mut counts = BTreeMap::<String, i64>::new();
    for (field, _) in info.0.lines().filter_map(|line| line.split_once(':')) {
        let name = field.trim_start_matches("cmdstat_");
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
        for (number, (found, expected)) in found.iter().zip(&expected).enumerate() {
            assert_eq!(found, expected, "seed {seed}, {mode}, line {number}");
        }
        assert_eq!(found.len(), expected.len());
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
