//! Finds the stored templates after a load or a promotion. It tries the name that they would have in
//! each database and slot, which is quicker than a scan.

use super::{TemplateStore, key_in, read, shard};
use crate::base::error::Result;
use crate::host::{Db, Host};
use crate::stream::slot::Shard;

pub enum Search {
    NotBegun,
    UnderWay {
        shard: Shard,
        databases: Vec<Db>,
        slots_left: usize,
    },
    Over,
}

impl TemplateStore {
    /// True when the search is over. It selects other databases.
    pub(super) fn search(&mut self, host: &dyn Host, must_stop: &dyn Fn() -> bool) -> Result<bool> {
        let (shard, mut databases, mut slots_left) =
            match std::mem::replace(&mut self.search, Search::NotBegun) {
                Search::Over => Default::default(),
                Search::UnderWay {
                    shard,
                    databases,
                    slots_left,
                } => (shard, databases, slots_left),
                Search::NotBegun => (shard(host)?, host.filled_databases(), usize::MAX),
            };
        let slots = [&shard.migrating_slots[..], &shard.settled_slots].concat();
        while let Some(&db) = databases.last() {
            host.select(db);
            slots_left = slots_left.min(slots.len());
            if slots_left == 0 || self.by_db.contains_key(&db) {
                (_, slots_left) = (databases.pop(), usize::MAX);
                continue;
            }
            slots_left -= 1;
            let key = key_in(slots[slots_left]);
            if let Some(fields) = read(host, &key).transpose() {
                let writer = fields
                    .as_ref()
                    .ok()
                    .and_then(|fields| fields.optional("node"));
                if !shard
                    .other_primaries
                    .iter()
                    .any(|node| Some(node.as_bytes()) == writer)
                {
                    let is_by_another_node =
                        writer.is_some_and(|node| node != shard.node.as_bytes());
                    self.take(host, &key, fields)?;
                    // Its writer may one day be the primary of another shard.
                    self.stored(db, None).is_to_be_rewritten =
                        is_by_another_node && host.status().cluster;
                }
            }
            if must_stop() {
                self.search = Search::UnderWay {
                    shard,
                    databases,
                    slots_left,
                };
                return Ok(false);
            }
        }
        self.search = Search::Over;
        Ok(true)
    }
}
