//! `STREAM.DLQ LIST` and `STREAM.DLQ STATS`.

use testkit::{Client, Reply, Server, call, cmd, now_ms};

use crate::support::jobs::JobControl;
use crate::support::letters::bury_all;
use crate::support::paging::pages;
use crate::support::queue::{SIZE, failing, queue, serving};

/// Two foreign entries, then records: 8 `slow` and 12 `bad` from `g`, 4 `bad` from `other`,
/// and 1 `bad` from group `g` of `t`.
fn mixed() -> (Server, Client) {
    let (server, mut client) = serving(&queue(20));
    client.pipeline([
        "COPY s t",
        "XADD dlq 1000 note hello",
        "XADD dlq 1001 dlq:source s dlq:group g dlq:reason bad",
    ]);
    for sweep in [
        "s dlq g MAXDELIVERIES 4 REASON slow",
        "s dlq g MAXDELIVERIES 1 REASON bad",
        "s dlq other MAXDELIVERIES 1 REASON bad",
        "t dlq g MAXDELIVERIES 1 REASON bad COUNT 1",
    ] {
        client.complete(format!("STREAM.DLQ SWEEP {sweep} IDLE 0"));
    }
    (server, client)
}

fn list(client: &mut Client, options: &str) -> Vec<Reply> {
    pages(|cursor| client.run(format!("STREAM.DLQ LIST dlq CURSOR {cursor} {options}")))
}

fn counts(breakdown: &Reply) -> String {
    let pairs = breakdown.pairs().into_iter();
    let pairs = pairs.map(|(name, count)| format!("{}={}", name.text(), count.int()));
    pairs.collect::<Vec<_>>().join(" ")
}

#[test]
fn list_pages_through_the_records_that_match() {
    let (server, mut client) = mixed();
    let records = client.run("XRANGE dlq 2000 +").items().to_vec();
    for (filter, expected) in [
        ("", &records[..]),
        ("REASON slow", &records[..8]),
        ("GROUP other", &records[20..24]),
        ("group other reason slow", &[]),
        ("REASON bad", &records[8..]),
    ] {
        for mut client in [server.client(), server.client().resp3()] {
            let pages = list(&mut client, &format!("{filter} COUNT 3"));
            assert!(pages.iter().all(|page| page[1].items().len() <= 3));
            let found = pages.iter().flat_map(|page| page[1].items());
            assert!(found.eq(expected), "{filter}: {pages:?}");
        }
    }
}

#[test]
fn list_bounds_a_call_when_nothing_matches_and_by_bytes() {
    let (_server, mut client) = serving(&failing(SIZE));
    bury_all(&mut client);
    let pages = list(&mut client, "REASON none COUNT 10");
    assert!(pages.len() >= 5 && pages.iter().all(|page| page[1].items().is_empty()));

    client.run("DEL dlq");
    let huge = vec![b'x'; 10 << 20];
    client.pipeline([0, 1].map(|_| cmd!("XADD", "s", "*", "v", huge)));
    client.run("XREADGROUP GROUP g bob STREAMS s >");
    bury_all(&mut client);
    let sizes = list(&mut client, "").into_iter();
    assert!(sizes.map(|page| page[1].items().len()).eq([1, 1]));
}

#[test]
fn stats_count_by_reason_source_and_group_largest_first() {
    let (server, _) = mixed();
    for mut client in [server.client(), server.client().resp3()] {
        let earliest = now_ms() as i64;
        let stats = client.run("STREAM.DLQ STATS dlq");
        let fields = "length oldest-age-ms exact by-reason by-source by-group";
        assert_eq!(stats.names()[..6].join(" "), fields);
        let figures = ["length", "exact", "foreign"].map(|name| stats[name].int());
        assert_eq!(figures, [27, 1, 2]);
        assert!((earliest..=now_ms() as i64).contains(&(stats["oldest-age-ms"].int() + 1000)));
        assert_eq!(counts(&stats["by-reason"]), "bad=17 slow=8");
        assert_eq!(counts(&stats["by-source"]), "s=24 t=1");
        assert_eq!(counts(&stats["by-group"]), "g=21 other=4");
    }
}

#[test]
fn stats_read_a_large_queue_whole_unless_they_cannot_wait() {
    let (_server, mut client) = serving(&failing(SIZE));
    bury_all(&mut client);
    let whole = client.run("STREAM.DLQ STATS dlq");
    assert_eq!(whole["exact"], 1);
    assert_eq!(whole["by-group"]["g"], SIZE);

    let script = "return redis.call('STREAM.DLQ', 'STATS', KEYS[1])";
    let in_script = call!(client, "EVAL", script, 1, "dlq");
    for part in [&in_script, &client.atomically(["STREAM.DLQ STATS dlq"])[0]] {
        assert_eq!([part["exact"].int(), part["length"].int()], [0, SIZE]);
        assert!((1..SIZE).contains(&part["by-group"]["g"].int()));
    }
}

#[test]
fn the_commonest_reason_is_found_behind_many_that_occur_once() {
    let (_server, mut client) = serving(&failing(3000));
    client.pipeline((1..=1500).map(|n| format!("STREAM.DLQ ADD s dlq g order-{n}-failed {n}")));
    bury_all(&mut client);
    let stats = client.run("STREAM.DLQ STATS dlq");
    assert!(stats["by-reason"].pairs().len() <= 100);
    assert_eq!(stats["by-reason"][0], "max-deliveries");
}

#[test]
fn a_queue_that_does_not_exist_yet_is_empty() {
    let server = Server::start();
    let mut client = server.client();
    let page = client.run("STREAM.DLQ LIST dlq");
    assert!(page[0] == "0-0" && page[1].items().is_empty());
    let stats = client.run("STREAM.DLQ STATS dlq");
    assert!(stats["length"] == 0 && stats["oldest-age-ms"].is_nil());
    assert_eq!(client.run("DBSIZE"), 0);
}
