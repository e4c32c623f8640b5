//! Where the guard acts, every reply and the final state are still the native ones.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::work::{Frailties, KEYS, USERS, draw, pick};
use super::*;
use crate::support::callers::login;
use crate::support::circumstances::{Shape, vary_state};
use crate::support::env::number_from_env;

const BATCHES: usize = 500;
/// Just over the default threshold.
const LARGE: i64 = 20_100;

/// Up to six commands that mostly share a key: a pipeline, or one time in three a transaction.
fn batch(
    random: &mut SmallRng,
    step: usize,
    payloads: &[Vec<u8>],
    frailties: Frailties,
) -> Vec<Command> {
    let key = pick(random, &KEYS);
    let mut commands: Vec<_> = (0..random.random_range(1..=6))
        .map(|_| draw(random, step, payloads, Some(key), frailties))
        .collect();
    if random.random_ratio(1, 3) {
        commands.insert(0, "MULTI".into());
        commands.push("EXEC".into());
    }
    if random.random_ratio(1, 6) {
        commands.insert(0, cmd!("RESTORE", key, 0, payloads[0], "REPLACE"));
    }
    commands
}

fn transcript(server: &Server, setup: Setup, seed: u64, payloads: &[Vec<u8>]) -> Vec<String> {
    setup.establish(server);
    let mut admin = server.client();
    call!(admin, "RESTORE", "big", 0, payloads[0]);
    let log_in = |user: usize| login(server, &format!("user{user}"), USERS[user]);
    let mut users: Vec<_> = (0..USERS.len()).map(log_in).collect();
    if admin.info("safestream").get("safestream_version").is_some() {
        admin.await_discovery();
    }
    let frailties = Frailties::of(&mut admin, setup);
    // With I/O threads Valkey 9.1.0, module or not, crashes on a pipelined command with too few words.
    let depth = if setup == Setup::IoThreads && admin.is_valkey() {
        1
    } else {
        usize::MAX
    };
    let (mut random, mut lines) = (SmallRng::seed_from_u64(seed), Vec::new());
    for step in 0..BATCHES {
        let user = random.random_range(..users.len());
        if step % 10 == 0 {
            users[user] = log_in(user);
            vary_state(&mut users[user], &mut random);
        }
        let commands = batch(&mut random, step, payloads, frailties);
        for sent in commands.chunks(depth) {
            sent.iter().for_each(|command| users[user].send(command));
            lines.extend(
                sent.iter()
                    .map(|command| line(user, command, users[user].read())),
            );
        }
    }
    lines.extend(final_state(&mut admin, setup));
    lines
}

fn assert_alike(setup: Setup) {
    let seed = number_from_env("SEED", 1) * 10 + setup as u64;
    for (settings, largest) in [("guard-threshold 1", PENDING), ("", LARGE)] {
        let mut payloads = vec![holding(largest).payload(), holding(8).payload()];
        payloads.extend(Shape::ALL.map(|shape| shape.stream(8).payload()));
        let start = |server| setup.configure(server).start();
        let expected = transcript(
            &start(Server::builder().without_module()),
            setup,
            seed,
            &payloads,
        );
        let server = start(Server::builder().module_args(settings));
        let found = transcript(&server, setup, seed, &payloads);
        assert_same_lines(&found, &expected, &format!("seed {seed}, {settings:?}"));
        let [protected, refused, _] = interventions(&mut server.client());
        assert!(protected >= 10 && refused == 0, "{protected} and {refused}");
    }
}

#[test]
fn on_a_plain_server() {
    assert_alike(Setup::Plain);
}

#[test]
fn in_a_cluster() {
    assert_alike(Setup::Cluster);
}

#[test]
fn with_io_threads() {
    assert_alike(Setup::IoThreads);
}
