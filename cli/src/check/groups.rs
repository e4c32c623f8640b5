//! The groups of a primary.

use std::collections::{BTreeMap, BTreeSet};

use safestream_common::freeing::can_evict;

use super::Verdict;
use super::rules::{self, BACKLOG, BREAKER, Cap, Group, RULES};
use super::server::eviction_policy;
use super::shards::Shared;
use crate::bytes::Bytes;
use crate::connect::{Node, Problem, Request};
use crate::output::NAME_BYTES;
use crate::status::each_group;
use crate::suggest;

const EXPIRING: &str = "expiring-streams";
pub const CHECKS: &[&str] = &[EXPIRING, RULES, BACKLOG, BREAKER];

const KEYS_PER_ROUND_TRIP: usize = 200;

/// One database of a primary.
struct Database {
    db: u64,
    groups: BTreeMap<[Bytes; 2], Group>,
    /// False if the groups of some stream could not be listed.
    is_whole: bool,
}

/// What the shards must share is `None` without the module.
pub fn check(
    node: &mut Node,
    only_db: Option<u64>,
) -> Result<(Vec<Verdict>, Option<Shared>), Problem> {
    let (mut faults, mut templates) = (Vec::new(), Shared::default());
    let policy = eviction_policy(node)?;
    let evicts_expiring = policy
        .as_ref()
        .is_some_and(|policy| can_evict(policy, true) && !can_evict(policy, false));
    faults.extend(
        policy
            .is_none()
            .then(|| Verdict::unknown(EXPIRING, "It does not answer INFO.")),
    );
    let has_rules = node.has_module() && !node.is_replica;
    for db in node
        .databases(only_db)?
        .into_iter()
        .filter(|_| has_rules || evicts_expiring)
    {
        node.select(db)?;
        let database = Database::read(node)?;
        if evicts_expiring {
            faults.extend(database.expiring(node)?);
        }
        if has_rules {
            let listed = node.ask(&Request::new("STREAM.TEMPLATE LIST"))?;
            faults.extend((!database.is_whole).then(|| {
                Verdict::unknown(RULES, "The groups of some streams could not be listed; `safestream status` names those.")
            }));
            faults.extend(rules::check(node, &database.groups, &listed)?);
            templates.add(node, &listed)?;
        }
    }
    let mut verdicts = Vec::new();
    for &check in if has_rules { CHECKS } else { &[EXPIRING] } {
        let of_check = faults.extract_if(.., |fault| fault.check == check);
        verdicts.extend(Verdict::fine_unless(check, of_check.collect()));
    }
    Ok((verdicts, has_rules.then_some(templates)))
}

impl Database {
    fn read(node: &mut Node) -> Result<Self, Problem> {
        let mut database = Self {
            db: node.db,
            groups: BTreeMap::new(),
            is_whole: true,
        };
        each_group(node, None, |row| {
            let cap = match row.number("cap-length") {
                Some(entries) => Cap::Length(entries),
                None if row.flag("capped") => Cap::Time(row.number("length").unwrap_or(0)),
                None => Cap::None,
            };
            match row.bytes("group") {
                Some(group) => drop(database.groups.insert(
                    [row.name("key"), group],
                    Group {
                        cap,
                        pending: row.number("pending").unwrap_or(0),
                    },
                )),
                None => database.is_whole = false,
            }
        })?;
        Ok(database)
    }

    fn expiring(&self, node: &mut Node) -> Result<Vec<Verdict>, Problem> {
        let keys = Vec::from_iter(BTreeSet::from_iter(self.groups.keys().map(|[key, _]| key)));
        let mut faults = Vec::new();
        for batch in keys.chunks(KEYS_PER_ROUND_TRIP) {
            let lives = node.ask_all(&Vec::from_iter(
                batch.iter().map(|key| Request::new("PTTL").word(key)),
            ))?;
            for (key, life) in batch.iter().zip(lives) {
                faults.extend(life?.number().map(|_| {
                    let detail = format!(
                        "Stream {} has a time to live, so a full server can evict it.",
                        key.cut(NAME_BYTES)
                    );
                    Verdict::fault(
                        EXPIRING,
                        detail,
                        suggest::in_redis_cli(self.db, &[Request::new("PERSIST").word(key)]),
                    )
                }));
            }
        }
        Ok(faults)
    }
}
