//! The records of `STREAM.POLICY GET` and `STREAM.TEMPLATE LIST`.

use crate::base::value::{Value, record};
use crate::rules::{Pause, Policy, Progress, Rules, Template};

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
    "throttle-count",
    "throttle-ms",
    "gives-up-after-ms",
    "breaker-failures",
    "breaker-cooldown-ms",
    "breaker",
    "disconnect-ms",
    "max-backlog",
    "refused",
    "recreate",
    "order-by",
    "hold",
    "paused-by",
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
    "throttle-count",
    "throttle-ms",
    "gives-up-after-ms",
    "breaker-failures",
    "breaker-cooldown-ms",
    "disconnect-ms",
    "max-backlog",
    "recreate",
    "configured",
    "order-by",
    "hold",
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
    /// `progress` is `None` on a replica.
    pub(super) fn describe(&self, progress: Option<&Progress>) -> Value {
        let activity = progress.map(|progress| &progress.activity);
        let held_up = progress.map_or(Some("policies run on the primary only"), |progress| {
            progress.held_up.as_deref()
        });
        let pause = self.rules.delivery.pause;
        let own = record! {
            "key" => &self.target.key[..],
            "group" => &self.target.group[..],
            "template" => self.template().map(|template| &template.name[..]),
            "paused" => pause != Pause::None,
            "delivery-paused" => pause == Pause::Delivery,
            "paused-by" => self.paused_by(),
            "held-up" => held_up,
            "dead-lettered" => activity.map(|done| done.dead_lettered),
            "redelivered" => activity.map(|done| done.redelivered),
            "orphans-dropped" => activity.map(|done| done.orphans_dropped),
            "refused" => activity.map(|done| done.refused),
            "reaped" => activity.map(|done| done.reaped),
            "trimmed" => activity.map(|done| done.trimmed),
            "trim-blocked-by" => activity.and_then(|done| done.trim_blocked_by.as_deref()),
            "alerting" => activity.map(|done| done.is_alerting),
            "breaker" => self.rules.delivery.breaker.and(progress).map(|progress| progress.breaker.word()),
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
            "stored" => is_stored && !self.is_configured,
            "configured" => self.is_configured,
            "trim-ungrouped" => self.trims_ungrouped,
        };
        with_rules(own, &self.rules, TEMPLATE_ORDER)
    }
}
