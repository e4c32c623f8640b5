//! `policy`, `pause`, `resume` and `apply --check`.

use std::fs;

use testkit::{Cluster, Server, call, cmd, eventually};

use crate::support::{fill, on, writes};

#[test]
fn an_export_gives_another_server_the_same_rules() {
    let (server, other) = (Server::start(), Server::start());
    let mut client = server.client();
    let odd = "a \"b\\\n\u{202e}\u{e0001}注";
    for server in [&server, &other] {
        fill(&mut server.client(), odd, 0);
    }
    let served = match client.is_at_least(7, 0) {
        true => {
            "RETRY 90061001 BACKOFF 1500 60000 MAXPENDING 9 THROTTLE 5 1000 BREAKER 3 700 DISCONNECT 20 MAXBACKLOG 99 RECREATE ORDERBY k HOLD 50"
        }
        false => "",
    };
    let rules = format!(
        "{served} DLQ :q MAXDELIVERIES 4 IDLE 3 ORPHANS RATE 7 REAP 86400000 TRIM MAXLEN 8 MAXAGE 9000 ALERT 6"
    );
    let words = Vec::from_iter(rules.split_whitespace());
    call!(client, "STREAM.POLICY", "SET", odd, "g", words);
    call!(
        client,
        "STREAM.TEMPLATE",
        "SET",
        "t",
        "t:*",
        "g?",
        words,
        "UNGROUPED"
    );
    let file = server.dir().join("rules.toml");
    let exported = on(&server, "policy export").exits(0).out;
    fs::write(&file, &exported).expect("the file is written");
    let apply = |server, option| on(server, &format!("apply {} {option}", file.display()));

    apply(&server, "--check").exits(0);
    let before = writes(&other);
    apply(&other, "--check")
        .exits(1)
        .says(&["+ template t", "2 changes not applied"]);
    assert_eq!(writes(&other), before);
    apply(&other, "--yes").exits(0);
    apply(&other, "--check").exits(0);
    assert_eq!(on(&other, "policy export").exits(0).out, exported);
    let record = |server: &Server| call!(server.client(), "STREAM.POLICY", "GET", odd, "g");
    assert_eq!(record(&other), record(&server));

    other.client().run("STREAM.TEMPLATE SET extra x * TRIM");
    apply(&other, "--check").exits(0).says(&["template extra"]);
    apply(&other, "--check --prune")
        .exits(1)
        .says(&["- template extra"]);
    call!(
        client,
        "STREAM.TEMPLATE",
        "SET",
        &b"\xff"[..],
        "x",
        "*",
        "TRIM"
    );
    assert_eq!(
        on(&server, "policy export")
            .exits(2)
            .says(&["not UTF-8"])
            .out,
        ""
    );
}

#[test]
fn list_and_show_say_what_applies_and_what_is_paused() {
    let server = Server::start();
    let mut client = server.client();
    on(&server, "policy list").exits(0).says(&["No policy"]);
    for key in ["own", "t:1", "bare"] {
        fill(&mut client, key, 0);
    }
    client.pipeline([
        "STREAM.POLICY SET own g REAP 60000",
        "STREAM.TEMPLATE SET t t:* * ALERT 7",
        "STREAM.TEMPLATE PAUSE t:*",
    ]);
    on(&server, "policy list").exits(0).says(&[
        "reap 1m",
        "alert 7",
        "those of template t",
        "paused",
        "active",
    ]);
    let listed = on(&server, "policy list --match t:* --json")
        .exits(0)
        .json();
    assert!(
        listed["policies"]
            .as_array()
            .is_some_and(|all| all.len() == 1 && all[0]["paused-by"] == "t:*"),
        "{listed}"
    );
    on(&server, "policy show own g")
        .exits(0)
        .says(&["reap-ms", "60000"]);
    on(&server, "policy show bare g")
        .exits(1)
        .says(&["has no policy"]);
    on(&server, "pause bare g")
        .exits(1)
        .says(&["has no policy"]);
    on(&server, "resume t:1 g")
        .exits(2)
        .says(&["safestream resume --match"]);
    on(&server, "pause --match later*")
        .exits(0)
        .says(&["0 groups", "covers later are paused too"]);
    on(&server, "resume --match later*").exits(0);
    on(&server, "resume --match typo*")
        .exits(1)
        .says(&["0 groups"]);
    on(&server, "pause").exits(2);
}

#[test]
fn a_thousand_groups_of_a_cluster_are_paused_with_those_that_come_later() {
    let cluster = Cluster::start(Server::builder(), 0);
    let can_hold_readers = cluster.nodes[0].client().is_at_least(7, 0);
    for node in &cluster.nodes {
        node.client().run("STREAM.TEMPLATE SET t * g ALERT 9");
    }
    for tag in ["a", "b", "c"] {
        let (mut client, key) = (cluster.client_for(tag), |n| format!("eu:{{{tag}}}:{n}"));
        client.pipeline((0..334).map(|n| cmd!("XGROUP", "CREATE", key(n), "g", 0, "MKSTREAM")));
        client.pipeline((0..100).map(|n| cmd!("STREAM.POLICY", "SET", key(n), "g", "ALERT", 5)));
    }
    let mut client = cluster.client_for("a");
    fill(&mut client, "us:{a}", 0);
    let run = |line: &str| on(&cluster.nodes[0], line);
    let paused = || {
        let listed = run("policy list --json").exits(0).json();
        listed["policies"]
            .as_array()
            .expect("records")
            .iter()
            .filter(|policy| policy["paused"] == 1)
            .count()
    };
    let option = if can_hold_readers { "--delivery" } else { "" };
    run(&format!("pause --match eu:* {option}"))
        .exits(0)
        .says(&["Paused: 1,002 groups"]);
    run("pause --match eu:*").exits(0);
    fill(&mut client, "eu:{a}:later", 0);
    assert_eq!(paused(), 1003);
    let read = "XREADGROUP GROUP g c STREAMS eu:{a}:later >";
    assert_eq!(client.run(read).is_nil(), can_hold_readers);

    run("resume --match eu:{a}:1*").exits(1).says(&["eu:*"]);
    run("resume --match *")
        .exits(0)
        .says(&["Running: 1,004 groups"]);
    assert_eq!(paused(), 0);
    assert_eq!(client.run(read).is_nil(), !can_hold_readers);
}

#[test]
fn a_pause_names_the_groups_that_it_cannot_hold_and_warns_of_a_cap() {
    let server = Server::start();
    let mut client = server.client();
    fill(&mut client, "s", 0);
    client.pipeline(["STREAM.POLICY SET s g ALERT 5", "XGROUP CREATE s bare 0"]);
    eventually("the cap is known", || {
        client.run("XADD s MAXLEN 10 * n 1");
        client.run("STREAM.AUDIT")[0]["capped"] == 1
    });
    on(&server, "pause s g").exits(0).says(&["producers cap"]);
    on(&server, "pause --match *")
        .exits(1)
        .says(&["s bare: it has no policy", "Paused: 1 group."]);
}
