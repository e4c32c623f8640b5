//! Data on which one item costs as much as thousands. Work must be bounded by cost, not by count.
//! `make bench SECTIONS=dimensions` has the times; here are the counts and the results.

use testkit::fixture::{Entry, Group, Pending, Stream};
use testkit::{Client, Server, call, eventually, now_ms};

use crate::support::checks::{assert_mentions, assert_refused};
use crate::support::jobs::JobControl;
use crate::support::queue::{HOUR_MS, SIZE, backlog, entries, failing, id, serving, serving_from};

fn calls(client: &mut Client, command: &str) -> i64 {
    let counts = client.info("commandstats");
    counts
        .part(&format!("cmdstat_{command}"), "calls")
        .unwrap_or(0)
}

fn with_groups(stream: Stream, count: usize, position: i64) -> Stream {
    (0..count).fold(stream, |stream, n| {
        stream.group(Group::new(format!("g{n}")).last_delivered(id(position)))
    })
}

#[test]
fn statistics_skip_looking_up_wide_entries_and_say_so_unless_exact_is_asked() {
    let wide = Stream::new().entries(60, |index| {
        Entry::new(
            id(index as i64 + 1),
            (0..10_000).map(|field| (format!("f{field}"), "v")),
        )
    });
    let (_server, mut client) = serving(&wide.group(backlog("g", 60)));
    client.run("XDEL s 59-0");
    let figures =
        |stats: testkit::Reply| ["exact", "pending", "orphans"].map(|name| stats[name].int());
    assert_eq!(figures(client.run("STREAM.PENDINGSTATS s g")), [0, 60, 0]);
    assert_eq!(
        figures(client.run("STREAM.PENDINGSTATS s g EXACT")),
        [1, 60, 1]
    );
    let page = client.run("STREAM.PENDINGSCAN s g 0 ORPHANS");
    assert!(page[0] != "0" && page[1].items().is_empty());
}

#[test]
fn a_sample_shrinks_when_every_row_carries_a_long_name() {
    let now = now_ms();
    let pending = move |index| Pending {
        id: id(index as i64 + 1),
        owner: 0,
        delivered_ms: now,
        deliveries: 1,
    };
    let group = Group::new("g")
        .consumer("w".repeat(100_000), now)
        .pending(1500, pending);
    let (_server, mut client) = serving(&entries(1500).group(group));
    let stats = client.run("STREAM.PENDINGSTATS s g");
    assert!(
        stats["exact"] == 0 && stats["pending"] == 1500 && stats["examined"].int() < 100,
        "{:?}",
        stats["examined"]
    );
    assert_eq!(client.complete("STREAM.PURGE s g IDLE 0")["affected"], 1500);
}

#[test]
fn large_entries_behind_small_ones_are_trimmed_a_few_at_a_time() {
    const SMALL: u64 = 5000;
    const LARGE: u64 = 20;
    let stream = Stream::new().entries(SMALL + LARGE, |index| {
        Entry::new(
            id(index as i64 + 1),
            [("n", vec![b'x'; if index < SMALL { 1 } else { 4 << 20 }])],
        )
    });
    let (server, mut client) = serving_from(
        Server::builder().module_args("slice-us 200"),
        &with_groups(stream, 1, (SMALL + LARGE) as i64),
    );
    let mut monitor = server.client();
    monitor.run("MONITOR");
    assert_eq!(
        client.complete("STREAM.TRIM s")["affected"],
        (SMALL + LARGE) as i64
    );
    let mut large_left = LARGE;
    while large_left > 0 {
        let line = monitor.read().text();
        if let Some((_, kept)) = line.split_once(r#""XTRIM" "s" "MAXLEN" "#) {
            let kept: u64 = kept.trim_matches('"').parse().expect("a length");
            assert!(large_left <= kept + 2, "from {large_left} to {kept}");
            large_left = large_left.min(kept);
        }
    }
}

#[test]
fn many_groups_do_not_shrink_a_trims_pages() {
    let (_server, mut client) = serving(&with_groups(entries(SIZE), 2000, SIZE));
    assert_eq!(client.complete("STREAM.TRIM s")["affected"], SIZE);
    assert!(calls(&mut client, "xtrim") < SIZE / 100);
}

#[test]
fn a_handover_keeps_idle_times_except_in_a_long_list_that_the_server_sorts_by_them() {
    for pending in [2000, 30_000] {
        let (server, mut client) = serving(&failing(pending));
        let restarts = pending > 20_000 && client.is_at_least(8, 6);
        let job = client.complete("STREAM.SAFEDEL s GROUP g CONSUMER alice HANDOVER carol");
        assert_eq!(job["affected"], pending / 2);
        let rows = client.run("XPENDING s g - + 100000 carol");
        assert_eq!(rows.items().len() as i64, pending / 2);
        for row in rows.items() {
            assert_eq!(row[3], 1 + row[0].id().ms as i64 % 5);
            assert_eq!(row[2].int() < HOUR_MS as i64, restarts);
        }
        assert_eq!(server.log().contains("idle times"), restarts);
    }
}

#[test]
fn past_max_groups_listing_is_refused_and_work_on_one_group_goes_on() {
    let setup = Server::builder().module_args("max-groups 10");
    let (_server, mut client) = serving_from(setup, &with_groups(failing(SIZE), 20, 0));
    assert_refused(
        &mut client,
        "TRIM s | ERR | 21 groups | max-groups
        PENDINGSTATS s | ERR | max-groups
        DOCTOR s | ERR | max-groups
        SAFEDEL s GROUP g | ERR | max-groups",
    );
    assert_mentions(&client.run("STREAM.DOCTOR").text(), &["max-groups"]);
    assert_eq!(
        client.run("STREAM.PENDINGSCAN s g 0 COUNT 3")[1]
            .items()
            .len(),
        3
    );
    eventually("the monitor counts it", || {
        client.stat("streams_with_too_many_groups") == 1
    });
    client.run("STREAM.DLQ ADD s dlq g broken 1");
    client.complete("STREAM.PURGE s g MINDELIVERIES 5");
    client.complete("STREAM.SAFEDEL s GROUP g1");
    client.complete("STREAM.SAFEDEL s GROUP g FORCE");
    client.complete("STREAM.SAFEDEL s");
    assert_eq!(client.run("EXISTS s"), 0);
}

#[test]
fn a_long_answer_arrives_whole_in_both_protocols_and_is_refused_where_it_cannot_wait() {
    // So many that no machine gets near the end in the slices that a transaction is given.
    const GROUPS: usize = 4000;
    let setup = Server::builder().module_args("slice-us 200");
    let (server, mut client) = serving_from(setup, &with_groups(entries(10), GROUPS, 0));
    for (mut client, is_resp3) in [(server.client(), false), (server.client().resp3(), true)] {
        let replies = client.pipeline(["STREAM.PENDINGSTATS s", "PING"]);
        let records = replies[0].items();
        assert_eq!((records.len(), replies[1].text()), (GROUPS, "PONG".into()));
        let has_maps = records
            .iter()
            .all(|record| matches!(record, testkit::Reply::Map(_)));
        assert_eq!(has_maps, is_resp3 && client.is_at_least(7, 0));
    }
    let refusal = &client.atomically(["STREAM.PENDINGSTATS s"])[0];
    assert_mentions(
        refusal.error().expect("an error"),
        &["4,000 groups", "by itself"],
    );
    call!(client, "STREAM.PENDINGSTATS", "s", "g0");
}

#[test]
fn a_key_with_too_many_groups_to_drain_can_still_be_counted_and_checked_for_idleness() {
    let (_server, mut client) = serving(&with_groups(failing(10), 1500, 0));
    assert_eq!(client.complete("STREAM.SAFEDEL s DRYRUN")["total"], 10);
    client.complete("STREAM.SAFEDEL s IFIDLE 1");
    assert_eq!(client.run("EXISTS s"), 0);
}

#[test]
fn a_handover_claims_entries_that_were_delivered_together_in_one_call() {
    const COUNT: i64 = 200;
    let (_server, mut client) = serving(&entries(COUNT).group(Group::new("g")));
    client.run("XREADGROUP GROUP g alice STREAMS s >");
    let ended = client.complete("STREAM.SAFEDEL s GROUP g CONSUMER alice HANDOVER bob");
    assert_eq!(ended["affected"], COUNT);
    assert!((1..COUNT).contains(&calls(&mut client, "xclaim")));
}

#[test]
fn what_a_consumer_read_in_the_millisecond_before_its_deletion_counts_as_held_before() {
    let (_server, mut client) = serving(&entries(200).group(Group::new("g")));
    for option in ["", "HANDOVER bob"].repeat(150) {
        let replies = client.pipeline([
            "XGROUP SETID s g 0",
            "XREADGROUP GROUP g alice STREAMS s >",
            &format!("STREAM.SAFEDEL s GROUP g CONSUMER alice {option}"),
        ]);
        assert_eq!(client.finish(&replies[2])["affected"], 200);
    }
}
