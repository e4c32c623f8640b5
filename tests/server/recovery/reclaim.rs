//! `STREAM.RECLAIM`.

use std::thread;

use testkit::fixture::{Group, Pending, incident};
use testkit::{Client, Reply, Server, cmd, now_ms};

use crate::support::checks::{assert_refused, writes};
use crate::support::letters::{buried_numbers, contents};
use crate::support::paging::pages;
use crate::support::queue::{
    HOUR_MS, SIZE, entries, failing, id, numbers, numbers_up_to, pending_numbers, queue, serving,
    serving_from,
};

fn reclaim(client: &mut Client, rest: &str) -> Reply {
    client.run(format!("STREAM.RECLAIM s g {rest}"))
}

fn reclaim_all(client: &mut Client, rest: &str) -> Vec<Reply> {
    pages(|cursor| reclaim(client, &format!("{rest} CURSOR {cursor}")))
}

fn gathered(pages: &[Reply], field: &str) -> Vec<i64> {
    let each = pages.iter().flat_map(|page| numbers(&page[field]));
    each.collect()
}

#[test]
fn it_leaves_what_xclaim_leaves_and_reports_counts_and_previous_owners() {
    let (server, mut client) = serving(&queue(6));
    client.run("COPY s native");
    client.run("XCLAIM native g carol 5400000 1 2 3 4 5 6");
    let answer = reclaim(&mut server.client().resp3(), "carol 5400000");
    assert_eq!(
        answer.names(),
        ["cursor", "entries", "dead-lettered", "orphans"]
    );
    assert_eq!(answer["cursor"], "0-0");
    assert_eq!(numbers(&answer["entries"]), [1, 2, 4, 5]);
    assert_eq!(
        format!("{:?}", &answer["entries"].items()[..2]),
        r#"[["1-0", ["n", "1"], 3, "alice"], ["2-0", ["n", "2"], 4, "bob"]]"#
    );
    assert_eq!(client.snapshot("s"), client.snapshot("native"));
    // The claim restarted their idle times.
    let again = reclaim(&mut client, "dave 600000");
    assert_eq!(numbers(&again["entries"]), [3, 6]);
}

#[test]
fn the_cursor_reaches_every_entry_once_for_any_count_and_owner() {
    let (_server, mut client) = serving(&failing(700));
    client.run("RENAME s original");
    for count in [1, 7, 100, 5000] {
        for (from, step) in [("", 1), ("FROM bob", 2), ("FROM nobody", 999)] {
            client.run("COPY original s REPLACE");
            let pages = reclaim_all(&mut client, &format!("carol 9000000 COUNT {count} {from}"));
            let expected = numbers_up_to(700, |n| n % 3 == 2 && n % step == 0);
            assert_eq!(gathered(&pages, "entries"), expected, "{count} {from}");
            assert!((pages.iter()).all(|page| page["entries"].items().len() <= count));
        }
    }
}

#[test]
fn a_call_that_finds_nothing_idle_does_bounded_work_and_writes_nothing() {
    let (_server, mut client) = serving(&failing(SIZE));
    let before = writes(&mut client);
    let pages = reclaim_all(&mut client, "carol 99000000 COUNT 10 LOG log");
    assert!(pages.len() >= 5, "{} pages", pages.len());
    assert!(gathered(&pages, "entries").is_empty());
    assert_eq!(writes(&mut client), before);
}

#[test]
fn a_page_of_large_payloads_shrinks_to_one_entry() {
    let (_server, mut client) = serving(&entries(0).group(Group::new("g")));
    let huge = vec![b'x'; 10 << 20];
    client.pipeline([1, 2].map(|n| cmd!("XADD", "s", n, "v", huge)));
    client.run("XREADGROUP GROUP g bob STREAMS s >");
    let pages = reclaim_all(&mut client, "carol 0");
    assert_eq!(numbers(&pages[0]["entries"]), [1]);
    assert_eq!(pages[1]["entries"][0][1][1].bytes(), huge);
}

#[test]
fn two_reclaimers_at_once_take_each_entry_once() {
    let (server, mut client) = serving(&failing(2000));
    let work = |name: &str| {
        let rest = format!("{name} 600000 COUNT 5 DLQ dlq MAXDELIVERIES 5");
        gathered(&reclaim_all(&mut server.client(), &rest), "entries")
    };
    let mut claimed = thread::scope(|scope| {
        let carol = scope.spawn(|| work("carol"));
        [work("dave"), carol.join().expect("carol finishes")].concat()
    });
    claimed.sort_unstable();
    assert_eq!(claimed, numbers_up_to(2000, |n| n % 5 < 4));
    let spent = numbers_up_to(2000, |n| n % 5 == 4);
    assert_eq!(buried_numbers(&mut client), spent);
}

#[test]
fn a_spent_entry_is_dead_lettered_only_once_it_is_idle() {
    let (_server, mut client) = serving(&failing(10));
    let answer = reclaim(&mut client, "carol 5400000 DLQ dlq MAXDELIVERIES 4");
    assert_eq!(numbers(&answer["dead-lettered"]), [4, 8]);
    assert_eq!(numbers(&answer["entries"]), [1, 2, 5, 7, 10]);
    // 3 and 9 are spent but not idle; 2 and 7 have just begun their last attempt.
    let answer = reclaim(&mut client, "carol 5400000 DLQ dlq MAXDELIVERIES 4");
    assert!(answer["dead-lettered"].items().is_empty());
    assert_eq!(pending_numbers(&mut client), [1, 2, 3, 5, 6, 7, 9, 10]);
    let record = &contents(&mut client, "dlq")[0];
    let values = ["dlq:consumer", "dlq:retry_count", "dlq:reason"].map(|name| record[name].text());
    assert_eq!(values, ["bob", "5", "max-deliveries"]);
}

#[test]
fn backoff_doubles_the_wait_up_to_its_limit_with_a_tenth_of_jitter_at_most() {
    // Deliveries, and the wait in hours with a base of 1 and a limit of 6.
    for (deliveries, wait) in [(0, 1), (1, 1), (2, 2), (3, 4), (4, 6), (200, 6)] {
        // A hundred entries each just short of the wait, half way into the jitter, and past it.
        let now = now_ms();
        let row = move |index: u64| Pending {
            id: id(index as i64 + 1),
            owner: 0,
            delivered_ms: now - wait * HOUR_MS * [97, 105, 111][index as usize / 100] / 100,
            deliveries,
        };
        let group = Group::new("g").consumer("bob", now).pending(300, row);
        let (_server, mut client) = serving(&entries(300).group(group));
        let rest = format!("carol {HOUR_MS} BACKOFF {}", 6 * HOUR_MS);
        let claimed = gathered(&reclaim_all(&mut client, &rest), "entries");
        let [early, jittered, due] =
            [0, 1, 2].map(|third| claimed.iter().filter(|&n| (n - 1) / 100 == third).count());
        assert_eq!([early, due], [0, 100], "{deliveries}");
        assert!((10..90).contains(&jittered), "{deliveries}: {jittered}");
    }
}

#[test]
fn orphans_are_listed_once_idle_and_leave_only_with_a_record() {
    let (_server, mut client) = serving(&failing(6));
    client.run("XDEL s 1 3 5");
    let before = client.snapshot("s").expect("the stream").groups;
    for _ in 0..2 {
        let answer = reclaim(&mut client, "carol 5400000 FROM alice");
        assert_eq!(numbers(&answer["orphans"]), [1, 5]);
        assert!(answer["entries"].items().is_empty());
        assert_eq!(client.snapshot("s").expect("the stream").groups, before);
    }
    let answer = reclaim(&mut client, "carol 5400000 DLQ dlq MAXDELIVERIES 99");
    assert_eq!(numbers(&answer["entries"]), [2, 4]);
    assert_eq!(numbers(&answer["orphans"]), [1, 5]);
    assert_eq!(answer["dead-lettered"], answer["orphans"]);
    assert_eq!(pending_numbers(&mut client), [2, 3, 4, 6]);
    assert_eq!(contents(&mut client, "dlq")[1]["dlq:payload"], "lost");
}

#[test]
fn the_cursor_gets_past_a_wall_of_orphans() {
    let (_server, mut client) = serving(&incident(5000));
    let command = |cursor: &str| format!("STREAM.RECLAIM s stlm carol 0 CURSOR {cursor}");
    let pages = pages(|cursor| client.run(command(cursor)));
    assert_eq!(gathered(&pages, "entries").len(), 241);
    assert_eq!(gathered(&pages, "orphans").len(), 5000 - 241);
    assert_eq!(client.pending("s", "stlm"), 5000);
}

#[test]
fn a_released_entry_is_claimed_at_once_and_has_no_previous_owner() {
    let (_server, mut client) = serving(&failing(3));
    let can_release = client.has_xnack();
    if can_release {
        client.run("XNACK s g FAIL IDS 1 2");
    }
    let answer = reclaim(&mut client, "carol 99000000 BACKOFF 999000000");
    let rows = answer["entries"].items();
    assert_eq!(rows.len(), usize::from(can_release));
    assert!(rows.iter().all(|row| row[2] == 4 && row[3].is_nil()));
}

#[test]
fn the_log_names_each_id_with_its_owners_and_keeps_the_configured_span() {
    let setup = Server::builder().module_args("log-retention-ms 3600000");
    let (_server, mut client) = serving_from(setup, &failing(2));
    for (minutes_ago, note) in [(61, "expired"), (50, "kept")] {
        let id = now_ms() - minutes_ago * 60_000;
        client.run(cmd!("XADD", "log", id, "note", note));
    }
    reclaim(&mut client, "carol 0 DLQ dlq MAXDELIVERIES 3 LOG log");
    let log = contents(&mut client, "log");
    let mut lines = Vec::from_iter(log.iter().map(|entry| entry.texts().join(" ")));
    lines.sort();
    let expected = [
        "key s group g id 1-0 action claimed from alice to carol deliveries 3",
        "key s group g id 2-0 action dead-lettered from bob to  deliveries 3",
        "note kept",
    ];
    assert_eq!(lines, expected);
}

#[test]
fn out_of_memory_it_still_claims_but_not_with_a_log() {
    let (_server, mut client) = serving(&failing(2));
    client.run("CONFIG SET maxmemory 1");
    assert_refused(&mut client, "RECLAIM s g carol 0 LOG log | OOM");
    assert_eq!(numbers(&reclaim(&mut client, "carol 0")["entries"]), [1, 2]);
}
