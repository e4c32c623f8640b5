//! `status` and `doctor`.

use serde_json::{Value, json};
use std::collections::BTreeSet;
use testkit::{Cluster, Server, call, cmd, eventually, fixture};

use crate::support::{HOSTILE, bury, fill, on, program};

fn column(rows: &Value, field: &str) -> Vec<Value> {
    rows.as_array()
        .expect("an array")
        .iter()
        .map(|row| row[field].clone())
        .collect()
}

#[test]
fn it_lists_every_database_worst_first_and_exits_by_the_findings() {
    let server = Server::start();
    let mut client = server.client();
    assert_eq!(on(&server, "status --json").exits(0).json(), json!([]));
    fill(&mut client, "small", 2);
    fill(&mut client, "larger", 9);
    bury(&mut client, "larger", "dead", "why");
    on(&server, "status")
        .exits(0)
        .says(&["2 groups, 0 with findings"]);

    client.run("SELECT 5");
    fill(&mut client, "orphaned", 1);
    let held = client.run("XPENDING orphaned g")[1].id();
    call!(client, "XDEL", "orphaned", held);
    let rows = on(&server, "--json status").exits(1).json();
    assert_eq!(column(&rows, "key"), ["orphaned", "larger", "small"]);
    assert_eq!(
        (&rows[0]["db"], &rows[0]["findings"]),
        (&json!(5), &json!(["orphans"]))
    );
    let fields = [
        "node",
        "group",
        "pending",
        "undelivered",
        "dead-letters",
        "dlq",
        "findings",
    ];
    assert_eq!(
        json!(fields.map(|field| &rows[1][field])),
        json!([
            format!("127.0.0.1:{}", server.port()),
            "g",
            8,
            1,
            1,
            "dead",
            []
        ])
    );
    assert_eq!(
        column(
            &on(&server, "status --json --troubled").exits(1).json(),
            "key"
        ),
        ["orphaned"]
    );
    assert_eq!(
        column(
            &on(&server, "status --json -n 0 --match s*").exits(0).json(),
            "key"
        ),
        ["small"]
    );
    on(&server, "doctor").exits(0).says(&["db 5", "orphans"]);
    let report = on(&server, "doctor orphaned").exits(0);
    assert!(!report.says(&["db 5", "orphans"]).out.contains("HELLO"));
    on(&server, "doctor orphaned -n 0")
        .exits(1)
        .says(&["no such key"]);
}

#[test]
fn it_lists_more_groups_than_one_audit_can_and_those_that_it_cannot_list() {
    let server = Server::builder().module_args("max-groups 2").start();
    let mut client = server.client();
    client.pipeline((0..1500).map(|n| format!("XGROUP CREATE s{n} g 0 MKSTREAM")));
    assert_eq!(
        column(&on(&server, "status --json").exits(0).json(), "key").len(),
        1500
    );
    client.pipeline(["XGROUP CREATE s7 h 0", "XGROUP CREATE s7 i 0"]);
    on(&server, "status --troubled")
        .exits(1)
        .says(&["s7", "too-many-groups"]);
}

#[test]
fn a_cluster_is_covered_from_any_node_and_a_silent_one_is_never_healthy() {
    let mut cluster = Cluster::start(Server::builder(), 1);
    for key in ["a", "b", "c"] {
        fill(&mut cluster.client_for(key), key, 1);
    }
    let (replica, port_of_b) = (
        &cluster.nodes[4],
        cluster.nodes[cluster.owner_of("b")].port(),
    );
    let rows = on(replica, "status --json").exits(0).json();
    let nodes: std::collections::BTreeSet<_> =
        column(&rows, "node").iter().map(Value::to_string).collect();
    assert_eq!(nodes.len(), 3);
    let report = on(replica, "doctor b --json").exits(0).json();
    assert_eq!(report[0]["node"], format!("127.0.0.1:{port_of_b}"));

    cluster.nodes[5].kill();
    on(&cluster.nodes[4], "status")
        .exits(0)
        .says(&["standby", "does not answer"]);
    let owner = cluster.owner_of("b");
    cluster.nodes[owner].freeze();
    let rows = program(&format!(
        "status --json -t 3 -p {}",
        cluster.nodes[4].port()
    ))
    .exits(2)
    .json();
    assert_eq!(rows[0]["node"], format!("127.0.0.1:{port_of_b}"));
    assert_eq!(
        (&rows[0]["error"], &rows[0]["findings"]),
        (
            &json!("does not answer in time"),
            &json!(["node-unavailable"])
        )
    );
    assert_eq!(column(&rows, "pending")[1..], [1, 1]);
}

#[test]
fn a_cluster_that_is_down_is_not_taken_for_an_empty_one() {
    let cluster = Cluster::start(Server::builder(), 0);
    let mut client = cluster.client_for("a");
    fill(&mut client, "a", 1);
    call!(client, "CLUSTER", "DELSLOTS", cluster.slot_of("a") - 1);
    testkit::eventually("the cluster is down", || {
        client.ask(cmd!("XLEN", "a")).error().is_some()
    });
    let node = cluster.nodes.last().expect("the node of `a`");
    on(node, "status")
        .exits(2)
        .says(&["1 of the cluster's slots", "INCOMPLETE"]);
    on(node, "doctor")
        .exits(2)
        .says(&["1 of the cluster's slots"]);
}

#[test]
fn a_stream_that_would_stall_comes_before_all_else() {
    let server = Server::builder().module_args("stall-warning-ms 1").start();
    let mut client = server.client();
    fixture::incident(50_000).restore(&mut client, "incident");
    fill(&mut client, "calm", 1);
    let table = on(&server, "status").exits(1).out;
    let first = table.lines().nth(1).expect("a row");
    assert!(
        ["incident", "50,000", "del-would-stall"]
            .iter()
            .all(|part| first.contains(part)),
        "{table}"
    );
}

#[test]
fn a_hostile_name_is_shown_escaped_and_can_be_typed_back() {
    let server = Server::start();
    let (mut client, key) = (server.client(), [HOSTILE, b"\0"].concat());
    fill(&mut client, &key[..], 1);
    let table = on(&server, "status").exits(0).out;
    let shown = table
        .split_whitespace()
        .find(|word| word.starts_with("\"a\\x1b"))
        .expect("the name");
    on(&server, "status --json").exits(0).says(&["base64"]);
    on(&server, "doctor --quoted-input").word(shown).exits(0);
    on(&server, "delete --quoted-input")
        .word(shown)
        .answering("y\n")
        .exits(0);
    on(&server, "jobs").exits(0).says(&[shown]);
    assert_eq!(client.run("DBSIZE"), 0);
    fill(&mut client, "-x", 1);
    on(
        &server,
        r#"--quoted-input delete "-x" --group="\x67" --yes"#,
    )
    .exits(0);
    on(&server, "delete")
        .word([b"--", HOSTILE].concat())
        .exits(2);
}

#[test]
fn seeing_nothing_is_not_taken_for_health() {
    let mut primary = Server::start();
    primary
        .client()
        .run("ACL SETUSER app on nopass ~* +@all -select -info");
    on(&primary, "status --user app")
        .exits(2)
        .says(&["INFO or SELECT"]);
    let (code, cause) = match primary.client().has_acl_checks() {
        true => (0, "keys that it may read"),
        false => (2, "forbidden"),
    };
    on(&primary, "status --user app -n 0")
        .exits(code)
        .says(&[cause]);
    primary.kill();
    let replica = Server::builder().replica_of(&primary).start();
    on(&replica, "status")
        .exits(2)
        .says(&["has lost its primary"]);
}

#[test]
fn a_policy_that_is_held_up_is_trouble_also_without_its_group() {
    let server = Server::start();
    let mut client = server.client();
    client.pipeline([
        "XGROUP CREATE ageless g 0 MKSTREAM",
        "XADD ageless 1 n 1",
        "XGROUP SETID ageless g $",
        "STREAM.POLICY SET ageless g TRIM MAXAGE 1000",
        "XGROUP CREATE gone g 0 MKSTREAM",
        "STREAM.POLICY SET gone g TRIM",
        "DEL gone",
    ]);
    eventually("both are held up", || {
        client.info("safestream").int("safestream_policies_held_up") == 2
    });
    let rows = on(&server, "status --json").exits(1).json();
    assert_eq!(
        column(&rows, "findings"),
        [json!(["held-up"]), json!(["held-up"])]
    );
    on(&server, "status --match gone")
        .exits(1)
        .says(&["held-up: no such key"]);
}

#[test]
fn a_shard_that_lacks_its_neighbours_templates_is_trouble() {
    const SET: &str = "STREAM.TEMPLATE SET tenants t:* * TRIM";
    let cluster = Cluster::start(Server::builder(), 0);
    let figures = |name: &str| -> BTreeSet<_> {
        let of_node = |node: &Server| {
            node.client()
                .info("safestream")
                .int(&format!("safestream_{name}"))
        };
        cluster.nodes.iter().map(of_node).collect()
    };
    cluster.nodes[..2]
        .iter()
        .for_each(|node| _ = node.client().run(SET));
    let rows = on(&cluster.nodes[0], "status --json").exits(1).json();
    assert_eq!(column(&rows, "findings"), [json!(["missing-templates"])]);
    assert_eq!(
        rows[0]["node"],
        format!("127.0.0.1:{}", cluster.nodes[2].port())
    );
    assert_eq!(figures("templates_digest").len(), 2);
    eventually("all name the same cluster", || {
        figures("cluster_id").len() == 1
    });
    assert!(!figures("cluster_id").contains(&0));

    cluster.nodes[2].client().run(SET);
    on(&cluster.nodes[0], "status").exits(0);
    assert_eq!(figures("templates_digest").len(), 1);
}
