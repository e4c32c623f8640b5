//! One change on one node, and how it is shown.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::json;

use crate::connect::{Address, Request};
use crate::rules::{Settings, Subject};
use crate::units::{age, count};

/// The figures of a dry run, which sees the other rules as they stand now.
pub type Effect = BTreeMap<String, u64>;

pub struct Step {
    pub node: Address,
    pub subject: Subject,
    before: Option<Settings>,
    after: Option<Settings>,
    pub request: Request,
    pub effect: Effect,
    /// The templates that may take over the groups that this step lets go.
    pub heirs: Vec<String>,
}

impl Step {
    pub fn new(
        node: &Address,
        subject: &Subject,
        [before, after]: [Option<Settings>; 2],
        request: Request,
    ) -> Self {
        Self {
            node: node.clone(),
            subject: subject.clone(),
            before,
            after,
            request,
            effect: Effect::new(),
            heirs: Vec::new(),
        }
    }

    pub fn releases_groups(&self) -> bool {
        let patterns =
            |settings: &Settings| ["keys", "groups"].map(|name| settings.get(name).cloned());
        self.before.is_some()
            && self.before.as_ref().map(patterns) != self.after.as_ref().map(patterns)
    }

    fn caution(&self) -> Option<String> {
        (!self.heirs.is_empty()).then(|| {
            format!("CAUTION: groups that lose these rules may come under {}. No figure here counts what is then trimmed or dead-lettered.", self.heirs.join(" or "))
        })
    }

    fn action(&self) -> (&'static str, char) {
        match (&self.before, &self.after) {
            (None, _) => ("add", '+'),
            (_, None) => ("remove", '-'),
            _ => ("change", '~'),
        }
    }

    /// The figures that are not zero.
    fn effects(&self) -> Vec<String> {
        let labels = [
            ("groups", "groups covered"),
            ("streams-without-groups", "streams without groups covered"),
            (
                "own-policies",
                "groups left out, while they have their own policy",
            ),
            (
                "other-templates",
                "groups left out, while another template has them",
            ),
            ("would-redeliver", "entries redelivered"),
            ("would-skip", "old pending entries left alone"),
            ("would-dead-letter", "entries dead-lettered"),
            ("would-reap", "consumers removed"),
            ("would-trim", "entries trimmed"),
            ("unusable-queues", "groups whose queue cannot be used"),
            ("not-examined", "streams not examined"),
        ];
        let figure = |(field, label): (&str, &str)| {
            let number = *self.effect.get(field)?;
            (number > 0 || field == "groups").then(|| format!("{label}: {}", count(number)))
        };
        let schedule = (self.effect.get("gives-up-after-ms"))
            .map(|&ms| format!("gives up on a message after: {}", age(ms)));
        labels
            .into_iter()
            .filter_map(figure)
            .chain(schedule)
            .collect()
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
            .chain(self.caution())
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

        json!({
            "node": self.node, "action": self.action().0, "template": template, "key": key, "group": group,
            "before": self.before, "after": self.after, "effect": self.effect, "caution": self.caution(),
        })
        .serialize(serializer)
    }
}
