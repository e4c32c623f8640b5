//! The fixtures are written in the server's file format, so the server must read back what was meant.

use testkit::fixture::{self, Entry, Group, INCIDENT_GROUP, Pending, Rdb, Stream};
use testkit::{Id, Server, ServerBuilder, call, cmd, now_ms};

/// Checks every byte of what it loads.
fn strict_server() -> ServerBuilder {
    Server::builder()
        .without_module()
        .config("sanitize-dump-payload yes")
}

#[test]
fn the_incident_loads_from_a_file_and_from_a_payload() {
    let incident = fixture::incident(5000);
    let server = strict_server().rdb(&incident.rdb("loaded")).start();
    let mut client = server.client();
    incident.restore(&mut client, "restored");

    assert_eq!(client.run("XLEN loaded"), 241);
    let summary = call!(client, "XPENDING", "loaded", INCIDENT_GROUP);
    assert_eq!(summary[0], 5000);
    assert_eq!(summary[3].items().len(), fixture::INCIDENT_CONSUMERS);
    assert_eq!(summary[2], client.run("XREVRANGE loaded + - COUNT 1")[0][0]);
    assert_eq!(client.stream_full("loaded"), client.stream_full("restored"));
    assert!(client.run("XADD loaded * order next").id() > summary[2].id());
}

#[test]
fn entries_are_those_that_xadd_would_make() {
    let sizes = [
        0, 1, 63, 64, 125, 126, 4095, 4096, 16_377, 16_379, 70_000, 2_100_000,
    ];
    let entries: Vec<Entry> = (0..350)
        .map(|index| {
            let id = Id::new(1 + index / 3 * 40_000, index % 3 * 200);
            match sizes.get(index as usize) {
                Some(&size) => Entry::new(id, [(b"\xff\0", vec![b'x'; size]), (b"\xff\0", vec![])]),
                None if index % 7 == 0 => Entry::new(id, [("other", "-5")]),
                None => Entry::new(id, [("n", index.to_string())]),
            }
        })
        .collect();
    let server = strict_server().start();
    let mut client = server.client();
    client.pipeline(entries.iter().map(|entry| {
        let add = cmd!("XADD", "added", entry.id);
        entry
            .fields
            .iter()
            .fold(add, |add, (name, value)| add.arg(name).arg(value))
    }));
    Stream::new()
        .entry_list(entries)
        .restore(&mut client, "written");

    assert_eq!(client.snapshot("written"), client.snapshot("added"));
    assert_eq!(
        client.run("XREVRANGE written + -"),
        client.run("XREVRANGE added + -")
    );
}

#[test]
fn groups_keep_their_owners_times_and_counts() {
    let then = now_ms() - 90_000;
    let pending = Pending {
        id: Id::new(7, 1),
        owner: 1,
        delivered_ms: then,
        deliveries: i64::MAX as u64,
    };
    let busy = Group::new("busy")
        .consumer("idle", then - 5)
        .consumer(b"\xfe", then)
        .pending_list(vec![pending]);
    let stream = Stream::new()
        .group(busy)
        .group(Group::new("quiet").last_delivered(Id::new(9, 0)));
    let rdb = Rdb::builder()
        .strings("key:", 10)
        .database(3)
        .stream("s", &stream)
        .finish();
    let server = strict_server().rdb(&rdb).start();
    let mut client = server.client().resp3();

    assert_eq!(client.run("DBSIZE"), 10);
    client.run("SELECT 3");
    let full = client.stream_full("s");
    assert_eq!(full["last-generated-id"], "9-0");
    let busy = &full["groups"][0];
    assert_eq!(busy["last-delivered-id"], "7-1");
    assert_eq!(busy["pending"][0][1].bytes(), b"\xfe");
    assert_eq!(busy["pending"][0][2], then as i64);
    assert_eq!(busy["pending"][0][3], i64::MAX);
    assert_eq!(busy["consumers"][0]["seen-time"], then as i64 - 5);
    assert_eq!(full["groups"][1]["pel-count"], 0);
}
