//! One round of every command on each kind of site.

use serde_json::Value;
use testkit::{Client, Cluster, Sentinels, Server, call, eventually};

use crate::support::exporter::{EXPORTER, Exporter, values};
use crate::support::{fill, pending, plain, program};

/// On three shards, each has another owner.
const KEYS: [&str; 3] = ["a", "b", "c"];

fn round(port: u16, client_for: impl Fn(&str) -> Client) {
    let at = |line: &str| program(&format!("-t 60 -p {port} {line}"));
    let has_module = |key| client_for(key).ask("STREAM.HELP").error().is_none();
    for key in KEYS {
        let mut client = client_for(key);
        fill(&mut client, key, 30);
        call!(client, "XGROUP", "CREATECONSUMER", key, "g", "idle");
        call!(client, "XTRIM", key, "MAXLEN", 21);
    }

    let rows = at("status --json").exits(1).json();
    let rows = rows.as_array().expect("rows");
    assert_eq!(rows.len(), 3, "{rows:?}");
    for row in rows {
        let key = row["key"].as_str().expect("a key");
        let figures =
            ["pending", "undelivered", "consumers", "findings", "module"].map(|field| &row[field]);
        assert_eq!(
            serde_json::json!(figures),
            serde_json::json!([30, 1, 2, ["orphans"], has_module(key)])
        );
        assert_eq!(row["dead-letters"].is_null(), !has_module(key));
    }
    eventually("top has every group", || {
        let line = at("top --json --count 1 -i 100ms").exits(0).json();
        line["groups"].as_array().is_some_and(|groups| {
            groups.len() == 3 && groups.iter().all(|group| group["pending"] == 30)
        })
    });
    let exporter = Exporter::start(at(EXPORTER));
    let page = exporter.page("each group is counted once", |page| {
        values(page, "group_pending", "") == [30.0; 3]
    });
    assert_eq!(values(&page, "group_ready", ""), [1.0; 3]);
    let checks = at("check --json").exits(1).json();
    let failed = |check: &str| {
        checks
            .as_array()
            .expect("rows")
            .iter()
            .any(|row| row["check"] == check && row["ok"] == false)
    };
    assert_eq!(failed("module"), !KEYS.into_iter().all(has_module));
    assert_eq!(failed("rules"), KEYS.into_iter().any(has_module));

    for key in KEYS {
        let mut client = client_for(key);
        let affected =
            |line: String| at(&format!("{line} --yes --json")).exits(0).json()["affected"].clone();
        at(&format!("doctor {key}")).exits(0).says(&["orphans"]);
        let orphans = at(&format!("pending {key} g --orphans --json"))
            .exits(0)
            .json();
        assert_eq!(orphans.as_array().map(Vec::len), Some(10));
        if has_module(key) {
            call!(client, "STREAM.POLICY", "SET", key, "g", "ALERT", 100);
            for (verb, is_paused) in [("pause", 1), ("resume", 0)] {
                at(&format!("{verb} {key} g")).exits(0);
                assert_eq!(
                    at(&format!("policy show {key} g --json")).exits(0).json()["paused"],
                    is_paused
                );
            }
            call!(client, "STREAM.POLICY", "DEL", key, "g");
        } else {
            for line in ["pause", "resume", "policy show"] {
                at(&format!("{line} {key} g"))
                    .exits(2)
                    .says(&["module is not loaded"]);
            }
        }
        assert_eq!(affected(format!("purge {key} g --orphans")), 10);
        assert_eq!(affected(format!("reap {key} g --idle 0s")), 1);
        assert_eq!(affected(format!("trim {key}")), 0);
        assert_eq!(
            affected(format!(
                "delete {key} --group g --consumer worker --handover heir"
            )),
            20
        );
        assert_eq!(pending(&mut client, key, "g"), 20);
        assert_eq!(affected(format!("purge {key} g --all")), 20);
        assert_eq!(affected(format!("trim {key}")), 20);
        assert_eq!(call!(client, "XLEN", key), 1);
        assert_eq!(affected(format!("delete {key} --group g")), 0);
        assert_eq!(call!(client, "XINFO", "GROUPS", key).items().len(), 0);
        affected(format!("delete {key}"));
        assert_eq!(call!(client, "EXISTS", key), 0);
        assert_eq!(
            at(&format!("delete {key} --yes --json")).exits(1).json(),
            Value::Null
        );
    }
    let code = if KEYS.into_iter().all(has_module) {
        0
    } else {
        2
    };
    for line in ["policy list", "policy export"] {
        at(line).exits(code);
    }
}

#[test]
fn on_a_node_with_the_module() {
    let server = Server::start();
    round(server.port(), |_| server.client());
}

#[test]
fn on_a_node_without_it() {
    let server = plain();
    round(server.port(), |_| server.client());
}

#[test]
fn on_a_cluster_where_one_shard_lacks_it() {
    let mut cluster = Cluster::start(Server::builder(), 0);
    let shard = cluster.owner_of("b");
    cluster.nodes[shard].restart_with(|setup| setup.without_module());
    cluster.wait_until_whole();
    round(cluster.nodes[0].port(), |key| cluster.client_for(key));
}

#[test]
fn through_sentinel_with_and_without_it() {
    for setup in [Server::builder(), Server::builder().without_module()] {
        let primary = setup.start();
        let _replica = primary.replica_from(setup);
        let sentinel = Sentinels::watch(&primary, 60_000);
        round(sentinel.nodes[0].port(), |_| primary.client());
    }
}
