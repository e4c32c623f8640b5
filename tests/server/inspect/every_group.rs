//! `STREAM.AUDIT … CURSOR` and `STREAM.OVERVIEW`, on which the `safestream` program rests.

use std::collections::BTreeSet;

use testkit::fixture::Rdb;
use testkit::{Client, Reply, Server, call, cmd, eventually, eventually_some};

use crate::support::checks::{assert_mentions, assert_refused};
use crate::support::jobs::JobControl;
use crate::support::queue::{failing, queue, serving, serving_from};

fn audit_pages(client: &mut Client, count: usize) -> Vec<Vec<Reply>> {
    let (mut pages, mut cursor) = (Vec::new(), "0".to_owned());
    while pages.is_empty() || cursor != "0" {
        let page = call!(client, "STREAM.AUDIT", "CURSOR", cursor, "COUNT", count);
        cursor = page[0].text();
        pages.push(page[1].items().to_vec());
    }
    pages
}

#[test]
fn the_pages_hold_every_group_and_none_is_longer_than_count() {
    let server = Server::start();
    let mut client = server.client();
    let groups: BTreeSet<_> = (0..1200)
        .map(|n| (format!("s{}", n.min(900)), format!("g{n}")))
        .collect();
    client.pipeline(
        (groups.iter()).map(|(key, group)| cmd!("XGROUP", "CREATE", key, group, 0, "MKSTREAM")),
    );
    client.pipeline(["XADD groupless * f v", "SET text 1"]);
    let pages = audit_pages(&mut client, 70);
    assert!(pages.iter().all(|page| page.len() <= 70));
    let rows = pages.concat();
    let listed = rows
        .iter()
        .map(|row| (row["key"].text(), row["group"].text()));
    assert_eq!(listed.collect::<BTreeSet<_>>(), groups);
}

#[test]
fn a_page_has_the_rows_of_an_audit_and_owns_up_to_a_stream_that_it_cannot_list() {
    let (_server, mut client) =
        serving_from(Server::builder().module_args("max-groups 2"), &queue(50));
    client.run("STREAM.DLQ ADD s {s}:dlq g why 1-0");
    let whole = client.run("STREAM.AUDIT")[0].clone();
    let rows = audit_pages(&mut client, 10).concat();
    let paged = rows.iter().find(|row| row["group"] == "g").expect("a row");
    for field in [
        "key",
        "pending",
        "undelivered",
        "findings",
        "dead-letters",
        "dlq",
    ] {
        assert_eq!(paged[field], whole[field], "{field}");
    }
    assert_eq!(
        (paged["pending"].int(), paged["dlq"].text()),
        (49, "{s}:dlq".into())
    );

    client.run("XGROUP CREATE s third 0");
    let rows = audit_pages(&mut client, 10).concat();
    assert_eq!((rows.len(), rows[0].names()), (1, whole.names()));
    assert_eq!(rows[0]["findings"].texts(), ["too-many-groups"]);
}

#[test]
fn among_many_other_keys_a_page_ends_short() {
    let rdb = Rdb::builder()
        .strings("text", 100_000)
        .stream("s", &queue(5))
        .finish();
    let server = Server::builder().rdb(&rdb).start();
    let pages = audit_pages(&mut server.client(), 100);
    assert!(pages.len() > 1);
    assert_eq!(pages.concat().len(), 2);
}

#[test]
fn a_cursor_goes_with_no_order() {
    let (_server, mut client) = serving(&queue(5));
    assert_refused(
        &mut client,
        "AUDIT CURSOR 0 TOP 5 | ERR | TOP
         AUDIT BY age CURSOR 0 | ERR | BY
         AUDIT CURSOR soon | ERR | CURSOR
         AUDIT COUNT 5 | ERR | CURSOR",
    );
}

#[test]
fn the_overview_has_whole_names_findings_and_live_counters() {
    let server = Server::builder()
        .module_args("monitor-interval-ms 20 metrics-max-groups 1")
        .start();
    let (mut client, key) = (server.client(), [0xff; 300]);
    client.run("SELECT 3");
    queue(50).restore(&mut client, &key[..]);
    call!(
        client,
        "STREAM.DLQ",
        "ADD",
        &key[..],
        "queue",
        "g",
        "why",
        "1-0",
        "2-0"
    );
    let overview = eventually_some("the monitor has seen the dead letters", || {
        let overview = client.run("STREAM.OVERVIEW");
        let is_fresh = overview["groups"]
            .items()
            .iter()
            .any(|row| row["pending"] == 48);
        (is_fresh && overview["complete"] == 1).then_some(overview)
    });
    let row = &overview["groups"][0];
    assert_eq!(row["key"].bytes(), key);
    let fields = ["db", "group", "undelivered", "dlq", "dead-lettered"];
    assert_eq!(
        format!("{:?}", fields.map(|name| &row[name])),
        r#"[3, "g", 10, "queue", 2]"#
    );
    assert!(row["findings"].texts().contains(&"abandoned-group".into()));
    assert_eq!(overview["groups-omitted"], 1);
}

#[test]
fn the_overview_counts_groups_whose_names_do_not_fit() {
    let server = Server::builder()
        .module_args("monitor-interval-ms 20")
        .start();
    let mut client = server.client();
    client.pipeline((0..6).map(|n| {
        cmd!(
            "XGROUP",
            "CREATE",
            vec![n as u8; 1_000_000],
            "g",
            0,
            "MKSTREAM"
        )
    }));
    eventually("the monitor has seen them", || client.stat("groups") == 6);
    let overview = client.run("STREAM.OVERVIEW");
    assert_eq!(
        (
            overview["groups"].items().len(),
            overview["groups-omitted"].int()
        ),
        (4, 2)
    );
}

#[test]
fn with_the_monitor_off_the_overview_says_so() {
    let server = Server::builder()
        .module_args("monitor-interval-ms 0")
        .start();
    assert_mentions(
        &server.client().fail("STREAM.OVERVIEW"),
        &["monitor-interval-ms"],
    );
}

#[test]
fn the_overview_counts_redeliveries_before_the_monitor_has_seen_the_rule() {
    let setup = Server::builder().module_args("monitor-interval-ms 86400000");
    let (_server, mut client) = serving_from(setup, &failing(3));
    eventually("the monitor has seen it", || client.stat("groups") == 1);
    let has_retries = client
        .ask("STREAM.POLICY SET s g RETRY 1 BACKLOG REPLAY")
        .error()
        .is_none();
    assert_eq!(has_retries, client.is_at_least(7, 0));
    eventually("an entry comes back", || {
        !has_retries
            || !client
                .run("XREADGROUP GROUP g c COUNT 1 STREAMS s >")
                .is_nil()
    });
    let counter = client.run("STREAM.OVERVIEW")["groups"][0]["redelivered"].clone();
    assert!(if has_retries {
        counter == 1
    } else {
        counter.is_nil()
    });
}
