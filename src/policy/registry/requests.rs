//! What the commands ask of the policies.

use super::{LINGER, Policies};
use crate::base::error::{Code, Error, Result, refuse};
use crate::base::text::shown;
use crate::base::value::Value;
use crate::catalog::PolicyId;
use crate::host::Host;
use crate::lease::{GroupState, GroupStates, Notes};
use crate::rules::{BreakerPhase, DeliveryRules, Pause, Policy, Progress, Source, Stored};
use crate::stored;
use crate::stream::{Group, GroupName, Stream};
use crate::work::Place;
use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

const MAX_POLICIES: usize = 10_000;

impl Policies {
    /// For a command that is about to serve the group. It also finds a policy that the scan after a
    /// start has not reached yet, and one from a template.
    pub fn rules_of(
        policies: &RefCell<Self>,
        group_states: &GroupStates,
        group: Group,
    ) -> Option<(Rc<GroupState>, Rc<DeliveryRules>)> {
        let known =
            || (group_states.find(group)).and_then(|state| Some((state.clone(), state.rules()?)));
        known()
            .filter(|(state, _)| state.edition.get() == group_states.templates.edition())
            .or_else(|| {
                policies.borrow_mut().prepare(group);
                known()
            })
    }

    /// An unreadable policy is not applied.
    fn prepare(&mut self, group: Group) {
        let (host, state_key) = (
            group.stream.host,
            Policy::state_key_for(group.stream.key, group.name),
        );
        let id = self.directory.policy_at(&Place::new(host.db(), &state_key));
        let running = id.and_then(|id| self.running.get(&id));
        if running.is_none_or(|running| running.edition != self.group_states.templates.edition()) {
            let _ = self
                .template_store
                .look_up(host)
                .and_then(|()| self.follow(group, &state_key, LINGER));
        }
    }

    pub fn get(&mut self, host: &dyn Host, key: &[u8], group: &[u8]) -> Result<Option<Policy>> {
        let state_key = Policy::state_key_for(key, group);
        stored::exists(host, &state_key)?;
        self.template_store.look_up(host)?;
        self.follow(
            Stream::new(host, key).group(group),
            &state_key,
            Duration::ZERO,
        )
        .map_err(|cause| match cause.is(Code::TryAgain) {
            true => cause,
            false => Error::new(format!(
                "the stored policy {} cannot be read: {}; STREAM.POLICY DEL removes it",
                shown(&state_key),
                cause.message()
            )),
        })
    }

    /// `None` on a replica.
    pub fn progress(&self, host: &dyn Host, policy: &Policy) -> Option<Progress> {
        let id = self
            .directory
            .policy_at(&Place::new(host.db(), &policy.state_key()));
        let Some(running) = id.and_then(|id| self.running.get(&id)) else {
            let kept = self
                .template_store
                .id_in(host.db())
                .and_then(|set_id| self.quiet_streams.get(set_id, &policy.target));
            let activity = kept.cloned().unwrap_or_default();
            return (!host.status().replica).then_some(Progress {
                activity,
                ..Progress::default()
            });
        };
        let state = self.state_of(host.db(), policy);
        let mut activity = running.runner.activity.clone();
        state
            .iter()
            .for_each(|state| state.totals.add_to(&mut activity));
        let breaker =
            (state.as_ref()).map_or(BreakerPhase::Closed, |state| state.breaker_phase(host));
        let held_up = running
            .runner
            .held_up()
            .map(String::from)
            .or_else(|| state?.held_up());
        Some(Progress {
            activity,
            held_up,
            breaker,
        })
    }

    /// Up to `most` policies of the selected database that wait for their group, each with what it says.
    pub fn stranded(
        &self,
        host: &dyn Host,
        is_wanted: impl Fn(&Policy) -> bool,
        most: usize,
    ) -> Vec<(GroupName, String)> {
        let stranded = |id: &PolicyId| {
            let runner = &self.running.get(id)?.runner;
            let cause = runner
                .missing_target()
                .filter(|_| self.directory.db_of(*id) == Some(host.db()))?;
            is_wanted(runner.policy()).then(|| (runner.policy().target.clone(), cause.into()))
        };
        self.stored.keys().filter_map(stranded).take(most).collect()
    }

    pub fn describe(&self, host: &dyn Host, policy: &Policy) -> Value {
        policy.describe(self.progress(host, policy).as_ref())
    }

    pub fn require_room_for(&self, host: &dyn Host, policy: &Policy) -> Result<()> {
        let place = Place::new(host.db(), &policy.state_key());
        let is_own_already = |id| self.stored.get(&id) == Some(&true);
        if policy.source == Source::Own
            && self.stored.len() >= MAX_POLICIES
            && !self.directory.policy_at(&place).is_some_and(is_own_already)
            && self.own_count() >= MAX_POLICIES
        {
            refuse!(
                "this server has {MAX_POLICIES} policies, which is the limit; delete some first, or cover \
                 many groups with STREAM.TEMPLATE SET"
            );
        }
        Ok(())
    }

    /// Stores a policy of the group's own, or the mark of one that comes from a template.
    pub fn set(&mut self, host: &dyn Host, mut policy: Policy) -> Result<()> {
        self.require_room_for(host, &policy)?;
        let place = Place::new(host.db(), &policy.state_key());
        let stored = policy.stored_form();
        debug_assert_eq!(
            Stored::from_fields(&place.key, &stored.to_fields().with_version()).as_ref(),
            Ok(&stored),
            "a rule is missing from the stored form or from its loader"
        );
        stored::replace(host, &place.key, stored.to_fields())?;
        if policy.rules.delivery.retry.is_none() {
            Notes::of(policy.target.on(host)).remove_all(host)?;
        }
        if let Source::Template { is_marked, .. } = &mut policy.source {
            *is_marked = true;
        }
        self.directory.add_stream(place.db, &policy.target.key);
        let id = self.run(host, place, policy, None, host.now() + LINGER);
        // A pause that is set now is for the group that is there now.
        self.running
            .get_mut(&id)
            .into_iter()
            .for_each(|running| running.paused_group = None);
        self.watch_if_paused(host, id);
        Ok(())
    }

    /// Removes the group's own policy, readable or not, and answers whether there was one.
    pub fn delete(&mut self, group: Group) -> Result<bool> {
        let host = group.stream.host;
        let place = Place::new(
            host.db(),
            &Policy::state_key_for(group.stream.key, group.name),
        );
        let unstored = self.unstored(host, &place);
        let existed = stored::exists(host, &place.key)? || unstored.is_some();
        let old = unstored
            .or_else(|| Policy::with_state_key(group, &place.key, self.templates()).ok()?);
        if old
            .as_ref()
            .is_some_and(|policy| policy.template().is_some())
        {
            return Ok(false);
        }
        stored::remove(host, &place.key)?;
        if let Some(id) = self.directory.policy_at(&place) {
            self.remove(id);
        }
        let heir = match self.templates().in_db(host.db()) {
            Some(_) => self.follow(group, &place.key, LINGER)?,
            None => None,
        };
        // A template that takes over must not undo an operator's pause, or a worker's delays.
        let (pause, notes) = (
            old.map(|policy| policy.rules.delivery.pause)
                .unwrap_or_default(),
            Notes::of(group),
        );
        match heir.filter(|_| pause != Pause::None || notes.exist(host)) {
            Some(mut policy) => {
                policy.set_own_pause(pause);
                self.set(host, policy)?;
            }
            None => notes.remove_all(host)?,
        }
        Ok(existed)
    }
}
