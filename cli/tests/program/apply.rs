//! `apply`.

use std::fs;

use serde_json::json;
use testkit::{Cluster, Sentinels, Server, call, eventually};

use crate::support::{Program, fill, on, writes};

const SAMPLE: &str = include_str!("../../../examples/policies.toml");
/// These rules work on Redis 6.2 too.
const PLAIN: &str = r#"
[[template]]
name = "all"
keys = "*"
dlq = ":dlq"
max-deliveries = 5
idle = "1h"

[[policy]]
key = "a"
group = "g"
reap = "7d"
alert = 10

[[policy]]
key = "b"
group = "g"
max-age = "90 days"
"#;

fn apply(server: &Server, text: &str, options: &str) -> Program {
    let file = server.dir().join("rules.toml");
    fs::write(&file, text).expect("the file is written");
    on(server, &format!("apply {} {options}", file.display()))
}

fn with_streams() -> Server {
    let server = Server::start();
    ["a", "b"]
        .iter()
        .for_each(|key| fill(&mut server.client(), *key, 1));
    server
}

#[test]
fn the_sample_sets_what_it_says_however_it_was_saved_and_then_has_no_more_to_do() {
    let server = Server::start();
    let mut client = server.client();
    client.pipeline([
        "XGROUP CREATE orders billing 0 MKSTREAM",
        "XGROUP CREATE tenant:1 mail 0 MKSTREAM",
    ]);
    if !client.is_at_least(7, 0) {
        apply(&server, SAMPLE, "--yes")
            .exits(2)
            .says(&["line 4", "7.0", "Nothing was changed"]);
        return;
    }
    apply(&server, SAMPLE, "--yes")
        .exits(0)
        .says(&["groups covered: 1", "Applied 2 changes"]);
    let mut rules = |key: &str, group: &str| {
        let policy = call!(client, "STREAM.POLICY", "GET", key, group);
        let fields = [
            "retry-ms",
            "backoff-max-ms",
            "max-pending",
            "dlq",
            "max-deliveries",
            "reap-ms",
            "trim",
            "trim-max-age-ms",
            "alert",
        ];
        format!("{:?}", fields.map(|field| &policy[field]))
    };
    assert_eq!(
        rules("orders", "billing"),
        r#"[90000, nil, 10000, "{orders}:dlq", 3, nil, 1, nil, 5000]"#
    );
    assert_eq!(
        rules("tenant:1", "mail"),
        r#"[30000, 300000, nil, "{tenant:1}:dlq", 5, 86400000, 1, 604800000, nil]"#
    );
    for saved in [
        SAMPLE.to_owned(),
        format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n")),
        SAMPLE.replace("1m 30s", "90 seconds"),
    ] {
        assert_eq!(
            apply(&server, &saved, "--json").exits(0).json(),
            json!({"applied": false, "changes": []})
        );
    }
    let replaying = SAMPLE.replace("groups = ", "backlog = \"replay\"\ngroups = ");
    apply(&server, &replaying, "--yes")
        .exits(0)
        .says(&["backlog = skip -> replay"]);
    apply(&server, &replaying, "")
        .exits(0)
        .says(&["has what the file says"]);
}

#[test]
fn a_throttle_is_set_compared_and_refused_by_its_line() {
    let server = with_streams();
    let file = |rule: &str| format!("[[policy]]\nkey = \"a\"\ngroup = \"g\"\n{rule}\n");
    let good = file("throttle = 50\nthrottle-per = \"1m\"");
    if !server.client().is_at_least(7, 0) {
        apply(&server, &good, "--yes").exits(2).says(&["7.0"]);
        return;
    }
    apply(&server, &good, "--yes").exits(0);
    apply(&server, &good, "")
        .exits(0)
        .says(&["has what the file says"]);
    for (rule, complaint) in [
        ("throttle = 5", ["line 4", "needs `throttle-per`"]),
        ("throttle-per = \"1s\"", ["line 4", "needs `throttle`"]),
        (
            "throttle = 0\nthrottle-per = \"1s\"",
            ["line 4", "THROTTLE n"],
        ),
        (
            "throttle = 5\nthrottle-per = \"31d\"",
            ["line 5", "THROTTLE per-ms"],
        ),
    ] {
        apply(&server, &file(rule), "--yes")
            .exits(2)
            .says(&complaint);
    }
    let policy = server.client().run("STREAM.POLICY GET a g");
    assert!(policy["throttle-count"] == 50 && policy["throttle-ms"] == 60_000);
}

#[test]
fn the_rules_for_outages_are_set_compared_and_refused_by_their_line() {
    let server = with_streams();
    let file = |rules: &str| format!("[[template]]\nname = \"t\"\nkeys = \"a\"\n{rules}\n");
    let good = file(
        "retry = \"30s\"\ndlq = \":dlq\"\nmax-deliveries = 2\nbreaker = 5\nbreaker-cooldown = \"3s\"\ndisconnect = \"0s\"\nmax-backlog = 70\nrecreate = true",
    );
    if !server.client().is_at_least(7, 0) {
        apply(&server, &good, "--yes").exits(2).says(&["7.0"]);
        return;
    }
    apply(&server, &good, "--yes")
        .exits(0)
        .says(&["+ breaker-cooldown = 3s", "gives up on a message after"]);
    apply(&server, &good, "")
        .exits(0)
        .says(&["has what the file says"]);
    for (rules, complaint) in [
        (
            "breaker = 5\nbreaker-cooldown = \"1s\"",
            ["line 4", "`breaker` needs `retry`"],
        ),
        (
            "retry = \"1s\"\nbreaker = 5",
            ["line 5", "needs `breaker-cooldown`"],
        ),
        (
            "retry = \"1s\"\nbreaker-cooldown = \"1s\"",
            ["line 5", "needs `breaker`"],
        ),
        (
            "retry = \"1s\"\nbreaker = 0\nbreaker-cooldown = \"1s\"",
            ["line 5", "BREAKER n"],
        ),
        (
            "retry = \"1s\"\nbreaker = 1\nbreaker-cooldown = \"0s\"",
            ["line 6", "BREAKER cooldown-ms"],
        ),
        (
            "disconnect = \"1s\"",
            ["line 4", "`disconnect` needs `retry`"],
        ),
        (
            "retry = \"1s\"\ndisconnect = \"99d\"",
            ["line 5", "DISCONNECT"],
        ),
        ("max-backlog = 0", ["line 4", "MAXBACKLOG"]),
        ("recreate = false", ["line 1", "has no rule"]),
    ] {
        apply(&server, &file(rules), "--yes")
            .exits(2)
            .says(&complaint);
    }
    let policy = server.client().run("STREAM.POLICY GET a g");
    let fields = [
        "breaker-failures",
        "breaker-cooldown-ms",
        "disconnect-ms",
        "max-backlog",
        "recreate",
    ];
    assert_eq!(fields.map(|name| policy[name].int()), [5, 3000, 0, 70, 1]);
}

#[test]
fn an_order_is_set_compared_and_refused_by_its_line() {
    let server = with_streams();
    let file = |rules: &str| format!("[[template]]\nname = \"t\"\nkeys = \"a\"\n{rules}\n");
    for (rules, complaint) in [
        ("order-by = \"k\"", "needs `retry`"),
        ("hold = 5", "needs `order-by`"),
    ] {
        apply(&server, &file(rules), "--yes")
            .exits(2)
            .says(&["line 4", complaint]);
    }
    if server.client().is_at_least(7, 0) {
        let good = file("retry = \"30s\"\norder-by = \"account\"");
        apply(&server, &good, "--yes")
            .exits(0)
            .says(&["+ order-by = account"]);
        apply(&server, &good, "")
            .exits(0)
            .says(&["has what the file says"]);
        assert_eq!(
            server.client().run("STREAM.POLICY GET a g")["order-by"],
            "account"
        );
    }
}

#[test]
fn a_template_of_the_servers_configuration_is_not_pruned() {
    let server = Server::builder()
        .module_args("template fixed x:* * TRIM")
        .start();
    let file = "[[template]]\nname = \"t\"\nkeys = \"a\"\ntrim = true\n";
    apply(&server, file, "--yes --prune").exits(0);
    apply(&server, file, "--prune")
        .exits(0)
        .says(&["has what the file says"]);
    assert_eq!(server.client().run("STREAM.TEMPLATE LIST").items().len(), 2);
}

#[test]
fn the_diff_comes_first_and_only_prune_removes() {
    let server = with_streams();
    let mut client = server.client();
    apply(&server, PLAIN, "")
        .answering("y\n")
        .exits(0)
        .says(&["+ policy a g", "+ max-age = 90d"]);
    client.pipeline(["STREAM.POLICY PAUSE a g", "STREAM.POLICY PAUSE b g"]);
    let changed = PLAIN
        .replace("7d", "36h")
        .replace("alert = 10", "trim = true")
        .replace("idle =", "rate = 100\nidle =");
    let changed = changed
        .split("[[policy]]\nkey = \"b\"")
        .next()
        .expect("a start");
    let before = writes(&server);
    let diff = [
        "~ reap = 7d -> 1d 12h",
        "- alert = 10",
        "+ trim = true",
        "+ rate = 100",
        "without --prune: policy b g",
    ];
    apply(&server, changed, "--dry-run").exits(0).says(&diff);
    apply(&server, changed, "--prune")
        .answering("n\n")
        .exits(1)
        .says(&["- policy b g"]);
    assert_eq!(writes(&server), before);

    let outcome = apply(&server, changed, "--prune --yes --json")
        .exits(0)
        .json();
    assert_eq!(
        [0, 1, 2].map(|step| &outcome["changes"][step]["action"]),
        ["change", "change", "remove"]
    );
    let own = client.run("STREAM.POLICY GET a g");
    assert!(own["reap-ms"] == 129_600_000 && own["paused"] == 1 && own["alert"].is_nil());
    let inherited = client.run("STREAM.POLICY GET b g");
    assert!(inherited["template"] == "all" && inherited["paused"] == 1);
}

#[test]
fn ungrouped_is_for_a_template_with_a_bound() {
    let server = with_streams();
    let template = "[[template]]\nname = 'logs'\nkeys = 'log:*'\nungrouped = true\n";
    apply(&server, &format!("{template}trim = true"), "--yes")
        .exits(2)
        .says(&["`ungrouped` is for"]);
    let bounded = format!("{template}max-length = 5");
    apply(&server, &bounded, "--yes")
        .exits(0)
        .says(&["+ ungrouped = true"]);
    assert_eq!(
        server.client().run("STREAM.TEMPLATE LIST")[0]["trim-ungrouped"],
        1
    );
    assert_eq!(
        apply(&server, &bounded, "--yes --json").exits(0).json()["changes"],
        json!([])
    );
}

#[test]
fn nothing_is_written_to_a_primary_that_sentinel_is_replacing() {
    let old = with_streams();
    let (chosen, slow) = (old.replica(), old.replica());
    [&chosen, &slow]
        .iter()
        .for_each(|replica| replica.catch_up_with(&old));
    // The failover lasts until this replica follows the new primary.
    slow.client().pipeline([
        "CONFIG SET replica-priority 0",
        "ACL SETUSER default -slaveof -replicaof",
    ]);
    let sentinels = Sentinels::watch(&old, 60_000);
    let sentinel = &sentinels.nodes[0];
    call!(
        sentinel.client(),
        "SENTINEL",
        "SET",
        Sentinels::NAME,
        "failover-timeout",
        600_000
    );
    eventually("a failover begins", || {
        sentinel
            .client()
            .ask(format!("SENTINEL FAILOVER {}", Sentinels::NAME))
            .error()
            .is_none()
    });
    eventually("a replica is promoted", || {
        sentinels.primary_port() != old.port()
    });
    apply(sentinel, PLAIN, "--yes").exits(2).says(&["failover"]);
    assert_eq!(old.client().run("KEYS safestream:*").texts(), [""; 0]);
}

#[test]
fn a_mistake_names_its_line_and_changes_nothing() {
    let server = with_streams();
    let before = writes(&server);
    for (right, wrong, line, cause) in [
        ("\"7d\"", "7", 12, "with a unit"),
        ("\"7d\"", "\"7\"", 12, "not a duration"),
        ("\"7d\"", "7d", 12, "7d"),
        ("reap", "raep", 12, "unknown field `raep`"),
        ("alert = 10", "alert = -1", 13, "-1"),
        ("alert = 10", "idle = \"1s\"", 13, "`idle` needs `dlq`"),
        ("alert = 10", "reap = \"1s\"", 13, "duplicate"),
        ("alert = 10", "\"\\u001b[2J\" = 1", 13, "unknown field"),
        ("max-deliveries = 5", "", 5, "`max-deliveries`"),
        ("keys", "key", 4, "`keys`"),
        ("name = \"all\"", "", 2, "needs a `name`"),
        ("[[template]]", "[[templates]]", 2, "templates"),
        ("max-age = \"90 days\"", "", 15, "no rule"),
        ("key = \"b\"", "key = \"a\"", 15, "on line 9 already"),
        ("key = \"b\"", "key = \"typo\"", 15, "NOGROUP"),
        (
            "max-deliveries = 5",
            "max-deliveries = 0",
            6,
            "MAXDELIVERIES",
        ),
        ("keys = \"*\"", "keys = \"[a\"", 4, "[class]"),
        ("\"all\"", "\"\"", 3, "empty"),
    ] {
        let place = format!("rules.toml, line {line}:");
        apply(&server, &PLAIN.replace(right, wrong), "--yes")
            .exits(2)
            .says(&[&place, cause, "Nothing was changed"]);
    }
    apply(&server, "# nothing\n", "--prune --yes")
        .exits(2)
        .says(&["has no [[template]]"]);
    fs::write(server.dir().join("latin.toml"), b"\n# gr\xf6\xdfe\n").expect("the file is written");
    on(
        &server,
        &format!("apply {}/latin.toml", server.dir().display()),
    )
    .exits(2)
    .says(&["line 2", "UTF-8"]);
    let many: String = (0..129)
        .map(|n| format!("[[template]]\nname = \"{n}\"\nkeys = \"*\"\nalert = 1\n"))
        .collect();
    apply(&server, &many, "--yes")
        .exits(2)
        .says(&["limit is 128"]);
    assert_eq!(writes(&server), before);
}

#[test]
fn in_a_cluster_every_primary_gets_the_templates_or_none_does() {
    let mut cluster = Cluster::start(Server::builder(), 0);
    ["a", "b"]
        .iter()
        .for_each(|key| fill(&mut cluster.client_for(*key), *key, 1));
    apply(&cluster.nodes[1], PLAIN, "--yes")
        .exits(0)
        .says(&["Applied 5 changes"]);
    let templates =
        |node: &Server| node.client().run("STREAM.TEMPLATE LIST")[0]["max-deliveries"].int();
    assert!(cluster.nodes.iter().all(|node| templates(node) == 5));
    assert_eq!(
        cluster.client_for("a").run("STREAM.POLICY GET a g")["alert"],
        10
    );

    cluster.nodes[2].kill();
    apply(&cluster.nodes[1], &PLAIN.replace("= 5", "= 6"), "--yes")
        .exits(2)
        .says(&["does not answer", "Nothing was changed"]);
    assert!(cluster.nodes[..2].iter().all(|node| templates(node) == 5));
}

#[test]
fn the_preview_counts_a_trim_and_warns_where_a_removal_hands_groups_to_a_template() {
    let server = with_streams();
    let mut client = server.client();
    client.pipeline([
        "XGROUP CREATE done g 0 MKSTREAM",
        "XADD done * f v",
        "XREADGROUP GROUP g c NOACK STREAMS done >",
        "STREAM.POLICY SET done g ALERT 5",
    ]);
    let own = "[[policy]]\nkey = \"done\"\ngroup = \"g\"\ntrim = true";
    let preview = apply(&server, own, "--dry-run").exits(0);
    assert!(
        !preview
            .says(&["entries trimmed: 1"])
            .out
            .contains("CAUTION")
    );
    let template = "[[template]]\nname = \"new\"\nkeys = \"done\"\ntrim = true";
    apply(&server, template, "--prune --dry-run")
        .exits(0)
        .says(&["own policy: 1", "CAUTION", "under template new"]);

    if client.has_acl_checks() {
        client.run("ACL SETUSER deploy on nopass ~* &* +@all -stream.policy|del");
        let before = writes(&server);
        apply(&server, template, "--prune --yes --user deploy")
            .exits(2)
            .says(&["cannot remove policy done g", "Nothing was changed"]);
        assert_eq!(writes(&server), before);
    }
}
