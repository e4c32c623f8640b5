//! Messages for later.

mod durability;
mod waiting;

use testkit::{Client, Server, call, cmd, eventually, now_ms};

use crate::support::callers::{Route, blocked_on, login};
use crate::support::checks::{assert_mentions, assert_refused, let_ticks_pass};
use crate::support::jobs::JobControl;
use crate::support::queue::HOUR_MS;

fn start() -> (Server, Client) {
    let server = Server::start();
    let client = server.client();
    (server, client)
}

fn schedule_at(client: &mut Client, key: &str, due_ms: u64, all: impl IntoIterator<Item = i64>) {
    client.pipeline(
        all.into_iter()
            .map(|n| cmd!("STREAM.SCHEDULE", key, "AT", due_ms, "FIELDS", "n", n)),
    );
}

/// The numbers in the stream, once nothing is scheduled any more.
#[track_caller]
fn await_all(client: &mut Client, key: &str) -> Vec<i64> {
    eventually("all are added", || {
        client.state_keys("scheduled").is_empty()
    });
    assert_eq!(client.state_keys("due-times"), [""; 0]);
    let entries = call!(client, "XRANGE", key, "-", "+");
    Vec::from_iter(
        entries
            .items()
            .iter()
            .map(|entry| entry[1]["n"].text().parse::<i64>().unwrap()),
    )
}

#[test]
fn a_message_is_added_at_its_time_and_wakes_readers_of_both_kinds() {
    let (server, mut client) = start();
    client.run("XGROUP CREATE s g 0 MKSTREAM");
    let mut readers = [
        "XREAD BLOCK 0 STREAMS s $",
        "XREADGROUP GROUP g a BLOCK 0 STREAMS s >",
    ]
    .map(|read| blocked_on(&server, read).0);
    let (before, fields) = (
        now_ms(),
        [&b"DELAY"[..], b"\0\xff", b"", b"", b"DELAY", b"again"],
    );
    call!(
        client,
        "STREAM.SCHEDULE",
        "s",
        "DELAY",
        300,
        "FIELDS",
        fields
    );
    for reader in &mut readers {
        let entry = reader.read()[0][1][0].clone();
        assert!(entry[0].id().ms >= before + 300);
        assert!(entry[1].items().iter().map(|word| word.bytes()).eq(fields));
    }
    assert_eq!(
        (client.stat("scheduled_added"), client.run("DBSIZE").int()),
        (1, 1)
    );
}

#[test]
fn messages_come_by_time_and_then_in_the_order_in_which_they_were_scheduled() {
    let (_server, mut client) = start();
    let soon = now_ms() + 2000;
    client.run("MULTI");
    schedule_at(&mut client, "s", soon + 1, 500..1000);
    schedule_at(&mut client, "s", soon, 1..500);
    client.run("STREAM.SCHEDULE s DELAY 0 FIELDS n -1");
    schedule_at(&mut client, "s", soon - HOUR_MS, [0]);
    client.run("EXEC");
    assert_eq!(await_all(&mut client, "s"), Vec::from_iter(-1..1000));
}

#[test]
fn a_name_replaces_and_cancels_by_any_route() {
    let (_server, mut client) = start();
    for (route, n) in [(Route::Direct, 1), (Route::Multi, 2), (Route::Script, 3)] {
        let made_up = route.run(&mut client, "STREAM.SCHEDULE s DELAY 3600000 FIELDS n 0");
        for (delay_ms, n) in [(HOUR_MS, 0), (20, n)] {
            assert_eq!(
                route.run(
                    &mut client,
                    cmd!(
                        "STREAM.SCHEDULE",
                        "s",
                        "DELAY",
                        delay_ms,
                        "NAME",
                        "x",
                        "FIELDS",
                        "n",
                        n
                    )
                ),
                "x"
            );
        }
        assert_eq!(
            route.run(
                &mut client,
                cmd!("STREAM.UNSCHEDULE", "s", &made_up, &made_up, "", "other")
            ),
            1
        );
        assert_eq!(await_all(&mut client, "s"), Vec::from_iter(1..=n));
    }
    client.pipeline(["MULTI", "STREAM.SCHEDULE s DELAY 0 FIELDS n 9", "DISCARD"]);
    assert_eq!(
        (
            client.run("STREAM.UNSCHEDULE s x").int(),
            client.run("DBSIZE").int()
        ),
        (0, 1)
    );
}

#[test]
fn pages_go_on_where_they_stopped_whatever_is_removed_meanwhile() {
    let (_server, mut client) = start();
    let due_ms = now_ms() + HOUR_MS;
    client.run("XGROUP CREATE s g 0 MKSTREAM");
    schedule_at(&mut client, "s", due_ms, 0..250);
    assert_eq!(client.run("STREAM.PENDINGSTATS s g")["scheduled"], 250);
    let (mut cursor, mut seen) = ("0".to_owned(), Vec::new());
    loop {
        let page = call!(client, "STREAM.SCHEDULED", "s", "CURSOR", &cursor);
        for row in page[1].items() {
            assert_eq!(row[1], due_ms as i64);
            seen.push(row[2]["n"].text());
            call!(client, "STREAM.UNSCHEDULE", "s", &row[0]);
        }
        cursor = page[0].text();
        if cursor == "0" {
            break;
        }
    }
    assert_eq!(seen, Vec::from_iter((0..250).map(|n| n.to_string())));
}

#[test]
fn they_outlive_a_native_deletion_and_go_with_a_safe_one() {
    let (_server, mut client) = start();
    client.pipeline([
        "XADD s 1 n 1",
        "STREAM.SCHEDULE s DELAY 200 FIELDS n 2",
        "DEL s",
    ]);
    assert_eq!(await_all(&mut client, "s"), [2]);
    for _with_a_stream_and_without in 0..2 {
        schedule_at(&mut client, "s", now_ms() + HOUR_MS, 0..300);
        for options in ["DRYRUN", ""] {
            assert_eq!(
                client.complete(format!("STREAM.SAFEDEL s {options}"))["scheduled"],
                300
            );
        }
        assert_eq!(client.run("DBSIZE"), 0);
    }
}

#[test]
fn they_follow_a_swap_and_end_with_a_flush() {
    let (_server, mut client) = start();
    let soon = now_ms() + 300;
    client.run("MULTI");
    for db in [1, 2] {
        call!(client, "SELECT", db);
        schedule_at(&mut client, "s", soon, [db]);
    }
    client.pipeline(["FLUSHDB", "SWAPDB 1 3", "SELECT 3", "EXEC"]);
    assert_eq!(await_all(&mut client, "s"), [1]);
    assert_eq!(
        client.run("INFO keyspace").text().matches("keys=").count(),
        1
    );
}

#[test]
fn bad_input_is_named_and_changes_nothing() {
    let (_server, mut client) = start();
    client.pipeline([
        "SET text x",
        "STREAM.SCHEDULE s DELAY 3600000 NAME x FIELDS n 1",
    ]);
    assert_refused(
        &mut client,
        &format!(
            "SCHEDULE s FIELDS a b | ERR | DELAY ms
             SCHEDULE s DELAY 1 AT 2 FIELDS a b | ERR | cannot be combined
             SCHEDULE s DELAY 1 | ERR | needs FIELDS
             SCHEDULE s DELAY 1 FIELDS | ERR | FIELDS is incomplete
             SCHEDULE s DELAY 1 NAME x FIELDS a b c | ERR | FIELDS is incomplete
             SCHEDULE s DELAY -1 FIELDS a b | ERR | DELAY
             SCHEDULE s DELAY 9223372036854775807 FIELDS a b | ERR | ten years
             SCHEDULE s AT {} FIELDS a b | ERR | milliseconds
             SCHEDULE s AT {} FIELDS a b | ERR | ten years
             SCHEDULE s DELAY 1 NAME {} FIELDS a b | ERR | 1,024 bytes
             SCHEDULE text DELAY 1 FIELDS a b | WRONGTYPE | text
             SCHEDULE safestream:x DELAY 1 FIELDS a b | ERR | reserved
             SCHEDULED s CURSOR x | ERR | cursor
             SCHEDULED s COUNT 0 | ERR | COUNT",
            now_ms() / 1000 + 60,
            now_ms() * 1000,
            "x".repeat(1025)
        ),
    );
}

#[test]
fn it_takes_the_rights_to_add_and_to_read() {
    let (server, mut client) = start();
    client.run("STREAM.SCHEDULE s DELAY 3600000 NAME x FIELDS n 1");
    let commands = [
        "STREAM.SCHEDULE s DELAY 3600000 FIELDS n 2",
        "STREAM.UNSCHEDULE s x",
        "STREAM.SCHEDULED s",
    ];
    let mut denied = vec![login(&server, "other", "~t +@all")];
    if client.is_at_least(7, 0) {
        denied.push(login(
            &server,
            "neither",
            "~s +@all -xadd -xrange -xreadgroup",
        ));
    }
    for user in &mut denied {
        commands
            .iter()
            .for_each(|&command| assert!(user.fail(command).starts_with("NOPERM")));
    }
    login(&server, "own", "~s +@all").pipeline(commands);
    if client.is_at_least(7, 0) {
        login(&server, "producer", "%W~s +@all").run(commands[0]);
    }
    assert_eq!(client.run("STREAM.SCHEDULED s")[1][0][2]["n"], "2");
}
