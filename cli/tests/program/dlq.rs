//! `dlq`.

use std::io::{BufRead, BufReader, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use testkit::{Client, Server, call};

use crate::support::{HOSTILE, bury, fill, on, pending, writes};

/// The queue `q` of `s`: timeouts and, every third, a parse error.
fn with_letters(count: u64) -> (Server, Client, Vec<String>) {
    let server = Server::start();
    let mut client = server.client();
    fill(&mut client, "s", count + 1);
    let reason = |n| {
        if n % 3 == 2 {
            "parse: bad\n  at line 1"
        } else {
            "timeout"
        }
    };
    let ids = (0..count)
        .map(|n| bury(&mut client, "s", "q", reason(n)))
        .collect();
    (server, client, ids)
}

fn bytes(value: &Value) -> Vec<u8> {
    match value.as_str() {
        Some(text) => text.into(),
        None => BASE64_STANDARD
            .decode(value["base64"].as_str().expect("base64"))
            .expect("valid base64"),
    }
}

#[test]
fn letters_are_listed_shown_and_summarised() {
    let (server, _, ids) = with_letters(450);
    let listed = |options: &str| -> Vec<String> {
        let letters = on(&server, &format!("dlq list q --json {options}"))
            .exits(0)
            .json();
        letters
            .as_array()
            .expect("an array")
            .iter()
            .map(|letter| letter["id"].as_str().expect("an ID").into())
            .collect()
    };
    assert_eq!(listed("--count 2"), [&*ids[449], &ids[448]]);
    assert_eq!(listed("--count 999 --oldest --since 1h"), ids);
    assert_eq!(listed("--count 999 --like parse*").len(), 150);
    assert_eq!(
        listed(&format!("--since {} --until {}", ids[3], ids[4])),
        [&*ids[4], &ids[3]]
    );
    assert_eq!(
        listed("--until 2001-01-01T00:00:00Z").len() + listed("--group other").len(),
        0
    );
    on(&server, "dlq list q")
        .exits(0)
        .says(&["parse: bad", "n=449", "There are more"]);
    on(&server, "dlq list q --since 30").exits(2).says(&["2h"]);
    on(&server, &format!("dlq show q {}", ids[2]))
        .exits(0)
        .says(&["at line 1", "n = 2", "worker"]);
    on(&server, "dlq show q 1-1")
        .exits(1)
        .says(&["no dead letter 1-1"]);
    on(&server, "dlq stats q")
        .exits(0)
        .says(&["450 entries", "150  parse"]);
    let stats = on(&server, "dlq stats q --json").exits(0).json();
    assert_eq!(
        stats["by-category"],
        json!([{"name": "timeout", "count": 300}, {"name": "parse", "count": 150}])
    );
    assert_eq!(
        on(&server, "dlq export q").exits(0).out.lines().count(),
        450
    );
}

#[test]
fn an_export_keeps_every_byte_and_no_view_lets_one_steer_the_terminal() {
    let server = Server::start();
    let mut client = server.client();
    let every_byte: Vec<u8> = (0..=255).collect();
    let valid = &HOSTILE[..HOSTILE.len() - 1];
    let fields: [&[u8]; 8] = [
        b"dlq:reason",
        valid,
        b"",
        &every_byte,
        HOSTILE,
        "注文 😀\u{e0001}".as_bytes(),
        b"",
        b"",
    ];
    call!(client, "XGROUP", "CREATE", HOSTILE, "g", 0, "MKSTREAM");
    call!(client, "XADD", HOSTILE, "*", fields.to_vec());
    call!(
        client,
        "XREADGROUP",
        "GROUP",
        "g",
        HOSTILE,
        "STREAMS",
        HOSTILE,
        ">"
    );
    let id = bury(&mut client, HOSTILE, "q", HOSTILE);
    for command in [
        "list q",
        "stats q",
        "stats q --json",
        &format!("show q {id}"),
    ] {
        on(&server, &format!("dlq {command}")).exits(0);
    }
    let letter = on(&server, "dlq export q").exits(0).json();
    for field in ["source", "consumer", "reason"] {
        assert_eq!(bytes(&letter[field]), HOSTILE);
    }
    let pairs = letter["fields"].as_array().expect("pairs");
    assert_eq!(
        pairs
            .iter()
            .flat_map(|pair| [bytes(&pair[0]), bytes(&pair[1])])
            .collect::<Vec<_>>(),
        fields
    );
}

#[test]
fn redrive_and_discard_take_the_chosen_records_after_a_yes() {
    let (server, mut client, ids) = with_letters(9);
    let before = writes(&server);
    on(&server, "dlq redrive q s g --reason timeout --rate 1")
        .exits(1)
        .says(&["send 6 dead letters to group g"]);
    on(&server, "dlq discard q --like parse* --dry-run")
        .exits(0)
        .says(&["remove 3 dead letters"]);
    on(&server, "dlq discard q --yes").exits(2).says(&["--all"]);
    on(&server, "dlq discard typo --all")
        .exits(1)
        .says(&["no queue typo"]);
    on(&server, "dlq export typo").exits(1);
    on(&server, "dlq redrive q s typo --all").exits(1);
    on(&server, "dlq discard q --all --since 1m --until 1h")
        .exits(2)
        .says(&["--since is later"]);
    assert_eq!(writes(&server), before);

    on(
        &server,
        &format!("dlq redrive q s g --id {},{} --to worker", ids[0], ids[1]),
    )
    .answering("yes\n")
    .exits(0);
    assert_eq!(pending(&mut client, "s", "g"), 3);
    on(
        &server,
        "dlq redrive q s g --reason timeout --count 3 --yes",
    )
    .exits(0);
    assert_eq!(client.run("XLEN s"), 11 + 3);
    on(&server, "dlq discard q --like parse* --yes").exits(0);
    assert_eq!(client.run("XLEN q"), 1);
}

#[test]
fn a_yes_does_not_cover_letters_that_came_after_the_question() {
    for shown in [0, 4] {
        let (server, mut client, _) = with_letters(shown);
        client.run("XGROUP CREATE q pager $ MKSTREAM");
        let mut child = on(&server, "dlq discard q --all").spawn();
        let mut messages = BufReader::new(child.stderr.take().expect("a pipe")).lines();
        let preview = messages.next().expect("a line").expect("text");
        assert!(
            preview.contains(&format!("remove {shown} dead letters")),
            "{preview}"
        );
        let late = bury(&mut client, "s", "q", "late");
        writeln!(child.stdin.take().expect("a pipe"), "y").expect("the answer is sent");
        assert!(child.wait().expect("it ends").success());
        assert_eq!(client.run("XLEN q"), 1);
        assert_eq!(client.run("XRANGE q - +")[0][0].text(), late);
    }
}

#[test]
fn the_preview_counts_the_letters_that_would_wait_for_another_group() {
    let (server, mut client, _) = with_letters(5);
    client.run("XGROUP CREATE s behind 0");
    on(&server, "dlq redrive q s g --all --only --dry-run")
        .exits(0)
        .says(&["send 5 dead letters", "waits for"]);
}
