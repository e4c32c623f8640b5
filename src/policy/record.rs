//! The records of `STREAM.POLICY GET` and `STREAM.TEMPLATE LIST`.

use crate::base::value::{Value, record};
use crate::rules::{Activity, Pause, Policy, Rules, Template};

/// Programs may read these by their place. The fields of a newer rule follow them.
const POLICY_ORDER: &[&str] = &[
    "key",
    "group",
    "dlq",
    "max-deliveries",
    "idle-ms",
    "orphans",
    "rate",
    "reap-ms",
    "trim",
    "alert",
    "dead-lettered",
    "reaped",
    "trimmed",
    "alerting",
    "held-up",
    "retry-ms",
    "backoff-first-ms",
    "backoff-max-ms",
    "max-pending",
    "redelivered",
    "orphans-dropped",
    "paused",
    "template",
    "trim-max-length",
    "trim-max-age-ms",
    "trim-blocked-by",
    "delivery-paused",
    "backlog-until-ms",
    "own-rate",
];
const TEMPLATE_ORDER: &[&str] = &[
    "name",
    "key-pattern",
    "group-pattern",
    "dlq",
    "max-deliveries",
    "idle-ms",
    "orphans",
    "rate",
    "reap-ms",
    "trim",
    "trim-max-length",
    "trim-max-age-ms",
    "alert",
    "retry-ms",
    "backoff-first-ms",
    "backoff-max-ms",
    "backlog-until-ms",
    "max-pending",
    "stored",
    "own-rate",
    "trim-ungrouped",
];

fn with_rules(mut record: Value, rules: &Rules, order: &[&str]) -> Value {
    if let Value::Record(fields) = &mut record {
        fields.extend(rules.fields());
        fields.sort_by_cached_key(|(name, _)| {
            order.iter().take_while(|other| *other != name).count()
        });
    }
    record
}

impl Policy {
    /// `activity` is `None` where the policy is not being applied.
    pub(super) fn describe(&self, activity: Option<&Activity>, held_up: Option<&str>) -> Value {
        let pause = self.rules.delivery.pause;
        let own = record! {
            "key" => &self.target.key[..],
            "group" => &self.target.group[..],
            "template" => self.template().map(|template| &template.name[..]),
            "paused" => pause != Pause::None,
            "delivery-paused" => pause == Pause::Delivery,
            "held-up" => held_up,
            "dead-lettered" => activity.map(|done| done.dead_lettered),
            "redelivered" => activity.map(|done| done.redelivered),
            "orphans-dropped" => activity.map(|done| done.orphans_dropped),
            "reaped" => activity.map(|done| done.reaped),
            "trimmed" => activity.map(|done| done.trimmed),
            "trim-blocked-by" => activity.and_then(|done| done.trim_blocked_by.as_deref()),
            "alerting" => activity.map(|done| done.is_alerting),
        };
        with_rules(own, &self.rules, POLICY_ORDER)
    }
}

impl Template {
    pub fn describe(&self, is_stored: bool) -> Value {
        let own = record! {
            "name" => &self.name[..],
            "key-pattern" => &self.key_pattern[..],
            "group-pattern" => &self.group_pattern[..],
            "stored" => is_stored,
            "trim-ungrouped" => self.trims_ungrouped,
        };
        with_rules(own, &self.rules, TEMPLATE_ORDER)
    }
}
