//! What one primary has to change to match the file. Making the plan writes nothing.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::file::{Wanted, Wishes};
use super::rules::{Rules, Settings, Subject};
use crate::connect::{Address, Node, Problem, Reply, Request};
use crate::units::count;

/// The module's limit. Dry runs cannot meet it, because they add nothing.
const MOST_TEMPLATES: usize = 128;

pub struct Step {
    pub node: Address,
    pub subject: Subject,
    before: Option<Settings>,
    after: Option<Settings>,
    /// A template's dry run.
    effect: Option<Reply>,
    pub request: Request,
}

/// Why a node would not take an entry of the file.
pub struct Refusal {
    pub line: usize,
    pub subject: Subject,
    pub problem: Problem,
}

#[derive(Default)]
pub struct Plan {
    /// What is set comes before what is removed, so that no group is left without rules in between.
    pub steps: Vec<Step>,
    pub refusals: Vec<Refusal>,
    /// What the node has and the file does not.
    pub extras: Vec<Subject>,
}

fn current_rules(node: &mut Node) -> Result<BTreeMap<Subject, Rules>, Problem> {
    let mut found = BTreeMap::new();
    for template in node.ask(&Request::new("STREAM.TEMPLATE LIST"))?.records() {
        found.insert(
            Subject::Template {
                name: template.name("name"),
            },
            Rules::of(template),
        );
    }
    node.page_through(&Request::new("STREAM.POLICY LIST COUNT 500"), "0", |item| {
        let policy = item.record();
        if policy.get("template").is_nil() {
            found.insert(
                Subject::Policy {
                    key: policy.name("key"),
                    group: policy.name("group"),
                },
                Rules::of(policy),
            );
        }
        Ok::<_, Problem>(true)
    })?;
    Ok(found)
}

impl Plan {
    /// `is_local` says whether an entry of the file belongs on this node.
    pub fn make(
        node: &mut Node,
        wishes: &Wishes,
        is_local: impl Fn(&Subject) -> bool,
        is_pruning: bool,
    ) -> Result<Self, Problem> {
        if node.is_replica {
            return Err(Problem::new(
                &node.address,
                "is a replica; give the address of its primary or of a Sentinel",
            ));
        }
        let (current, mut plan) = (current_rules(node)?, Self::default());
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
                true => plan.steps.push(Step {
                    node: node.address.clone(),
                    subject: subject.clone(),
                    before: Some(rules.settings()),
                    after: None,
                    effect: None,
                    request: subject.request("DEL"),
                }),
                false => plan.extras.push(subject.clone()),
            }
        }
        Ok(plan)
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
        let (request, subject) = (wanted.rules.request(subject), subject.clone());
        match node.ask_patiently(&request.clone().word("DRYRUN")) {
            Ok(answer) => {
                let effect = matches!(subject, Subject::Template { .. }).then_some(answer);
                self.steps.push(Step {
                    node: node.address.clone(),
                    subject,
                    before,
                    after,
                    effect,
                    request,
                });
            }
            Err(problem) if problem.is_refusal() => self.refusals.push(Refusal {
                line: wanted.line,
                subject,
                problem,
            }),
            Err(problem) => return Err(problem),
        }
        Ok(())
    }
}

impl Step {
    fn action(&self) -> (&'static str, char) {
        match (&self.before, &self.after) {
            (None, _) => ("add", '+'),
            (_, None) => ("remove", '-'),
            _ => ("change", '~'),
        }
    }

    /// The figures of a template's dry run that are not zero.
    fn effects(&self) -> Vec<String> {
        let labels = [
            ("groups", "groups covered"),
            ("streams-without-groups", "streams without groups covered"),
            ("would-redeliver", "entries redelivered"),
            ("would-skip", "old pending entries left alone"),
            ("would-dead-letter", "entries dead-lettered"),
            ("would-reap", "consumers removed"),
            ("would-trim", "entries trimmed"),
            ("unusable-queues", "groups whose queue cannot be used"),
            ("not-examined", "streams not examined"),
        ];
        let figure = |(field, label)| {
            let number = self.effect.as_ref()?.record().number(field)?;
            (number > 0 || field == "groups").then(|| format!("{label}: {}", count(number)))
        };
        labels.into_iter().filter_map(figure).collect()
    }

    pub fn diff(&self) -> String {
        let empty = Settings::new();
        let [before, after] =
            [&self.before, &self.after].map(|settings| settings.as_ref().unwrap_or(&empty));
        let names: BTreeSet<_> = before.keys().chain(after.keys()).collect();
        let changed =
            names
                .into_iter()
                .filter_map(|name| match (before.get(name), after.get(name)) {
                    (Some(old), Some(new)) => {
                        (old != new).then(|| format!("    ~ {name} = {old} -> {new}"))
                    }
                    (Some(old), None) => Some(format!("    - {name} = {old}")),
                    (None, new) => Some(format!("    + {name} = {}", new?)),
                });
        let heading = format!("{} {} on {}", self.action().1, self.subject, self.node);
        let effects = self
            .effects()
            .into_iter()
            .map(|effect| format!("    {effect}"));
        [heading]
            .into_iter()
            .chain(changed)
            .chain(effects)
            .collect::<Vec<_>>()
            .join("\n")
    }
}

impl Serialize for Step {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (template, key, group) = match &self.subject {
            Subject::Template { name } => (Some(name), None, None),
            Subject::Policy { key, group } => (None, Some(key), Some(group)),
        };
        let effect = self.effect.as_ref().map(|effect| {
            let fields = effect.record().to_json().into_iter();
            fields
                .filter(|(_, value)| value.is_number())
                .collect::<Map<String, Value>>()
        });
        json!({
            "node": self.node, "action": self.action().0, "template": template, "key": key, "group": group,
            "before": self.before, "after": self.after, "effect": effect,
        })
        .serialize(serializer)
    }
}
