//! Schedules one policy's work. Each task has its own due time, so a long sweep delays no alert.
//!
//! A review works the policy out again, checks that the group exists, and wakes the tasks that are
//! waiting for it. It follows the commands on the stream, and for a stored policy a fixed period too.

use super::maintenance::{self, Maintenance, Next, Siblings, Turn};
use crate::base::error::{Code, Error, Result};
use crate::base::pace::Deadline;
use crate::base::text::shown;

use crate::host::{Host, Level};
use crate::rules::{Activity, Policy, Source, Templates};
use crate::work::{Gate, Place};
use std::time::{Duration, Instant};

/// How soon a task that got `TRYAGAIN` tries again.
const RETRY: Duration = Duration::from_millis(250);

struct ScheduledTask {
    task: Box<dyn Maintenance>,
    due: Option<Instant>,
    /// Whether a review gives it a turn at once.
    awaits_review: bool,
    /// Why its last turn failed.
    error: Option<Error>,
}

impl ScheduledTask {
    fn all(tasks: Vec<Box<dyn Maintenance>>) -> Vec<Self> {
        let waiting = |task| Self {
            task,
            due: None,
            awaits_review: true,
            error: None,
        };
        tasks.into_iter().map(waiting).collect()
    }
}

pub struct PolicyRunner {
    policy: Policy,
    pub activity: Activity,
    tasks: Vec<ScheduledTask>,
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
            tasks: ScheduledTask::all(maintenance::of(&policy.rules)),
            policy,
            activity: Activity::default(),
            review_due: Some(now),
            review_error: None,
            is_unreadable: false,
            serving_since,
        }
    }

    /// Starts afresh if the rules differ, and answers whether they do.
    pub fn update(&mut self, mut policy: Policy, now: Instant) -> bool {
        // The names are the same, and its own copy of the key's may be shared.
        policy.target.key = self.policy.target.key.clone();
        if policy.rules == self.policy.rules {
            self.policy = policy;
            return false;
        }
        // The totals stay when a policy is replaced. A new alert limit is announced afresh.
        let mut activity = std::mem::take(&mut self.activity);
        activity.is_alerting &= self.policy.rules.alert == policy.rules.alert;
        activity.trim_blocked_by = None;
        *self = Self {
            activity,
            ..Self::new(policy, self.serving_since, now)
        };
        true
    }

    pub fn review_at(&mut self, at: Instant) {
        self.review_due = self.review_due.map(|due| due.min(at));
    }

    /// Whether every task has finished, and waits for a command or for time to pass.
    pub fn is_at_rest(&self) -> bool {
        self.held_up().is_none() && self.tasks.iter().all(|scheduled| scheduled.awaits_review)
    }

    /// When time alone gives a task something to do.
    pub fn task_due(&self) -> Option<Instant> {
        self.tasks
            .iter()
            .filter_map(|scheduled| scheduled.due)
            .min()
    }

    pub fn held_up(&self) -> Option<&str> {
        let task_errors = self.tasks.iter().flat_map(|scheduled| &scheduled.error);
        let error = self.review_error.iter().chain(task_errors).next();
        let limit = || {
            self.tasks
                .iter()
                .find_map(|scheduled| scheduled.task.limited_by())
        };
        error.map(Error::message).or_else(limit)
    }

    /// What it is held up by, if that is a missing stream or group.
    pub fn missing_target(&self) -> Option<&str> {
        let error = self.review_error.as_ref()?;
        (error.is(Code::NoGroup) || error.is(Code::WrongType)).then(|| error.message())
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
        Some(
            self.task_due()
                .into_iter()
                .fold(self.review_due?, Instant::min),
        )
    }

    /// Does the review, or one page of a task, whichever has waited longest. True after a review.
    pub fn work(
        &mut self,
        host: &dyn Host,
        gate: &mut Gate,
        siblings: &mut Siblings,
        deadline: Deadline,
        place: &Place,
        review_period: Duration,
    ) -> bool {
        let earlier = |scheduled: &&mut ScheduledTask| {
            scheduled.due.is_some() && scheduled.due < self.review_due
        };
        let Some(scheduled) = self
            .tasks
            .iter_mut()
            .filter(earlier)
            .min_by_key(|scheduled| scheduled.due)
        else {
            self.review_error = self.review(host, place, siblings.templates()).err();
            self.review_due = self.review_due.map(|_| host.now() + review_period);
            return true;
        };
        let serving_for = host.clock().since(self.serving_since);
        let mut turn = Turn {
            host,
            gate,
            siblings,
            deadline,
            policy: &self.policy,
            place,
            serving_for,
        };
        let outcome = scheduled.task.work(&mut turn, &mut self.activity);
        scheduled.due = match &outcome {
            Ok(Next::After(rest) | Next::AfterNextReviewOr(rest)) => Some(host.now() + *rest),
            Err(error) if error.is(Code::TryAgain) => Some(host.now() + RETRY),
            Ok(Next::AfterNextReview) | Err(_) => None,
        };
        scheduled.awaits_review =
            scheduled.due.is_none() || matches!(outcome, Ok(Next::AfterNextReviewOr(_)));
        scheduled.error = outcome.err();
        false
    }

    fn review(&mut self, host: &dyn Host, place: &Place, templates: &Templates) -> Result<()> {
        let stored = Policy::with_state_key(self.policy.target.on(host), &place.key, templates);
        let Some(policy) = stored.map_err(|cause| self.stop_if_unreadable(host, place, cause))?
        else {
            self.review_due = None;
            if self.policy.source != Source::Own {
                return Ok(());
            }
            let (key, group) = (
                shown(&self.policy.target.key),
                shown(&self.policy.target.group),
            );
            let message = format!(
                "the policy for key {key} group {group} has ended: \
                 its slot has moved, or its stored key was deleted together with the stream"
            );
            host.log(Level::Warning, &message);
            return Ok(());
        };
        self.update(policy, host.now());
        self.is_unreadable = false;
        if self.policy.source == Source::Own {
            self.policy.target.on(host).require_exists()?;
        }
        let now = host.now();
        for scheduled in self
            .tasks
            .iter_mut()
            .filter(|scheduled| scheduled.awaits_review)
        {
            scheduled.due = Some(now);
        }
        Ok(())
    }

    fn stop_if_unreadable(&mut self, host: &dyn Host, place: &Place, cause: Error) -> Error {
        if cause.is(Code::TryAgain) {
            return cause;
        }
        self.is_unreadable = true;
        for scheduled in &mut self.tasks {
            (scheduled.due, scheduled.awaits_review) = (None, true);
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
