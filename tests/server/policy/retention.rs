//! A rule trims only what it was told to.

use testkit::{Client, Server, call, eventually, now_ms};

use crate::support::checks::{assert_mentions, let_ticks_pass};
use crate::support::queue::{HOUR_MS, entries};

/// Gives the key 20 new entries, which each of `groups` has finished.
fn finished(client: &mut Client, key: &str, groups: &[&str]) {
    client.pipeline((0..20).map(|n| format!("XADD {key} * n {n}")));
    client.pipeline(
        groups
            .iter()
            .map(|group| format!("XGROUP CREATE {key} {group} $")),
    );
}

fn await_length(client: &mut Client, key: &str, length: i64) {
    eventually(&format!("{key} has {length} entries"), || {
        call!(client, "XLEN", key) == length
    });
}

#[test]
fn a_template_spares_streams_without_its_groups_and_a_policys_queue() {
    let server = Server::start();
    let mut client = server.client();
    for (key, groups) in [
        ("app:history", &[][..]),
        ("app:other", &["audit"]),
        ("app:dead", &["workers"]),
        ("log:dead", &[]),
        ("app:jobs", &["workers"]),
        ("log:eu", &[]),
    ] {
        finished(&mut client, key, groups);
    }
    finished(&mut client, "orders", &["a", "b"]);
    client.pipeline([
        "STREAM.POLICY SET orders a DLQ app:dead MAXDELIVERIES 1 IDLE 1",
        "STREAM.POLICY SET orders b DLQ log:dead MAXDELIVERIES 1 IDLE 1",
        "STREAM.TEMPLATE SET apps app:* workers TRIM MAXLEN 5",
        "STREAM.TEMPLATE SET logs log:* * TRIM MAXLEN 5 UNGROUPED",
    ]);
    ["app:jobs", "log:eu"]
        .iter()
        .for_each(|key| await_length(&mut client, key, 5));
    let_ticks_pass(&mut client);
    for key in ["app:history", "app:other", "app:dead", "log:dead"] {
        assert_eq!(call!(client, "XLEN", key), 20, "{key}");
    }
    let listed = client.run("STREAM.TEMPLATE LIST");
    assert!(listed[0]["trim-ungrouped"] == 0 && listed[1]["trim-ungrouped"] == 1);
    assert_mentions(
        &client.fail("STREAM.TEMPLATE SET t * * TRIM UNGROUPED"),
        &["needs MAXLEN or MAXAGE"],
    );
    assert_mentions(
        &client.fail("STREAM.POLICY SET orders a TRIM MAXLEN 1 UNGROUPED"),
        &["STREAM.TEMPLATE"],
    );
}

#[test]
fn the_rule_that_keeps_most_decides() {
    let server = Server::start();
    let mut client = server.client();
    finished(&mut client, "s", &["plain", "young", "long", "unruled"]);
    client.pipeline([
        "STREAM.POLICY SET s young TRIM MAXAGE 86400000",
        "STREAM.POLICY PAUSE s young",
        "STREAM.TEMPLATE SET t s long TRIM MAXLEN 8",
        "STREAM.POLICY SET s plain TRIM",
    ]);
    eventually("it is held by the age", || {
        client.run("STREAM.POLICY GET s long")["trim-blocked-by"] == "young"
    });
    assert_eq!(client.run("XLEN s"), 20);
    client.run("STREAM.POLICY DEL s young");
    await_length(&mut client, "s", 8);
    let_ticks_pass(&mut client);
    assert_eq!(client.run("XLEN s"), 8);
}

#[test]
fn a_producers_own_id_has_no_age_until_a_later_entry_is_old() {
    let server = Server::start();
    let mut client = server.client();
    entries(50).restore(&mut client, "s");
    client.pipeline([
        "XGROUP CREATE s g $",
        "STREAM.POLICY SET s g TRIM MAXAGE 60000",
    ]);
    eventually("it says so", || {
        !client.run("STREAM.POLICY GET s g")["held-up"].is_nil()
    });
    let job = client.run("STREAM.TRIM s MAXAGE 60000 WAIT");
    assert_mentions(&job["warning"].text(), &["not times"]);
    assert_eq!(client.run("XLEN s"), 50);
    call!(client, "XADD", "s", now_ms() - HOUR_MS, "n", "old");
    client.pipeline(["XADD s * n young", "XGROUP SETID s g $"]);
    await_length(&mut client, "s", 1);
}

#[test]
fn a_pause_outlasts_the_policy_where_a_template_takes_over() {
    let server = Server::start();
    let mut client = server.client();
    finished(&mut client, "s", &["g"]);
    client.pipeline([
        "STREAM.POLICY SET s g ALERT 5",
        "STREAM.POLICY PAUSE s g",
        "STREAM.TEMPLATE SET t * * TRIM",
        "STREAM.POLICY DEL s g",
    ]);
    let_ticks_pass(&mut client);
    let record = client.run("STREAM.POLICY GET s g");
    assert!(
        record["template"] == "t" && record["paused"] == 1 && client.run("XLEN s") == 20,
        "{record:?}"
    );
    client.run("STREAM.POLICY RESUME s g");
    await_length(&mut client, "s", 0);
}
