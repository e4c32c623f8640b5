//! Applies one policy. Each duty has its own clock, so a long sweep does not delay an alert.

use super::activity::{Activity, DUTIES, Duty};
use super::sweep_pass::SweepPass;
use super::{EVENTS_CHANNEL, Policy};
use crate::base::error::{Code, Error, Result, refuse};
use crate::base::pace::{Deadline, Throttle};
use crate::base::settings;
use crate::base::text::{argument, count, shown};
use crate::host::{Host, Level};
use crate::recovery::{DEFAULT_REASON, DeadLetters, Sweeper};
use crate::stream::cost;
use crate::teardown::Trimmer;
use crate::work::fence::{has_deletion_job, is_fence_label};
use crate::work::{Effect, Gate, Place};
use std::time::{Duration, Instant};

/// Before a duty that is held up tries again.
const RETRY: Duration = Duration::from_millis(250);
const RATE_BURST: Duration = Duration::from_secs(1);

pub struct Shift<'a> {
    pub host: &'a dyn Host,
    pub gate: &'a mut Gate,
    pub deadline: Deadline,
    pub review_period: Duration,
}

pub struct Keeper {
    pub place: Place,
    pub policy: Policy,
    pub activity: Activity,
    /// Idle times say little before this: polls that got nothing never reached this server.
    observing_since: Instant,
    due: [Option<Instant>; DUTIES.len()],
    pass: SweepPass,
    /// With the rate that it was made for.
    throttle: Option<(u64, Throttle)>,
    trimmer: Option<Trimmer>,
    is_removed: bool,
}

impl Keeper {
    pub fn new(place: Place, policy: Policy, observing_since: Instant) -> Self {
        Self {
            place,
            policy,
            activity: Activity::default(),
            observing_since,
            due: [Some(Instant::now()), None, None, None],
            pass: SweepPass::new(),
            throttle: None,
            trimmer: None,
            is_removed: false,
        }
    }

    /// Takes on new rules, and keeps its totals.
    pub fn replace(&mut self, policy: Policy) {
        let mut activity = std::mem::take(&mut self.activity);
        activity.is_alerting &= policy.alert == self.policy.alert;
        (activity.is_rate_limited, activity.held_up) = Default::default();
        *self = Self {
            activity,
            ..Self::new(self.place.clone(), policy, self.observing_since)
        };
    }

    /// `None` once its stored form has gone.
    pub fn due(&self) -> Option<Instant> {
        self.due
            .iter()
            .flatten()
            .min()
            .copied()
            .filter(|_| !self.is_removed)
    }

    /// Does one page of the duty that has waited longest.
    pub fn work(&mut self, shift: &mut Shift) {
        let waiting = DUTIES
            .into_iter()
            .filter_map(|duty| Some((self.due[duty as usize]?, duty)));
        let Some((_, duty)) = waiting.min_by_key(|(due, _)| *due) else {
            return;
        };
        let outcome = match duty {
            Duty::Review => self.review(shift).map(|()| Some(shift.review_period)),
            Duty::Reap => self.reap(shift),
            Duty::Trim => self.trim(shift),
            Duty::Sweep => self.sweep(shift),
        };
        let rest = match &outcome {
            Ok(rest) => *rest,
            Err(_) if duty == Duty::Review => Some(shift.review_period),
            Err(error) if error.is(Code::TryAgain) => Some(RETRY),
            // The next review starts it again.
            Err(_) => None,
        };
        self.due[duty as usize] = rest.map(|rest| Instant::now() + rest);
        self.activity.held_up[duty as usize] =
            outcome.err().map(|error| error.message().to_owned());
    }

    fn review(&mut self, shift: &mut Shift) -> Result<()> {
        let stored = Policy::load(shift.host, &self.place.key);
        match stored.map_err(|cause| self.unreadable(shift.host, &cause))? {
            None => {
                self.is_removed = true;
                let (key, group) = (
                    shown(&self.policy.target.key),
                    shown(&self.policy.target.group),
                );
                let message = format!(
                    "the policy for key {key} group {group} has ended: \
                     its stored key was deleted, evicted or migrated"
                );
                shift.host.log(Level::Warning, &message);
                return Ok(());
            }
            Some(policy) if policy != self.policy => self.replace(policy),
            Some(_) => {}
        }
        match self.policy.alert {
            Some(limit) => self.check_alert(shift.host, limit)?,
            None => self.policy.target.on(shift.host).require_exists()?,
        }
        let (policy, now) = (&self.policy, Instant::now());
        for (duty, is_wanted) in [
            (Duty::Reap, policy.reap_ms.is_some()),
            (Duty::Trim, policy.trim),
            (Duty::Sweep, policy.dead_letters.is_some()),
        ] {
            let due = &mut self.due[duty as usize];
            *due = due.or(is_wanted.then_some(now));
        }
        Ok(())
    }

    fn check_alert(&mut self, host: &dyn Host, limit: u64) -> Result<()> {
        let pending = self.policy.target.on(host).require_size()?.pending;
        let is_above = pending > limit;
        if std::mem::replace(&mut self.activity.is_alerting, is_above) != is_above {
            let event = if is_above {
                "pending-above"
            } else {
                "pending-below"
            };
            self.announce(host, event, &format!("pending={pending} limit={limit}"));
        }
        Ok(())
    }

    fn unreadable(&mut self, host: &dyn Host, cause: &Error) -> Error {
        if cause.is(Code::TryAgain) {
            return cause.clone();
        }
        self.due[1..].fill(None);
        let error = Error::new(format!(
            "the stored policy {} cannot be read: {}",
            shown(&self.place.key),
            cause.message()
        ));
        if self.activity.held_up[Duty::Review as usize].as_deref() != Some(error.message()) {
            host.log(
                Level::Warning,
                &format!("leaving it alone, and not applying it: {}", error.message()),
            );
        }
        error
    }

    fn announce(&self, host: &dyn Host, event: &str, details: &str) {
        let (db, key, group) = (
            self.place.db,
            argument(&self.policy.target.key),
            argument(&self.policy.target.group),
        );
        let message = format!("{event} db={db} key={key} group={group} {details}");
        host.log(Level::Warning, &message);
        host.publish(EVENTS_CHANNEL, message.as_bytes());
    }

    fn sweep(&mut self, shift: &mut Shift) -> Result<Option<Duration>> {
        let Some(rule) = &self.policy.dead_letters else {
            return Ok(None);
        };
        let (started, rate) = (Instant::now(), rule.effective_rate());
        self.throttle.take_if(|(made_for, _)| *made_for != rate);
        let (_, throttle) = self
            .throttle
            .get_or_insert_with(|| (rate, Throttle::new(rate, RATE_BURST)));
        let letters = DeadLetters::new(self.policy.target.on(shift.host), &rule.queue);
        let sweeper = Sweeper {
            letters,
            rule: rule.rule,
            takes_overdue: true,
            reason: DEFAULT_REASON,
            dry_run: false,
        };
        let (before, mut is_limited) = (self.activity.swept.affected, false);
        let outcome = sweeper.page(
            &mut self.pass.walk,
            shift.deadline,
            &mut self.activity.swept,
            || {
                clear_to_write(shift, &self.place, &self.policy, Effect::Add)?;
                letters.require_queue()?;
                is_limited = throttle.allowance() == 0;
                Ok(throttle.allowance())
            },
        );
        let moved = self.activity.swept.affected - before;
        throttle.spend(moved);
        let refill = throttle.wait();
        outcome?;
        if is_limited || moved > 0 {
            self.pass.found_work(started);
        } else {
            self.pass.found_nothing(started.elapsed());
        }

        if is_limited {
            if !std::mem::replace(&mut self.activity.is_rate_limited, true) {
                self.announce(
                    shift.host,
                    "dead-letter-rate-limited",
                    &format!("rate={rate}"),
                );
            }
            return Ok(Some(refill));
        }
        if !self.pass.walk.is_over() {
            return Ok(Some(Duration::ZERO));
        }
        self.activity.is_rate_limited = false;
        Ok(Some(self.pass.restart()))
    }

    /// Lists and deletes in one tick, so a consumer cannot read in between.
    fn reap(&mut self, shift: &mut Shift) -> Result<Option<Duration>> {
        let (group, Some(unseen_ms)) = (self.policy.target.on(shift.host), self.policy.reap_ms)
        else {
            return Ok(None);
        };
        if self.observing_since.elapsed() < Duration::from_millis(unseen_ms) {
            return Ok(None);
        }
        let started = Instant::now();
        let consumers = group.require()?.consumers;
        if consumers > settings::MAX_CONSUMERS.get() {
            refuse!(
                "reaping would have to list {} consumers in one step of about {} ms; raise \
                 max-consumers for a while to accept that",
                count(consumers),
                cost::list_consumers_ms(consumers)
            );
        }
        let mut unseen = group.consumers()?;
        unseen.retain(|consumer| {
            consumer.pending == 0
                && consumer.idle_ms >= unseen_ms
                && !is_fence_label(&consumer.name)
        });
        if !unseen.is_empty() {
            clear_to_write(shift, &self.place, &self.policy, Effect::Remove)?;
        }

        let deadline = shift.deadline.at_least(started.elapsed());
        for consumer in &unseen {
            group.manage("DELCONSUMER", &[&consumer.name])?;
            self.activity.reaped += 1;
            if deadline.is_due() {
                return Ok(Some(Duration::ZERO));
            }
        }
        Ok(None)
    }

    fn trim(&mut self, shift: &mut Shift) -> Result<Option<Duration>> {
        // Taken out, so that any failure starts the next trim afresh.
        let unfinished = self.trimmer.take();
        let (stream, deadline) = (self.policy.target.on(shift.host).stream, shift.deadline);
        let may_remove =
            || clear_to_write(shift, &self.place, &self.policy, Effect::Remove).map(|()| true);
        let mut trimmer = unfinished.unwrap_or_else(|| Trimmer::new(stream));
        if trimmer.page(stream, deadline, &mut self.activity.trimmed, may_remove)? {
            return Ok(None);
        }
        self.trimmer = Some(trimmer);
        Ok(Some(Duration::ZERO))
    }
}

/// Asked in the tick of every write: memory is only a cache of the stored policy.
fn clear_to_write(shift: &mut Shift, place: &Place, policy: &Policy, effect: Effect) -> Result<()> {
    if let Some(hold) = shift.gate.hold(shift.host, effect) {
        return Err(Code::TryAgain.with(format!("waiting for: {hold}")));
    }
    if Policy::load(shift.host, &place.key)?.as_ref() != Some(policy) {
        refuse!("the stored policy has changed");
    }
    let group = policy.target.on(shift.host);
    group.require_exists()?;
    if has_deletion_job(group) {
        refuse!("the group is being deleted");
    }
    Ok(())
}
