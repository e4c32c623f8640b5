//! Which groups a template covers, and what it does for them.

use super::*;
use crate::support::queue::{HOUR_MS, consumed, entries, failing};
use testkit::now_ms;

#[test]
fn a_group_is_covered_however_it_came_to_exist() {
    for guard in ["protect", "off"] {
        let server = Server::builder()
            .module_args(&format!("guard {guard}"))
            .start();
        let mut client = server.client();
        for key in ["t:before", "elsewhere", "renamed"] {
            consumed(5).restore(&mut client, key);
        }
        client.run(TRIMMING);
        await_length(&mut client, "t:before", 10);
        assert_is_trimmed(&mut client, "t:created");
        consumed(5).restore(&mut client, "t:restored");
        client.pipeline([
            "COPY elsewhere t:copied",
            "RENAME renamed t:renamed",
            "SELECT 1",
        ]);
        consumed(5).restore(&mut client, "t:moved");
        consumed(5).restore(&mut client, "t:stays");
        client.pipeline(["MOVE t:moved 0", "SELECT 0"]);
        client.atomically(["COPY elsewhere t:queued"]);
        call!(
            client,
            "EVAL",
            "return redis.call('COPY', 'elsewhere', 't:scripted')",
            0
        );
        for how in [
            "restored", "copied", "renamed", "moved", "queued", "scripted",
        ] {
            await_length(&mut client, &format!("t:{how}"), 10);
        }
        assert_eq!(client.run("XLEN elsewhere"), 15);
        client.run("SELECT 1");
        assert_eq!(client.run("XLEN t:stays"), 15);
    }
}

#[test]
fn a_groups_own_policy_wins_and_then_the_first_name() {
    let (_server, mut client) = start();
    client.pipeline([
        "XGROUP CREATE t:1 g 0 MKSTREAM",
        "XGROUP CREATE t:1 audit 0",
        "STREAM.TEMPLATE SET b t:* * ALERT 2",
        "STREAM.TEMPLATE SET a t:? g ALERT 1",
    ]);
    assert_eq!(template_of(&mut client, "t:1", "g"), "a");
    assert_eq!(template_of(&mut client, "t:1", "audit"), "b");
    assert!(template_of(&mut client, "t:1", "missing").is_nil());
    client.run("STREAM.POLICY SET t:1 g ALERT 3");
    let own = client.run("STREAM.POLICY GET t:1 g");
    assert!(own["template"].is_nil() && own["alert"] == 3, "{own:?}");
    client.pipeline(["STREAM.POLICY DEL t:1 g", "STREAM.TEMPLATE DEL a"]);
    assert_eq!(client.run("STREAM.POLICY GET t:1 g")["alert"], 2);
    client.run("STREAM.TEMPLATE DEL b");
    assert!(client.run("STREAM.POLICY GET t:1 g").is_nil());
    assert_eq!(client.state_keys(""), [""; 0]);
}

#[test]
fn each_stream_has_a_queue_of_its_own_which_no_template_touches() {
    let (_server, mut client) = start();
    client.run(
        "STREAM.TEMPLATE SET all * * DLQ :dlq MAXDELIVERIES 5 IDLE 60000 TRIM MAXLEN 0 UNGROUPED",
    );
    for (key, queue) in [
        ("orders", "{orders}:dlq"),
        ("{eu}:orders", "{eu}:orders:dlq"),
    ] {
        failing(20).restore(&mut client, key);
        await_length(&mut client, queue, 4);
    }
    client.run("XGROUP CREATE {orders}:dlq g $");
    client.run("XADD plain * n 1");
    await_length(&mut client, "plain", 0);
    assert!(template_of(&mut client, "{orders}:dlq", "g").is_nil());
    assert_eq!(client.run("XLEN {eu}:orders:dlq"), 4);
}

#[test]
fn a_new_tenants_message_is_retried_and_then_dead_lettered() {
    let (_server, mut client) = start();
    let set = "STREAM.TEMPLATE SET tenants t:* * RETRY 50 DLQ :dlq MAXDELIVERIES 2";
    if !client.is_at_least(7, 0) {
        return assert_mentions(&client.fail(set), &["7.0"]);
    }
    client.run(set);
    let read = "XREADGROUP GROUP g a BLOCK 0 STREAMS t:1 >";
    client.pipeline(["XGROUP CREATE t:1 g 0 MKSTREAM", "XADD t:1 1 n 1"]);
    let first = client.run(read);
    assert_eq!(client.run(read), first);
    await_length(&mut client, "{t:1}:dlq", 1);
    assert_eq!(client.pending("t:1", "g"), 0);
    let record = client.run("STREAM.POLICY GET t:1 g");
    assert!(
        record["redelivered"] == 1 && record["dead-lettered"] == 1,
        "{record:?}"
    );
}

#[test]
fn a_backlog_is_skipped_unless_the_template_says_replay() {
    let (_server, mut client) = start();
    if !client.is_at_least(7, 0) {
        return;
    }
    failing(3).restore(&mut client, "t:1");
    let read = "XREADGROUP GROUP g a STREAMS t:1 >";
    for _ in 0..2 {
        client.run("STREAM.TEMPLATE SET tenants t:* * RETRY 60000");
        let_ticks_pass(&mut client);
        assert!(client.run(read).is_nil());
    }
    client.run("STREAM.TEMPLATE SET tenants t:* * RETRY 60000 BACKLOG REPLAY");
    let again = client.run("XREADGROUP GROUP g a COUNT 9 BLOCK 0 STREAMS t:1 >");
    assert_eq!(again[0][1].items().len(), 3);
}

#[test]
fn one_group_can_be_paused_and_its_mark_goes_with_it() {
    let (_server, mut client) = start();
    client.pipeline([
        TRIMMING,
        "XGROUP CREATE t:paused g 0 MKSTREAM",
        "STREAM.POLICY PAUSE t:paused g",
    ]);
    finish_three(&mut client, "t:paused");
    assert_is_trimmed(&mut client, "t:other");
    assert_eq!(client.run("XLEN t:paused"), 3);
    let record = client.run("STREAM.POLICY GET t:paused g");
    assert!(
        record["paused"] == 1 && record["template"] == "tenants",
        "{record:?}"
    );
    client.run("STREAM.POLICY RESUME t:paused g");
    await_length(&mut client, "t:paused", 0);

    client.pipeline(["STREAM.POLICY PAUSE t:paused g", "DEL t:paused"]);
    eventually("the mark has gone", || {
        client.state_keys("policy").is_empty()
    });
    assert_is_trimmed(&mut client, "t:paused");
}

#[test]
fn bounds_trim_a_stream_with_no_groups_also_when_only_time_passes() {
    let (_server, mut client) = start();
    entries(50).restore(&mut client, "log:old");
    entries(50).restore(&mut client, "t:unbounded");
    client.pipeline([
        TRIMMING,
        "STREAM.TEMPLATE SET logs log:* * TRIM MAXLEN 7 UNGROUPED",
        "STREAM.TEMPLATE SET brief b:* * TRIM MAXAGE 2000 UNGROUPED",
    ]);
    client.pipeline((0..20).map(|_| "XADD log:new * n 1"));
    client.run("XADD b:1 * n 1");
    call!(client, "XADD", "b:1", now_ms() + HOUR_MS, "n", 2);
    await_length(&mut client, "log:old", 7);
    await_length(&mut client, "log:new", 7);
    await_length(&mut client, "b:1", 1);
    assert_eq!(client.run("XLEN t:unbounded"), 50);
}

#[test]
fn a_quiet_groups_consumers_are_reaped_and_its_totals_outlast_the_quiet() {
    let (_server, mut client) = start();
    client.pipeline(["STREAM.TEMPLATE SET tenants t:* * TRIM REAP 12000"]);
    assert_is_trimmed(&mut client, "t:1");
    eventually("the consumer is gone", || {
        client.run("XINFO CONSUMERS t:1 g").items().is_empty()
    });
    let record = client.run("STREAM.POLICY GET t:1 g");
    assert!(
        record["trimmed"] == 3 && record["reaped"] == 1,
        "{record:?}"
    );
}

#[test]
fn what_is_kept_for_a_stream_goes_with_it() {
    const TENANTS: i64 = 1000;
    let server = Server::builder()
        .module_args("monitor-interval-ms 200 metrics-max-groups 10")
        .start();
    let mut client = server.client();
    client.run("STREAM.TEMPLATE SET tenants t:* * TRIM REAP 86400000");
    let fresh = client.stat("memory_bytes");
    let mut come_and_go = |round: &str, command: &str, argument: Option<&str>| {
        let keys = (0..TENANTS).map(|n| format!("t:{round}{n}"));
        keys.clone().for_each(|key| finish_three(&mut client, &key));
        await_length(&mut client, &format!("t:{round}{}", TENANTS - 1), 0);
        let with = client.stat("memory_bytes");
        client
            .pipeline(keys.map(|key| format!("{command} {key} {}", argument.unwrap_or_default())));
        eventually("its figures have gone", || client.stat("streams") == 0);
        with
    };
    let with = come_and_go("a", "DEL", None);
    come_and_go("b", "PEXPIRE", Some("1"));

    eventually("the memory is back", || {
        client.stat("memory_bytes") - fresh < (with - fresh) / 4
    });
    assert_eq!(client.run("DBSIZE"), 1);
}

#[test]
fn a_new_group_of_the_same_name_does_not_inherit_the_pause() {
    let (_server, mut client) = start();
    client.pipeline([TRIMMING, "XGROUP CREATE t:1 g $ MKSTREAM"]);
    for removal in [
        "DEL t:1",
        "XGROUP DESTROY t:1 g",
        "STREAM.SAFEDEL t:1",
        "RENAME t:1 away",
    ] {
        client.run("STREAM.POLICY PAUSE t:1 g");
        client.atomically([removal, "XGROUP CREATE t:1 g $ MKSTREAM"]);
        assert_is_trimmed(&mut client, "t:1");
    }
    client.run("STREAM.POLICY PAUSE t:1 g");
    client.atomically([
        "DEL t:1",
        "XGROUP CREATE t:1 g $ MKSTREAM",
        "STREAM.POLICY PAUSE t:1 g",
    ]);
    client.pipeline([
        "XGROUP CREATE t:1 other $",
        "XGROUP DESTROY t:1 other",
        "SWAPDB 0 1",
        "SELECT 1",
    ]);
    finish_three(&mut client, "t:1");
    assert_is_trimmed(&mut client, "t:2");
    assert_eq!(client.run("STREAM.POLICY GET t:1 g")["paused"], 1);
}

#[test]
fn what_is_due_under_one_template_stays_due_under_the_next() {
    let (_server, mut client) = start();
    if !client.is_at_least(7, 0) {
        return;
    }
    client.run("STREAM.TEMPLATE SET m t:* * RETRY 60000 BACKLOG REPLAY");
    for key in ["t:1", "u:1"] {
        failing(3).restore(&mut client, key);
    }
    let skips = |client: &mut Client, key| {
        !call!(client, "STREAM.POLICY", "GET", key, "g")["backlog-until-ms"].is_nil()
    };
    for change in ["m ?:* *", "m * *", "m * *", "a ?:1 g"] {
        client.run(format!("STREAM.TEMPLATE SET {change} RETRY 60000"));
        assert_eq!(
            [skips(&mut client, "t:1"), skips(&mut client, "u:1")],
            [false, true],
            "{change}"
        );
    }
    client.run("DEBUG RELOAD");
    assert!(!skips(&mut client, "t:1"));
    // A spell under no rule makes a new backlog.
    client.pipeline([
        "STREAM.TEMPLATE DEL a",
        "STREAM.TEMPLATE SET m u:* * RETRY 60000",
        "STREAM.TEMPLATE SET m * * RETRY 60000",
    ]);
    assert!(skips(&mut client, "t:1"));
}

#[test]
fn a_queue_is_told_from_a_work_stream_by_more_than_one_entry_or_a_likeness_of_names() {
    let (_server, mut client) = start();
    client.pipeline([
        "STREAM.TEMPLATE SET all * * TRIM MAXLEN 0 UNGROUPED",
        "STREAM.TEMPLATE SET z o * DLQ rders MAXDELIVERIES 1 IDLE 1",
    ]);
    assert_is_trimmed(&mut client, "orders");
    let letter = |key: &str| format!("XADD {key} * dlq:source work a 1 b 1 c 1 d 1 e 1 f 1 g 1");
    client.atomically([
        letter("work"),
        letter("work"),
        "XGROUP CREATE work g $".into(),
    ]);
    await_length(&mut client, "work", 0);
    client.atomically([
        "XADD mixed * n 1".into(),
        letter("mixed"),
        "XADD mixed * n 1".into(),
    ]);
    await_length(&mut client, "mixed", 2);
    assert_is_trimmed(&mut client, "later");
    assert_eq!(client.run("XLEN mixed"), 2);
}

#[test]
fn the_rules_of_many_groups_of_one_stream_share_their_listings() {
    const GROUPS: i64 = 1000;
    let server = Server::builder()
        .module_args("monitor-interval-ms 0")
        .start();
    let mut client = server.client();
    client.run("XADD t:1 1 n 1");
    client.pipeline((0..GROUPS).flat_map(|n| {
        [
            format!("XGROUP CREATE t:1 g{n} $"),
            format!("XGROUP CREATECONSUMER t:1 g{n} a"),
        ]
    }));
    client.pipeline([
        "XADD t:1 2 n 2",
        "CONFIG RESETSTAT",
        "STREAM.TEMPLATE SET tenants t:* * TRIM REAP 1",
    ]);
    await_length(&mut client, "t:1", 1);
    eventually("every group has had its turns", || {
        let all = client.run("STREAM.POLICY LIST");
        all.items()
            .iter()
            .all(|record| record["reaped"] == 1 && record["trim-blocked-by"] == "g0")
    });
    let stats = client.info("commandstats");
    let listings = stats.part("cmdstat_xinfo|groups", "calls").unwrap_or(0);
    assert!(listings < GROUPS / 2, "{listings}");
}
