//! What a policy does and has done, as `STREAM.POLICY GET` shows it.

use super::Policy;
use crate::base::value::{Value, record};
use crate::work::jobs::Counts;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Duty {
    /// Reads the stored form again, raises alerts, and starts the others.
    Review,
    Reap,
    Trim,
    Sweep,
}

pub const DUTIES: [Duty; 4] = [Duty::Review, Duty::Reap, Duty::Trim, Duty::Sweep];

/// What a policy has done on this server since it was loaded or promoted.
#[derive(Default)]
pub struct Activity {
    pub swept: Counts,
    pub trimmed: Counts,
    pub reaped: u64,
    pub is_alerting: bool,
    pub is_rate_limited: bool,
    /// For each duty, why its last turn failed.
    pub held_up: [Option<String>; DUTIES.len()],
}

impl Activity {
    pub fn held_up(&self) -> Option<&str> {
        let by_rate = self
            .is_rate_limited
            .then_some("dead-lettering is at its rate limit");
        self.held_up.iter().find_map(Option::as_deref).or(by_rate)
    }
}

/// The record of `STREAM.POLICY GET`. `activity` is `None` where the policy is not being applied.
pub fn describe(policy: &Policy, activity: Option<&Activity>) -> Value {
    let letters = policy.dead_letters.as_ref();
    record! {
        "key" => &policy.target.key[..],
        "group" => &policy.target.group[..],
        "dlq" => letters.map(|letters| &letters.queue[..]),
        "max-deliveries" => letters.map(|letters| letters.rule.max_deliveries),
        "idle-ms" => letters.map(|letters| letters.rule.idle_ms),
        "orphans" => letters.map(|letters| letters.rule.orphans),
        "rate" => letters.map(|letters| letters.effective_rate()),
        "reap-ms" => policy.reap_ms,
        "trim" => policy.trim,
        "alert" => policy.alert,
        "dead-lettered" => activity.map(|done| done.swept.affected),
        "reaped" => activity.map(|done| done.reaped),
        "trimmed" => activity.map(|done| done.trimmed.affected),
        "alerting" => activity.map(|done| done.is_alerting),
        "held-up" => activity.map_or(Some("policies run on the primary only"), Activity::held_up),
    }
}
