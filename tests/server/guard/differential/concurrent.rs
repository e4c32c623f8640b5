//! Another client acts in the middle of a slow command. The outcome is that of some native order.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::work::pick;
use super::*;
use crate::support::callers::{Route, blocked_on};
use crate::support::checks::let_the_clock_move;
use crate::support::env::number_from_env;

const ROUNDS: usize = 25;
const SEARCH: &str = "XPENDING s g IDLE 9000000 - + 5000";

/// `<n>` is a pending entry.
const MEANWHILE: &[&str] = &[
    "XADD s 99999-1 n 1",
    "XACK s g <n> <n>",
    "XACK s audit <n>",
    "XCLAIM s g carol 0 <n> JUSTID",
    "XCLAIM s g alice 0 <n> JUSTID",
    "XCLAIM s g bob 0 <n> IDLE 36000000 JUSTID",
    "XAUTOCLAIM s g carol 0 <n> COUNT 3 JUSTID",
    "XPENDING s g",
    "XPENDING s g <n> + 3",
    "XGROUP CREATE s g 0",
    "XGROUP CREATE s new $",
    "XGROUP CREATECONSUMER s g alice",
    "XGROUP SETID s g $",
    "XGROUP DESTROY s g",
    "XGROUP DELCONSUMER s g alice",
    "XGROUP DELCONSUMER s g bob",
    "XDEL s <n>",
    "XTRIM s MAXLEN 100",
    "XLEN s",
    "COPY s t",
    "RENAME s t",
    "XPENDING t g",
    "MOVE s 1",
    "SWAPDB 0 1",
    "DEL s",
    "SET s text",
    "FLUSHDB",
];

/// On Redis 6.2 these see a deletion that is under way.
const FROM_REDIS_7: &[&str] = &[
    "XREADGROUP GROUP g alice COUNT 3 STREAMS s >",
    "XREADGROUP GROUP g bob COUNT 3 STREAMS s >",
    "XREADGROUP COUNT 3 GROUP g alice STREAMS s 0",
    "XREADGROUP GROUP g bob COUNT 3 STREAMS s 0",
    "XINFO GROUPS s",
];

fn meanwhile(random: &mut SmallRng, templates: &[&str]) -> Vec<(Route, Command)> {
    let draw = |_| {
        let words = pick(random, templates).split(' ').map(|word| match word {
            "<n>" => format!("{}-0", random.random_range(1..=SIZE)).into(),
            word => word.into(),
        });
        let command = Command(words.collect());
        (
            pick(
                random,
                &[Route::Direct, Route::Direct, Route::Multi, Route::Script],
            ),
            command,
        )
    };
    (0..5).map(draw).collect()
}

/// Gives `each_time` a turn before every command and after the last. Answers the replies.
fn act(server: &Server, commands: &[(Route, Command)], mut each_time: impl FnMut()) -> Vec<String> {
    let mut lines = Vec::new();
    for (route, command) in commands {
        each_time();
        let_the_clock_move();
        lines.push(line(0, command, route.ask(&mut server.client(), command)));
    }
    each_time();
    lines
}

fn assert_native_order(slow: &str) {
    let seed = number_from_env("SEED", 1);
    let (ours, mut client) = settled(guard("protect").module_args("slice-us 50 cpu-percent 10"));
    let plain = Server::builder().without_module().start();
    let audit = Group::new("audit").consumer("carol", 0);
    let payload = entries(SIZE + 10)
        .group(audit)
        .group(backlog("g", SIZE))
        .payload();
    let newer = if client.is_at_least(7, 0) {
        FROM_REDIS_7
    } else {
        &[]
    };
    let (mut random, templates) = (SmallRng::seed_from_u64(seed), [MEANWHILE, newer].concat());
    for round in 0..ROUNDS {
        for server in [&ours, &plain] {
            server
                .client()
                .pipeline(["FLUSHALL".into(), cmd!("RESTORE", "s", 0, payload)]);
        }
        let commands = meanwhile(&mut random, &templates);
        // A deletion takes effect at its start. A search answers for some moment before its end.
        let (mut answers, is_search) = (Vec::new(), slow == SEARCH);
        let mut expected = act(&plain, &commands, || {
            if is_search || answers.is_empty() {
                answers.push(in_whole_hours(plain.client().ask(slow)));
            }
        });
        let (mut caller, _) = blocked_on(&ours, slow);
        let mut found = act(&ours, &commands, || {});
        let (answer, run) = (
            in_whole_hours(caller.read()),
            format!("seed {seed}, round {round}"),
        );
        assert!(
            answers.contains(&answer),
            "{run}: {:.300} after {commands:?}",
            format!("{answer:?}")
        );
        eventually("no job is left", || client.stat("jobs_running") == 0);
        expected.extend(final_state(&mut plain.client(), Setup::Plain));
        found.extend(final_state(&mut ours.client(), Setup::Plain));
        assert_same_lines(&found, &expected, &run);
    }
}

#[test]
fn during_the_deletion_of_a_group() {
    assert_native_order(DESTROY);
}

#[test]
fn during_the_deletion_of_a_consumer() {
    assert_native_order(DELCONSUMER);
}

#[test]
fn during_a_search() {
    assert_native_order(SEARCH);
}
