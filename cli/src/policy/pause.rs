//! `safestream pause` and `resume`.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use serde::Serialize;

use crate::Outcome;
use crate::bytes::Bytes;
use crate::connect::{Address, Dialer, IS_A_REPLICA, Node, Problem, Record, Request, Site};
use crate::output::{NAME_BYTES, Output, note};
use crate::prompt::say_on_interrupt;
use crate::rules::{each_policy, shared_pauses};
use crate::status::each_group;
use crate::units::counted;

const GROUPS_PER_ROUND_TRIP: usize = 50;
const ERRORS_SHOWN: usize = 10;
const NO_POLICY: &str = "it has no policy, so nothing can pause it";

#[derive(clap::Args)]
pub struct Groups {
    /// The stream
    #[arg(required_unless_present = "pattern", requires = "group")]
    key: Option<Bytes>,
    group: Option<Bytes>,
    /// Every group of the streams whose names match this glob, also those that a template covers later
    #[arg(long = "match", value_name = "PATTERN", conflicts_with = "key")]
    pattern: Option<Bytes>,
}

#[derive(clap::Args)]
pub struct Pause {
    #[command(flatten)]
    groups: Groups,
    /// Give readers no new messages either. They simply wait
    #[arg(long)]
    delivery: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Wish {
    Resume,
    Pause,
    PauseDelivery,
}

/// A group, or with no key whatever else went wrong on the node.
#[derive(Serialize)]
struct Row {
    node: Address,
    key: Option<Bytes>,
    group: Option<Bytes>,
    error: Option<String>,
}

impl Row {
    fn of_problem(problem: Problem) -> Self {
        Self {
            node: problem.node,
            key: None,
            group: None,
            error: Some(problem.cause),
        }
    }

    fn complaint(&self) -> Option<String> {
        let names = [&self.key, &self.group]
            .into_iter()
            .flatten()
            .map(|name| format!(" {}", name.cut(NAME_BYTES)));
        Some(format!(
            "{}{}: {}",
            self.node,
            String::from_iter(names),
            self.error.as_ref()?
        ))
    }
}

/// The module's command would end a pause on one shard only.
fn in_our_words(refusal: &Problem) -> String {
    refusal.cause.replace(
        "STREAM.TEMPLATE RESUME",
        "`safestream resume --match` with that pattern",
    )
}

impl Wish {
    fn request(self, command: &str, names: &[&Bytes]) -> Request {
        let verb = if self == Self::Resume {
            "RESUME"
        } else {
            "PAUSE"
        };
        Request::new(command)
            .word(verb)
            .words(names)
            .flag("DELIVERY", self == Self::PauseDelivery)
    }

    /// Whether a policy's record is as wished. A pause never weakens a stricter one.
    fn is_met_by(self, record: Record) -> bool {
        match self {
            Self::Resume => !record.flag("paused"),
            Self::Pause => record.flag("paused"),
            Self::PauseDelivery => record.flag("delivery-paused"),
        }
    }

    /// For the groups under templates, present and future. False if there is nothing to pause or to end.
    fn on_pattern(self, node: &mut Node, pattern: &Bytes) -> Result<bool, Problem> {
        let (pauses, request) = (
            shared_pauses(node)?,
            self.request("STREAM.TEMPLATE", &[pattern]),
        );
        if self == Self::Resume {
            return Ok(!pauses.items().is_empty() && node.ask(&request)?.number() > Some(0));
        }
        let is_stricter =
            |pause: Record| pause.name("key-pattern") == *pattern && pause.flag("delivery-paused");
        let has_templates = !node
            .ask(&Request::new("STREAM.TEMPLATE LIST"))?
            .items()
            .is_empty();
        if has_templates && !pauses.records().any(is_stricter) {
            node.ask(&request)?;
        }
        Ok(has_templates)
    }

    /// Of groups that exist, each with why it was not done.
    fn on_matching(
        self,
        node: &mut Node,
        pattern: &Bytes,
        has_pattern: &AtomicBool,
    ) -> Result<Vec<Row>, Problem> {
        if node.is_replica {
            return Err(Problem::new(&node.address, IS_A_REPLICA));
        }
        let mut rows = Vec::new();
        match self.on_pattern(node, pattern) {
            Ok(is_changed) => drop(has_pattern.fetch_or(is_changed, Relaxed)),
            Err(problem) if problem.is_refusal() => rows.push(Row::of_problem(
                problem.adding("So groups that are created later are not included."),
            )),
            Err(problem) => return Err(problem),
        }
        let (mut errors, mut to_change) = (BTreeMap::new(), Vec::new());
        each_policy(node, Some(pattern), |policy| {
            let names = ["key", "group"].map(|field| policy.record().name(field));
            to_change.extend((!self.is_met_by(policy.record())).then(|| names.clone()));
            errors.insert(names, None);
        })?;
        for batch in to_change.chunks(GROUPS_PER_ROUND_TRIP) {
            let requests = batch
                .iter()
                .map(|[key, group]| self.request("STREAM.POLICY", &[key, group]));
            for (names, reply) in batch.iter().zip(node.ask_all(&Vec::from_iter(requests))?) {
                errors.insert(
                    names.clone(),
                    reply.err().map(|problem| in_our_words(&problem)),
                );
            }
        }
        if self != Self::Resume {
            for names in self.survey(node, pattern)? {
                errors
                    .entry(names)
                    .or_insert_with(|| Some(NO_POLICY.into()));
            }
        }
        let row = |([key, group], error): ([Bytes; 2], _)| Row {
            node: node.address.clone(),
            key: Some(key),
            group: Some(group),
            error,
        };
        Ok(errors.into_iter().map(row).chain(rows).collect())
    }

    /// The matching groups. It warns of those whose cap will take what waits in the pause.
    fn survey(self, node: &mut Node, pattern: &Bytes) -> Result<Vec<[Bytes; 2]>, Problem> {
        let (mut groups, mut capped) = (Vec::new(), Vec::new());
        each_group(node, Some(pattern), |row| {
            groups.extend(row.bytes("group").map(|group| [row.name("key"), group]));
            capped.extend(row.flag("capped").then(|| row.name("key")));
        })?;
        capped.dedup();
        if let Some(key) = capped.first() {
            note(format!(
                "warning: producers cap {} of these, such as {}. The cap removes the messages that wait meanwhile, unless MAXBACKLOG is below it.",
                capped.len(),
                key.cut(NAME_BYTES)
            ));
        }
        Ok(groups)
    }

    fn on_one(self, node: &mut Node, key: &Bytes, group: &Bytes) -> Result<Row, Problem> {
        let policy = node.ask(&Request::new("STREAM.POLICY GET").words([key, group]))?;
        let error = policy.is_nil().then(|| NO_POLICY.to_owned());
        // `RESUME` also closes a breaker.
        if error.is_none() && (self == Self::Resume || !self.is_met_by(policy.record())) {
            let outcome = node.ask(&self.request("STREAM.POLICY", &[key, group]));
            outcome.map_err(|problem| Problem {
                cause: in_our_words(&problem),
                ..problem
            })?;
        }
        if error.is_none() && self != Self::Resume {
            let literal = key.0.iter().flat_map(|&byte| [b'\\', byte]);
            // The pause is made, with or without the warning.
            let _ = self.survey(node, &Bytes(literal.collect()));
        }
        Ok(Row {
            node: node.address.clone(),
            key: Some(key.clone()),
            group: Some(group.clone()),
            error,
        })
    }
}

impl Pause {
    pub fn run(self, dialer: &Dialer, output: Output) -> Result<Outcome> {
        let wish = if self.delivery {
            Wish::PauseDelivery
        } else {
            Wish::Pause
        };
        self.groups.run(wish, dialer, output)
    }
}

impl Groups {
    pub fn resume(self, dialer: &Dialer, output: Output) -> Result<Outcome> {
        self.run(Wish::Resume, dialer, output)
    }

    fn run(self, wish: Wish, dialer: &Dialer, output: Output) -> Result<Outcome> {
        let site = Site::discover(dialer)?;
        site.require_same_primaries()?;
        say_on_interrupt(
            "Some groups may have been changed. `safestream policy list` shows which, and the same command does the rest.",
        );
        let has_pattern = AtomicBool::new(false);
        let mut rows = match self.key.as_ref().zip(self.group.as_ref()) {
            Some((key, group)) => vec![wish.on_one(&mut site.node_for(key)?, key, group)?],
            None => {
                let pattern = self.pattern.unwrap_or_default();
                let answers =
                    site.ask_each(|mut node| wish.on_matching(&mut node, &pattern, &has_pattern));
                let answers = answers.into_iter().chain(site.gap().map(Err));
                answers
                    .flat_map(|answer| {
                        answer.unwrap_or_else(|problem| vec![Row::of_problem(problem)])
                    })
                    .collect()
            }
        };
        rows.extend(site.require_same_primaries().err().map(Row::of_problem));
        rows.sort_by_key(|row| row.key.is_some());
        report(wish, &rows, output)?;
        let has_pattern = has_pattern.into_inner();
        if has_pattern && wish != Wish::Resume {
            note(
                "Matching groups that a template covers later are paused too, until `safestream resume --match`.",
            );
        }
        Ok(match rows.iter().find(|row| row.error.is_some()) {
            Some(Row { key: None, .. }) => Outcome::Failed,
            None if !rows.is_empty() || has_pattern => Outcome::Fine,
            _ => Outcome::Trouble,
        })
    }
}

fn report(wish: Wish, rows: &[Row], output: Output) -> Result<()> {
    if output.is_json {
        return output.json(&rows);
    }
    let complaints = Vec::from_iter(rows.iter().filter_map(Row::complaint));
    complaints.iter().take(ERRORS_SHOWN).for_each(note);
    if complaints.len() > ERRORS_SHOWN {
        note(format!("And {} more.", complaints.len() - ERRORS_SHOWN));
    }
    let groups = counted((rows.len() - complaints.len()) as u64, "group", "groups");
    output.text(match wish {
        Wish::Resume => format!("Running: {groups}."),
        Wish::Pause => format!("Paused: {groups}. Nothing is retried, dead-lettered or trimmed there. --delivery would stop new messages too."),
        Wish::PauseDelivery => format!("Paused: {groups}. From their next read on, readers get nothing until `safestream resume`."),
    })
}
