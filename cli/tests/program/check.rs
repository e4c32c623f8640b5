//! `check`. Each fix is pasted, and must make its point pass.

use std::collections::BTreeSet;

use serde_json::Value;
use testkit::{Cluster, Sentinels, Server, ServerBuilder, call, eventually};

use testkit::redis_cli::paste;

use crate::support::{HOSTILE, fill, on, program};

fn ready() -> ServerBuilder {
    let example = include_str!("../../../redis.conf.example");
    let settings = example
        .lines()
        .filter(|line| line.contains("lazy") && !line.starts_with('#'));
    settings.fold(
        Server::builder().config("appendonly yes"),
        ServerBuilder::config,
    )
}

fn faults(rows: &Value) -> Vec<&Value> {
    rows.as_array()
        .expect("rows")
        .iter()
        .filter(|row| row["ok"] == false)
        .collect()
}

/// Pastes the fixes of each node into one session, and answers the checks that had failed.
fn mend(servers: &[&Server]) -> Vec<String> {
    let rows = on(servers[0], "check --json").exits(1).json();
    let faults = faults(&rows);
    for server in servers {
        let own = faults
            .iter()
            .filter(|row| row["node"] == format!("127.0.0.1:{}", server.port()));
        let fixes = Vec::from_iter(own.map(|row| row["fix"].as_str().expect("a fix")));
        paste(server, &format!("PING\n{}", fixes.join("\n")));
    }
    let failed = BTreeSet::from_iter(
        faults
            .iter()
            .filter_map(|row| row["check"].as_str().map(String::from)),
    );
    Vec::from_iter(failed)
}

#[track_caller]
fn assert_ready(server: &Server) {
    on(server, "check").exits(0).says(&["\nReady.\n"]);
}

#[test]
fn the_example_configuration_with_an_aof_is_ready() {
    assert_ready(&ready().start());
}

#[test]
fn the_servers_settings() {
    let server = Server::builder()
        .config("maxmemory 1gb")
        .config("maxmemory-policy allkeys-lfu")
        .config("lazyfree-lazy-expire no")
        .start();
    let mut client = server.client();
    client.run("SELECT 2");
    fill(&mut client, HOSTILE, 1);
    call!(client, "EXPIRE", HOSTILE, 9999);
    assert_eq!(
        mend(&[&server]),
        ["eviction", "lazyfree", "persistence", "rules"]
    );
    assert_eq!(mend(&[&server]), ["expiring-streams"]);
    assert_ready(&server);
}

#[test]
fn a_cap_and_a_short_schedule_have_one_fix_that_keeps_the_other_rules() {
    let server = ready().start();
    let mut client = server.client();
    for key in ["own", "t:1", "t:2", "t:3", "bare"] {
        fill(&mut client, key, 1);
    }
    if !client.is_at_least(7, 0) {
        assert_eq!(mend(&[&server]), ["rules"]);
        return assert_ready(&server);
    }
    client.pipeline([
        "STREAM.POLICY SET own g RETRY 30000 DLQ dead MAXDELIVERIES 3 REAP 777000",
        "STREAM.TEMPLATE SET t t:* * RETRY 30000 BACKLOG REPLAY DLQ :dlq MAXDELIVERIES 3 MAXBACKLOG 900",
    ]);
    eventually("the caps are known", || {
        client.pipeline([
            "XADD own MAXLEN ~ 500 * n 1",
            "XADD t:1 MAXLEN 800 * n 1",
            "XADD t:2 MAXLEN 700 * n 1",
            "XADD bare MINID 1 * n 1",
        ]);
        client
            .run("STREAM.AUDIT")
            .items()
            .iter()
            .all(|row| row["capped"] == 1 || row["key"] == "t:3")
    });
    assert_eq!(mend(&[&server]), ["backlog", "breaker", "rules"]);
    assert_ready(&server);
    let (own, template) = (
        client.run("STREAM.POLICY GET own g"),
        &client.run("STREAM.TEMPLATE LIST")[0],
    );
    assert_eq!(
        ["max-backlog", "breaker-failures", "reap-ms"].map(|field| own[field].int()),
        [500, 5, 777_000]
    );
    assert_eq!(
        ["t:1", "t:2", "t:3"]
            .map(|key| call!(client, "STREAM.POLICY", "GET", key, "g")["max-backlog"].int()),
        [800, 700, 900]
    );
    assert!(
        template["max-backlog"] == 900 && template["backlog-until-ms"].is_nil(),
        "{template:?}"
    );
}

#[test]
fn users_that_get_past_the_module() {
    let server = ready().start();
    let mut client = server.client();
    client.pipeline([
        "ACL SETUSER app on >p ~q:* +xreadgroup +xack +del",
        "ACL SETUSER retired off ~* +del",
    ]);
    if client.is_at_least(7, 0) {
        call!(
            client,
            "ACL",
            "SETUSER",
            "mixed",
            "on",
            ">p",
            "~a",
            "+get",
            "(+xadd ~q:*)"
        );
    }
    let rows = on(&server, "check --json").exits(1).json();
    assert!(
        faults(&rows)
            .iter()
            .all(|row| !row.to_string().contains("retired"))
    );
    if !client.is_at_least(7, 0) {
        return assert!(faults(&rows)[0]["fix"].to_string().contains("Upgrade"));
    }
    assert_eq!(mend(&[&server]), ["users"]);
    assert_ready(&server);
}

/// The check must fail on exactly the releases that lose the transaction.
#[test]
fn a_default_user_that_is_off_and_drops_transactions_from_the_aof() {
    let setup = ready()
        .config("user default off")
        .config("user admin on >p ~* &* +@all");
    let mut server = setup.start();
    let login = |server: &Server| {
        let mut client = server.client();
        client.run("AUTH admin p");
        client
    };
    login(&server).pipeline([
        "MULTI",
        "XADD s 1 n 1",
        "XADD s 2 n 2",
        "EXEC",
        "CONFIG SET appendfsync always",
        "SET after 1",
    ]);
    server.restart();
    let mut client = login(&server);
    eventually("it has loaded", || client.ask("EXISTS after") == 1);
    let check = |code| {
        on(&server, "--user admin -a p check --json")
            .exits(code)
            .json()
    };
    let rows = check((client.run("XLEN s") == 0).into());
    for row in faults(&rows) {
        assert_eq!(row["check"], "default-user");
        client.run(row["fix"].as_str().expect("a fix"));
    }
    check(0);
}

#[test]
fn a_replica_without_the_module_and_one_that_is_down() {
    let primary = ready().start();
    let mut replica = primary.replica_from(ready().without_module());
    let sentinel = Sentinels::watch(&primary, 60_000);
    let check = |code| {
        program(&format!(
            "-t 60 -p {} check --json",
            sentinel.nodes[0].port()
        ))
        .exits(code)
        .json()
    };
    let node = format!("127.0.0.1:{}", replica.port());
    let rows = check(1);
    assert!(
        matches!(faults(&rows)[..], [row] if row["check"] == "module" && row["node"] == node),
        "{rows}"
    );
    replica.kill();
    let rows = check(2);
    assert!(
        matches!(faults(&rows)[..], [row] if row["check"] == "reachable" && row["node"] == node),
        "{rows}"
    );
}

#[test]
fn templates_that_differ_between_shards() {
    let cluster = Cluster::start(ready(), 0);
    for (node, limit) in cluster.nodes.iter().zip([5, 9, 9]) {
        node.client()
            .run(format!("STREAM.TEMPLATE SET t t:* * ALERT {limit}"));
    }
    cluster.nodes[1]
        .client()
        .run("STREAM.TEMPLATE SET u u:* * TRIM");
    cluster.nodes[2]
        .client()
        .run("STREAM.TEMPLATE PAUSE t:eu:*");
    fill(&mut cluster.client_for("a}b"), "a}b", 0);
    on(&cluster.nodes[0], "policy export")
        .exits(2)
        .says(&["template t differs"]);
    assert_eq!(
        mend(&Vec::from_iter(&cluster.nodes)),
        ["rules", "templates"]
    );
    assert_eq!(
        cluster.nodes[0].client().run("STREAM.TEMPLATE PAUSES")[0]["key-pattern"],
        "t:eu:*"
    );
    assert_ready(&cluster.nodes[0]);
    assert_eq!(
        cluster.nodes[0].client().run("STREAM.TEMPLATE LIST")[0]["alert"],
        9
    );
}

#[test]
fn a_fix_lands_in_its_own_database_whatever_was_pasted_before() {
    let server = ready().start();
    let mut client = server.client();
    client.run("SELECT 3");
    fill(&mut client, "bare", 0);
    client.run("SELECT 0");
    let has_schedule = client
        .ask("STREAM.TEMPLATE SET all * * RETRY 30000 DLQ :dlq MAXDELIVERIES 5")
        .error()
        .is_none();
    assert_eq!(mend(&[&server]).len(), 1 + usize::from(has_schedule));
    assert_ready(&server);
    assert_eq!(
        client.pipeline(["SELECT 3", "STREAM.TEMPLATE LIST"])[1]
            .items()
            .len(),
        0
    );
}

#[test]
fn where_a_command_would_do_harm_the_fix_is_a_sentence() {
    let has_rules = Server::start().client().is_at_least(7, 0);
    let template = if has_rules {
        "template c c:* * RETRY 9 DLQ :dlq MAXDELIVERIES 5"
    } else {
        ""
    };
    let server = ready()
        .module_args(&format!("guard warn {template}"))
        .start();
    let mut client = server.client();
    fill(&mut client, "held", 0);
    client.pipeline(["STREAM.POLICY SET held g ALERT 5", "DEL held"]);
    eventually("it is held up", || {
        !client.run("STREAM.POLICY GET held g")["held-up"].is_nil()
    });
    on(&server, "check")
        .exits(1)
        .says(&["is held up", "because guard is warn"]);
    if !has_rules {
        return;
    }
    fill(&mut client, "stuck", 150);
    client.run("ACL SETUSER default -xtrim");
    eventually("the cap is known", || {
        client.run("XADD stuck MAXLEN 100 * n 1");
        on(&server, "check")
            .exits(1)
            .out
            .contains("First settle its 150 pending")
    });
    let ended = on(&server, "check").exits(1);
    ended.says(&["restart: template c \"c:*\""]);
    let is_harmful = |line: &str| {
        line.starts_with("STREAM.TEMPLATE")
            || line.contains("MAXBACKLOG 100")
            || line.starts_with("ACL SETUSER default off")
    };
    assert!(
        !ended.out.lines().map(str::trim).any(is_harmful),
        "{ended:?}"
    );
}
