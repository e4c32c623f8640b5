//! `STREAM.RECEIVE`, `STREAM.EXTEND` and `STREAM.NACK`.

use super::*;
use crate::support::callers::{Route, blocked_on};
use crate::support::letters::contents;

fn answers(reply: Reply) -> Vec<i64> {
    reply.items().iter().map(Reply::int).collect()
}

#[test]
fn receive_answers_the_attempt_and_can_wait() {
    let (server, mut client) = or_refused!(ruled(RETRY, 3));
    assert_eq!(
        format!("{:?}", client.run("STREAM.RECEIVE s g a")),
        r#"[["1-0", ["n", "1"], 1]]"#
    );
    expire(&mut client, &[1]);
    let reply = server.client().resp3().run("STREAM.RECEIVE s g b COUNT 9");
    assert!(
        reply
            .items()
            .iter()
            .map(|entry| (entry[0].id().ms, entry[2].int()))
            .eq([(1, 2), (2, 1), (3, 1)])
    );
    assert_eq!(
        client.run("STREAM.RECEIVE s g b BLOCK 10"),
        Reply::Array(Vec::new())
    );
    assert!(
        Route::Multi
            .run(&mut client, "STREAM.RECEIVE s g b BLOCK 0")
            .items()
            .is_empty()
    );

    let [mut first, mut second] =
        [0; 2].map(|_| blocked_on(&server, "STREAM.RECEIVE s g c BLOCK 0").0);
    client.run("STREAM.NACK s g b DELAY 20 IDS 1 3");
    assert_eq!(first.read()[0][2], 2);
    add(&mut client, [4]);
    assert_eq!(numbers(&second.read()), [4]);
}

#[test]
fn extend_starts_the_lease_again_and_tells_whose_each_entry_is() {
    let (_server, mut client) = or_refused!(ruled(RETRY, 4));
    read(&mut client, "a", 3);
    read(&mut client, "b", 1);
    let age = "XCLAIM s g a 0 1 2 3 IDLE 3600000 JUSTID";
    let replies = client.atomically([age, "XDEL s 3", "STREAM.EXTEND s g a 1 3 4 9 1"]);
    assert_eq!(answers(replies[2].clone()), [1, 1, -1, 0, 1]);
    assert_eq!(read(&mut client, "c", 10), [2]);
    assert_eq!(
        [1, 3].map(|n| holder(&mut client, n)),
        [("a".into(), 1), ("a".into(), 1)]
    );
    assert_eq!(answers(client.run("STREAM.EXTEND s g a 2")), [-1]);
}

#[test]
fn extend_needs_no_rule() {
    let (_server, mut client) = crate::support::queue::serving(&crate::support::queue::failing(2));
    assert_eq!(answers(client.run("STREAM.EXTEND s g alice 1 2")), [1, -1]);
    let row = &client.run("XPENDING s g - + 1")[0];
    assert!(row[2].int() < HOUR_MS as i64 && row[3] == 2, "{row:?}");
}

#[test]
fn a_given_up_entry_is_nobodys_until_its_delay_or_backoff_is_over() {
    let (_server, mut client) =
        or_refused!(ruled(&format!("{RETRY} BACKOFF {HOUR_MS} {HOUR_MS}"), 5));
    read(&mut client, "a", 5);
    assert_eq!(answers(client.run("STREAM.NACK s g a IDS 2 1 9")), [1, 0]);
    client.pipeline([
        "STREAM.NACK s g a DELAY 2592000000 IDS 1 2",
        "STREAM.NACK s g a DELAY 0 IDS 1 3",
        "STREAM.NACK s g a SILENT IDS 1 4",
    ]);
    assert_eq!(answers(client.run("STREAM.NACK s g a IDS 1 1")), [-1]);
    assert_eq!(
        delivered(&client.run("XREADGROUP GROUP g a STREAMS s 0")),
        [5]
    );
    assert_eq!(client.run("XGROUP DELCONSUMER s g a"), 1);
    assert_eq!(read(&mut client, "b", 10), [3, 4, 5]);
    assert_eq!(
        [2, 3, 4].map(|n| holder(&mut client, n)),
        [(PARKING.into(), 1), ("b".into(), 2), ("b".into(), 1)]
    );
}

#[test]
fn the_latest_reason_and_the_last_worker_are_the_dead_letters() {
    let (_server, mut client) = or_refused!(ruled(&format!("{RETRY} DLQ dlq MAXDELIVERIES 2"), 5));
    read(&mut client, "a", 5);
    client.run("STREAM.NACK s g a REASON first IDS 3 1 2 3");
    for _ in 0..3 {
        read(&mut client, "b", 1);
    }
    client.run("STREAM.NACK s g b DELAY 999999 REASON second IDS 1 1");
    await_letters(&mut client, 1);
    expire(&mut client, &[2]);
    await_letters(&mut client, 2);
    client.pipeline([
        "STREAM.NACK s g b FATAL IDS 1 3",
        "STREAM.NACK s g a FATAL IDS 1 4",
        "XDEL s 5",
        "STREAM.NACK s g a IDS 1 5",
    ]);
    let expected = [
        letter(1, 2, "second"),
        letter(2, 2, "first"),
        letter(3, 2, "first"),
        letter(4, 1, "fatal"),
        letter(5, 1, "orphan"),
    ];
    assert_eq!(await_letters(&mut client, 5), expected);
    assert_eq!(contents(&mut client, "dlq")[0]["dlq:consumer"], "b");
    assert_eq!(
        (client.pending("s", "g"), client.state_keys("notes").len()),
        (0, 0)
    );
}

#[test]
fn delays_and_reasons_go_when_their_entries_do() {
    for removal in [
        "STREAM.PURGE s g ALL",
        "XGROUP DESTROY s g",
        "DEL s",
        "STREAM.POLICY SET s g TRIM",
    ] {
        let (_server, mut client) = or_refused!(ruled(RETRY, 1000));
        read(&mut client, "a", 1000);
        call!(
            client,
            "STREAM.NACK",
            "s",
            "g",
            "a",
            "DELAY",
            HOUR_MS,
            "REASON",
            "why",
            "IDS",
            1000,
            Vec::from_iter(1..=1000)
        );
        assert_eq!(client.state_keys("notes").len(), 1);
        client.run(removal);
        eventually(removal, || client.state_keys("notes").is_empty());
    }
}

#[test]
fn a_full_server_takes_entries_back_and_delivers_them_again() {
    let (_server, mut client) = or_refused!(ruled(&format!("{RETRY} DLQ dlq MAXDELIVERIES 5"), 3));
    read(&mut client, "a", 3);
    client.run("CONFIG SET maxmemory 1");
    client.pipeline([
        "STREAM.NACK s g a REASON why IDS 1 1",
        "STREAM.NACK s g a DELAY 999999 IDS 1 2",
    ]);
    assert!(
        client
            .fail("STREAM.NACK s g a FATAL IDS 1 3")
            .starts_with("OOM")
    );
    assert_eq!(read(&mut client, "b", 10), [1]);
    assert_eq!(holder(&mut client, 3), ("a".into(), 1));
}

#[test]
fn a_worker_that_has_just_given_an_entry_back_is_not_idle() {
    let (_server, mut client) = or_refused!(ruled(RETRY, 1));
    client.run("STREAM.RECEIVE s g a");
    let delete = "STREAM.SAFEDEL s IFIDLE 1000 DRYRUN";
    eventually("it counts as idle", || client.ask(delete).error().is_none());
    client.send("STREAM.NACK s g a DELAY 5000 IDS 1 1-0");
    client.send(delete);
    assert_eq!(answers(client.read()), [1]);
    let refusal = client.read();
    assert!(
        refusal
            .error()
            .is_some_and(|text| text.contains("within IFIDLE")),
        "{refusal:?}"
    );
}
