//! The groups of a primary, and their rules.

use std::collections::{BTreeMap, BTreeSet};

use safestream_common::freeing::can_evict;

use super::Verdict;
use super::server::eviction_policy;
use crate::bytes::Bytes;
use crate::connect::{Node, Problem, Record, Reply, Request};
use crate::output::NAME_BYTES;
use crate::rules::{Backlog, Rules, Subject, each_policy};
use crate::status::each_group;
use crate::suggest;
use crate::units::{age, count};

const EXPIRING: &str = "expiring-streams";
const RULES: &str = "rules";
const BACKLOG: &str = "backlog";
const BREAKER: &str = "breaker";
const TEMPLATES: &str = "templates";
pub const CHECKS: &[&str] = &[EXPIRING, RULES, BACKLOG, BREAKER];

/// A schedule shorter than this gives up on good messages in an ordinary outage.
const LONG_SCHEDULE_MS: u64 = 3_600_000;
const KEYS_PER_ROUND_TRIP: usize = 200;

/// By database.
pub type Templates = BTreeMap<(u64, Subject), Rules>;

#[derive(Clone, Copy)]
enum Cap {
    None,
    Length(u64),
    /// By `MINID`, with the stream's length.
    Time(u64),
}

/// One database of a primary.
struct Database {
    db: u64,
    groups: BTreeMap<[Bytes; 2], Cap>,
    /// False if the groups of some stream could not be listed.
    is_whole: bool,
}

/// The rules that one command sets, and what is wrong with them.
struct Mending {
    rules: Rules,
    faults: Vec<(&'static str, String)>,
}

fn in_words([key, group]: &[Bytes; 2]) -> String {
    format!(
        "group {} of stream {}",
        group.cut(NAME_BYTES),
        key.cut(NAME_BYTES)
    )
}

/// The templates are `None` without the module.
pub fn check(
    node: &mut Node,
    only_db: Option<u64>,
) -> Result<(Vec<Verdict>, Option<Templates>), Problem> {
    let (mut faults, mut templates) = (Vec::new(), Templates::new());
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
            faults.extend(database.rules(node, &listed)?);
            templates.extend(
                listed
                    .records()
                    .map(|template| ((db, Subject::of(template)), Rules::of(template))),
            );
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
                Some(group) => drop(database.groups.insert([row.name("key"), group], cap)),
                None => database.is_whole = false,
            }
        })?;
        Ok(database)
    }

    fn fault(&self, check: &'static str, detail: &str, fix: Request) -> Verdict {
        let place = if self.db > 0 {
            format!(" It is in db {}.", self.db)
        } else {
            String::new()
        };
        Verdict::fault(
            check,
            format!("{detail}{place}"),
            suggest::in_redis_cli(self.db, &[fix]),
        )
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
                    self.fault(EXPIRING, &detail, Request::new("PERSIST").word(key))
                }));
            }
        }
        Ok(faults)
    }

    /// `SET` replaces all the rules, so the faults of one policy or template have one fix between them.
    fn rules(&self, node: &mut Node, templates: &Reply) -> Result<Vec<Verdict>, Problem> {
        let can_retry = node
            .release
            .is_some_and(|release| release.has_what_came_in(7, 0));
        let (mut mendings, mut sources) = (BTreeMap::new(), BTreeMap::new());
        mendings.extend(
            templates
                .records()
                .map(|template| (Subject::of(template), Mending::of(template))),
        );
        each_policy(node, None, |policy| {
            let (policy, own) = (policy.record(), Subject::of(policy.record()));
            let source = policy
                .bytes("template")
                .map_or(own.clone(), |name| Subject::Template { name });
            if source == own {
                mendings.insert(own, Mending::of(policy));
            }
            sources.insert([policy.name("key"), policy.name("group")], source);
        })?;
        for (names, &cap) in &self.groups {
            let [key, group] = names.clone();
            let source = sources
                .get(names)
                .cloned()
                .unwrap_or(Subject::Policy { key, group });
            let mending = mendings
                .entry(source)
                .or_insert_with(|| Mending::for_lack_of_rules(names, can_retry));
            if can_retry {
                mending.fit_under(cap, names);
            }
        }
        let mut verdicts = Vec::from_iter((!self.is_whole).then(|| {
            Verdict::unknown(
                RULES,
                "The groups of some streams could not be listed; `safestream status` names those.",
            )
        }));
        for (subject, Mending { rules, faults }) in &mendings {
            verdicts.extend(faults.iter().map(|(check, detail)| {
                self.fault(check, detail, rules.portable().request(subject))
            }));
        }
        Ok(verdicts)
    }
}

impl Mending {
    fn of(record: Record) -> Self {
        let mut mending = Self {
            rules: Rules::of(record),
            faults: Vec::new(),
        };
        let schedule_ms = record
            .number("gives-up-after-ms")
            .filter(|&ms| ms < LONG_SCHEDULE_MS);
        if let Some(ms) = schedule_ms.filter(|_| mending.rules.breaker.is_none()) {
            let detail = format!(
                "The {} gives up on a message after {}, and has no breaker. A longer outage puts good messages in the dead-letter queue.",
                Subject::of(record),
                age(ms)
            );
            mending.faults.push((BREAKER, detail));
            (mending.rules.breaker, mending.rules.breaker_cooldown) = (Some(5), Some(5000));
        }
        mending
    }

    fn for_lack_of_rules(names: &[Bytes; 2], can_retry: bool) -> Self {
        let key = &names[0].0[..];
        let has_tag = key
            .iter()
            .skip_while(|&&byte| byte != b'{')
            .any(|&byte| byte == b'}');
        let queue = if has_tag {
            [key, b":dlq"].concat()
        } else {
            [b"{", key, b"}:dlq"].concat()
        };
        let (rules, risk) = match can_retry {
            true => (
                Rules {
                    retry: Some(300_000),
                    backlog: Some(Backlog::Skip),
                    breaker: Some(5),
                    breaker_cooldown: Some(5000),
                    dlq: Some(Bytes(queue)),
                    max_deliveries: Some(5),
                    ..Rules::default()
                },
                "a message whose worker fails stays pending. The lease here is five minutes, and must be longer than the slowest message takes",
            ),
            false => (
                Rules {
                    alert: Some(100_000),
                    ..Rules::default()
                },
                "nothing tells when its pending list grows",
            ),
        };
        Self {
            rules,
            faults: vec![(
                RULES,
                format!("The {} has no rule, so {risk}.", in_words(names)),
            )],
        }
    }

    fn fit_under(&mut self, cap: Cap, names: &[Bytes; 2]) {
        let (most, bound) = match (cap, self.rules.max_backlog) {
            (Cap::Length(kept), most) if most.is_none_or(|most| most > kept.max(1)) => {
                (kept.max(1), format!("to {} entries", count(kept)))
            }
            (Cap::Time(length), None) => (length.max(1000), "by age".into()),
            _ => return,
        };
        let detail = format!(
            "Producers trim {bound} where the {} reads, and no MAXBACKLOG stops them first. When it falls behind, unread messages are lost. With this, XADD is refused instead.",
            in_words(names)
        );
        self.faults.push((BACKLOG, detail));
        self.rules.max_backlog = Some(most);
    }
}

/// Where the shards differ, the rules that most of them have count.
pub fn compare_templates(own: &Templates, shards: &[Templates]) -> Vec<Verdict> {
    let all = BTreeSet::from_iter(shards.iter().flat_map(Templates::keys));
    let faults = all.into_iter().filter_map(|place| {
        let versions = Vec::from_iter(shards.iter().filter_map(|shard| shard.get(place)));
        let usual = versions
            .iter()
            .max_by_key(|rules| versions.iter().filter(|other| other == rules).count())?;
        let (db, subject) = place;
        let detail = match own.get(place) {
            Some(rules) if rules == *usual => return None,
            Some(_) => format!("Its {subject} has other rules than on other shards."),
            None => format!("It lacks {subject}, which another shard has."),
        };
        Some(Verdict::fault(
            TEMPLATES,
            detail,
            suggest::in_redis_cli(*db, &[usual.portable().request(subject)]),
        ))
    });
    Verdict::fine_unless(TEMPLATES, faults.collect())
}
