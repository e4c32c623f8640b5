//! A client's `MAXLEN`, `MINID` or `XTRIM` takes no pending entry's payload, and no unread entry unnoticed.

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::*;
use crate::support::callers::{Route, login};
use crate::support::checks::assert_mentions;
use crate::support::letters::{contents, payload};

const SAVING: &str = "RETRY 3600000 DLQ dlq MAXDELIVERIES 5";

fn lost_unread(client: &mut Client) -> Reply {
    client.run("STREAM.PENDINGSTATS s g")["lost-unread"].clone()
}

fn stand_in_calls(client: &mut Client) -> i64 {
    client
        .info("commandstats")
        .part("cmdstat_stream.guard.xadd", "calls")
        .unwrap_or(0)
}

#[test]
fn a_pending_entry_goes_to_the_queue_whole_by_every_form_and_route() {
    for guard in ["guard protect", "guard off"] {
        let (_server, mut client) =
            or_refused!(ruled_from(Server::builder().module_args(guard), SAVING, 0));
        let trims = [
            "XADD s MAXLEN 3 6 n 6",
            "XADD s NOMKSTREAM MINID = 4 6 n 6",
            "XTRIM s MAXLEN 2",
            "xtrim s minid 4",
        ];
        for (trim, route) in trims
            .into_iter()
            .flat_map(|trim| Route::ALL.map(|route| (trim, route)))
        {
            client.pipeline(["DEL s dlq", "XGROUP CREATE s g 0 MKSTREAM"]);
            add(&mut client, 1..=5);
            read(&mut client, "a", 4);
            client.run("XACK s g 2");
            let reply = route.run(&mut client, trim);
            assert!(reply == "6-0" || reply == 3, "{reply:?}");
            assert_eq!(
                await_letters(&mut client, 0),
                [letter(1, 1, "trimmed"), letter(3, 1, "trimmed")],
                "{trim}"
            );
            assert_eq!(payload(&contents(&mut client, "dlq")[1]), ["n", "3"]);
            assert_eq!(numbers(&client.run("XRANGE s - + COUNT 1")), [4]);
            assert_eq!(client.pending("s", "g"), 1);
        }
    }
}

/// The other server has no module. What it shows as orphans must be in the queue here.
#[test]
fn the_stream_is_as_natively_and_every_loss_is_accounted_for() {
    let small_nodes = Server::builder().config("stream-node-max-entries 7");
    let (server, mut ours) = or_refused!(ruled_from(small_nodes.clone(), SAVING, 0));
    let (plain, replica) = (small_nodes.without_module().start(), server.plain_replica());
    let (mut theirs, mut random) = (plain.client(), SmallRng::seed_from_u64(1));
    theirs.run("XGROUP CREATE s g 0 MKSTREAM");
    let (mut last_read, mut passed_over, mut held) = (0, 0, Vec::new());
    for n in 1..=6000_i64 {
        let (sign, kept) = (
            *["", "=", "~"].choose(&mut random).expect("one"),
            *[0, 25, 40, 40, 40, 300, 300]
                .choose(&mut random)
                .expect("one"),
        );
        let kept = if n % 1000 < 700 { 300 } else { kept };
        let bound = match random.random_bool(0.5) {
            true => format!("MAXLEN {sign} {kept}"),
            false => format!("MINID {sign} {}", (n - kept).max(0)),
        };
        let command = match random.random_range(0..20) {
            0 => format!("XTRIM s {bound}"),
            1 => format!("XADD s {bound} 0-1 n 0"),
            2..5 => format!("XADD s {n} n {n}"),
            5 if sign == "~" => format!("XADD s {bound} LIMIT 10 {n} n {n}"),
            _ => format!("XADD s {bound} {n} n {n}"),
        };
        // The first of these needs an entry to fail on.
        let command = if n == 1 {
            "XADD s 1 n 1".into()
        } else {
            command
        };
        let route = Route::ALL[usize::from(n % 50 == 0)];
        let reply = route.ask(&mut ours, &*command);
        assert_eq!(reply, route.ask(&mut theirs, &*command), "{command}");
        passed_over += i64::from(command.starts_with("XADD") && reply.error().is_none());
        if random.random_range(0..8) == 0 && n % 2000 < 1500 {
            let got = read(&mut ours, "a", 20);
            assert_eq!(got, read(&mut theirs, "a", 20));
            (last_read, passed_over) = (
                *got.last().unwrap_or(&last_read),
                passed_over - got.len() as i64,
            );
            for n in got {
                match random.random_range(0..30) {
                    0 => held.push(n),
                    _ => [&mut ours, &mut theirs]
                        .into_iter()
                        .for_each(|client| _ = call!(client, "XACK", "s", "g", n)),
                }
            }
        }
    }
    let entries = numbers(&ours.run("XRANGE s - +"));
    assert_eq!(entries, numbers(&theirs.run("XRANGE s - +")));
    held.retain(|n| !entries.contains(n));
    let saved: Vec<_> = contents(&mut ours, "dlq")
        .iter()
        .map(|record| record["n"].text())
        .collect();
    assert!(
        held.len() > 50 && saved == Vec::from_iter(held.iter().map(i64::to_string)),
        "{saved:?} {held:?}"
    );
    let lost = passed_over - entries.iter().filter(|&&n| n > last_read).count() as i64;
    assert!(lost > 100);
    assert_eq!(
        (lost_unread(&mut ours).int(), ours.stat("lost_unread")),
        (lost, lost)
    );
    replica.catch_up_with(&server);
    for key in ["s", "dlq"] {
        assert_eq!(replica.client().snapshot(key), ours.snapshot(key));
    }
}

#[test]
fn an_add_that_cannot_reach_a_pending_entry_is_not_redirected() {
    let (_server, mut client) = or_refused!(ruled(SAVING, 0));
    for _ in 0..50 {
        client.pipeline((0..50).map(|_| "XADD s MAXLEN 500 * n 1"));
        client.run("XREADGROUP GROUP g a NOACK STREAMS s >");
    }
    let with_reader = stand_in_calls(&mut client);
    client.pipeline((0..2500).map(|_| "XADD s MAXLEN 500 * n 1"));
    let without = stand_in_calls(&mut client) - with_reader;
    assert!(
        with_reader <= 10 && without <= 5,
        "{with_reader} and {without}"
    );
    assert_eq!(lost_unread(&mut client), 2000);
}

#[test]
fn a_queued_add_sees_what_became_pending_before_its_exec_in_its_own_database() {
    let (server, mut client) = or_refused!(ruled(SAVING, 0));
    client.pipeline([
        "SELECT 2",
        "XGROUP CREATE s g 0 MKSTREAM",
        "STREAM.TEMPLATE SET t s * RETRY 3600000 DLQ :d MAXDELIVERIES 5",
    ]);
    let mut producer = server.client();
    producer.pipeline([
        "XADD s MAXLEN 2 * n 0",
        "MULTI",
        "SELECT 2",
        "XADD s MAXLEN 2 9 n 9",
    ]);
    add(&mut client, 1..=2);
    read(&mut client, "a", 2);
    producer.run("EXEC");
    assert_eq!(contents(&mut client, "{s}:d")[0]["n"], "1");
}

#[test]
fn entries_are_saved_in_a_pause_after_a_restart_and_after_a_rewind() {
    let (mut server, mut client) = or_refused!(ruled(SAVING, 4));
    read(&mut client, "a", 4);
    client.pipeline(["STREAM.POLICY PAUSE s g", "XACK s g 2 3 4", "SAVE"]);
    server.restart();
    let mut client = server.client();
    client.run("XTRIM s MAXLEN 3");
    client.await_discovery();
    client.pipeline([
        "XADD s MAXLEN 4 5 n 5",
        "XCLAIM s g a 0 2 FORCE JUSTID",
        "XADD s MAXLEN 4 6 n 6",
    ]);
    assert_eq!(
        await_letters(&mut client, 0),
        [letter(1, 1, "trimmed"), letter(2, 1, "trimmed")]
    );
}

#[test]
fn what_cannot_be_saved_is_reported_and_never_fails_the_producer() {
    let (server, mut admin) = or_refused!(ruled(SAVING, 2));
    read(&mut admin, "a", 2);
    admin.pipeline(["SET dlq text", "XADD s MAXLEN 2 3 n 3"]);
    assert!(admin.fail("XTRIM s MAXLEN 2").starts_with("WRONGTYPE"));
    assert_mentions(&admin.run(GET)["held-up"].text(), &["could not be saved"]);
    admin.pipeline(["DEL dlq", "XTRIM s MAXLEN 2"]);
    assert_eq!(await_letters(&mut admin, 0), [letter(1, 1, "trimmed")]);
    admin.run("DEL dlq");

    let mut producer = login(&server, "app", "~s +xadd");
    producer.run("XADD s MAXLEN 2 4 n 4");
    assert_mentions(&admin.run(GET)["held-up"].text(), &["+stream.guard.xadd"]);
    assert_mentions(
        &admin.run("STREAM.DOCTOR s").text(),
        &["[held-up]", "ACL SETUSER app +stream.guard.xadd"],
    );
    admin.run("ACL SETUSER app +stream.guard.xadd");
    read(&mut admin, "a", 1);
    producer.run("XADD s MAXLEN 2 5 n 5");
    assert_eq!(await_letters(&mut admin, 0), [letter(3, 1, "trimmed")]);
}

#[test]
fn without_a_rule_the_loss_is_a_lower_bound_and_a_finding() {
    let server = Server::builder()
        .module_args("monitor-interval-ms 20")
        .start();
    let mut client = server.client();
    client.run("XGROUP CREATE s g 0 MKSTREAM");
    for _ in 0..5 {
        client.pipeline((0..10).map(|_| "XADD s MAXLEN 10 * n 1"));
        let lost = lost_unread(&mut client);
        assert!(lost == 0 || lost.is_nil());
        client.run("XREADGROUP GROUP g a NOACK STREAMS s >");
    }
    client.pipeline((0..50).map(|_| "XADD s MAXLEN 10 * n 1"));
    if !client.is_at_least(7, 0) {
        return assert!(lost_unread(&mut client).is_nil());
    }
    assert_eq!(lost_unread(&mut client), 40);
    client.run("XREADGROUP GROUP g a NOACK STREAMS s >");
    assert_eq!(lost_unread(&mut client), 40);
    assert_mentions(
        &client.run("STREAM.DOCTOR s").text(),
        &["[lost-unread]", "at least"],
    );
    eventually("it is a metric", || {
        client
            .run("STREAM.METRICS")
            .get("lost_unread|0|s|g")
            .is_some_and(|lost| *lost == "40")
    });
    client.pipeline(["XGROUP DESTROY s g", "XGROUP CREATE s g 0"]);
    assert_eq!(lost_unread(&mut client), 0);
}

#[test]
fn a_reader_that_is_overrun_again_and_again_is_counted_each_time() {
    for (rules, options) in [("TRIM MAXLEN 999", ""), (RETRY, "CLAIM 3600000")] {
        let (_server, mut client) = or_refused!(ruled(RETRY, 0));
        set(&mut client, "s", rules);
        let options = if client.is_at_least(8, 4) {
            options
        } else {
            ""
        };
        client.pipeline(["XADD s * n 1", "XREADGROUP GROUP g a STREAMS s >"]);
        let mut lost = 0;
        for surplus in [40, 30, 20, 10] {
            client.pipeline((0..10 + surplus).map(|_| "XADD s MAXLEN 10 * n 1"));
            lost += surplus;
            // Without a rule, only what a look finds can be counted.
            assert!(rules == RETRY || lost_unread(&mut client) == lost, "{lost}");
            client.run(format!("XREADGROUP GROUP g a {options} STREAMS s >"));
        }
        assert_eq!(lost_unread(&mut client), 100);
    }
}

#[test]
fn so_is_one_that_has_always_just_read_but_not_one_that_is_moved() {
    let (_server, mut client) = or_refused!(ruled(RETRY, 0));
    client.run("STREAM.POLICY DEL s g");
    for round in 1..=20 {
        client.pipeline(["XADD s MAXLEN 100 * n 1"; 20]);
        read(&mut client, "a", 10);
        assert_eq!(lost_unread(&mut client), (round * 10 - 90).max(0));
    }
    client.pipeline(["XGROUP SETID s g $", "XADD s MAXLEN 100 * n 1"]);
    assert_eq!(lost_unread(&mut client), 110);
}

#[test]
fn skipped_backlog_is_not_saved() {
    let (_server, mut client) = or_refused!(ruled("MAXPENDING 9", 2));
    read(&mut client, "a", 2);
    set_idle(&mut client, &[1], 2 * HOUR_MS);
    set(&mut client, "s", &format!("{SAVING} BACKLOG SKIP"));
    client.run("XTRIM s MAXLEN 0");
    assert_eq!(await_letters(&mut client, 0), [letter(2, 1, "trimmed")]);
}

#[test]
fn the_report_advises_no_pause_under_a_cap() {
    let (_server, mut client) = or_refused!(ruled(SAVING, 0));
    let ids = client.pipeline((0..200).map(|_| "XADD s * n 1"));
    read(&mut client, "a", 200);
    call!(
        client,
        "STREAM.NACK",
        "s",
        "g",
        "a",
        "FATAL",
        "IDS",
        200,
        ids
    );
    assert_mentions(
        &client.run("STREAM.DOCTOR s").text(),
        &["[dead-lettering]", "POLICY PAUSE"],
    );
    client.run("XADD s MAXLEN 1000 * n 1");
    let report = client.run("STREAM.DOCTOR s").text();
    assert!(
        report.contains("[dead-lettering]") && !report.contains("POLICY PAUSE"),
        "{report}"
    );
}
