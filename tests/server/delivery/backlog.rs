//! `MAXBACKLOG`.

use super::*;
use crate::support::callers::{Route, heard, listener, login};
use crate::support::checks::{assert_mentions, let_ticks_pass};
use crate::support::persistence::Files;
use crate::support::queue::{entries, id};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use testkit::fixture::{Group, Rdb};

const ADD: &str = "XADD s * n 0";

/// How many entries it takes.
#[track_caller]
fn fill(client: &mut Client) -> usize {
    let mut is_taken = || match client.ask(ADD).error() {
        Some(error) => !error.starts_with("BACKLOGFULL ") && panic!("{error}"),
        None => true,
    };
    (0..5000).take_while(|_| is_taken()).count()
}

#[test]
fn undelivered_and_pending_entries_count_and_the_fullest_group_decides() {
    let (server, mut client) = or_refused!(ruled("MAXBACKLOG 5", 3));
    let mut events = listener(&server, EVENTS);
    client.pipeline([
        "XGROUP CREATE s wide 0",
        "STREAM.POLICY SET s wide MAXBACKLOG 7",
        "XGROUP CREATE s free 0",
    ]);
    assert_eq!(fill(&mut client), 2);
    read(&mut client, "a", 3);
    assert_eq!(fill(&mut client), 0);
    client.run("XACK s g 1");
    assert_eq!(fill(&mut client), 1);
    client.run("XACK s g 2 3");
    assert_eq!(fill(&mut client), 1);
    assert_mentions(&client.fail(ADD), &["wide", "MAXBACKLOG of 7"]);
    assert_eq!(
        (client.run("XLEN s").int(), client.run(GET)["refused"].int()),
        (7, 3)
    );
    server.wait_for_log("backlog-full db=0 key=s group=wide limit=7");
    assert_eq!(heard(&mut events).len(), 2);
    client.pipeline(["SELECT 1", "XGROUP CREATE s g 0 MKSTREAM"]);
    client.pipeline([ADD; 20]);
    client.atomically([ADD]);
}

#[test]
fn whatever_is_done_to_the_stream_it_takes_exactly_what_it_has_room_for() {
    const MOST: i64 = 40;
    let (_server, mut client) = or_refused!(ruled(&format!("MAXBACKLOG {MOST}"), 0));
    let (mut random, mut refusals) = (SmallRng::seed_from_u64(1), 0);
    for _ in 0..3000 {
        let all = client.run("XRANGE s - + COUNT 300");
        let any = match all.items() {
            [] => "0".into(),
            all => all[random.random_range(0..all.len())][0].text(),
        };
        let count = random.random_range(1..6);
        match random.random_range(0..20) {
            0 => _ = call!(client, "XDEL", "s", any),
            1 if count == 1 => _ = call!(client, "XGROUP", "SETID", "s", "g", any),
            2 => {
                _ = client.run(format!(
                    "XREADGROUP GROUP g a NOACK COUNT {count} STREAMS s >"
                ))
            }
            3 => _ = call!(client, "XTRIM", "s", "MAXLEN", 10 * count),
            4..=6 => _ = read(&mut client, "a", count),
            7..=9 => {
                let pending = call!(client, "XPENDING", "s", "g", "-", "+", count);
                client.pipeline(
                    pending
                        .items()
                        .iter()
                        .map(|row| cmd!("XACK", "s", "g", &row[0])),
                );
            }
            _ => {
                let position = client.run("XINFO GROUPS s")[0]["last-delivered-id"].text();
                let waiting = call!(client, "XRANGE", "s", format!("({position}"), "+")
                    .items()
                    .len() as i64;
                let room = (MOST - waiting - client.pending("s", "g")).max(0);
                let refused = (0..count)
                    .filter(|_| client.ask(ADD).error().is_some())
                    .count() as i64;
                assert_eq!(count - refused, room.min(count));
                refusals += refused;
            }
        }
    }
    assert!(refusals > 100);
}

#[test]
fn most_entries_go_in_natively_and_other_streams_are_not_looked_at() {
    let (_server, mut client) = or_refused!(ruled("MAXBACKLOG 3000", 0));
    assert_eq!(fill(&mut client), 3000);
    client.pipeline(["XADD other * n 0"; 100]);
    let calls = client
        .info("commandstats")
        .part("cmdstat_stream.guard.xadd", "calls");
    assert!(calls < Some(20), "{calls:?}");
}

#[test]
fn a_transaction_is_refused_whole_or_runs_whole() {
    let (_server, mut client) = or_refused!(ruled("MAXBACKLOG 2", 1));
    client.atomically(["SET before 1", ADD, ADD]);
    client.run("XREADGROUP GROUP g a COUNT 1 STREAMS s >");
    for acknowledgement in ["PING", "XACK s g 1"] {
        client.pipeline([acknowledgement, "MULTI", "INCR before"]);
        assert_mentions(&client.fail("XADD s * secret \u{7}"), &["BACKLOGFULL"]);
        assert!(client.fail("EXEC").starts_with("EXECABORT"));
    }
    assert_eq!(
        (client.run("GET before").text(), client.run("XLEN s").int()),
        ("1".into(), 3)
    );
    assert_eq!(client.run(GET)["refused"], 2);
    client.run("XREADGROUP GROUP g a NOACK STREAMS s >");
    client.atomically([ADD]);
}

#[test]
fn a_client_outside_a_transaction_gets_the_plain_error_while_another_has_one_open() {
    let (server, mut client) = or_refused!(ruled("MAXBACKLOG 1", 1));
    let mut other = server.client();
    other.run("MULTI");
    assert_eq!(fill(&mut client) + fill(&mut client), 0);
}

#[test]
fn a_script_is_refused_unless_it_has_written() {
    let (_server, mut client) = or_refused!(ruled("MAXBACKLOG 1", 0));
    add(&mut client, [1]);
    let script = |first: &str| {
        cmd!(
            "EVAL",
            format!("redis.call({first}) return redis.call('XADD','s','*','n',0)"),
            0
        )
    };
    assert_mentions(&client.fail(script("'GET','k'")), &["BACKLOGFULL"]);
    client.run(script("'SET','k',1"));
    assert_eq!(client.run("XLEN s"), 2);
}

#[test]
fn no_trim_passes_the_oldest_unfinished_entry() {
    for trim in [
        "XTRIM s MAXLEN 0",
        "XTRIM s MINID 99",
        "XTRIM s MAXLEN = 2",
        "XADD s MAXLEN 0 7 n 7",
        "XADD s NOMKSTREAM MINID 99 7 n 7",
    ] {
        for route in [Route::Direct, Route::Multi, Route::Script] {
            let (_server, mut client) = or_refused!(ruled("MAXBACKLOG 100", 6));
            read(&mut client, "a", 4);
            client.run("XACK s g 1 2 4");
            route.ask(&mut client, trim);
            assert_eq!(numbers(&client.run("XRANGE s - 6")), [3, 4, 5, 6], "{trim}");
        }
    }
    let (_server, mut client) = or_refused!(ruled("MAXBACKLOG 1000", 0));
    client.pipeline((1..=500).map(|n| cmd!("XADD", "s", "MAXLEN", "~", 10, n, "n", n)));
    client.run("XREADGROUP GROUP g a NOACK COUNT 250 STREAMS s >");
    assert_eq!(client.run("XTRIM s MAXLEN ~ 0"), 200);
    assert_eq!(client.run("XTRIM s MAXLEN 290"), 10);
    assert_eq!(client.run("STREAM.PENDINGSTATS s g")["lost-unread"], 0);
}

#[test]
fn a_redrive_waits_for_room() {
    let (_server, mut client) = or_refused!(ruled(
        &format!("{RETRY} DLQ dlq MAXDELIVERIES 9 MAXBACKLOG 5"),
        5
    ));
    read(&mut client, "a", 5);
    client.run("STREAM.NACK s g a FATAL IDS 5 1 2 3 4 5");
    client.pipeline([ADD; 3]);
    let job = client.run("STREAM.DLQ REDRIVE dlq s g ALL");
    assert_eq!(
        client.await_field(&job, "waiting-for", "backlog")["affected"],
        2
    );
    client.run("XREADGROUP GROUP g a NOACK STREAMS s >");
    assert_eq!(client.outcome(&job)["affected"], 5);
}

#[test]
fn a_long_backlog_is_counted_in_steps_whatever_the_servers_lag_says() {
    let server = Server::start();
    let mut client = server.client();
    entries(60_000)
        .group(Group::new("g").last_delivered(id(30_000)))
        .restore(&mut client, "s");
    client.run("XDEL s 40000 50000");
    if set(&mut client, "s", "MAXBACKLOG 30100") {
        let_ticks_pass(&mut client);
        assert_eq!(fill(&mut client), 102);
        client.run("XREADGROUP GROUP g a NOACK COUNT 70 STREAMS s >");
        assert_eq!(fill(&mut client), 70);
    }
}

#[test]
fn it_holds_from_the_first_command_after_a_restart_and_a_promotion_also_under_a_template() {
    for setting in ["STREAM.POLICY SET s g", "STREAM.TEMPLATE SET t s g"] {
        let setup = Server::builder().rdb(&Rdb::builder().strings("other:", 20_000).finish());
        let (mut server, mut client) = or_refused!(ruled_from(setup, RETRY, 3));
        client.pipeline([
            "STREAM.POLICY DEL s g".into(),
            format!("{setting} MAXBACKLOG 4"),
        ]);
        Files::Rdb.write(&mut client);
        let replica = server.replica();
        server.kill();
        replica.client().run("REPLICAOF NO ONE");
        assert_eq!(fill(&mut replica.client()), 1);
        server.restart_with(|setup| setup.module_args("slice-us 50 cpu-percent 1"));
        assert_eq!(fill(&mut server.client()), 1);
    }
}

#[test]
fn it_is_refused_while_a_producer_would_get_past_it() {
    let (server, mut client) = or_refused!(ruled(RETRY, 0));
    let _producer = login(&server, "producer", "~s +xadd");
    assert_mentions(
        &client.fail("STREAM.POLICY SET s g MAXBACKLOG 9"),
        &["+stream.guard.xadd"],
    );
}
