//! Below the threshold a server with the module cannot be told from one without.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use testkit::{Command, call};

use super::*;
use crate::support::callers::{heard, in_script, listener, login};

const SEEDS: [u64; 2] = [1, 2];
const STEPS: usize = 1500;
const KEYS: [&str; 4] = ["k0", "k1", "k2", "k3"];
const USERS: [&str; 5] = [
    "~* +@all",
    "~* +@all",
    "~* +@all -del -xpending",
    "~k0 ~k1 +@all",
    "~* +del +unlink +xgroup +xpending +multi +exec +discard +eval +select",
];

/// A word in angle brackets is drawn anew each time. `big` is a dangerous stream.
const TEMPLATES: &[&str] = &[
    "DEL <key>",
    "del <key> <key> <key>",
    "UNLINK <key> <key>",
    "DEL",
    "SET <key> text",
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
    "XPENDING big g - + <count>",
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

fn draw(random: &mut SmallRng, step: usize, payload: &[u8]) -> Command {
    let words = pick(random, TEMPLATES).split(' ').map(|word| match word {
        "<key>" => pick(random, &KEYS).into(),
        "<group>" => pick(random, &["g", "g", "audit"]).into(),
        "<consumer>" => pick(random, &["alice", "bob", "carol"]).into(),
        "<idle>" => pick(random, &["0", "-1", "1800000", "9000000", "soon"]).into(),
        "<count>" => pick(random, &["0", "-1", "3", "1000", "many"]).into(),
        "<db>" => pick(random, &["0", "1"]).into(),
        "<id>" => format!("{}-0", pick(random, &[1, 5, step])).into(),
        "<stream>" => payload.to_vec(),
        word => word.into(),
    });
    let command = Command(words.collect());
    match random.random_ratio(1, 6) {
        true => in_script(command),
        false => command,
    }
}

/// Everything that a client can observe of one seed's commands, a line for each fact.
fn transcript(server: &Server, seed: u64, streams: &[Vec<u8>; 2]) -> Vec<String> {
    let [small, big] = streams;
    let mut admin = server.client();
    call!(admin, "RESTORE", "big", 0, big);
    let mut events = listener(server, "__key*");
    let mut users: Vec<_> = USERS
        .iter()
        .enumerate()
        .map(|(number, rules)| login(server, &format!("user{number}"), rules))
        .collect();
    users[1].run("HELLO 3");
    admin.run("CONFIG RESETSTAT");

    let (mut random, mut lines) = (SmallRng::seed_from_u64(seed), Vec::new());
    for step in 0..STEPS {
        let (user, command) = (
            random.random_range(..users.len()),
            draw(&mut random, step, small),
        );
        let reply = in_whole_hours(users[user].ask(&command));
        lines.push(format!(
            "user{user} {:.100}: {reply:?}",
            format!("{command:?}")
        ));
    }
    lines.extend(heard(&mut events));
    lines.extend(call_counts(&mut admin));
    lines.extend(admin.info("errorstats").0.lines().map(String::from));
    for db in [0, 1] {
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
    let info = client.info("commandstats");
    let is_the_modules_own = |name: &&str| {
        ["cmdstat_xinfo", "cmdstat_info", "cmdstat_command"]
            .iter()
            .any(|own| name.starts_with(own))
    };
    let names = info
        .0
        .lines()
        .filter_map(|line| Some(line.split_once(':')?.0));
    let parts = ["calls", "rejected_calls", "failed_calls"];
    let mut counts: Vec<_> = names
        .filter(|name| !is_the_modules_own(name))
        .map(|name| format!("{name} {:?}", parts.map(|part| info.part(name, part))))
        .collect();
    counts.sort();
    counts
}

#[test]
fn replies_errors_acl_results_events_and_call_counts_match_in_every_mode() {
    // The monitor's own calls of XPENDING would be counted with the clients'.
    let start = |setup: ServerBuilder| {
        let setup = setup.module_args("monitor-interval-ms 0");
        setup.config("notify-keyspace-events KEAm").start()
    };
    let streams = [holding(8).payload(), holding(PENDING).payload()];
    for seed in SEEDS {
        let expected = transcript(&start(Server::builder().without_module()), seed, &streams);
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
            let found = transcript(&server, seed, &streams);
            for (number, (found, expected)) in found.iter().zip(&expected).enumerate() {
                assert_eq!(found, expected, "seed {seed}, {mode}, line {number}");
            }
            assert_eq!(found.len(), expected.len());
            assert_eq!(interventions(&mut server.client()), [0, 0, 0]);
        }
    }
}
