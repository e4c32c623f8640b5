//! `STREAM.DLQ ADD`, and what holds for every way of dead-lettering.

use testkit::{Cluster, Id, Reply, Server, call, cmd, eventually, now_ms};

use crate::support::checks::{assert_mentions, assert_refused};
use crate::support::jobs::JobControl;
use crate::support::letters::{HEADER, buried_numbers, contents, payload};
use crate::support::persistence::Files;
use crate::support::queue::{HOUR_MS, failing, pending_numbers, queue, serving, serving_from};

/// Every command that dead-letters, with `DEST` for its queue.
const WAYS: [&str; 3] = [
    "DLQ ADD s DEST g why 1 2",
    "DLQ SWEEP s DEST g MAXDELIVERIES 3 IDLE 0",
    "RECLAIM s g carol 0 DLQ DEST MAXDELIVERIES 3",
];

fn each_way(destination: &str, refusal: &str) -> String {
    WAYS.map(|way| format!("{} | {refusal}", way.replace("DEST", destination)))
        .join("\n")
}

#[test]
fn a_record_is_the_header_in_order_and_then_the_original_fields() {
    let earliest = now_ms() - HOUR_MS;
    let (_server, mut client) = serving(&queue(10));
    let mut expected = client.snapshot("s").expect("the stream");
    let answer = client.run("STREAM.DLQ ADD s dlq g timeout 3");

    let entry = client.run("XRANGE dlq - +")[0].clone();
    assert_eq!(answer.items(), &entry.items()[..1]);
    let record = &entry[1];
    assert_eq!(record.names()[..8], HEADER);
    let mut values = HEADER.map(|name| record[name].text());
    let delivered: u64 = std::mem::take(&mut values[5]).parse().expect("a time");
    assert_eq!(
        values,
        ["s", "3-0", "g", "alice", "4", "", "timeout", "intact"]
    );
    // The server reports an idle time, so the moment is rebuilt from two readings of the clock.
    assert!((earliest - 1000..now_ms() - HOUR_MS + 1000).contains(&delivered));
    assert_eq!(payload(record), ["n", "3"]);

    // The entry itself stays, pending in the other group.
    expected.groups[0].pending.remove(2);
    assert_eq!(client.snapshot("s"), Some(expected));
}

#[test]
fn an_id_that_is_not_pending_answers_nil_and_a_repeat_adds_nothing() {
    let (server, _) = serving(&queue(10));
    let mut client = server.client().resp3();
    client.run("XACK s g 2");
    assert!(client.run("STREAM.DLQ ADD s dlq g why 2")[0].is_nil());
    assert_eq!(client.run("EXISTS dlq"), 0);

    let command = "STREAM.DLQ ADD s dlq g why 5 2 1-0 5 15 999";
    let are_nil = |answer: Reply| Vec::from_iter(answer.items().iter().map(Reply::is_nil));
    assert_eq!(
        are_nil(client.run(command)),
        [false, true, false, true, true, true]
    );
    assert_eq!(are_nil(client.run(command)), [true; 6]);
    assert_eq!(buried_numbers(&mut client), [5, 1]);
    assert_eq!(pending_numbers(&mut client), [3, 4, 6, 7, 8, 9, 10]);
}

#[test]
fn an_orphan_is_recorded_as_lost() {
    let (_server, mut client) = serving(&queue(10));
    client.pipeline(["XDEL s 4", "STREAM.DLQ ADD s dlq g why 4"]);
    let record = &contents(&mut client, "dlq")[0];
    assert_eq!(record.names(), HEADER);
    assert_eq!(record["dlq:payload"], "lost");
    assert_eq!(client.pending("s", "g"), 9);
}

#[test]
fn a_destination_that_cannot_take_the_record_leaves_the_entry_pending() {
    let (_server, mut client) = serving(&queue(10));
    client.run("SET text 1");
    call!(client, "XADD", "full", Id::MAX, "a", 1);
    assert_refused(&mut client, &each_way("text", "WRONGTYPE"));
    assert_refused(&mut client, &each_way("s", "ERR | itself"));
    assert_refused(&mut client, &each_way("full", "ERR | full | ID"));
    assert_refused(&mut client, &each_way("safestream:x", "ERR | reserved"));

    client.run("CONFIG SET maxmemory 1");
    assert_refused(&mut client, &each_way("dlq", "OOM | maxmemory"));
}

#[test]
fn a_destination_with_room_for_one_of_two_records_gets_neither() {
    let (_server, mut client) = serving(&queue(10));
    let last_but_one = format!("{}-{}", u64::MAX, u64::MAX - 1);
    call!(client, "XADD", "dlq", last_but_one, "a", 1);
    let table = "DLQ ADD s dlq g why 1 2 | ERR | dlq\n\
                 RECLAIM s g carol 0 DLQ dlq MAXDELIVERIES 3 | ERR | dlq";
    assert_refused(&mut client, table);
}

#[test]
fn a_destination_in_another_slot_is_refused_and_a_tagged_one_works() {
    let cluster = Cluster::start(Server::builder(), 0);
    let mut client = cluster.client_for("s");
    queue(10).restore(&mut client, "s");
    assert_refused(&mut client, &each_way("dlq", "CROSSSLOT"));
    assert_refused(&mut client, "RECLAIM s g carol 0 LOG log | CROSSSLOT");
    client.run("STREAM.DLQ ADD s {s}:dlq g why 1");
    assert_eq!(client.run("XLEN {s}:dlq"), 1);
}

#[test]
fn payloads_and_names_come_back_byte_for_byte() {
    let every_byte: Vec<u8> = (0..=255).collect();
    let huge = every_byte.repeat(40 << 10);
    let forged = HEADER.map(|name| cmd!(name, "1-1"));
    let messages = [
        cmd!(every_byte, every_byte),
        cmd!("", ""),
        cmd!("a", 1, "a", 2, "a", 1),
        cmd!("n", "007", "m", "-0", "big", u64::MAX),
        cmd!("dlq:reason", "mine", "dlq:payload", "lost"),
        cmd!(forged),
        cmd!("huge", huge),
    ];
    let (key, group, reason) = (b"k\0\r\n", b"\xff g", b"%s\0\xfe");
    let server = Server::start();
    let mut client = server.client();
    call!(client, "XGROUP", "CREATE", key, group, 0, "MKSTREAM");
    client.pipeline(messages.iter().map(|fields| cmd!("XADD", key, "*", fields)));

    let read = cmd!("XREADGROUP", "GROUP", group, "", "STREAMS", key, ">");
    let sweep = cmd!("STREAM.DLQ", "SWEEP", key, "dlq", group, "REASON", reason);
    for _ in 0..2 {
        let delivered = client.run(&read);
        let fields = delivered[0][1].items().iter().map(|entry| cmd!(entry[1]));
        assert!(fields.eq(messages.iter().cloned()));
        client.complete(cmd!(sweep, "MAXDELIVERIES", 1, "IDLE", 0));
        for (record, message) in contents(&mut client, "dlq").iter().zip(&messages) {
            assert!(cmd!(payload(record)) == *message);
            let names = ["dlq:source", "dlq:group", "dlq:reason"].map(|name| record[name].bytes());
            assert_eq!(names, [&key[..], group, reason]);
        }
        let redrive = cmd!("STREAM.DLQ", "REDRIVE", "dlq", key, group, "REASON", reason);
        assert_eq!(client.complete(redrive)["affected"], messages.len() as i64);
    }
}

#[test]
fn a_record_dead_lettered_a_second_time_unwraps_one_layer_at_a_time() {
    let (_server, mut client) = serving(&failing(1));
    client.run("STREAM.DLQ ADD s dlq g first 1");
    let record = contents(&mut client, "dlq").remove(0);
    client.run("XGROUP CREATE dlq triage 0");
    let id = client.run("XREADGROUP GROUP triage t STREAMS dlq >")[0][1][0][0].id();
    client.run(format!("STREAM.DLQ ADD dlq worse triage second {id}"));
    client.run(format!("XDEL dlq {id}"));
    assert_eq!(payload(&contents(&mut client, "worse")[0]), record.items());

    // The inner header must not make it look like a record from `s`.
    let direct = client.complete("STREAM.DLQ REDRIVE worse s g ALL FORCE");
    assert_eq!(direct["affected"], 0);
    client.complete("STREAM.DLQ REDRIVE worse dlq triage ALL");
    assert_eq!(contents(&mut client, "dlq"), [record]);
    client.complete("STREAM.DLQ REDRIVE dlq s g ALL FORCE");
    assert_eq!(contents(&mut client, "s")[1].items(), ["n", "1"]);
}

#[test]
fn the_record_and_the_acknowledgement_are_one_transaction_in_the_aof() {
    for way in WAYS {
        let setup = Files::AofOfCommands.on(Server::builder());
        let (mut server, mut client) = serving_from(setup, &queue(10));
        client.run(format!("STREAM.{}", way.replace("DEST", "dlq")));
        eventually("no job runs", || client.state_keys("job").is_empty());
        let expected = ["s", "dlq"].map(|key| client.snapshot(key));

        let paths = ["appendonly.aof", "appendonlydir/appendonly.aof.1.incr.aof"];
        let mut files = paths.iter().map(|path| server.dir().join(path));
        let aof = files.find_map(|path| std::fs::read(path).ok());
        let aof = String::from_utf8_lossy(&aof.expect("an AOF")).to_uppercase();
        let verbs = ["MULTI", "XADD", "XACK", "EXEC"];
        let mut steps: Vec<_> = aof.lines().filter(|line| verbs.contains(line)).collect();
        steps.dedup();
        // A slice may hold several pages, each with its own pair.
        let steps = steps.join(" ").replace("XADD XACK", "both");
        let mut steps: Vec<_> = steps.split(' ').collect();
        steps.dedup();
        let steps = steps.join(" ").replace("MULTI both EXEC", "atomic");
        let is_outside = ["XADD", "XACK", "both"]
            .iter()
            .any(|step| steps.contains(step));
        assert!(steps.contains("atomic") && !is_outside, "{steps}");

        server.restart_with(|setup| setup.without_module());
        let found = ["s", "dlq"].map(|key| server.client().snapshot(key));
        assert_eq!(found, expected, "{way}");
    }
}

#[test]
fn a_reason_that_is_an_id_is_refused() {
    let (_server, mut client) = serving(&failing(10));
    for reason in ["1-0", "99-0", "1"] {
        let error = client.fail(format!("STREAM.DLQ ADD s dlq g {reason} 2-0"));
        assert_mentions(&error, &["is an entry ID"]);
    }
    assert_eq!(client.pending("s", "g"), 10);
    client.run("STREAM.DLQ ADD s dlq g 503 2-0");
    assert_eq!(client.run("XLEN dlq"), 1);
}
