//! An `XREVRANGE` from before the first entry, for which the server would pass every entry.

use testkit::Cluster;
use testkit::fixture::Entry;

use super::*;
use crate::support::callers::{Route, login};
use crate::support::checks::{assert_mentions, let_ticks_pass};
use crate::support::queue::{id, numbers};

/// Entry 1 is the first, so these find nothing.
const FROM_BEFORE_FIRST: [&str; 5] = [
    "XREVRANGE s (1-0 - COUNT 10",
    "XREVRANGE s 0 -",
    "xrevrange s 0-1 0-1",
    "XREVRANGE s - +",
    "XREVRANGE s 0-0 9000 count 1",
];
const LAST_PAGE: &str = FROM_BEFORE_FIRST[0];

fn long_stream(setup: ServerBuilder) -> (Server, Client) {
    let (server, mut client) = settled(setup);
    entries(SIZE).restore(&mut client, "s");
    (server, client)
}

/// How often the server has run `command`, for a client or for the module.
fn calls(client: &mut Client, command: &str) -> u64 {
    let stats = client.run("INFO commandstats");
    let count = (stats.text())
        .split_once(&format!("cmdstat_{command}:calls="))
        .and_then(|(_, rest)| rest.split(',').next()?.parse().ok());
    count.unwrap_or(0)
}

#[test]
fn it_is_answered_without_the_server_for_every_caller_and_never_refused() {
    for (mode, refuse_ms) in [("protect", 250), ("protect", 0), ("refuse", 0)] {
        let (server, mut client) = long_stream(guard_with_limit(mode, refuse_ms));
        let mut tracking = server.client();
        tracking.run("CLIENT TRACKING on");
        let mut replies = Vec::new();
        for line in FROM_BEFORE_FIRST {
            replies.extend([client.run(line), tracking.run(line)]);
            replies.push(server.client().resp3().run(line));
            replies.extend(Route::UNABLE_TO_WAIT.map(|route| route.run(&mut client, line)));
        }
        assert_eq!(replies, vec![Reply::Array(Vec::new()); replies.len()]);
        assert_eq!(interventions(&mut client), [replies.len() as i64, 0, 0]);
        assert_eq!(calls(&mut client, "xrevrange"), 0, "{mode}");
    }
}

#[test]
fn in_warn_it_is_logged_and_left_to_the_server() {
    let (server, mut client) = long_stream(guard("warn"));
    assert!(client.run(LAST_PAGE).items().is_empty());
    assert_eq!(interventions(&mut client), [0, 0, 1]);
    assert_eq!(calls(&mut client, "xrevrange"), 1);
    assert_mentions(
        &server.log(),
        &["XREVRANGE from before the first entry", "10000 entries"],
    );
}

#[test]
fn it_is_caught_whatever_has_just_removed_the_oldest_entries() {
    let (_server, mut client) = settled(guard("protect"));
    let page = "XREVRANGE s 2 - COUNT 10";
    let removals = [
        "XTRIM s MINID 150",
        "XDEL s 1-0 2-0",
        "XADD s MAXLEN 9850 * n 1",
    ];
    for (done, removal) in (1..).zip(removals) {
        client.run("FLUSHALL ASYNC");
        entries(SIZE).restore(&mut client, "s");
        assert_eq!(numbers(&client.run(page)), [2, 1]);
        let reply = back_to_back(&mut client, &[removal, page]);
        assert!(reply.items().is_empty(), "{removal}");
        assert_eq!(interventions(&mut client), [done, 0, 0], "{removal}");
    }
}

#[test]
fn a_large_last_page_of_a_capped_stream_is_caught() {
    for count in ["", "COUNT 400"] {
        let (_server, mut client) = long_stream(guard("protect"));
        let_ticks_pass(&mut client);
        client.pipeline(vec![format!("XADD s MAXLEN {SIZE} * n 1"); 200]);
        let page = client.run(format!("XREVRANGE s (201-0 - {count}").trim_end());
        assert!(page.items().is_empty());
        assert_eq!(interventions(&mut client), [1, 0, 0], "{count}");
    }
}

#[test]
fn a_short_stream_counts_by_its_fields_and_its_deleted_entries() {
    let (_server, mut client) = settled(guard("protect"));
    let of_width = |length, value: &'static str, width: fn(u64) -> usize| {
        let fields = move |index| vec![("name", value); width(index)];
        Stream::new().entries(length, move |index| {
            Entry::new(id(index as i64 + 1), fields(index))
        })
    };
    of_width(20, "value", |_| 5000).restore(&mut client, "wide");
    of_width(600, "1", |_| 120).restore(&mut client, "compact");
    of_width(400, "value", |index| if index % 399 == 0 { 1 } else { 400 })
        .restore(&mut client, "bulging");
    entries(100_000).restore(&mut client, "sparse");
    let thin_out =
        "for n = 1, 100000 do if n % 100 > 0 then redis.call('XDEL', KEYS[1], n) end end";
    client.run(cmd!("EVAL", thin_out, 1, "sparse"));
    for (done, key) in (1..).zip(["wide", "compact", "bulging", "sparse"]) {
        // A rename has the stream measured again.
        client.pipeline([format!("RENAME {key} moved"), format!("RENAME moved {key}")]);
        let_ticks_pass(&mut client);
        assert!(
            client
                .run(format!("XREVRANGE {key} 0 -"))
                .items()
                .is_empty()
        );
        assert_eq!(calls(&mut client, "xrevrange"), 0, "{key}");
        assert_eq!(interventions(&mut client), [done, 0, 0], "{key}");
    }
}

#[test]
fn a_page_that_costs_much_beside_the_walk_is_not_redirected() {
    let (_server, mut client) = long_stream(guard("protect"));
    let large = |index: u64| Entry::new(id(index as i64 + 1), [("n", "x".repeat(20_000))]);
    Stream::new()
        .entries(100, large)
        .restore(&mut client, "large");
    let_ticks_pass(&mut client);
    for (page, redirected) in [
        ("XREVRANGE s + - COUNT 10", 0),
        ("XREVRANGE s 99999 - COUNT 10", 0),
        ("XREVRANGE s 9000 - COUNT 400", 0),
        ("XREVRANGE large 50 - COUNT 1", 0),
        ("XREVRANGE s 9000 - COUNT 10", 1),
    ] {
        assert!(!client.run(page).items().is_empty());
        assert_eq!(
            calls(&mut client, "stream.guard.xrevrange"),
            redirected,
            "{page}"
        );
    }
}

#[test]
fn a_page_of_a_key_that_the_user_may_not_read_aborts_its_transaction() {
    let (server, mut client) = long_stream(guard("protect"));
    let keys = if client.is_at_least(7, 0) {
        "~t %W~s"
    } else {
        "~t"
    };
    let mut writer = login(&server, "writer", &format!("+@all {keys}"));
    writer.pipeline(["MULTI", "SET t 1"]);
    assert_mentions(&writer.fail("XREVRANGE s 9000 - COUNT 10"), &["NOPERM"]);
    assert_mentions(&writer.fail("EXEC"), &["EXECABORT"]);
    assert_eq!(client.run("EXISTS t"), 0);
}

#[test]
fn other_pages_and_errors_are_native_and_the_stream_is_not_weighed_for_them() {
    let (_server, mut client) = long_stream(guard("refuse"));
    let plain = Server::builder().without_module().start();
    let mut plain = plain.client();
    entries(SIZE).restore(&mut plain, "s");
    for client in [&mut client, &mut plain] {
        client.pipeline(["XADD short 5 n 1", "SELECT 1", "SET s text", "SELECT 0"]);
    }
    for line in [
        "XREVRANGE s 9000 - COUNT 100",
        "XREVRANGE s 1 - COUNT 10",
        "XREVRANGE s 77 77",
        "XREVRANGE s 5 9000",
        "XREVRANGE s 0 - COUNT 0",
        "XREVRANGE s 0 - COUNT many",
        "XREVRANGE s (0-0 -",
        "XREVRANGE s 0 nonsense",
        "XREVRANGE s 0",
        &format!("XREVRANGE s {} -", "0".repeat(128)),
        "XREVRANGE short 1 -",
        "XREVRANGE missing - +",
        "SELECT 1",
        LAST_PAGE,
        "SELECT 2",
        LAST_PAGE,
        "SELECT 0",
    ] {
        assert_eq!(client.ask(line), plain.ask(line), "{line}");
    }
    assert_eq!(interventions(&mut client), [0, 0, 0]);

    // The catalog measures now and then, but not once for each page.
    let measured = calls(&mut client, "memory") + calls(&mut client, "memory|usage");
    client.pipeline(["XREVRANGE s 9000 - COUNT 50"; 200]);
    assert!(calls(&mut client, "memory") + calls(&mut client, "memory|usage") < measured + 100);
}

#[test]
fn a_tracking_client_still_hears_of_the_next_change() {
    let (server, mut client) = long_stream(guard("protect"));
    for line in [LAST_PAGE, "XREVRANGE s 9000 - COUNT 1"] {
        let (mut tracking, mut listening) = (server.client(), server.client());
        let listener = listening.run("CLIENT ID").int();
        listening.run("SUBSCRIBE __redis__:invalidate");
        tracking.run(format!("CLIENT TRACKING on REDIRECT {listener}"));
        tracking.run(line);
        client.run("XADD s * n 1");
        assert_eq!(listening.read()[2][0], "s", "{line}");
    }
}

#[test]
fn a_user_needs_the_native_right_and_keeps_ordinary_pages_without_the_stand_in() {
    let (server, mut client) = long_stream(guard("protect"));
    let mut denied = login(&server, "denied", "~* +@all -xrevrange");
    assert_mentions(&denied.fail(LAST_PAGE), &["NOPERM"]);
    let mut reader = login(&server, "reader", "~* +xrevrange");
    assert_eq!(numbers(&reader.run("XREVRANGE s 77 - COUNT 2")), [77, 76]);
    assert!(reader.run(LAST_PAGE).items().is_empty());
    assert_eq!(interventions(&mut client)[0], 0);
}

#[test]
fn it_is_answered_on_a_replica_and_in_a_cluster() {
    let cluster = Cluster::start(guard("protect"), 1);
    let (primary, replica) = (&cluster.nodes[0], &cluster.nodes[3]);
    entries(SIZE).restore(&mut primary.client(), "b");
    replica.catch_up_with(primary);
    for node in [primary, replica] {
        let mut client = node.client();
        client.run("READONLY");
        client.await_discovery();
        assert_eq!(numbers(&client.run("XREVRANGE b 77 - COUNT 2")), [77, 76]);
        assert!(client.run("XREVRANGE b - +").items().is_empty());
        assert_eq!(interventions(&mut client), [1, 0, 0]);
    }
}
