//! A command whose cost its sender can see runs natively, whole. It is only logged and counted.

use super::*;
use crate::support::callers::Route;
use crate::support::checks::{assert_mentions, let_ticks_pass};

/// Each with the way round that the log gives.
const COMMANDS: &[(&str, &str)] = &[
    ("XPENDING s g - + 99999999", "STREAM.PENDINGSCAN s g"),
    ("XRANGE s - +", "COUNT 1000"),
    ("XREVRANGE s + - COUNT 7777", "COUNT 1000"),
    ("XREVRANGE s - +", "XRANGE s - + COUNT 1"),
    ("XREAD STREAMS s 0", "COUNT 1000"),
    ("XREAD BLOCK 1 STREAMS s 0", "COUNT 1000"),
    ("XREADGROUP GROUP g alice STREAMS s 0", "COUNT 1000"),
    ("XREADGROUP GROUP fresh c STREAMS s >", "COUNT 1000"),
    ("XAUTOCLAIM s g carol 0 0 COUNT 999999", "COUNT 100"),
    ("XTRIM s MAXLEN 7", "LIMIT 10000"),
];

fn prepare(client: &mut Client) {
    client.run("FLUSHALL ASYNC");
    let entry = |index| {
        testkit::fixture::Entry::new(testkit::Id::new(index + 1, 0), [("n", "x".repeat(100))])
    };
    let stream = Stream::new().entries(SIZE as u64, entry);
    (stream.group(backlog("g", SIZE)).group(Group::new("fresh"))).restore(client, "s");
    let_ticks_pass(client);
}

#[test]
fn each_gives_the_native_reply_and_is_logged_with_the_way_round() {
    let (server, mut client) = settled(guard("protect"));
    let plain = Server::builder().without_module().start();
    for (done, (command, way_round)) in COMMANDS.iter().enumerate() {
        let [found, expected] = [&server, &plain].map(|server| {
            let mut client = server.client();
            prepare(&mut client);
            in_whole_hours(client.run(command))
        });
        assert!(found == expected, "{command}");
        assert_eq!(
            interventions(&mut client),
            [0, 0, done as i64 + 1],
            "{command}"
        );
        let log = server.log();
        let line = log.lines().rfind(|line| line.contains("guard: "));
        assert_mentions(line.expect("a line"), &["let through", way_round]);
    }
    assert!(!client.info("commandstats").0.contains("stream.guard"));
}

#[test]
fn short_and_failing_ones_are_not_even_counted() {
    let (_server, mut client) = settled(guard("refuse"));
    prepare(&mut client);
    client.pipeline([
        "XRANGE s 5 50",
        "XRANGE s - + COUNT 10",
        "XREAD STREAMS s 9990",
        "XPENDING s g 5 50 99999",
        "XPENDING s g - + 99999 nobody",
        "XAUTOCLAIM s g c 0 9990 COUNT 99999",
        "XTRIM s MINID 20",
        "XTRIM s MAXLEN ~ 0 LIMIT 100",
        "XINFO STREAM s FULL",
    ]);
    assert_mentions(
        &client.fail("XAUTOCLAIM s missing c 0 0 COUNT 99999"),
        &["NOGROUP"],
    );
    assert_mentions(&client.fail("XRANGE s - + COUNT many"), &["not an integer"]);
    assert_eq!(interventions(&mut client), [0, 0, 0]);
}

#[test]
fn by_default_a_transaction_reads_everything_before_it_deletes() {
    let (_server, mut client) = settled(Server::builder());
    for (read, then) in [
        ("XRANGE s - +", "DEL s"),
        ("XREADGROUP GROUP g w NOACK STREAMS s >", "XTRIM s MAXLEN 0"),
    ] {
        entries(600_000)
            .group(Group::new("g"))
            .replace(&mut client, "s");
        let_ticks_pass(&mut client);
        client.pipeline(["MULTI", read, then]);
        assert_eq!(client.count_lines("EXEC".into(), "n"), 600_000, "{read}");
        assert_eq!(client.run("XLEN s"), 0);
    }
}

#[test]
fn a_refusal_aborts_the_whole_transaction() {
    for setup in [guard("refuse"), guard_with_limit("protect", 0)] {
        let (_server, mut client) = settled(setup);
        prepare(&mut client);
        for refused in ["XRANGE s - +", "DUMP s", DELCONSUMER] {
            let replies =
                ["MULTI", "SET before 1", refused, "XDEL s 1", "EXEC"].map(|line| client.ask(line));
            assert_mentions(
                replies[2].error().expect("a refusal"),
                &["safestream refused", "Use "],
            );
            assert_mentions(replies[4].error().expect("an abort"), &["EXECABORT"]);
            assert!(client.run("XLEN s") == SIZE && client.run("EXISTS before") == 0);
        }
    }
}

#[test]
fn a_workers_read_is_never_refused_or_cut() {
    let (_server, mut client) = settled(guard("refuse"));
    for route in Route::ALL {
        prepare(&mut client);
        let reply = route.run(&mut client, "XREADGROUP GROUP fresh c STREAMS s >");
        assert_eq!(reply[0][1].items().len() as i64, SIZE);
    }
}
