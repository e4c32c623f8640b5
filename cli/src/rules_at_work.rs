//! Rules that are not being applied, where no group's findings would show it.

use std::collections::{BTreeMap, BTreeSet};

use crate::bytes::Bytes;
use crate::connect::{Address, Node, Problem, Request, Site};
use crate::rules::each_policy;

/// The templates that one shard lacks and another has.
pub struct Lack {
    pub node: Address,
    pub db: u64,
    pub templates: Vec<Bytes>,
}

/// A node that cannot be asked is left out, as the caller reports those.
pub fn lacking_templates(site: &Site) -> Vec<Lack> {
    if !site.is_cluster() {
        return Vec::new();
    }
    let answers = site.ask_each(|mut node| {
        let mut found = BTreeSet::new();
        for db in node.databases(site.dialer.db)? {
            node.select(db)?;
            let templates = node.ask(&Request::new("STREAM.TEMPLATE LIST"))?;
            found.extend(
                templates
                    .records()
                    .map(|template| (db, template.name("name"))),
            );
        }
        Ok((node.address, found))
    });
    let shards: Vec<_> = answers.into_iter().flatten().collect();
    let all: BTreeSet<_> = shards
        .iter()
        .flat_map(|(_, found)| found)
        .cloned()
        .collect();
    let mut lacks = BTreeMap::<_, Vec<_>>::new();
    for (node, found) in &shards {
        for (db, name) in all.difference(found) {
            lacks
                .entry((node.clone(), *db))
                .or_default()
                .push(name.clone());
        }
    }
    (lacks.into_iter().map(|((node, db), templates)| Lack {
        node,
        db,
        templates,
    }))
    .collect()
}

/// The key, the group and the cause of each in the selected database. None if the user may not list policies.
pub fn held_up_policies(
    node: &mut Node,
    pattern: Option<&Bytes>,
) -> Result<Vec<(Bytes, Bytes, String)>, Problem> {
    let mut found = Vec::new();
    // Listing them is another pass over the keys, so it is spared where the node says that there are none.
    if !node.has_module()
        || node.is_replica
        || node
            .info("safestream", "safestream_policies_held_up")?
            .as_deref()
            == Some("0")
    {
        return Ok(found);
    }
    let listed = each_policy(node, pattern, |item| {
        let policy = item.record();
        found.extend(
            policy
                .text("held-up")
                .map(|cause| (policy.name("key"), policy.name("group"), cause)),
        );
    });
    match listed {
        Err(problem) if !problem.is_forbidden() => Err(problem),
        _ => Ok(found),
    }
}
