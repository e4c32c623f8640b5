//! What one primary has to change to match the file. Making the plan writes nothing.

use std::collections::BTreeSet;

use super::file::{Wanted, Wishes};
use super::step::{Effect, Step};
use crate::bytes::Bytes;
use crate::connect::{IS_A_REPLICA, Node, Problem, Reply, Request};
use crate::rules::{Rules, Subject, stored_rules};

/// The module's limit. Dry runs cannot meet it, because they add nothing.
const MOST_TEMPLATES: usize = 128;

/// Why a node would not take an entry of the file.
pub struct Refusal {
    pub line: usize,
    pub subject: Subject,
    pub problem: Problem,
}

#[derive(Clone, Copy, Default)]
pub struct Manner {
    pub is_pruning: bool,
    /// Whether the node is asked if it would take each step, and to what effect.
    pub has_dry_runs: bool,
}

#[derive(Default)]
pub struct Plan {
    manner: Manner,
    /// What is set comes before what is removed, so that no group is left without rules in between.
    pub steps: Vec<Step>,
    pub refusals: Vec<Refusal>,
    /// What the node has and the file does not.
    pub extras: Vec<Subject>,
}

impl Plan {
    /// `is_local` says whether an entry of the file belongs on this node.
    pub fn make(
        node: &mut Node,
        wishes: &Wishes,
        is_local: impl Fn(&Subject) -> bool,
        manner: Manner,
    ) -> Result<Self, Problem> {
        if node.is_replica {
            return Err(Problem::new(&node.address, IS_A_REPLICA));
        }
        let (current, mut plan) = (
            stored_rules(node)?,
            Self {
                manner,
                ..Self::default()
            },
        );
        let is_pruning = manner.is_pruning;
        let subjects: BTreeSet<_> = current.keys().chain(wishes.keys()).collect();
        let templates = subjects
            .iter()
            .filter(|subject| matches!(subject, Subject::Template { .. }))
            .count();
        if templates > MOST_TEMPLATES {
            let cause =
                format!("would have {templates} templates, and the limit is {MOST_TEMPLATES}");
            return Err(Problem::new(&node.address, cause));
        }
        for (subject, wanted) in wishes.iter().filter(|(subject, _)| is_local(subject)) {
            plan.add_setting(node, subject, wanted, current.get(subject))?;
        }
        for (subject, rules) in current
            .iter()
            .filter(|(subject, _)| !wishes.contains_key(subject))
        {
            match is_pruning {
                true => plan.add_removal(node, subject, rules)?,
                false => plan.extras.push(subject.clone()),
            }
        }
        let is_kept = |subject: &&&Subject| {
            matches!(subject, Subject::Template { .. })
                && (!is_pruning || wishes.contains_key(subject))
        };
        let heirs: Vec<_> = subjects.iter().filter(is_kept).collect();
        for step in plan.steps.iter_mut().filter(|step| step.releases_groups()) {
            step.heirs = heirs
                .iter()
                .filter(|heir| ***heir != &step.subject)
                .map(ToString::to_string)
                .collect();
        }
        Ok(plan)
    }

    fn add_removal(
        &mut self,
        node: &mut Node,
        subject: &Subject,
        rules: &Rules,
    ) -> Result<(), Problem> {
        let step = Step::new(
            &node.address,
            subject,
            [Some(rules.settings()), None],
            subject.request("DEL"),
        );
        if self.manner.has_dry_runs {
            node.ask_patiently(&step.request.clone().word("DRYRUN"))
                .map_err(|problem| {
                    Problem::new(
                        &problem.node,
                        format!("cannot remove {subject}: {}", problem.cause),
                    )
                })?;
        }
        self.steps.push(step);
        Ok(())
    }

    fn add_setting(
        &mut self,
        node: &mut Node,
        subject: &Subject,
        wanted: &Wanted,
        current: Option<&Rules>,
    ) -> Result<(), Problem> {
        let (before, after) = (
            current.map(Rules::settings),
            Some(wanted.rules.over(current).settings()),
        );
        if before == after {
            return Ok(());
        }
        let mut step = Step::new(
            &node.address,
            subject,
            [before, after],
            wanted.rules.request(subject),
        );
        if !self.manner.has_dry_runs {
            self.steps.push(step);
            return Ok(());
        }
        let effect = node
            .ask_patiently(&step.request.clone().word("DRYRUN"))
            .and_then(|answer| match subject {
                Subject::Template { .. } => Ok(figures_of(&answer)),
                Subject::Policy { key, .. } => trim_effect(node, key, &wanted.rules),
            });
        match effect {
            Ok(effect) => {
                step.effect = effect;
                self.steps.push(step);
            }
            Err(problem) if problem.is_refusal() => self.refusals.push(Refusal {
                line: wanted.line_for(&problem.cause),
                subject: subject.clone(),
                problem,
            }),
            Err(problem) => return Err(problem),
        }
        Ok(())
    }
}

fn figures_of(dry_run: &Reply) -> Effect {
    dry_run
        .pairs()
        .filter_map(|(name, value)| Some((name.as_prose(), value.number()?)))
        .collect()
}

/// Empty if the count is refused, which does not make the rule itself wrong.
fn trim_effect(node: &mut Node, key: &Bytes, rules: &Rules) -> Result<Effect, Problem> {
    let request = Request::new("STREAM.TRIM")
        .word(key)
        .option("MAXLEN", rules.max_length)
        .option("MAXAGE", rules.max_age);
    match rules
        .trim
        .then(|| node.ask_patiently(&request.words(["DRYRUN", "WAIT"])))
    {
        Some(Ok(job)) => Ok(job
            .record()
            .number("affected")
            .map(|entries| ("would-trim".into(), entries))
            .into_iter()
            .collect()),
        Some(Err(problem)) if !problem.is_refusal() => Err(problem),
        _ => Ok(Effect::new()),
    }
}
