//! Shares the policies' time among the runners, the visits and the upkeep of the templates.

use super::Policies;
use crate::base::pace::Deadline;
use crate::base::panics::catch_panic;
use crate::catalog::PolicyId;
use crate::host::Host;
use crate::rules::Source;
use crate::work::Gate;
use std::time::{Duration, Instant};

/// Each stored policy is reviewed once a second. With many, reviews are spread at least this far
/// apart, and the commands on a stream bring its review forward.
const REVIEW_SPACING: Duration = Duration::from_millis(50);
const REVIEW_PERIOD: Duration = Duration::from_secs(1);
/// A runner with no stored key has nothing to read again, so it is reviewed only when there is a reason.
const NO_PERIOD: Duration = Duration::from_secs(86_400);
/// With more runners than this, one under a template is freed as soon as it is at rest.
const MOST_LINGERING: usize = 2048;
/// How long the first look at a pending list is waited for.
const LOOK_TIME: Duration = Duration::from_millis(20);
/// How often a runner that cannot be freed is checked again.
const BUSY_PERIOD: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Chore {
    TemplateStore,
    Runner,
    Visit,
    Round,
    QuietStreams,
    EvictionSearch,
    Freeing,
}

impl Policies {
    /// Whichever has waited longest.
    fn next_chore(&self) -> Option<(Instant, Chore)> {
        let templates = &self.group_states.templates;
        let chores = [
            (self.template_store.due(), Chore::TemplateStore),
            (self.turns.first_due(), Chore::Runner),
            (self.visit_due(), Chore::Visit),
            (
                self.round
                    .due(templates, self.primary_since)
                    .filter(|_| !self.visits.is_under_way()),
                Chore::Round,
            ),
            (self.quiet_streams.tidying_due(), Chore::QuietStreams),
            (self.eviction_search.due, Chore::EvictionSearch),
            (self.freeing_due, Chore::Freeing),
        ];
        chores
            .into_iter()
            .filter_map(|(due, chore)| Some((due?, chore)))
            .min()
    }

    pub fn due(&self) -> Option<Instant> {
        self.next_chore().map(|(due, _)| due)
    }

    /// Gives each policy that is due one page, so that a huge group starves no other.
    pub fn work(&mut self, host: &dyn Host, gate: &mut Gate, deadline: Deadline) {
        while let Some((_, chore)) = self.next_chore().filter(|&(due, _)| due <= host.now()) {
            match chore {
                Chore::TemplateStore => self.template_store.work(host, deadline),
                Chore::Runner => self.take_turn(host, gate, deadline),
                Chore::Visit => self.visit(host, gate, deadline),
                Chore::Round => {
                    if let Some(stream) = self.round.step(host, &self.group_states.templates) {
                        self.visits
                            .begin(stream.key, vec![stream.db], Duration::ZERO, host.now());
                    }
                }
                Chore::QuietStreams => self.quiet_streams.tidy(host, &self.template_store),
                Chore::EvictionSearch => self.search_for_evicted(host, deadline),
                Chore::Freeing => self.free_ended(host.now()),
            }
            if deadline.is_due() {
                return;
            }
        }
    }

    pub(super) fn follow_number_of_policies(&self) {
        let is_many = REVIEW_SPACING * self.stored.len() as u32 > REVIEW_PERIOD;
        self.group_states
            .dirty_streams
            .set_has_many_policies(is_many);
    }

    pub(super) fn review_soon(&mut self, id: PolicyId, now: Instant) {
        if let Some(running) = self.running.get_mut(&id) {
            running.runner.review_at(now);
            self.plan(id, now);
        }
    }

    /// Gives the runner its next turn, no earlier than `earliest`.
    pub(super) fn plan(&mut self, id: PolicyId, earliest: Instant) {
        let is_crowded = self.running.len() - self.stored.len() > MOST_LINGERING;
        let Some(running) = self.running.get_mut(&id) else {
            return;
        };
        match running.runner.held_up() {
            Some(_) => self.held_up.insert(id),
            None => self.held_up.remove(&id),
        };
        let (Some(mut due), policy) = (running.runner.due(), running.runner.policy()) else {
            return self.remove(id);
        };
        if policy.has_state_key() {
            // Its key may be new, and then no periodic review is planned yet.
            if self
                .stored
                .insert(id, policy.source == Source::Own)
                .is_none()
            {
                running.runner.review_at(earliest);
                due = earliest;
            }
        } else {
            self.stored.remove(&id);
            if is_crowded && running.kept_until > earliest + BUSY_PERIOD {
                running.kept_until = earliest;
            }
            due = due.min(running.kept_until);
        }
        // A runner that is waiting for its turn already keeps its place.
        let is_waiting = self.turns.due_of(&id).is_some_and(|turn| turn <= earliest);
        if !(is_waiting && due <= earliest) {
            self.turns.plan(id, due.max(earliest), ());
        }
        self.follow_number_of_policies();
    }

    fn take_turn(&mut self, host: &dyn Host, gate: &mut Gate, deadline: Deadline) {
        let Some((id, ())) = self.turns.take_due(host.now()) else {
            return;
        };
        let Some(place) = self.directory.place_of(id) else {
            return;
        };
        host.select(place.db);
        // After an error, the next turn tries again.
        let _ = self.end_inherited_pause(host, id, &place.key);
        // While writes are paused this fails, and a review would take the policy for ended.
        if self.store_again_if_missing(host, &place).is_err() {
            return self.plan(id, host.now() + REVIEW_SPACING);
        }
        let Some(running) = self.running.get_mut(&id) else {
            return;
        };
        let runner = &mut running.runner;
        if runner.due() > Some(host.now()) {
            return self.release_if_quiet(host, id);
        }
        let review_period = match runner.policy().has_state_key() {
            true => REVIEW_PERIOD.max(REVIEW_SPACING * self.stored.len() as u32),
            false => NO_PERIOD,
        };
        let (key, mut is_review) = (runner.policy().target.key.clone(), false);
        let worked = catch_panic(|| {
            // A policy's own looks must not save a cold stream from eviction.
            host.without_touching(&key, &mut || {
                is_review = runner.work(
                    host,
                    gate,
                    &mut self.siblings,
                    deadline,
                    &place,
                    review_period,
                )
            });
            Ok(())
        });
        if is_review {
            running.edition = self.group_states.templates.edition();
            let policy = runner.policy();
            if matches!(
                policy.source,
                Source::Template {
                    is_marked: true,
                    ..
                }
            ) {
                let policy = runner.due().map(|_| policy.clone());
                // A later review or scan tries again.
                let _ = self.tidy_mark(host, &place.key, policy.as_ref());
            }
            self.apply_delivery_rules(id, Some(host.now()));
            self.watch_if_paused(host, id);
        }
        // After a panic the policy waits for a whole period, so that it cannot fill the log.
        self.plan(
            id,
            host.now() + worked.map_or(REVIEW_PERIOD, |()| Duration::ZERO),
        );
    }

    /// Frees the runner and the state of a group under a template, unless there is more to do.
    fn release_if_quiet(&mut self, host: &dyn Host, id: PolicyId) {
        let (db, now) = (host.db(), host.now());
        let Some(running) = self.running.get_mut(&id) else {
            return;
        };
        let (runner, target) = (&running.runner, running.runner.policy().target.clone());
        let state = self.group_states.find_in(db, &target.key, &target.group);
        let next_look = state
            .as_ref()
            .and_then(|state| state.next_turn())
            .map(|at| self.group_states.instant_of(at));
        let set_id = self
            .template_store
            .id_in(db)
            .filter(|_| running.edition == self.group_states.templates.edition());
        let is_idle = runner.is_at_rest()
            && state
                .as_ref()
                .is_none_or(|state| state.is_dispensable(host));
        let wait = match set_id {
            _ if runner.policy().has_state_key() || running.kept_until > now => Duration::ZERO,
            Some(_) if is_idle && next_look.is_some_and(|at| at < now + LOOK_TIME) => LOOK_TIME,
            Some(set_id) if is_idle => {
                let alarm = runner.task_due().into_iter().chain(next_look).min();
                let mut activity = self
                    .take_runner(id)
                    .map(|runner| runner.activity)
                    .unwrap_or_default();
                if let Some(state) = state {
                    state.totals.add_to(&mut activity);
                    self.group_states.discard(db, state);
                }
                return self.quiet_streams.put(set_id, target, activity, alarm, now);
            }
            _ => {
                if set_id.is_none() || runner.held_up().is_some() {
                    running.runner.review_at(now);
                }
                BUSY_PERIOD
            }
        };
        running.kept_until = running.kept_until.max(now + wait);
        self.plan(id, now);
    }
}
