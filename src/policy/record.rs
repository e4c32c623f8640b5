//! The records of `STREAM.POLICY GET` and `STREAM.TEMPLATE LIST`.

use crate::base::value::{Value, record};
use crate::rules::limits::Limits;
use crate::rules::{Activity, Pause, Policy, Template};

/// Appends the limits' fields. One that has other fields after it is named in `record`, to keep its place.
fn with_limits(mut record: Value, limits: &Limits) -> Value {
    if let Value::Record(fields) = &mut record {
        for (name, value) in limits.fields() {
            if fields.iter().all(|(other, _)| *other != name) {
                fields.push((name, value.into()));
            }
        }
    }
    record
}

impl Policy {
    /// `activity` is `None` where the policy is not being applied.
    pub(super) fn describe(&self, activity: Option<&Activity>, held_up: Option<&str>) -> Value {
        let (rules, delivery) = (&self.rules, &self.rules.delivery);
        let (letters, retry) = (delivery.dead_letters.as_ref(), delivery.retry);
        let backoff = retry.and_then(|retry| retry.backoff);
        let fixed = record! {
            "key" => &self.target.key[..],
            "group" => &self.target.group[..],
            "dlq" => letters.map(|letters| &letters.queue[..]),
            "max-deliveries" => letters.map(|letters| letters.max_deliveries),
            "idle-ms" => letters.and_then(|letters| letters.idle_ms),
            "orphans" => letters.map(|letters| letters.orphans),
            "rate" => letters.map(|letters| letters.effective_rate()),
            "reap-ms" => rules.reap_ms,
            "trim" => rules.trim.is_some(),
            "alert" => rules.alert,
            "dead-lettered" => activity.map(|done| done.dead_lettered),
            "reaped" => activity.map(|done| done.reaped),
            "trimmed" => activity.map(|done| done.trimmed),
            "alerting" => activity.map(|done| done.is_alerting),
            "held-up" => held_up,
            "retry-ms" => retry.map(|retry| retry.lease_ms),
            "backoff-first-ms" => backoff.map(|backoff| backoff.first_ms),
            "backoff-max-ms" => backoff.map(|backoff| backoff.max_ms),
            "max-pending" => delivery.max_pending(),
            "redelivered" => activity.map(|done| done.redelivered),
            "orphans-dropped" => activity.map(|done| done.orphans_dropped),
            "paused" => delivery.pause != Pause::None,
            "template" => self.template().map(|template| &template.name[..]),
            "trim-max-length" => rules.trim.and_then(|kept| kept.max_length),
            "trim-max-age-ms" => rules.trim.and_then(|kept| kept.max_age_ms),
            "trim-blocked-by" => activity.and_then(|done| done.trim_blocked_by.as_deref()),
            "delivery-paused" => delivery.pause == Pause::Delivery,
            "backlog-until-ms" => retry.and_then(|retry| retry.backlog_until_ms),
            "own-rate" => letters.and_then(|letters| letters.rate),
        };
        with_limits(fixed, &delivery.limits)
    }
}

impl Template {
    pub fn describe(&self, is_stored: bool) -> Value {
        let (rules, delivery) = (&self.rules, &self.rules.delivery);
        let (letters, retry) = (delivery.dead_letters.as_ref(), delivery.retry);
        let backoff = retry.and_then(|retry| retry.backoff);
        let fixed = record! {
            "name" => &self.name[..],
            "key-pattern" => &self.key_pattern[..],
            "group-pattern" => &self.group_pattern[..],
            "dlq" => letters.map(|letters| &letters.queue[..]),
            "max-deliveries" => letters.map(|letters| letters.max_deliveries),
            "idle-ms" => letters.and_then(|letters| letters.idle_ms),
            "orphans" => letters.map(|letters| letters.orphans),
            "rate" => letters.map(|letters| letters.effective_rate()),
            "reap-ms" => rules.reap_ms,
            "trim" => rules.trim.is_some(),
            "trim-max-length" => rules.trim.and_then(|kept| kept.max_length),
            "trim-max-age-ms" => rules.trim.and_then(|kept| kept.max_age_ms),
            "alert" => rules.alert,
            "retry-ms" => retry.map(|retry| retry.lease_ms),
            "backoff-first-ms" => backoff.map(|backoff| backoff.first_ms),
            "backoff-max-ms" => backoff.map(|backoff| backoff.max_ms),
            "backlog-until-ms" => retry.and_then(|retry| retry.backlog_until_ms),
            "max-pending" => delivery.max_pending(),
            "stored" => is_stored,
            "own-rate" => letters.and_then(|letters| letters.rate),
            "trim-ungrouped" => self.trims_ungrouped,
        };
        with_limits(fixed, &delivery.limits)
    }
}
