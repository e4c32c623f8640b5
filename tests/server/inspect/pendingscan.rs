//! `STREAM.PENDINGSCAN`.

use testkit::{Client, Id, Reply, call};

use crate::support::paging::pages;
use crate::support::queue::{HOUR_MS, SIZE, failing, id, numbers, numbers_up_to, queue, serving};

fn scan(client: &mut Client, options: &str) -> Vec<Reply> {
    pages(|cursor| client.run(format!("STREAM.PENDINGSCAN s g {cursor} {options}")))
}

fn found(pages: &[Reply]) -> Vec<i64> {
    pages.iter().flat_map(|page| numbers(&page[1])).collect()
}

#[test]
fn a_row_is_the_id_the_consumer_the_idle_time_and_the_count() {
    let (server, client) = serving(&queue(2));
    for mut client in [client, server.client().resp3()] {
        let page = client.run("STREAM.PENDINGSCAN s g 0");
        assert_eq!(page[0], "0-0");
        let row = &page[1][1];
        assert!(row[0] == "2-0" && row[1] == "bob" && row[3] == 3, "{row:?}");
        assert_eq!(row[2].int() as u64 / HOUR_MS, 3);
    }
}

#[test]
fn each_filter_returns_what_it_matches_once_at_any_count() {
    let (_server, mut client) = serving(&queue(2500));
    client.pipeline(["XTRIM s MINID 40", "XDEL s 1999"]);
    let matching = |holds: &dyn Fn(i64) -> bool| numbers_up_to(2500, holds);
    for (filter, expected) in [
        ("", matching(&|_| true)),
        ("CONSUMER bob", matching(&|n| n % 2 == 0)),
        ("CONSUMER nobody", vec![]),
        ("IDLE 9000000", matching(&|n| n % 3 == 2)),
        ("MINDELIVERIES 5", matching(&|n| n % 5 == 4)),
        ("ORPHANS", matching(&|n| n < 40 || n == 1999)),
        ("RANGE (1200-0 1203", vec![1201, 1202, 1203]),
        ("RANGE 9 3", vec![]),
        (
            "range 10 + orphans consumer alice mindeliveries 5 idle 5400000",
            vec![19, 29, 1999],
        ),
    ] {
        for count in [3, 100, 10_000] {
            let pages = scan(&mut client, &format!("{filter} COUNT {count}"));
            assert_eq!(found(&pages), expected, "{filter} COUNT {count}");
            assert!(pages.iter().all(|page| page[1].items().len() <= count));
        }
    }
}

#[test]
fn a_call_is_bounded_also_when_nothing_matches() {
    let (_server, mut client) = serving(&failing(SIZE));
    for filter in ["IDLE 99000000", "ORPHANS", "CONSUMER bob MINDELIVERIES 9"] {
        let pages = scan(&mut client, &format!("{filter} COUNT 10000"));
        assert!(pages.len() >= 5 && found(&pages).is_empty(), "{filter}");
    }
}

#[test]
fn an_entry_pending_throughout_is_returned_once_while_the_list_changes() {
    let (_server, mut client) = serving(&failing(600));
    let pages = pages(|cursor| {
        let page = call!(client, "STREAM.PENDINGSCAN", "s", "g", cursor, "COUNT", 8);
        // Around the cursor, multiples of three are acknowledged and the others change owner.
        let next = page[0].id().ms as i64;
        for n in (next - 2).max(1)..next + 3 {
            match n % 3 {
                0 => call!(client, "XACK", "s", "g", id(n)),
                _ => call!(client, "XCLAIM", "s", "g", "carol", 0, id(n)),
            };
        }
        page
    });
    let mut seen = found(&pages);
    assert!(seen.is_sorted_by(|a, b| a < b));
    seen.retain(|n| n % 3 > 0);
    assert_eq!(seen, numbers_up_to(600, |n| n % 3 > 0));
}

#[test]
fn the_cursor_ends_at_the_largest_id() {
    let (_server, mut client) = serving(&failing(1));
    call!(client, "XADD", "s", Id::MAX, "a", 1);
    client.run("XREADGROUP GROUP g bob STREAMS s >");
    assert_eq!(found(&scan(&mut client, "COUNT 1")).len(), 2);
}

#[test]
fn a_released_entry_matches_every_idle_time_and_has_no_owner() {
    let (_server, mut client) = serving(&failing(3));
    let can_release = client.has_xnack();
    if can_release {
        client.run("XNACK s g FAIL IDS 1 2");
    }
    let page = client.run("STREAM.PENDINGSCAN s g 0 IDLE 9223372036854775807");
    let rows = page[1].items();
    assert_eq!(rows.len(), usize::from(can_release));
    assert!(rows.iter().all(|row| row[1].is_nil() && row[2].is_nil()));
}
