//! The rules of one database. `SET` replaces all the rules of a policy or a template, so its faults
//! have one fix between them, and the fixes can be pasted in any order.

use std::collections::BTreeMap;

use super::Verdict;
use crate::bytes::Bytes;
use crate::connect::{Node, Problem, Record, Reply, slot_of};
use crate::output::NAME_BYTES;
use crate::rules::{Backlog, Rules, Subject, each_policy};
use crate::suggest;
use crate::units::{age, count};

pub const RULES: &str = "rules";
pub const BACKLOG: &str = "backlog";
pub const BREAKER: &str = "breaker";

/// A schedule shorter than this gives up on good messages in an ordinary outage.
const LONG_SCHEDULE_MS: u64 = 3_600_000;

#[derive(Clone, Copy)]
pub enum Cap {
    None,
    Length(u64),
    /// By `MINID`, with the stream's length.
    Time(u64),
}

pub struct Group {
    pub cap: Cap,
    pub pending: u64,
}

/// The rules that one command should set, and what is wrong without them.
struct Mending {
    rules: Rules,
    is_configured: bool,
    faults: Vec<(&'static str, String)>,
}

fn in_words([key, group]: &[Bytes; 2]) -> String {
    format!(
        "group {} of stream {}",
        group.cut(NAME_BYTES),
        key.cut(NAME_BYTES)
    )
}

/// A stored template would hide a configured one for good, so that is mended where it is written.
pub fn how_to_set(db: u64, subject: &Subject, rules: &Rules, is_configured: bool) -> String {
    if !is_configured {
        return suggest::in_redis_cli(db, &[rules.portable().request(subject)]);
    }
    let words = rules
        .request(subject)
        .line()
        .replacen("STREAM.TEMPLATE SET", "template", 1);
    format!("Put this in the loadmodule line, and restart: {words}")
}

/// In the stream's slot.
fn queue_for(key: &[u8]) -> Bytes {
    let usual = [[key, b":dlq"].concat(), [b"{", key, b"}:dlq"].concat()];
    let numbered =
        (0u64..).map(|number| [format!("{{{number}}}").as_bytes(), key, b":dlq"].concat());
    Bytes(
        usual
            .into_iter()
            .chain(numbered)
            .find(|name| slot_of(name) == slot_of(key))
            .unwrap_or_default(),
    )
}

pub fn check(
    node: &mut Node,
    groups: &BTreeMap<[Bytes; 2], Group>,
    templates: &Reply,
) -> Result<Vec<Verdict>, Problem> {
    let can_retry = node.has_what_came_in(7, 0);
    let mut mendings = BTreeMap::from_iter(
        templates
            .records()
            .map(|template| (Subject::of(template), Mending::of(template))),
    );
    let (mut policies, mut verdicts) = (BTreeMap::new(), Vec::new());
    each_policy(node, None, |policy| {
        policies.insert(
            ["key", "group"].map(|field| policy.record().name(field)),
            policy.clone(),
        );
    })?;
    for (names, policy) in policies
        .iter()
        .map(|(names, policy)| (names, policy.record()))
    {
        if policy.get("template").is_nil() {
            mendings.insert(Subject::of(policy), Mending::of(policy));
        }
        verdicts.extend(policy.text("held-up").map(|cause| {
            let fix = format!(
                "Follow the report of: {}",
                suggest::command(node.db, "doctor @", &[&names[0].0])
            );
            Verdict::fault(
                RULES,
                format!("The policy of {} is held up: {cause}.", in_words(names)),
                fix,
            )
        }));
    }
    for (names, group) in groups {
        // A cap is one stream's, so it never becomes the limit of a template.
        let [key, name] = names.clone();
        let subject = Subject::Policy { key, group: name };
        let mending = mendings
            .entry(subject)
            .or_insert_with(|| match policies.get(names) {
                // A policy of its own, with the template's rules. Their faults are reported there.
                Some(policy) => Mending {
                    faults: Vec::new(),
                    ..Mending::of(policy.record())
                },
                None => Mending::for_lack_of_rules(names, can_retry),
            });
        verdicts.extend(
            can_retry
                .then(|| mending.fit_under_cap(node.db, names, group))
                .flatten(),
        );
    }
    for (
        subject,
        Mending {
            rules,
            is_configured,
            faults,
        },
    ) in mendings
    {
        let fix = how_to_set(node.db, &subject, &rules, is_configured);
        verdicts.extend(
            faults
                .into_iter()
                .map(|(check, detail)| Verdict::fault(check, detail, &fix)),
        );
    }
    Ok(verdicts)
}

impl Mending {
    fn of(record: Record) -> Self {
        let mut mending = Self {
            rules: Rules::of(record),
            is_configured: record.flag("configured"),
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
        let (rules, risk) = match can_retry {
            true => (
                Rules {
                    retry: Some(300_000),
                    backlog: Some(Backlog::Skip),
                    breaker: Some(5),
                    breaker_cooldown: Some(5000),
                    dlq: Some(queue_for(&names[0].0)),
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
        let faults = vec![(
            RULES,
            format!("The {} has no rule, so {risk}.", in_words(names)),
        )];
        Self {
            rules,
            is_configured: false,
            faults,
        }
    }

    /// Answers a verdict of its own if the rule would do harm now.
    fn fit_under_cap(&mut self, db: u64, names: &[Bytes; 2], group: &Group) -> Option<Verdict> {
        let (most, bound) = match (group.cap, self.rules.max_backlog) {
            (Cap::Length(kept), most) if most.is_none_or(|most| most > kept.max(1)) => {
                (kept.max(1), format!("to {} entries", count(kept)))
            }
            (Cap::Time(length), None) => (length.max(1000), "by age".into()),
            _ => return None,
        };
        let risk = format!(
            "Producers trim {bound} where the {} reads, and no MAXBACKLOG stops them first. When it falls behind, unread messages are lost.",
            in_words(names)
        );
        // Pending entries count towards the limit, and old ones that nobody retries would fill it for good.
        if group.pending * 2 > most {
            let doctor = suggest::command(db, "doctor @", &[&names[0].0]);
            let fix = format!(
                "First settle its {} pending entries, or raise the cap, and check again. This says how: {doctor}",
                count(group.pending)
            );
            return Some(Verdict::fault(BACKLOG, risk, fix));
        }
        self.faults.push((
            BACKLOG,
            format!("{risk} With this, XADD is refused instead."),
        ));
        self.rules.max_backlog = Some(most);
        None
    }
}
