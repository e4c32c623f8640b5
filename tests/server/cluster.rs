//! Redis Cluster: routing, the slots of state keys, slot migration and failover.

use testkit::{Client, Cluster, Reply, Server, ServerBuilder, call, cmd, eventually};

use crate::support::cases::Started;
use crate::support::jobs::{JobControl, let_ticks_pass, slow};
use crate::support::python;
use crate::support::queue::{SIZE, queue};

/// Hash tags whose slots start on node 0.
const TAGS: [&str; 4] = ["{b}", "{f}", "{j}", "{n}"];

/// Every command that takes a key. `$` stands for the key.
const ROUTED: &[&str] = &[
    "STREAM.PURGE $ g MINDELIVERIES 5 WAIT",
    "STREAM.SAFEDEL $ GROUP g CONSUMER alice HANDOVER bob WAIT",
    "STREAM.SAFEDEL $ GROUP g WAIT",
    "STREAM.TRIM $ WAIT",
    "STREAM.SAFEDEL $ WAIT",
];

#[test]
fn a_cluster_client_routes_every_command_and_state_keys_share_their_streams_slot() {
    let cluster = Cluster::start(Server::builder(), 0);
    let keys = ["b", "c", "a"];
    assert_eq!(keys.map(|key| cluster.owner_of(key)), [0, 1, 2]);
    let mut args = vec![cluster.nodes[0].port().to_string()];
    for key in keys {
        queue(2000).restore(&mut cluster.client_for(key), key);
        args.extend(ROUTED.iter().map(|line| line.replace('$', key)));
    }
    python::run("cluster_client.py", &args);
    for key in keys {
        assert_eq!(call!(cluster.client_for(key), "EXISTS", key), 0);
    }

    for key in [
        "plain", "", "{", "}", "{}", "}{", "a{}{b}", "{{a}}", "{a}{b}", "\0{\n}",
    ] {
        let mut client = cluster.client_for(key);
        queue(SIZE).restore(&mut client, key);
        let job = client.start_paused(cmd!("STREAM.SAFEDEL", key));
        let state_keys = client.state_keys("");
        assert_eq!(state_keys.len(), 2);
        for state_key in state_keys {
            assert_eq!(cluster.slot_of(state_key), cluster.slot_of(key), "{key}");
        }
        client.finish(&job);
        assert_eq!(client.state_keys(""), [""; 0]);
    }
}

/// Node 0 works slowly, so its jobs are still running when they leave it.
fn with_slow_first_node(replicas_each: usize) -> Cluster {
    let tuned = |setup: ServerBuilder| setup.config("cluster-allow-replica-migration no");
    let mut cluster = Cluster::start(tuned(Server::builder()), replicas_each);
    cluster.nodes[0].restart_with(|_| tuned(slow()).config("cluster-enabled yes"));
    cluster.wait_until_whole();
    cluster
}

/// One slot on its way from node 0 to node 1.
struct Migration {
    slot: u16,
    source: Client,
    target: Client,
    target_id: Reply,
    target_port: u16,
}

impl Migration {
    fn of(cluster: &Cluster, tag: &str) -> Self {
        assert_eq!(cluster.owner_of(tag), 0);
        let mut target = cluster.nodes[1].client();
        Self {
            slot: cluster.slot_of(tag),
            source: cluster.nodes[0].client(),
            target_id: target.run("CLUSTER MYID"),
            target,
            target_port: cluster.nodes[1].port(),
        }
    }

    /// Moves the keys in two batches with ticks between, those that `is_early` first.
    fn key_by_key(&mut self, is_early: fn(&str) -> bool) {
        let set_slot = cmd!("CLUSTER", "SETSLOT", self.slot);
        let source_id = self.source.run("CLUSTER MYID");
        call!(self.target, set_slot, "IMPORTING", source_id);
        call!(self.source, set_slot, "MIGRATING", self.target_id);
        for wanted in [is_early, |_: &str| true] {
            for key in self.keys_left().iter().filter(|key| wanted(key)) {
                call!(
                    self.source,
                    "MIGRATE",
                    "127.0.0.1",
                    self.target_port,
                    key,
                    0,
                    60_000
                );
            }
            // No replica will answer, so this lets ticks pass without naming a key.
            self.source.run("WAIT 1 150");
        }
        assert_eq!(self.keys_left(), [""; 0]);
        call!(self.target, set_slot, "NODE", self.target_id);
        call!(self.source, set_slot, "NODE", self.target_id);
    }

    /// In one step where the server can, and else key by key.
    fn atomically(&mut self) {
        let slots = [self.slot; 2];
        if self.source.is_valkey() {
            let range = cmd!("SLOTSRANGE", slots, "NODE", self.target_id);
            call!(self.source, "CLUSTER", "MIGRATESLOTS", range);
        } else if self.source.is_at_least(8, 4) {
            call!(self.target, "CLUSTER", "MIGRATION", "IMPORT", slots);
        } else {
            self.key_by_key(|_| true);
        }
    }

    fn keys_left(&mut self) -> Vec<String> {
        call!(self.source, "CLUSTER", "GETKEYSINSLOT", self.slot, 1000).texts()
    }

    fn assert_source_is_clear(&mut self) {
        eventually("the source has let go", || {
            let jobs = self.source.stat("jobs_running") + self.source.stat("jobs_paused");
            jobs == 0 && self.source.run("DBSIZE") == 0
        });
    }
}

/// Moves one slot under running jobs and another under paused ones.
fn jobs_survive(cluster: &Cluster, tags: &[&str], migrate: impl Fn(&mut Migration)) {
    for (tag, paused) in tags.iter().zip([false, true]) {
        let mut migration = Migration::of(cluster, tag);
        let start = if paused {
            Started::paused
        } else {
            Started::running
        };
        let jobs = start(&mut migration.source, tag);
        migrate(&mut migration);
        if paused {
            jobs.assert_still_paused(&mut migration.target);
            migration.target.pipeline(jobs.each("RESUME"));
        }
        jobs.await_done(&mut migration.target);
        migration.assert_source_is_clear();
    }
}

#[test]
fn jobs_follow_a_slot_that_migrates_key_by_key_in_either_order() {
    let cluster = with_slow_first_node(0);
    jobs_survive(&cluster, &TAGS[..2], |migration| {
        migration.key_by_key(|key| key.starts_with("safestream:job"));
    });
    jobs_survive(&cluster, &TAGS[2..], |migration| {
        migration.key_by_key(|key| !key.starts_with("safestream:job"));
    });
}

#[test]
fn jobs_follow_a_slot_that_migrates_atomically() {
    jobs_survive(&with_slow_first_node(0), &TAGS[..2], Migration::atomically);
}

#[test]
fn jobs_carry_on_after_a_cluster_failover() {
    let cluster = with_slow_first_node(1);
    let (old, new) = (&cluster.nodes[0], &cluster.nodes[3]);
    new.catch_up_with(old);
    let jobs = Started::running(&mut old.client(), TAGS[0]);
    // The request lapses after five seconds, which a busy machine can exceed.
    eventually("the replica takes over", || {
        new.client().ask("CLUSTER FAILOVER");
        let_ticks_pass(&mut cluster.client_for("nothing"));
        new.is_primary()
    });
    jobs.await_done(&mut new.client());
    old.catch_up_with(new);
    let mut demoted = old.client();
    demoted.run("READONLY");
    jobs.assert_finished(&mut demoted);
}
