//! `STREAM.DLQ REDRIVE … ONLY`.

use testkit::{Client, Server, call};

use crate::support::callers::blocked_on;
use crate::support::jobs::JobControl;
use crate::support::letters::bury_all;
use crate::support::queue::numbers;

const REDRIVE: &str = "STREAM.DLQ REDRIVE dlq s g ALL ONLY";

/// Group `g` has dead-lettered three entries, and group `other` has read `read_by_other` of them.
fn buried(id: fn(i64) -> String, read_by_other: i64) -> (Server, Client) {
    let server = Server::start();
    let mut client = server.client();
    client.pipeline(["XGROUP CREATE s g 0 MKSTREAM", "XGROUP CREATE s other 0"]);
    (1..=3).for_each(|n| _ = call!(client, "XADD", "s", id(n), "n", n));
    client.run("XREADGROUP GROUP g a STREAMS s >");
    client.run(format!(
        "XREADGROUP GROUP other a COUNT {read_by_other} STREAMS s >"
    ));
    bury_all(&mut client);
    (server, client)
}

fn by_clock(_: i64) -> String {
    "*".into()
}

#[test]
fn copies_reach_this_group_alone_and_every_lag_stays_true() {
    let (server, mut client) = buried(by_clock, 3);
    let replica = server.plain_replica();
    let (mut other, _) = blocked_on(&server, "XREADGROUP GROUP other a BLOCK 0 STREAMS s >");
    assert_eq!(client.complete(REDRIVE)["affected"], 3);
    let next = client.run("XADD s * n 4");
    let seen = other.read();
    assert!(
        seen[0][1].items().len() == 1 && seen[0][1][0][0] == next,
        "{seen:?}"
    );
    client.run("XADD s * n 5");
    if client.is_at_least(7, 0) {
        let groups = client.run("XINFO GROUPS s");
        assert_eq!([0, 1].map(|group| groups[group]["lag"].int()), [5, 1]);
    }
    let own = client.run("XREADGROUP GROUP g a STREAMS s >");
    assert!(
        own[0][1]
            .items()
            .iter()
            .map(|entry| entry[1]["n"].text())
            .eq(["1", "2", "3", "4", "5"])
    );
    replica.catch_up_with(&server);
    assert_eq!(replica.client().snapshot("s"), client.snapshot("s"));
}

#[test]
fn it_waits_for_a_group_that_is_behind_and_in_the_end_skips() {
    let (_server, mut client) = buried(by_clock, 2);
    let ended = client.complete(REDRIVE);
    assert!(
        ended["affected"] == 0 && ended["skipped-because"]["other-groups"] == 3,
        "{ended:?}"
    );
    let job = client.run(REDRIVE);
    client.await_field(&job, "waiting-for", "other-groups");
    assert_eq!(
        client.run("XREADGROUP GROUP other a STREAMS s >")[0][1]
            .items()
            .len(),
        1
    );
    assert_eq!(client.finish(&job)["affected"], 3);
    assert!(client.run("XREADGROUP GROUP other a STREAMS s >").is_nil());
}

#[test]
fn under_a_retry_rule_the_original_is_due_again_with_all_its_attempts() {
    let (server, mut client) = buried(|n| n.to_string(), 1);
    assert!(client.fail(REDRIVE).contains("FORCE"));
    if !client.is_at_least(7, 0) {
        return;
    }
    client.pipeline(["STREAM.POLICY SET s g RETRY 3600000", "XDEL s 2"]);
    let (mut reader, _) = blocked_on(&server, "STREAM.RECEIVE s g b COUNT 1 BLOCK 0");
    let ended = client.complete(REDRIVE);
    assert!(
        ended["affected"] == 2 && ended["skipped-because"]["own-ids"] == 1,
        "{ended:?}"
    );
    assert_eq!(
        format!("{:?}", reader.read()),
        r#"[["1-0", ["n", "1"], 1]]"#
    );
    assert_eq!(
        numbers(&client.run("XREADGROUP GROUP g b STREAMS s >")[0][1]),
        [3]
    );
    assert_eq!(
        [client.run("XLEN s").int(), client.pending("s", "other")],
        [2, 1]
    );
}
