//! No user, and no form of a read, turns a rule off in silence.

use super::*;
use crate::support::callers::{blocked_on, login};
use crate::support::checks::{assert_mentions, let_ticks_pass};

#[track_caller]
fn assert_is_served(client: &mut Client) {
    expire(client, &[1]);
    assert_eq!(read(client, "b", 1), [1]);
    assert!(client.run(GET)["held-up"].is_nil());
}

fn with_one_pending() -> Option<(Server, Client)> {
    let (server, mut client) = ruled(RETRY, 1)?;
    read(&mut client, "a", 1);
    Some((server, client))
}

#[test]
fn users_who_never_log_in_or_have_the_stand_in_change_nothing_however_many() {
    let (server, mut client) = or_refused!(with_one_pending());
    client.run("ACL SETUSER reports on >p ~* +xreadgroup +xack");
    assert_is_served(&mut client);
    let_ticks_pass(&mut client);
    assert!(
        client.run("STREAM.PENDINGSTATS s g")["findings"]
            .items()
            .is_empty()
    );
    let _workers: Vec<_> = (0..20)
        .map(|n| {
            login(
                &server,
                &format!("w{n}"),
                "~s +xreadgroup +stream.guard.xreadgroup",
            )
        })
        .collect();
    client.pipeline((0..300).map(|n| format!("ACL SETUSER idle{n} on >p ~* +xreadgroup")));
    assert_is_served(&mut client);
    let_ticks_pass(&mut client);
    assert_is_served(&mut client);
}

#[test]
fn nor_does_a_change_of_rights_in_a_transaction_that_never_runs() {
    let (server, mut client) = or_refused!(with_one_pending());
    server
        .client()
        .pipeline(["MULTI", "ACL SETUSER reports on >p ~* +xreadgroup"]);
    assert_is_served(&mut client);
    client.pipeline([
        "MULTI",
        "ACL SETUSER reports on >p ~* +xreadgroup",
        "DISCARD",
    ]);
    assert_is_served(&mut client);
}

#[test]
fn a_command_right_behind_a_change_of_rights_knows_of_it() {
    let (server, mut client) = or_refused!(with_one_pending());
    let _worker = login(&server, "app", "~s +xreadgroup +stream.guard.xreadgroup");
    let stats = "STREAM.PENDINGSTATS s g";
    for (sign, is_unprotected) in [('-', true), ('+', false)].repeat(2) {
        let change = format!("ACL SETUSER app {sign}stream.guard.xreadgroup");
        let findings = client.pipeline([&change, stats])[1]["findings"].texts();
        assert_eq!(findings == ["unprotected-user"], is_unprotected);
    }
    // No tick has seen this user, who is new, among the restricted ones.
    let replies = client.pipeline([
        "ACL SETUSER new on nopass ~s +xreadgroup",
        "AUTH new any",
        "AUTH default any",
        stats,
    ]);
    assert_eq!(replies[3]["findings"].texts(), ["unprotected-user"]);
}

#[test]
fn the_rule_comes_back_when_a_user_without_the_stand_in_has_left() {
    let (server, mut client) = or_refused!(with_one_pending());
    client.run("ACL SETUSER app on >p ~s +xreadgroup");
    let mut user = server.client();
    user.run("HELLO 2 AUTH app p");
    expire(&mut client, &[1]);
    assert!(read(&mut user, "u", 1).is_empty());
    drop(user);
    eventually("the entry is delivered again", || {
        read(&mut client, "b", 1) == [1]
    });
}

#[test]
fn a_connected_user_without_the_stand_ins_costs_the_others_nothing() {
    let (server, mut client) = or_refused!(ruled(&format!("{RETRY} DLQ dlq MAXDELIVERIES 5"), 1));
    read(&mut client, "a", 1);
    let _idle = login(&server, "app", "~* +xreadgroup +xadd");
    assert_is_served(&mut client);
    // Enough to use up the time that is set aside for finding senders.
    client.pipeline(["XREADGROUP GROUP g a STREAMS s >"; 10_000]);
    client.run("XADD s MAXLEN 1 * n 2");
    assert_eq!(client.run("XLEN dlq"), 1);
}

#[test]
fn rules_that_a_capping_producer_would_get_past_are_refused() {
    let (server, mut client) = or_refused!(ruled(RETRY, 0));
    let (mut producer, set) = (
        login(&server, "app", "~s +xadd"),
        "STREAM.POLICY SET s g RETRY 5 DLQ dlq MAXDELIVERIES 5 DRYRUN",
    );
    client.run(set);
    producer.run("XADD s MAXLEN 5 * n 1");
    assert_mentions(&client.fail(set), &["ACL SETUSER app +stream.guard.xadd"]);
}

#[test]
fn rules_that_a_reader_would_get_past_are_refused_with_the_line_that_mends_it() {
    let (server, mut client) = or_refused!(ruled(RETRY, 0));
    let _others = login(&server, "other", "~elsewhere +xreadgroup");
    let _reader = login(&server, "app", "~s +xreadgroup +xclaim");
    let sets = [
        "STREAM.POLICY SET s g RETRY 5",
        "STREAM.TEMPLATE SET t s* * RETRY 5",
    ];
    let line = "ACL SETUSER app +stream.guard.xreadgroup +stream.guard.xclaim";
    sets.iter()
        .for_each(|set| assert_mentions(&client.fail(*set), &[line]));
    assert_eq!(client.run(GET)["retry-ms"], HOUR_MS as i64);
    client.pipeline([line].into_iter().chain(sets));
}

#[test]
fn the_largest_id_reads_new_entries_and_an_unknown_form_is_reported() {
    let (server, mut client) = or_refused!(with_one_pending());
    expire(&mut client, &[1]);
    // No server that can be installed has these two options of Redis 8.10. Each must refuse them as it would.
    for option in ["MAXCOUNT 5", "MAXSIZE 5"] {
        assert_mentions(
            &client.fail(format!("XREADGROUP GROUP g b {option} STREAMS s >")),
            &["syntax"],
        );
    }
    assert_eq!(holder(&mut client, 1), ("a".into(), 1));
    assert_eq!(
        delivered(&client.run(format!("XREADGROUP GROUP g b STREAMS s {0}-{0}", u64::MAX))),
        [1]
    );
    client.fail("XREADGROUP GROUP g b STREAMS s $");
    login(&server, "other", "~* +@all -xreadgroup")
        .fail("XREADGROUP GROUP g b NOVELTY 1 STREAMS s >");
    assert!(client.run(GET)["held-up"].is_nil());
    client.fail("XREADGROUP GROUP g b NOVELTY 1 STREAMS s >");
    assert_mentions(&client.run(GET)["held-up"].text(), &["does not know"]);
    assert_eq!(
        client.run("STREAM.PENDINGSTATS s g")["findings"].texts(),
        ["held-up"]
    );
}

#[test]
fn deleting_a_pending_entry_with_its_references_makes_room_at_once() {
    let (server, mut client) = or_refused!(ruled("MAXPENDING 1", 40));
    if client.has_command("xdelex") {
        client.run("XGROUP CREATE s other 0");
        read(&mut client, "a", 1);
        // The slow round that would find the room in the end takes a second each time.
        for n in 1..40 {
            let (mut reader, _) = blocked_on(&server, "XREADGROUP GROUP g a BLOCK 700 STREAMS s >");
            match n % 2 {
                0 => client.pipeline([format!("XDELEX s DELREF IDS 1 {n}")]),
                _ => client.pipeline([
                    format!("XCLAIM s other c 0 {n} FORCE"),
                    format!("XACKDEL s other DELREF IDS 1 {n}"),
                ]),
            };
            assert_eq!(delivered(&reader.read()), [n + 1]);
        }
    }
}
