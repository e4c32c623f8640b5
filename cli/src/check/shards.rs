//! What every shard of a cluster must have alike, since streams move between them.

use std::collections::{BTreeMap, BTreeSet};

use super::Verdict;
use super::rules::how_to_set;
use crate::connect::{Node, Problem, Reply, Request};
use crate::rules::{Rules, Subject, shared_pauses};
use crate::suggest;

const CHECK: &str = "templates";

/// The templates and the pauses of many groups, by database and in words, each with how to set it.
#[derive(Clone, Default)]
pub struct Shared(BTreeMap<(u64, String), String>);

impl Shared {
    /// Those of the selected database.
    pub fn add(&mut self, node: &mut Node, templates: &Reply) -> Result<(), Problem> {
        for template in templates.records() {
            let subject = Subject::of(template);
            let fix = how_to_set(
                node.db,
                &subject,
                &Rules::of(template),
                template.flag("configured"),
            );
            self.0.insert((node.db, subject.to_string()), fix);
        }
        for pause in shared_pauses(node)?.records() {
            let pattern = pause.name("key-pattern");
            let request = Request::new("STREAM.TEMPLATE PAUSE")
                .word(&pattern)
                .flag("DELIVERY", pause.flag("delivery-paused"));
            self.0.insert(
                (node.db, format!("the pause of {pattern}")),
                suggest::in_redis_cli(node.db, &[request]),
            );
        }
        Ok(())
    }

    /// Where the shards differ, what most of them have counts.
    pub fn compare(&self, shards: &[Self]) -> Vec<Verdict> {
        let all = BTreeSet::from_iter(shards.iter().flat_map(|shard| shard.0.keys()));
        let faults = all.into_iter().filter_map(|place| {
            let versions = Vec::from_iter(shards.iter().filter_map(|shard| shard.0.get(place)));
            let usual = *versions
                .iter()
                .max_by_key(|fix| versions.iter().filter(|other| other == fix).count())?;
            let detail = match self.0.get(place) {
                Some(own) if own == usual => return None,
                Some(_) => format!("Other shards have {} in another form.", place.1),
                None => format!("It lacks {}, which another shard has.", place.1),
            };
            Some(Verdict::fault(CHECK, detail, usual))
        });
        Verdict::fine_unless(CHECK, faults.collect())
    }
}
