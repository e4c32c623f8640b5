//! Long reads, claims and trims are done in slices, with the native reply and effect.

use super::*;
use crate::support::callers::{Route, blocked_on};
use crate::support::checks::assert_mentions;
use crate::support::queue::id;

/// `<n>` is the ID of that entry.
const COMMANDS: &[&str] = &[
    "XPENDING s g - + 99999999",
    "XPENDING s g (<100> <9000> 7000",
    "XPENDING s g IDLE 0 - + 99999 bob",
    "XRANGE s - +",
    "XRANGE s (<10> <9000> COUNT 8000",
    "XREVRANGE s + - COUNT 7777",
    "XREVRANGE s <9000> (<10>",
    "XREAD STREAMS s 0",
    "XREAD COUNT 6000 STREAMS missing small s s 0 0 <17> $",
    "XAUTOCLAIM s g carol 0 0 COUNT 999999",
    "XAUTOCLAIM s g carol 0 (<50> JUSTID COUNT 7001",
    "XAUTOCLAIM s g carol 99999999999999 0 COUNT 999999",
    "XTRIM s MAXLEN 7",
    "XTRIM s MINID = <9990>",
];

fn long_stream() -> Stream {
    let entry = |index: u64| {
        testkit::fixture::Entry::new(
            id(index as i64 + 1),
            [("n", index.to_string()), ("n", "\r\n".repeat(50))],
        )
    };
    Stream::new()
        .entries(SIZE as u64, entry)
        .group(backlog("g", SIZE))
}

fn prepare(client: &mut Client) {
    client.pipeline(["FLUSHALL ASYNC", "XADD small 1 n 1"]);
    long_stream().restore(client, "s");
    client.run(cmd!("XDEL", "s", id(77), id(5000)));
}

fn with_ids(line: &str) -> String {
    let part = |(index, part): (usize, &str)| match index % 2 {
        0 => part.into(),
        _ => id(part.parse().expect("a number")).to_string(),
    };
    line.split(['<', '>']).enumerate().map(part).collect()
}

#[test]
fn each_gives_the_native_reply_and_data() {
    let ((server, mut client), plain) = (
        settled(guard_with_limit("protect", 0)),
        Server::builder().without_module().start(),
    );
    let replica = server.plain_replica();
    let protocols = if client.is_at_least(7, 0) { 2 } else { 1 };
    for protocol in (2..).take(protocols) {
        let mut twins = [server.client(), plain.client()].map(|client| {
            if protocol == 3 {
                client.resp3()
            } else {
                client
            }
        });
        for command in COMMANDS.iter().map(|line| with_ids(line)) {
            let protected = client.stat("guard_protected");
            let [found, expected] = twins.each_mut().map(|client| {
                prepare(client);
                in_whole_hours(client.run(&command))
            });
            assert!(
                found == expected,
                "{command}: {:.300}",
                format!("{found:?}")
            );
            replica.catch_up_with(&server);
            assert!(client.stat("guard_protected") > protected, "{command}");
            let [found, copied, expected] = [&server, &replica, &plain].map(|server| {
                let mut client = server.client();
                (client.run("XLEN s"), client.run("XPENDING s g"))
            });
            assert_eq!([&found, &copied], [&expected; 2], "{command}");
        }
    }
    assert_eq!(
        interventions(&mut client),
        [(COMMANDS.len() * protocols) as i64, 0, 0]
    );
}

#[test]
fn short_and_failing_ones_are_native() {
    let (_server, mut client) = settled(guard("refuse"));
    prepare(&mut client);
    client.run("SET text 1");
    for line in [
        "XRANGE s <5> <50>",
        "XRANGE s - + COUNT 10",
        "XREAD STREAMS s <9990>",
        "XPENDING s g <5> <50> 99999",
        "XPENDING s g - + 99999 nobody",
        "XAUTOCLAIM s g c 0 <9990> COUNT 99999",
        "XTRIM s MINID <20>",
        "XTRIM s MAXLEN ~ 0 LIMIT 100",
        "XINFO STREAM s FULL",
    ] {
        client.run(with_ids(line));
    }
    assert_mentions(
        &client.fail("XAUTOCLAIM s missing c 0 0 COUNT 99999"),
        &["NOGROUP"],
    );
    assert_mentions(&client.fail("XRANGE s - + COUNT many"), &["not an integer"]);
    assert_eq!(interventions(&mut client), [0, 0, 0]);
}

#[test]
fn where_it_cannot_wait_the_limit_decides_and_a_claim_gets_a_cursor() {
    for (limit, is_whole) in [(250, true), (0, false)] {
        let (_server, mut client) =
            settled(guard_with_limit("protect", limit).module_args("slice-us 50"));
        for route in Route::UNABLE_TO_WAIT {
            prepare(&mut client);
            assert_eq!(
                route.ask(&mut client, "XRANGE s - +").error().is_none(),
                is_whole
            );
            let claimed = route.run(&mut client, "XAUTOCLAIM s g carol 0 0 COUNT 99999 JUSTID");
            assert_eq!(claimed[0] == "0-0", is_whole);
            assert_eq!(
                client.run("XPENDING s g - + 400 carol").items().len(),
                claimed[1].items().len().min(400)
            );
            assert_eq!(
                route.ask(&mut client, "XTRIM s MAXLEN 0").error().is_none(),
                is_whole
            );
            assert_eq!(client.run("XLEN s"), if is_whole { 0 } else { SIZE - 2 });
        }
    }
}

#[test]
fn a_claim_waits_out_a_pause_and_a_read_fails_if_its_stream_goes() {
    let (server, mut client) =
        settled(guard_with_limit("protect", 0).module_args("slice-us 50 cpu-percent 2"));
    let _replica = server.plain_replica();
    prepare(&mut client);
    let (mut claimer, _) = blocked_on(&server, "XAUTOCLAIM s g carol 0 0 COUNT 3000 JUSTID");
    client.run("CLIENT PAUSE 200 WRITE");
    assert!(claimer.read()[1].items().len() >= 2999);
    let (mut reader, _) = blocked_on(&server, "XRANGE s - +");
    client.run("DEL s");
    assert_mentions(reader.read().error().expect("an error"), &["deleted"]);
}

#[test]
fn a_trim_outlasts_its_client_and_a_read_notices_a_set_over_a_harmless_stream() {
    let (server, mut client) =
        settled(guard_with_limit("protect", 0).module_args("slice-us 50 cpu-percent 2"));
    prepare(&mut client);
    drop(blocked_on(&server, "XTRIM s MAXLEN 7"));
    eventually("it is trimmed", || client.run("XLEN s") == 7);
    entries(SIZE).restore(&mut client, "light");
    let (mut reader, _) = blocked_on(&server, "XRANGE light - +");
    client.run("SET light x");
    assert!(reader.read().error().is_some());
}

#[test]
fn a_tracking_client_gets_no_reply_that_may_be_stale() {
    let (_server, mut client) = settled(guard_with_limit("protect", 0));
    prepare(&mut client);
    client.run("CLIENT TRACKING on");
    assert_mentions(&client.fail("XRANGE s - +"), &["CLIENT TRACKING"]);
}
