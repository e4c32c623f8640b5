//! Moving a slot between the nodes of a cluster.

use testkit::{Client, Cluster, Reply, call, cmd};

/// One slot on its way from node 0 to node 1.
pub struct Migration {
    pub slot: u16,
    pub source: Client,
    pub target: Client,
    pub target_id: Reply,
    pub target_port: u16,
}

impl Migration {
    pub fn of(cluster: &Cluster, tag: &str) -> Self {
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
    pub fn key_by_key(&mut self, is_early: fn(&str) -> bool) {
        self.key_by_key_with(is_early, |_| ());
    }

    /// Calls `halfway` on the source between the two batches.
    pub fn key_by_key_with(
        &mut self,
        is_early: fn(&str) -> bool,
        halfway: impl FnOnce(&mut Client),
    ) {
        let mut halfway = Some(halfway);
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
            if let Some(halfway) = halfway.take() {
                halfway(&mut self.source);
            }
        }
        assert_eq!(self.keys_left(), [""; 0]);
        call!(self.target, set_slot, "NODE", self.target_id);
        call!(self.source, set_slot, "NODE", self.target_id);
    }

    /// In one step where the server can, and else key by key.
    pub fn atomically(&mut self) {
        let slots = [self.slot; 2];
        if self
            .source
            .run("CLUSTER HELP")
            .texts()
            .concat()
            .contains("MIGRATESLOTS")
        {
            let range = cmd!("SLOTSRANGE", slots, "NODE", self.target_id);
            call!(self.source, "CLUSTER", "MIGRATESLOTS", range);
        } else if self.source.is_at_least(8, 4) {
            call!(self.target, "CLUSTER", "MIGRATION", "IMPORT", slots);
        } else {
            self.key_by_key(|_| true);
        }
    }

    pub fn keys_left(&mut self) -> Vec<String> {
        call!(self.source, "CLUSTER", "GETKEYSINSLOT", self.slot, 1000).texts()
    }
}
