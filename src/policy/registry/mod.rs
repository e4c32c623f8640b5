//! The policies that this server applies, in the order that they are due.
//!
//! A stored policy always has a runner. A group under a template has one only while it is active.

mod marks;
mod quiet_streams;
mod requests;
mod restoring;
mod round;
mod turns;
mod visits;

use super::maintenance::Siblings;
use super::own_policies::OwnPolicies;
use super::runner::PolicyRunner;
use super::template_store::TemplateStore;
use crate::base::due_queue::DueQueue;
use crate::base::error::{Code, Result};
use crate::catalog::{Directory, Event, PolicyId};
use crate::host::{Db, Host};
use crate::lease::{GroupState, GroupStates};
use crate::rules::{Policy, Source, Stored, Templates};
use crate::stream::Group;
use crate::work::{Place, Watch, Watchlist};
use quiet_streams::QuietStreams;
use restoring::EvictionSearch;
use round::Round;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::{Duration, Instant};
use visits::Visits;

/// How long a runner under a template is kept after its group was last active.
const LINGER: Duration = Duration::from_secs(10);
const FREED_AT_ONCE: usize = 32;

struct Running {
    runner: PolicyRunner,
    /// The edition of the templates at its last review.
    edition: u64,
    /// When to check whether a runner with no stored key can be freed.
    kept_until: Instant,
    /// While a group under a template is paused: a new group of its name must not inherit that.
    paused_group: Option<Watch>,
}

pub struct Policies {
    /// The directory knows which policies are being run, and where their keys are.
    directory: Rc<Directory>,
    /// Told of the rules that concern reads.
    group_states: Rc<GroupStates>,
    watchlist: Rc<Watchlist>,
    siblings: Siblings,
    running: BTreeMap<PolicyId, Box<Running>>,
    /// Those of them that have a stored key, and whether that is a policy of the group's own.
    stored: BTreeMap<PolicyId, bool>,
    /// Those whose runner is held up.
    held_up: BTreeSet<PolicyId>,
    turns: DueQueue<PolicyId>,
    /// While policies whose data has ended are waiting to be freed.
    freeing_due: Option<Instant>,
    primary_since: Instant,
    template_store: TemplateStore,
    quiet_streams: QuietStreams,
    visits: Visits,
    round: Round,
    eviction_search: EvictionSearch,
}

impl Policies {
    pub fn new(group_states: Rc<GroupStates>, watchlist: Rc<Watchlist>, now: Instant) -> Self {
        Self {
            siblings: Siblings::new(Rc::new(OwnPolicies::new(group_states.clone()))),
            template_store: TemplateStore::new(
                group_states.templates.clone(),
                group_states.directory.clone(),
                now,
            ),
            directory: group_states.directory.clone(),
            group_states,
            watchlist,
            running: BTreeMap::new(),
            stored: BTreeMap::new(),
            held_up: BTreeSet::new(),
            turns: DueQueue::default(),
            freeing_due: None,
            primary_since: now,
            quiet_streams: QuietStreams::default(),
            visits: Visits::default(),
            round: Round::default(),
            eviction_search: EvictionSearch::default(),
        }
    }

    pub fn template_store(&mut self) -> &mut TemplateStore {
        &mut self.template_store
    }

    pub fn templates(&self) -> &Templates {
        &self.group_states.templates
    }

    pub fn own_policies(&self) -> Rc<OwnPolicies> {
        self.siblings.policies.clone()
    }

    pub fn slots_have_changed(&mut self, now: Instant) {
        self.template_store.slots_have_changed(now);
        self.round.hurry(now);
    }

    fn state_of(&self, db: Db, policy: &Policy) -> Option<Rc<GroupState>> {
        self.group_states
            .find_in(db, &policy.target.key, &policy.target.group)
    }

    pub fn own_count(&self) -> usize {
        self.siblings.policies.count()
    }

    /// It visits only those that are held up.
    pub fn held_up(&self) -> usize {
        let in_delivery = |id: &PolicyId| {
            let policy = self.running.get(id)?.runner.policy();
            self.state_of(self.directory.db_of(*id)?, policy)?.held_up()
        };
        let is_other =
            |id: &&PolicyId| self.directory.db_of(**id).is_some() && in_delivery(id).is_none();
        let others = self.held_up.iter().filter(is_other);
        self.group_states.count_held_up() + others.count()
    }

    /// To be called after the catalog has handled `event`.
    pub fn handle(&mut self, event: Event, now: Instant) {
        self.free_ended(now);
        self.template_store.handle(event, now);
        self.visits.interrupt();
        self.siblings = Siblings::new(self.own_policies());
        if matches!(event, Event::Loaded | Event::Promoted) {
            self.primary_since = now;
            self.round.hurry(now);
        }
    }

    /// Frees some of the policies whose data has ended. Nothing applies them in the meantime.
    fn free_ended(&mut self, now: Instant) {
        let ended = self.directory.ended_policies(FREED_AT_ONCE);
        self.freeing_due = (ended.len() == FREED_AT_ONCE).then_some(now);
        ended.into_iter().for_each(|id| self.remove(id));
    }

    /// `taken_over` is for a policy of the group's own. A template has the time at which it was found.
    fn apply_delivery_rules(&self, id: PolicyId, taken_over: Option<Instant>) {
        let Some((running, db)) = self.running.get(&id).zip(self.directory.db_of(id)) else {
            return;
        };
        let policy = running.runner.policy();
        self.siblings.policies.note(id, policy);
        if !running.runner.is_applied() {
            return self.group_states.withdraw(db, &policy.target);
        }
        let taken_over = policy
            .template()
            .map_or(taken_over, |_| self.template_store.taken_over(db));
        if let Some(state) =
            self.group_states
                .apply(db, &policy.target, &policy.rules.delivery, taken_over)
        {
            state.edition.set(running.edition);
        }
    }

    fn take_runner(&mut self, id: PolicyId) -> Option<PolicyRunner> {
        self.directory.remove_policy(id);
        let running = self.running.remove(&id)?;
        self.turns.cancel(&id);
        self.stored.remove(&id);
        self.held_up.remove(&id);
        self.siblings.policies.forget(id);
        self.group_states
            .dirty_streams
            .unfollow(&running.runner.policy().target.key, id);
        self.follow_number_of_policies();
        Some(running.runner)
    }

    fn remove(&mut self, id: PolicyId) {
        let db = self.directory.db_of(id);
        if let Some((runner, db)) = self.take_runner(id).zip(db) {
            self.group_states.withdraw(db, &runner.policy().target);
        }
    }

    /// Makes sure that `policy` is being run, at least until `kept_until`.
    fn run(
        &mut self,
        host: &dyn Host,
        place: Place,
        mut policy: Policy,
        taken_over: Option<Instant>,
        kept_until: Instant,
    ) -> PolicyId {
        // A name can be large, and a stream can have thousands of groups.
        let sibling = self
            .group_states
            .dirty_streams
            .first_policy_of(&policy.target.key);
        let shared =
            sibling.and_then(|id| Some(&self.running.get(&id)?.runner.policy().target.key));
        if let Some(key) = shared.filter(|key| **key == policy.target.key) {
            policy.target.key = key.clone();
        }
        let (now, db, edition) = (host.now(), place.db, self.group_states.templates.edition());
        let id = self.directory.add_policy(place);
        let mut woken = None;
        if let Some(running) = self.running.get_mut(&id) {
            running.runner.update(policy, now);
            (running.edition, running.kept_until) = (edition, running.kept_until.max(kept_until));
        } else {
            let arrival = policy
                .template()
                .map_or(taken_over, |_| self.template_store.taken_over(db));
            woken = self
                .template_store
                .id_in(db)
                .and_then(|set_id| self.quiet_streams.take(set_id, &policy.target));
            self.group_states
                .dirty_streams
                .follow(&policy.target.key, id);
            let runner = PolicyRunner::new(policy, arrival.unwrap_or(self.primary_since), now);
            self.running.insert(
                id,
                Box::new(Running {
                    runner,
                    edition,
                    kept_until,
                    paused_group: None,
                }),
            );
        }
        self.apply_delivery_rules(id, taken_over);
        if let Some((activity, running)) = woken.zip(self.running.get_mut(&id)) {
            running.runner.activity = activity;
            let target = &running.runner.policy().target;
            if let Some(state) = self.group_states.find_in(db, &target.key, &target.group) {
                state
                    .totals
                    .redelivered
                    .set(std::mem::take(&mut running.runner.activity.redelivered));
            }
        }
        self.watch_if_paused(host, id);
        self.plan(id, now);
        id
    }

    /// Works out what applies to the group, and on a primary makes sure that it is run.
    fn follow(
        &mut self,
        group: Group,
        state_key: &[u8],
        linger: Duration,
    ) -> Result<Option<Policy>> {
        let host = group.stream.host;
        let (place, now) = (Place::new(host.db(), state_key), host.now());
        if let Some((policy, id)) = self
            .unstored(host, &place)
            .zip(self.directory.policy_at(&place))
        {
            self.review_soon(id, now);
            return Ok(Some(policy));
        }
        let policy = Policy::with_state_key(group, state_key, self.templates())?;
        match policy.clone().filter(|_| !host.status().replica) {
            // The policy's slot may have arrived a moment ago, so its consumers count as new here.
            Some(policy) => drop(self.run(host, place, policy, Some(now), now + linger)),
            None => self.end_if_from_template(&place, now),
        }
        Ok(policy)
    }

    /// A policy with a stored key ends at its review, which logs that or removes the mark.
    fn end_if_from_template(&mut self, place: &Place, now: Instant) {
        let id = self.directory.policy_at(place);
        let Some((id, running)) = id.and_then(|id| Some((id, self.running.get_mut(&id)?))) else {
            return;
        };
        match running.runner.policy().source {
            Source::Own => {}
            Source::Template {
                is_marked: false, ..
            } => self.remove(id),
            Source::Template {
                is_marked: true, ..
            } => {
                self.group_states
                    .withdraw(place.db, &running.runner.policy().target);
                self.review_soon(id, now);
            }
        }
    }

    /// Reads the key `state_key` of the selected database, and runs the policy of its group.
    pub fn adopt(&mut self, host: &dyn Host, state_key: &[u8]) -> Result<Option<Policy>> {
        let Some(stored) = Stored::read(host, state_key)? else {
            return Ok(None);
        };
        self.template_store.look_up(host)?;
        self.follow(stored.target().on(host), state_key, Duration::ZERO)
    }

    /// A scan on a primary has found a policy key.
    pub fn found(&mut self, host: &dyn Host, state_key: &[u8]) -> Result<()> {
        if !self.template_store.are_known() {
            return Err(Code::TryAgain.with("the templates have not been found yet"));
        }
        let policy = self.adopt(host, state_key)?;
        self.tidy_mark(host, state_key, policy.as_ref())
    }
}
