//! The commands' answers and refusals.

use std::collections::BTreeSet;

use super::*;
use crate::support::checks::everything;
use crate::support::queue::{consumed, entries, failing};

#[test]
fn set_answers_the_template_before_and_list_is_in_order_of_precedence() {
    let (_server, mut client) = start();
    assert!(
        client
            .run("STREAM.TEMPLATE SET b t:* g DLQ :dlq MAXDELIVERIES 3 IDLE 5 TRIM MAXLEN 9")
            .is_nil()
    );
    client.run("STREAM.TEMPLATE SET a * * ALERT 1");
    let before = client.run("STREAM.TEMPLATE SET b u:* * REAP 5");
    let fields = [
        "key-pattern",
        "group-pattern",
        "dlq",
        "trim-max-length",
        "reap-ms",
        "stored",
    ];
    assert_eq!(
        format!("{:?}", fields.map(|name| &before[name])),
        r#"["t:*", "g", ":dlq", 9, nil, 1]"#
    );
    assert_eq!(client.run("STREAM.TEMPLATE DEL a DRYRUN"), 1);
    assert_eq!(names(&mut client), ["a", "b"]);
    assert_eq!(client.stat("templates"), 2);
    client.run("SELECT 1");
    assert_eq!(names(&mut client), [""; 0]);
    assert_eq!(client.run("STREAM.TEMPLATE DEL a"), 0);
    client.run("SELECT 0");
    assert_eq!(client.run("STREAM.TEMPLATE DEL a"), 1);
    assert_eq!(names(&mut client), ["b"]);
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let (_server, mut client) = start();
    let long = "x".repeat(257);
    for (command, cause) in [
        ("STREAM.TEMPLATE SET a * * DRYRUN".into(), "at least one"),
        ("STREAM.TEMPLATE SET a t:[a * TRIM".into(), "[class]"),
        ("STREAM.TEMPLATE SET a * * MAXLEN 5".into(), "TRIM"),
        ("STREAM.TEMPLATE SET a * * TRIM MAXAGE -1".into(), "MAXAGE"),
        (
            "STREAM.TEMPLATE SET a * * DLQ :dlq MAXDELIVERIES 3".into(),
            "IDLE",
        ),
        (format!("STREAM.TEMPLATE SET a {long} * TRIM"), "256"),
        ("STREAM.POLICY LIST CURSOR x COUNT 5".into(), "CURSOR"),
        ("STREAM.AUDIT BY size".into(), "memory"),
    ] {
        assert_mentions(
            &client.fail(String::as_str(&command)).to_lowercase(),
            &[&cause.to_lowercase()],
        );
    }
    assert_eq!(client.run("DBSIZE"), 0);
    client.pipeline((0..128).map(|n| format!("STREAM.TEMPLATE SET n{n} k{n}:* * TRIM")));
    assert_mentions(&client.fail(TRIMMING), &["128", "limit"]);
    client.run("STREAM.TEMPLATE SET n5 k5:* * ALERT 1");
}

#[test]
fn a_dry_run_tells_what_the_template_then_does() {
    let (_server, mut client) = start();
    failing(20).restore(&mut client, "t:failing");
    consumed(30).restore(&mut client, "t:consumed");
    consumed(30).restore(&mut client, "t:own");
    consumed(30).restore(&mut client, "other");
    entries(9).restore(&mut client, "t:plain");
    client.run("STREAM.POLICY SET t:own g ALERT 5");
    let set = "STREAM.TEMPLATE SET tenants t:* * DLQ :dlq MAXDELIVERIES 5 IDLE 60000 TRIM MAXLEN 4 UNGROUPED";
    let before = everything(&mut client);
    let plan = client.run(format!("{set} DRYRUN"));
    assert!(everything(&mut client) == before && names(&mut client).is_empty());
    let fields = [
        "groups",
        "streams-without-groups",
        "own-policies",
        "pending",
        "would-dead-letter",
        "would-trim",
    ];
    assert_eq!(
        fields.map(|name| plan[name].int()),
        [2, 1, 1, 20, 4, 35],
        "{plan:?}"
    );

    client.run(set);
    for (key, length) in [
        ("{t:failing}:dlq", 4),
        ("t:consumed", 10),
        ("t:plain", 4),
        ("t:own", 40),
    ] {
        await_length(&mut client, key, length);
    }
}

#[test]
fn the_pages_of_the_list_hold_every_policy_and_covered_group() {
    let (_server, mut client) = start();
    client.pipeline((0..300).map(|n| format!("XGROUP CREATE t:{} g{n} 0 MKSTREAM", n % 100)));
    client.pipeline((0..2000).map(|n| format!("SET text:{n} 1")));
    client.pipeline([
        "XGROUP CREATE own g 0 MKSTREAM",
        "XGROUP CREATE bare g 0 MKSTREAM",
        "STREAM.POLICY SET own g ALERT 1",
        "STREAM.POLICY SET t:0 g0 ALERT 1",
        TRIMMING,
    ]);
    let name = |record: &Reply| (record["key"].text(), record["group"].text());
    for (pattern, expected) in [("*", 301), ("t:1?", 30), ("own", 1), ("none", 0)] {
        let whole = client.run(format!("STREAM.POLICY LIST MATCH {pattern}"));
        assert_eq!(whole.items().len(), expected);
        let (mut cursor, mut paged) = ("0".to_owned(), BTreeSet::new());
        loop {
            let page = client.run(format!(
                "STREAM.POLICY LIST MATCH {pattern} CURSOR {cursor} COUNT 7"
            ));
            assert!(page[1].items().len() <= 7);
            paged.extend(page[1].items().iter().map(name));
            cursor = page[0].text();
            if cursor == "0" {
                break;
            }
        }
        assert_eq!(paged, whole.items().iter().map(name).collect());
    }
}
