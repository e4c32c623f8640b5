//! `STREAM.PENDINGSTATS` where it is exact. `sampling` covers the rest.

use testkit::fixture::{Group, Stream, incident};
use testkit::{Client, Reply, Server, call, cmd, eventually, fail, now_ms};

use crate::support::callers::blocked_on;
use crate::support::checks::{assert_mentions, let_ticks_pass};
use crate::support::jobs::{JobControl, slow};
use crate::support::memory::used_memory;
use crate::support::queue::{
    HOUR_MS, SIZE, UNREAD, backlog, entries, failing, id, queue, serving, serving_from,
};

const FIELDS: &str = "group length pending consumer-count oldest-id newest-id oldest-age-ms \
    undelivered undelivered-exact exact examined stuck orphans released idle-ms deliveries \
    idle-histogram deliveries-histogram memory-estimate del-stall-estimate-ms consumers findings";
const QUANTILES: &str = "min p50 p90 p99 max";

fn stats(client: &mut Client, options: &str) -> Reply {
    client.run(format!("STREAM.PENDINGSTATS s g {options}"))
}

fn figures(record: &Reply, names: &str) -> Vec<i64> {
    names.split(' ').map(|name| record[name].int()).collect()
}

/// Each bucket must hold the values above the bound before it, up to its own.
#[track_caller]
fn assert_histogram(histogram: &Reply, values: &[i64]) {
    let mut so_far = 0;
    for bucket in histogram.items() {
        so_far += bucket[1].int();
        let within = values.iter().filter(|&&value| value <= bucket[0].int());
        assert_eq!(so_far, within.count() as i64, "{histogram:?}");
    }
    assert_eq!(so_far, values.len() as i64);
}

#[test]
fn every_field_is_right_for_a_small_list_and_with_exact_for_a_large_one() {
    for (size, option) in [(300, ""), (300, "EXACT"), (30_000, "exact")] {
        let earliest = now_ms() as i64;
        let (server, mut client) = serving(&queue(size));
        client.pipeline(["XTRIM s MINID 21", "XDEL s 100 200"]);
        for mut client in [client, server.client().resp3()] {
            let found = stats(&mut client, &format!("IDLE 5400000 {option}"));
            assert!(found.names().join(" ").starts_with(FIELDS), "{found:?}");
            assert_eq!(found["group"], "g");
            assert_eq!(found["oldest-id"].id(), id(1));
            assert_eq!(found["newest-id"].id(), id(size));
            assert!((earliest..=now_ms() as i64).contains(&(found["oldest-age-ms"].int() + 1)));
            assert_eq!(
                figures(&found, "length pending consumer-count undelivered"),
                [size + UNREAD - 22, size, 2, UNREAD]
            );
            assert_eq!(
                figures(
                    &found,
                    "undelivered-exact exact examined stuck orphans released"
                ),
                [1, 1, size, size * 2 / 3, 22, 0]
            );
            assert_eq!(found["deliveries"].names().join(" "), QUANTILES);
            assert_eq!(figures(&found["deliveries"], QUANTILES), [1, 3, 5, 5, 5]);
            let hour = HOUR_MS as i64;
            let idle = figures(&found["idle-ms"], QUANTILES).into_iter();
            assert!(idle.map(|ms| (ms + hour / 20) / hour).eq([1, 2, 3, 3, 3]));

            let deliveries = Vec::from_iter((1..=size).map(|n| 1 + n % 5));
            assert_histogram(&found["deliveries-histogram"], &deliveries);
            let idle = Vec::from_iter((1..=size).map(|n| (1 + n % 3) * hour + 1));
            assert_histogram(&found["idle-histogram"], &idle);
            assert_eq!(found["consumers"].items().len(), 2);
            for consumer in found["consumers"].items() {
                let fields = "name pending idle-ms stuck max-deliveries";
                assert_eq!(consumer.names().join(" "), fields);
                assert_eq!(
                    figures(consumer, "pending stuck max-deliveries"),
                    [size / 2, size / 3, 5]
                );
                assert_eq!(consumer["idle-ms"].int() / hour, 1);
            }
        }
    }
}

#[test]
fn without_a_group_it_answers_for_each_and_what_is_unknown_is_nil() {
    let (_server, mut client) = serving(&queue(20).group(Group::new("new")));
    let all = client.run("STREAM.PENDINGSTATS s");
    let pending = all.items().iter().map(|group| group["pending"].int());
    assert!(pending.eq([20, 0, 4]));
    let empty = &all[1];
    for name in ["oldest-id", "newest-id", "oldest-age-ms"] {
        assert!(empty[name].is_nil(), "{name}");
    }
    assert!(empty["idle-ms"]["p50"].is_nil() && empty["deliveries"]["max"].is_nil());
    client.run("XADD plain * a 1");
    assert!(client.run("STREAM.PENDINGSTATS plain").items().is_empty());
}

#[test]
fn a_stream_with_many_groups_is_surveyed_in_slices() {
    let groups = (0..300).map(|n| backlog(&format!("g{n:03}"), 300));
    let (_server, mut client) = serving(&groups.fold(entries(300), Stream::group));
    for command in ["STREAM.PENDINGSTATS s", "STREAM.DOCTOR s"] {
        let before = client.stat("slices");
        let answer = client.run(command);
        assert!(client.stat("slices") - before >= 10, "{command}");
        match answer {
            Reply::Array(all) => assert_eq!(all.len(), 300),
            report => assert_mentions(&report.text(), &["of 300 groups"]),
        }
    }
}

#[test]
fn several_large_groups_are_surveyed_a_slice_at_a_time() {
    let setup = Server::builder().module_args("slice-us 50 monitor-interval-ms 0");
    let groups = ["a", "b", "c"].map(|name| backlog(name, 3000));
    let (_server, mut client) = serving_from(
        setup,
        &groups.into_iter().fold(entries(3000), Stream::group),
    );
    let before = client.stat("slices");
    let records = client.run("STREAM.PENDINGSTATS s");
    assert!(client.stat("slices") >= before + 2);
    assert!(
        records
            .items()
            .iter()
            .map(|record| record["pending"].int())
            .eq([3000; 3])
    );
    assert_eq!(
        client.atomically(["STREAM.PENDINGSTATS s"])[0]
            .items()
            .len(),
        3
    );
}

#[test]
fn stuck_means_a_minute_unless_idle_says_otherwise() {
    let (_server, mut client) = serving(&failing(3));
    client.pipeline([
        "XCLAIM s g bob 0 1 IDLE 60000",
        "XCLAIM s g bob 0 2 3 IDLE 30000",
    ]);
    let stuck =
        ["", "IDLE 30000", "IDLE 600000"].map(|idle| stats(&mut client, idle)["stuck"].int());
    assert_eq!(stuck, [1, 3, 0]);
}

#[test]
fn consumers_are_the_largest_ten_unless_told_otherwise() {
    let (_server, mut client) = serving(&entries(100).group(Group::new("g")));
    client.pipeline((1..=12).map(|n| format!("XREADGROUP GROUP g c{n} COUNT {n} STREAMS s >")));
    for (option, listed) in [("", 10), ("CONSUMERS 2", 2), ("CONSUMERS 99", 12)] {
        let found = stats(&mut client, option);
        let names = found["consumers"].items().iter().map(|c| c["name"].text());
        assert!(names.eq((1..=12).rev().take(listed).map(|n| format!("c{n}"))));
    }
}

#[test]
fn a_vast_number_of_consumers_is_left_out_with_the_reason() {
    let crowd = Group::new("g").consumers("pod-", 30_000, now_ms() - HOUR_MS);
    let (_server, mut client) = serving(&entries(5).group(crowd));
    client.run("XREADGROUP GROUP g pod-7 STREAMS s >");
    let before = client.info("memory").int("used_memory_peak");
    for option in ["", "EXACT"] {
        let found = stats(&mut client, option);
        assert_eq!(figures(&found, "consumer-count pending"), [30_000, 5]);
        assert!(found["consumers"].is_nil());
        assert_mentions(&found["consumers-omitted"].text(), &["30,000"]);
    }
    // Any reply that listed them would take megabytes.
    assert!(client.info("memory").int("used_memory_peak") - before < 500_000);
}

#[test]
fn undelivered_is_right_wherever_the_servers_own_lag_is_not() {
    let (_server, mut client) = serving(&entries(100));
    client.run("RENAME s original");
    let read = "XGROUP CREATE s g 0; XREADGROUP GROUP g c COUNT 30 STREAMS s >";
    for (story, undelivered) in [
        ("XGROUP CREATE s g 0".to_owned(), 100),
        ("XGROUP CREATE s g $".to_owned(), 0),
        ("XGROUP CREATE s g 40".to_owned(), 60),
        ("XGROUP CREATE s g 40-7; XADD s * a 1".to_owned(), 61),
        ("XGROUP CREATE s g 5000; XADD s 101 a 1".to_owned(), 0),
        (read.to_owned(), 70),
        (format!("{read}; XDEL s 50 60 100"), 67),
        (format!("{read}; XDEL s 10 30"), 70),
        (format!("{read}; XTRIM s MAXLEN 80"), 70),
        (format!("{read}; XTRIM s MAXLEN 20"), 20),
        (format!("{read}; XTRIM s MAXLEN 0"), 0),
        (format!("{read}; XGROUP SETID s g 10"), 90),
    ] {
        client.run("COPY original s REPLACE");
        client.pipeline(story.split(';'));
        let found = figures(&stats(&mut client, ""), "undelivered undelivered-exact");
        assert_eq!(found, [undelivered, 1], "{story}");
    }
}

#[test]
fn a_large_undelivered_count_is_a_marked_lower_bound_until_exact_counts_it() {
    let middle = Group::new("g").last_delivered(id(50_000));
    let (_server, mut client) = serving(&entries(120_000).group(middle));
    client.run("XDEL s 60000 110000");
    let bound = stats(&mut client, "");
    assert_eq!(bound["undelivered-exact"], 0);
    assert!((1..=69_998).contains(&bound["undelivered"].int()));
    let counted = figures(
        &stats(&mut client, "EXACT"),
        "undelivered undelivered-exact",
    );
    assert_eq!(counted, [69_998, 1]);
}

#[test]
fn a_group_being_deleted_is_measured_from_its_saved_position() {
    let (_server, mut client) = serving(&queue(SIZE));
    client.start_paused("STREAM.SAFEDEL s GROUP g");
    assert_eq!(stats(&mut client, "")["undelivered"], UNREAD);
}

#[test]
fn released_entries_and_the_largest_count_distort_nothing_else() {
    let (_server, mut client) = serving(&failing(300));
    let released = if client.has_xnack() {
        client.pipeline(["XNACK s g FATAL IDS 1 1", "XNACK s g FAIL IDS 2 2 3"]);
        3
    } else {
        client.run(format!(
            "XCLAIM s g alice 0 1 IDLE {HOUR_MS} RETRYCOUNT {}",
            i64::MAX
        ));
        0
    };
    client.run(cmd!("XCLAIM", "s", "g", "", 0, 4, "IDLE", HOUR_MS));
    let found = stats(&mut client, "IDLE 99000000");
    assert_eq!(
        figures(&found, "pending released stuck"),
        [300, released, released]
    );
    assert_eq!(
        figures(&found["deliveries"], QUANTILES),
        [1, 3, 5, 5, i64::MAX]
    );
    let idle = figures(&found["idle-ms"], "min max").into_iter();
    assert!(idle.map(|ms| ms as u64 / HOUR_MS).eq([1, 3]));
    // The consumer named "" is not the owner of the released entries.
    let nameless = &found["consumers"][2];
    assert_eq!(nameless["name"], "");
    assert_eq!(figures(nameless, "pending stuck max-deliveries"), [1, 0, 6]);
}

#[test]
fn the_memory_estimate_is_within_a_factor_of_two() {
    let (_server, mut client) = serving(&entries(1));
    let stream = incident(100_000).rdb("s");
    let loaded = Server::builder().rdb(&stream).start();
    let real = used_memory(&mut loaded.client()) - used_memory(&mut client);
    let found = loaded.client().run("STREAM.PENDINGSTATS s stlm");
    assert!((real / 2..real * 2).contains(&found["memory-estimate"].int()));
    assert!(found["del-stall-estimate-ms"].int() > 0);
}

#[test]
fn the_default_answers_in_a_script_in_multi_and_on_a_replica_but_exact_cannot_wait_there() {
    let (server, mut client) = serving(&queue(5 * SIZE));
    let script = "return redis.call('STREAM.PENDINGSTATS', KEYS[1], unpack(ARGV))";
    let replica = server.replica();
    for found in [
        call!(client, "EVAL", script, 1, "s", "g"),
        client.atomically(["STREAM.PENDINGSTATS s g"])[0].clone(),
        stats(&mut replica.client(), ""),
        call!(replica.client(), "EVAL", script, 1, "s", "g"),
    ] {
        assert_eq!(figures(&found, "pending exact"), [5 * SIZE, 0]);
    }
    assert_eq!(stats(&mut replica.client(), "EXACT")["examined"], 5 * SIZE);
    let refusal = fail!(client, "EVAL", script, 1, "s", "g", "EXACT");
    assert_mentions(&refusal, &["EXACT", "script"]);
    let small = call!(client, "EVAL", script, 1, "s", "other", "EXACT");
    assert_eq!(small["examined"], 4);
}

#[test]
fn exact_takes_no_more_memory_for_a_list_ten_times_as_long() {
    let peaks = [20_000, 200_000].map(|size| {
        let setup = Server::builder().module_args("monitor-interval-ms 0 cpu-percent 100");
        let server = setup.rdb(&incident(size).rdb("s")).start();
        let mut client = server.client();
        let found = client.run("STREAM.PENDINGSTATS s stlm EXACT");
        assert_eq!(found["orphans"], size as i64 - 241);
        client.stat("memory_peak_bytes")
    });
    assert!(peaks[0] > 0 && peaks[1] < 2 * peaks[0], "{peaks:?}");
}

fn waiting_for_exact() -> (Server, Client) {
    let setup = slow().module_args("monitor-interval-ms 0");
    // From Redis 8.6, a list this long loads slowly unless it is in order of delivery time, as this one is.
    let server = setup
        .rdb(&testkit::fixture::incident(100_000).rdb("s"))
        .start();
    server.client().await_discovery();
    let (caller, _) = blocked_on(&server, "STREAM.PENDINGSTATS s stlm EXACT");
    (server, caller)
}

#[test]
fn exact_stops_when_its_caller_disconnects() {
    let (server, caller) = waiting_for_exact();
    let mut client = server.client();
    drop(caller);
    eventually("nobody waits", || client.stat("waiting_clients") == 0);
    let_ticks_pass(&mut client);
    let slices = client.stat("slices");
    let_ticks_pass(&mut client);
    assert_eq!(client.stat("slices"), slices);
}

#[test]
fn exact_does_not_mix_a_group_with_its_successor_of_the_same_name() {
    let (server, mut caller) = waiting_for_exact();
    let replace = ["RENAME s old", "XGROUP CREATE s stlm $ MKSTREAM"];
    server.client().atomically(replace);
    assert!(caller.read().error().is_some());
}
