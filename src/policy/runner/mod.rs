//! Schedules one policy's work. Each duty has its own due time, so a long sweep delays no alert.
//!
//! A review comes at a fixed period. It reads the stored policy again, checks that the group
//! exists, and wakes the duties that are waiting for it.

use super::duty::{Duty, DutyTurn, Next};
use super::rules::{Activity, Policy};
use crate::base::error::{Code, Error, Result};
use crate::base::pace::Deadline;
use crate::base::text::shown;
use crate::base::value::Value;
use crate::host::{Host, Level};
use crate::lease::Ledger;
use crate::work::{Gate, Place};
use std::time::{Duration, Instant};

/// How soon a duty that got `TRYAGAIN` tries again.
const RETRY: Duration = Duration::from_millis(250);

struct ScheduledDuty {
    duty: Box<dyn Duty>,
    /// `None` while it waits for a review.
    due: Option<Instant>,
    /// Why its last turn failed.
    error: Option<Error>,
}

impl ScheduledDuty {
    fn all(duties: Vec<Box<dyn Duty>>) -> Vec<Self> {
        let waiting = |duty| Self {
            duty,
            due: None,
            error: None,
        };
        duties.into_iter().map(waiting).collect()
    }
}

pub struct PolicyRunner {
    policy: Policy,
    activity: Activity,
    duties: Vec<ScheduledDuty>,
    /// `None` once the stored form has gone.
    review_due: Option<Instant>,
    review_error: Option<Error>,
    is_unreadable: bool,
    /// Since when the group's consumers have been talking to this server.
    serving_since: Instant,
}

impl PolicyRunner {
    pub fn new(policy: Policy, serving_since: Instant, now: Instant) -> Self {
        Self {
            duties: ScheduledDuty::all(policy.duties()),
            policy,
            activity: Activity::default(),
            review_due: Some(now),
            review_error: None,
            is_unreadable: false,
            serving_since,
        }
    }

    /// Starts afresh if the rules differ, and answers whether they do.
    pub fn update(&mut self, policy: Policy, now: Instant) -> bool {
        let has_changed = policy != self.policy;
        if has_changed {
            let mut activity = std::mem::take(&mut self.activity);
            activity.follow_change(&self.policy, &policy);
            *self = Self {
                activity,
                ..Self::new(policy, self.serving_since, now)
            };
        }
        has_changed
    }

    pub fn held_up(&self) -> Option<&str> {
        let duty_errors = self.duties.iter().flat_map(|scheduled| &scheduled.error);
        let error = self.review_error.iter().chain(duty_errors).next();
        let limit = || {
            self.duties
                .iter()
                .find_map(|scheduled| scheduled.duty.limited_by())
        };
        error.map(Error::message).or_else(limit)
    }

    pub fn describe(&self, policy: &Policy, ledger: Option<&Ledger>) -> Value {
        let of_reads = ledger.and_then(Ledger::held_up);
        policy.describe(
            Some(&self.activity),
            ledger,
            self.held_up().or(of_reads.as_deref()),
        )
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// False while its stored form is damaged or too new.
    pub fn is_applied(&self) -> bool {
        !self.is_unreadable
    }

    /// `None` once its stored form has gone.
    pub fn due(&self) -> Option<Instant> {
        let duties = self.duties.iter().filter_map(|scheduled| scheduled.due);
        Some(duties.fold(self.review_due?, Instant::min))
    }

    /// Does the review, or one page of a duty, whichever has waited longest.
    pub fn work(
        &mut self,
        host: &dyn Host,
        gate: &mut Gate,
        deadline: Deadline,
        place: &Place,
        review_period: Duration,
    ) {
        let earlier = |scheduled: &&mut ScheduledDuty| {
            scheduled.due.is_some() && scheduled.due < self.review_due
        };
        let Some(scheduled) = self
            .duties
            .iter_mut()
            .filter(earlier)
            .min_by_key(|scheduled| scheduled.due)
        else {
            self.review_error = self.review(host, place).err();
            self.review_due = self.review_due.map(|_| host.now() + review_period);
            return;
        };
        let serving_for = host.clock().since(self.serving_since);
        let mut turn = DutyTurn {
            host,
            gate,
            deadline,
            policy: &self.policy,
            place,
            serving_for,
        };
        let outcome = scheduled.duty.work(&mut turn, &mut self.activity);
        scheduled.due = match &outcome {
            Ok(Next::After(rest)) => Some(host.now() + *rest),
            Err(error) if error.is(Code::TryAgain) => Some(host.now() + RETRY),
            Ok(Next::AfterNextReview) | Err(_) => None,
        };
        scheduled.error = outcome.err();
    }

    fn review(&mut self, host: &dyn Host, place: &Place) -> Result<()> {
        let stored = Policy::load(host, &place.key);
        let Some(policy) = stored.map_err(|cause| self.stop_if_unreadable(host, place, cause))?
        else {
            self.review_due = None;
            let (key, group) = (
                shown(&self.policy.target.key),
                shown(&self.policy.target.group),
            );
            let message = format!(
                "the policy for key {key} group {group} has ended: \
                 its stored key was deleted, evicted or migrated"
            );
            host.log(Level::Warning, &message);
            return Ok(());
        };
        self.update(policy, host.now());
        self.is_unreadable = false;
        self.policy.target.on(host).require_exists()?;
        let now = host.now();
        for scheduled in &mut self.duties {
            scheduled.due.get_or_insert(now);
        }
        Ok(())
    }

    fn stop_if_unreadable(&mut self, host: &dyn Host, place: &Place, cause: Error) -> Error {
        if cause.is(Code::TryAgain) {
            return cause;
        }
        self.is_unreadable = true;
        for scheduled in &mut self.duties {
            scheduled.due = None;
        }
        let (key, cause) = (shown(&place.key), cause.message());
        let error = Error::new(format!("the stored policy {key} cannot be read: {cause}"));
        if self.review_error.as_ref() != Some(&error) {
            let message = format!("leaving it alone, and not applying it: {}", error.message());
            host.log(Level::Warning, &message);
        }
        error
    }
}

#[cfg(test)]
mod tests;
