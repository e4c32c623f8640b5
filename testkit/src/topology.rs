//! Several servers together: replicas, Sentinels and clusters.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::{
    Arg, Client, DEADLINE, Info, Server, ServerBuilder, call, eventually, eventually_within,
};

impl Server {
    /// A replica with the module, in step with this server.
    pub fn replica(&self) -> Server {
        self.replica_from(Server::builder())
    }

    /// A replica without the module, in step with this server.
    pub fn plain_replica(&self) -> Server {
        self.replica_from(Server::builder().without_module())
    }

    pub fn replica_from(&self, setup: ServerBuilder) -> Server {
        let replica = setup.replica_of(self).start();
        replica.catch_up_with(self);
        replica
    }

    /// Waits until this replica has applied all that `primary` has written so far.
    #[track_caller]
    pub fn catch_up_with(&self, primary: &Server) {
        self.catch_up_within(DEADLINE, primary);
    }

    /// [`Server::catch_up_with`] with a deadline of its own.
    #[track_caller]
    pub fn catch_up_within(&self, limit: Duration, primary: &Server) {
        let (mut ours, mut theirs) = (self.client(), primary.client());
        let online = format!("port={},state=online", self.port());
        let goal = eventually_within(limit, "the replica is online", || {
            let info = theirs.info("replication");
            info.0.contains(&online).then_some(info)
        });
        eventually_within(limit, "the replica is in step", || {
            let info = ours.info("replication");
            let in_step = info.get("master_link_status") == Some("up")
                && info.text("master_replid") == goal.text("master_replid")
                && info.int("slave_repl_offset") >= goal.int("master_repl_offset");
            in_step.then_some(())
        });
    }

    /// For a node whose cluster has just come up. The module notices that within a second, and takes
    /// whatever data it finds by then for another node's.
    pub fn wait_until_slots_are_noticed(&self) {
        let mut client = self.client();
        // This makes it look now. A server without the module refuses it, and has no such figure.
        client.ask("STREAM.POLICY LIST");
        eventually("the module has scanned its slots", || {
            client
                .info("safestream")
                .get("safestream_discovery_complete")
                != Some("0")
        });
    }

    pub fn is_primary(&self) -> bool {
        self.client().info("replication").text("role") == "master"
    }
}

/// Three Sentinels with a quorum of two, watching one primary under [`Sentinels::NAME`].
pub struct Sentinels {
    pub nodes: Vec<Server>,
}

impl Sentinels {
    pub const NAME: &str = "primary";

    /// Returns once each Sentinel knows the other two and the primary's present replicas.
    pub fn watch(primary: &Server, down_after_ms: u64) -> Self {
        let name = Self::NAME;
        let setup = Server::builder()
            .sentinel()
            .config(format!(
                "sentinel monitor {name} 127.0.0.1 {} 2",
                primary.port()
            ))
            .config(format!(
                "sentinel down-after-milliseconds {name} {down_after_ms}"
            ))
            // A split vote is retried after twice this time.
            .config(format!("sentinel failover-timeout {name} 5000"));
        let nodes: Vec<Server> = (0..3).map(|_| setup.start()).collect();
        let replicas = primary
            .client()
            .info("replication")
            .text("connected_slaves")
            .to_owned();
        for node in &nodes {
            let mut client = node.client();
            eventually("the Sentinels know each other and the replicas", || {
                let known = call!(client, "SENTINEL", "MASTER", name);
                known["num-other-sentinels"] == "2" && known["num-slaves"] == replicas.as_str()
            });
        }
        Self { nodes }
    }

    /// The port of the primary, as the first Sentinel sees it.
    pub fn primary_port(&self) -> u16 {
        let address = call!(
            self.nodes[0].client(),
            "SENTINEL",
            "GET-MASTER-ADDR-BY-NAME",
            Self::NAME
        );
        address[1].text().parse().expect("a port")
    }

    /// The logs of all three, where events such as `+sdown` and `+switch-master` appear.
    pub fn log(&self) -> String {
        self.nodes.iter().map(Server::log).collect()
    }
}

/// Three primaries that share the slots, and their replicas.
pub struct Cluster {
    /// The first primaries, then their replicas: node `i` starts as a replica of node `i % 3`.
    pub nodes: Vec<Server>,
}

impl Cluster {
    const SLOTS: [RangeInclusive<u16>; 3] = [0..=5460, 5461..=10922, 10923..=16383];

    /// Returns once every node sees a whole cluster and the replicas are in step.
    pub fn start(setup: ServerBuilder, replicas_each: usize) -> Self {
        let setup = setup.config("cluster-enabled yes");
        let count = Self::SLOTS.len() * (1 + replicas_each);
        let cluster = Self {
            nodes: (0..count).map(|_| setup.start()).collect(),
        };
        let (primaries, replicas) = cluster.nodes.split_at(Self::SLOTS.len());
        for (epoch, (node, slots)) in (1..).zip(primaries.iter().zip(Self::SLOTS)) {
            call!(
                node.client(),
                "CLUSTER",
                "ADDSLOTS",
                slots.collect::<Vec<_>>()
            );
            call!(node.client(), "CLUSTER", "SET-CONFIG-EPOCH", epoch);
        }
        // Introducing every pair is quicker than waiting for gossip.
        for (index, node) in cluster.nodes.iter().enumerate() {
            for other in &cluster.nodes[..index] {
                call!(node.client(), "CLUSTER", "MEET", "127.0.0.1", other.port());
            }
        }
        cluster.wait_until_whole();
        // Without `cluster-require-full-coverage`, a cluster is up before that.
        cluster.wait_for_view("every node knows every slot", |info, _| {
            info.int("cluster_slots_assigned") == 16384
        });
        primaries
            .iter()
            .for_each(Server::wait_until_slots_are_noticed);
        let pairs = replicas.iter().zip(primaries.iter().cycle());
        for (replica, primary) in pairs.clone() {
            let id = primary.client().run("CLUSTER MYID");
            call!(replica.client(), "CLUSTER", "REPLICATE", id);
        }
        pairs.for_each(|(replica, primary)| replica.catch_up_with(primary));
        cluster.wait_for_view("every node knows the replicas", |_, nodes| {
            nodes.matches("slave ").count() == replicas.len()
        });
        cluster
    }

    /// Waits until every node knows all the others and finds all slots served.
    pub fn wait_until_whole(&self) {
        self.wait_for_view("the cluster is whole", |info, nodes| {
            info.text("cluster_state") == "ok"
                && info.int("cluster_known_nodes") == self.nodes.len() as i64
                && !nodes.contains("handshake")
        });
    }

    pub fn slot_of(&self, key: impl Arg) -> u16 {
        call!(self.any_client(), "CLUSTER", "KEYSLOT", key).int() as u16
    }

    /// The index in `nodes` of the primary that serves `key` now, as the first reachable node sees it.
    pub fn owner_of(&self, key: impl Arg) -> usize {
        let slot = i64::from(self.slot_of(key));
        let ranges = self.any_client().run("CLUSTER SLOTS");
        let range = ranges
            .items()
            .iter()
            .find(|range| (range[0].int()..=range[1].int()).contains(&slot));
        let port = range.expect("the slot is served")[2][1].int();
        let owner = self
            .nodes
            .iter()
            .position(|node| i64::from(node.port()) == port);
        owner.expect("the owner is one of the nodes")
    }

    /// A connection to the primary that serves `key` now.
    pub fn client_for(&self, key: impl Arg) -> Client {
        self.nodes[self.owner_of(key)].client()
    }

    fn any_client(&self) -> Client {
        let client = self
            .nodes
            .iter()
            .find_map(|node| Client::connect(node.port()).ok());
        client.expect("a node is up")
    }

    fn wait_for_view(&self, what: &str, holds: impl Fn(&Info, &str) -> bool) {
        for node in &self.nodes {
            let mut client = node.client();
            eventually(what, || {
                holds(
                    &Info(client.run("CLUSTER INFO").text()),
                    &client.run("CLUSTER NODES").text(),
                )
            });
        }
    }
}
