//! The policies that this server applies, in the order that they are due.

use super::Policy;
use super::runner::PolicyRunner;
use crate::base::error::{Code, Error, Result, refuse};
use crate::base::pace::Deadline;
use crate::base::panics::catch_panic;
use crate::base::text::shown;
use crate::base::value::Value;
use crate::catalog::{Directory, Event, PolicyId};
use crate::host::{Db, Host};
use crate::lease::{Ledger, Ledgers, Notes};
use crate::stored;
use crate::stream::Stream;
use crate::work::{Gate, Place};
use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::rc::Rc;
use std::time::{Duration, Instant};

const MAX_POLICIES: usize = 10_000;
/// Each policy is reviewed once a second. With many policies, reviews are spread at least this far
/// apart.
const REVIEW_SPACING: Duration = Duration::from_millis(15);
const REVIEW_PERIOD: Duration = Duration::from_secs(1);

pub struct Policies {
    /// The directory knows which policies exist, and where they are stored.
    directory: Rc<Directory>,
    /// Told of the rules that concern reads.
    ledgers: Rc<Ledgers>,
    runners: foldhash::HashMap<PolicyId, PolicyRunner>,
    /// The next turn of each runner. A removed runner's turn is skipped when it comes up.
    turns: BTreeSet<(Instant, PolicyId)>,
    primary_since: Instant,
}

impl Policies {
    pub fn new(directory: Rc<Directory>, ledgers: Rc<Ledgers>, now: Instant) -> Self {
        Self {
            directory,
            ledgers,
            runners: Default::default(),
            turns: BTreeSet::new(),
            primary_since: now,
        }
    }

    fn ledger_of(&self, id: PolicyId, policy: &Policy) -> Option<Rc<Ledger>> {
        self.ledgers.find_in(
            self.directory.db_of(id)?,
            &policy.target.key,
            &policy.target.group,
        )
    }

    pub fn held_up(&self) -> usize {
        let is_held_up = |&(&id, runner): &(&PolicyId, &PolicyRunner)| {
            let ledger = || self.ledger_of(id, runner.policy());
            runner.held_up().is_some()
                || (runner.policy().terms.serve_reads()
                    && ledger().and_then(|ledger| ledger.held_up()).is_some())
        };
        self.runners.iter().filter(is_held_up).count()
    }

    /// To be called after the catalog has handled `event`.
    pub fn handle(&mut self, event: Event, now: Instant) {
        self.runners.retain(|&id, _| self.directory.has_policy(id));
        self.turns.retain(|(_, id)| self.runners.contains_key(id));
        if matches!(event, Event::Loaded | Event::Promoted) {
            self.primary_since = now;
        }
        if let Event::Swapped(_) = event {
            self.apply_terms_anew();
        }
    }

    /// Ledgers belong to a database, and the next read must find its rules in the new one.
    fn apply_terms_anew(&self) {
        for (&id, runner) in self
            .runners
            .iter()
            .filter(|(_, runner)| runner.is_applied())
        {
            if let Some(db) = self.directory.db_of(id) {
                let policy = runner.policy();
                self.ledgers.apply(db, &policy.target, &policy.terms, true);
            }
        }
    }

    fn remove(&mut self, id: PolicyId) {
        if let Some((runner, db)) = self.runners.remove(&id).zip(self.directory.db_of(id)) {
            self.ledgers.withdraw(db, &runner.policy().target);
        }
        self.directory.remove_policy(id);
    }

    fn apply(&mut self, place: Place, policy: Policy, serving_since: Instant, now: Instant) {
        let id = self.directory.add_policy(place);
        match self.runners.entry(id) {
            Entry::Occupied(mut runner) => {
                if !runner.get_mut().update(policy, now) {
                    return;
                }
                self.turns.retain(|turn| turn.1 != id);
            }
            Entry::Vacant(slot) => {
                slot.insert(PolicyRunner::new(policy, serving_since, now));
            }
        }
        self.turns.insert((now, id));
    }

    /// Reads the policy stored at `state_key` in the selected database, and on a primary makes
    /// sure that it is applied.
    pub fn adopt(&mut self, host: &dyn Host, state_key: &[u8]) -> Result<Option<Policy>> {
        let policy = Policy::load(host, state_key)?;
        if let Some(policy) = policy.clone().filter(|_| !host.status().replica) {
            self.ledgers
                .apply(host.db(), &policy.target, &policy.terms, true);
            // The policy's slot may have arrived a moment ago, so its consumers count as new to
            // this server.
            self.apply(
                Place::new(host.db(), state_key),
                policy,
                host.now(),
                host.now(),
            );
        }
        Ok(policy)
    }

    pub fn get(&mut self, host: &dyn Host, key: &[u8], group: &[u8]) -> Result<Option<Policy>> {
        let state_key = Policy::state_key_for(key, group);
        stored::exists(host, &state_key)?;
        self.adopt(host, &state_key)
            .map_err(|cause| match cause.is(Code::TryAgain) {
                true => cause,
                false => Error::new(format!(
                    "the stored policy {} cannot be read: {}; STREAM.POLICY DEL removes it",
                    shown(&state_key),
                    cause.message()
                )),
            })
    }

    pub fn describe(&self, db: Db, policy: &Policy) -> Value {
        let id = self
            .directory
            .policy_at(&Place::new(db, &policy.state_key()));
        match id.and_then(|id| Some((id, self.runners.get(&id)?))) {
            Some((id, runner)) => runner.describe(policy, self.ledger_of(id, policy).as_deref()),
            None => policy.describe(None, None, Some("policies run on the primary only")),
        }
    }

    pub fn set(&mut self, host: &dyn Host, policy: Policy) -> Result<()> {
        let place = Place::new(host.db(), &policy.state_key());
        if self.directory.policy_count() >= MAX_POLICIES
            && self.directory.policy_at(&place).is_none()
        {
            refuse!(
                "this server has {MAX_POLICIES} policies, which is the limit; delete some first"
            );
        }
        debug_assert_eq!(
            Policy::from_fields(&place.key, &policy.to_fields().with_version()).as_ref(),
            Ok(&policy),
            "a rule is missing from the stored form or from its loader"
        );
        stored::replace(host, &place.key, policy.to_fields())?;
        if policy.terms.retry.is_none() {
            Notes::of(policy.target.on(host)).remove_all(host)?;
        }
        self.directory.add_stream(place.db, &policy.target.key);
        self.ledgers
            .apply(place.db, &policy.target, &policy.terms, false);
        self.apply(place, policy, self.primary_since, host.now());
        Ok(())
    }

    /// Removes the policy, readable or not, and answers whether there was one.
    pub fn delete(&mut self, host: &dyn Host, key: &[u8], group: &[u8]) -> Result<bool> {
        let place = Place::new(host.db(), &Policy::state_key_for(key, group));
        let existed = stored::exists(host, &place.key)?;
        stored::remove(host, &place.key)?;
        Notes::of(Stream::new(host, key).group(group)).remove_all(host)?;
        if let Some(id) = self.directory.policy_at(&place) {
            self.remove(id);
        }
        Ok(existed)
    }

    pub fn due(&self) -> Option<Instant> {
        self.turns.first().map(|(due, _)| *due)
    }

    /// Gives the policies that are due one page each, so that a huge group starves no other.
    pub fn work(&mut self, host: &dyn Host, gate: &mut Gate, deadline: Deadline) {
        let review_period = REVIEW_PERIOD.max(REVIEW_SPACING * self.runners.len() as u32);
        while self.due().is_some_and(|due| due <= host.now())
            && let Some((_, id)) = self.turns.pop_first()
        {
            let Some((runner, place)) = self.runners.get_mut(&id).zip(self.directory.place_of(id))
            else {
                continue;
            };
            host.select(place.db);
            let worked = catch_panic(|| {
                runner.work(host, gate, deadline, &place, review_period);
                Ok(())
            });
            match (runner.is_applied(), runner.policy()) {
                (true, policy) => self
                    .ledgers
                    .apply(place.db, &policy.target, &policy.terms, true),
                (false, policy) => self.ledgers.withdraw(place.db, &policy.target),
            }
            // After a panic the policy waits for a whole period, so that it cannot fill the log.
            let earliest = host.now() + worked.map_or(REVIEW_PERIOD, |()| Duration::ZERO);
            match runner.due() {
                Some(due) => drop(self.turns.insert((due.max(earliest), id))),
                None => self.remove(id),
            }
            if deadline.is_due() {
                return;
            }
        }
    }
}
