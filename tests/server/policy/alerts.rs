//! The `ALERT` rule.

use testkit::call;

use super::*;
use crate::support::callers::{heard, listener};
use crate::support::queue::serving;

#[test]
fn an_alert_is_logged_and_published_once_for_each_crossing() {
    let (server, mut client) = serving(&queue(BACKLOG));
    let mut events = listener(&server, EVENTS);
    call!(
        client,
        "STREAM.POLICY",
        "SET",
        "s",
        "g",
        "ALERT",
        BACKLOG - 1
    );
    for (change, event, pending) in [
        ("PING", "pending-above", BACKLOG),
        ("XACK s g 1 2", "pending-below", BACKLOG - 2),
        (
            "XREADGROUP GROUP g c COUNT 5 STREAMS s >",
            "pending-above",
            BACKLOG + 3,
        ),
    ] {
        client.run(change);
        let message = format!(
            "{event} db=0 key=s group=g pending={pending} limit={}",
            BACKLOG - 1
        );
        server.wait_for_log(&message);
        assert_eq!(heard(&mut events), [format!("{EVENTS} {message}")]);
        assert_eq!(client.run(GET)["alerting"], i64::from(pending >= BACKLOG));
    }
}

#[test]
fn a_count_at_the_limit_is_not_above_it() {
    let (server, mut client) = serving(&queue(BACKLOG));
    client.run("STREAM.POLICY SET s g ALERT 19");
    server.wait_for_log("pending-above db=0 key=s group=g pending=20 limit=19");
    client.run("XACK s g 1");
    server.wait_for_log("pending-below db=0 key=s group=g pending=19 limit=19");
}

#[test]
fn a_new_limit_is_announced_afresh_and_the_same_one_is_not() {
    let (server, mut client) = serving(&queue(BACKLOG));
    let mut events = listener(&server, EVENTS);
    let above = |limit| format!("pending-above db=0 key=s group=g pending={BACKLOG} limit={limit}");
    client.run("STREAM.POLICY SET s g ALERT 5");
    server.wait_for_log(&above(5));
    // The alert has its turn before the sweep.
    client.run(format!("{SWEEPING} ALERT 5"));
    await_letters(&mut client, EXHAUSTED);
    assert_eq!(heard(&mut events), [format!("{EVENTS} {}", above(5))]);

    client.run("STREAM.POLICY SET s g ALERT 6");
    let pending = BACKLOG - EXHAUSTED;
    server.wait_for_log(&format!(
        "pending-above db=0 key=s group=g pending={pending} limit=6"
    ));
}

#[test]
fn replacing_one_policy_leaves_the_others_at_work() {
    let (server, mut client) = serving(&queue(BACKLOG));
    client.pipeline([
        "STREAM.POLICY SET s g ALERT 20",
        "STREAM.POLICY SET s other ALERT 100",
        "STREAM.POLICY SET s other ALERT 3",
    ]);
    server.wait_for_log("pending-above db=0 key=s group=other pending=4 limit=3");
    client.run("XREADGROUP GROUP g c COUNT 1 STREAMS s >");
    server.wait_for_log("pending-above db=0 key=s group=g pending=21 limit=20");
}
