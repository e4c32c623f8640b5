//! The policies that this server applies, in the order that they are due.

use super::Policy;
use super::activity::describe;
use super::keeper::{Keeper, Shift};
use crate::base::error::{Code, Error, Result, refuse};
use crate::base::pace::Deadline;
use crate::base::panics::shielded;
use crate::base::text::shown;
use crate::base::value::{Bytes, Value};
use crate::host::{Db, Host};
use crate::stored;
use crate::work::{Gate, Place, Swap};
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

const MAX_POLICIES: usize = 10_000;
/// Reviews come once a second, or with many policies at this pace overall.
const REVIEW_SPACING: Duration = Duration::from_millis(15);
const REVIEW_PERIOD: Duration = Duration::from_secs(1);

type Ticket = u64;

pub struct Policies {
    keepers: foldhash::HashMap<Ticket, Keeper>,
    /// By the place of the stored form.
    tickets: BTreeMap<Place, Ticket>,
    /// One for each keeper. The turn of a removed one is skipped when it comes up.
    turns: BTreeSet<(Instant, Ticket)>,
    next_ticket: Ticket,
    primary_since: Instant,
}

impl Default for Policies {
    fn default() -> Self {
        Self {
            keepers: Default::default(),
            tickets: BTreeMap::new(),
            turns: Default::default(),
            next_ticket: 0,
            primary_since: Instant::now(),
        }
    }
}

impl Policies {
    pub fn count(&self) -> usize {
        self.keepers.len()
    }

    pub fn held_up(&self) -> usize {
        self.keepers
            .values()
            .filter(|keeper| keeper.activity.held_up().is_some())
            .count()
    }

    pub fn state_keys(&self, db: Db) -> Vec<Bytes> {
        self.tickets
            .keys()
            .filter(|place| place.db == db)
            .map(|place| place.key.clone())
            .collect()
    }

    /// `None` stands for every database.
    pub fn forget(&mut self, db: Option<Db>) {
        let stays = |place: &Place| db.is_some_and(|db| db != place.db);
        self.keepers.retain(|_, keeper| stays(&keeper.place));
        self.tickets.retain(|place, _| stays(place));
    }

    /// Policies move with their data, and keep their totals, alerts and waits.
    pub fn follow(&mut self, swap: Swap) {
        swap.apply_to(&mut self.tickets);
        for keeper in self.keepers.values_mut() {
            keeper.place.db = swap.apply(keeper.place.db);
        }
    }

    fn remove(&mut self, place: &Place) {
        if let Some(ticket) = self.tickets.remove(place) {
            self.keepers.remove(&ticket);
        }
    }

    fn apply(&mut self, place: Place, policy: Policy, observing_since: Instant) {
        let ticket = *self.tickets.entry(place.clone()).or_insert_with(|| {
            self.next_ticket += 1;
            self.next_ticket
        });
        let keeper = match self.keepers.remove(&ticket) {
            Some(mut keeper) if keeper.policy != policy => {
                self.turns.retain(|turn| turn.1 != ticket);
                keeper.replace(policy);
                keeper
            }
            Some(keeper) => return drop(self.keepers.insert(ticket, keeper)),
            None => Keeper::new(place, policy, observing_since),
        };
        self.turns.extend(keeper.due().map(|due| (due, ticket)));
        self.keepers.insert(ticket, keeper);
    }

    /// Reads the policy stored at `state_key` in the selected database, and on a primary makes
    /// sure that it is applied.
    pub fn adopt(&mut self, host: &dyn Host, state_key: &[u8]) -> Result<Option<Policy>> {
        let policy = Policy::load(host, state_key)?;
        if let Some(policy) = policy.clone().filter(|_| !host.status().replica) {
            // It may have come with a slot only a moment ago.
            self.apply(Place::new(host.db(), state_key), policy, Instant::now());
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
        let keeper = self
            .tickets
            .get(&Place {
                db,
                key: policy.state_key(),
            })
            .and_then(|ticket| self.keepers.get(ticket));
        describe(policy, keeper.map(|keeper| &keeper.activity))
    }

    pub fn set(&mut self, host: &dyn Host, policy: Policy) -> Result<()> {
        let place = Place::new(host.db(), &policy.state_key());
        if self.count() >= MAX_POLICIES && !self.tickets.contains_key(&place) {
            refuse!(
                "this server has {MAX_POLICIES} policies, which is the limit; delete some first"
            );
        }
        stored::replace(host, &place.key, policy.to_fields())?;
        self.apply(place, policy, self.primary_since);
        Ok(())
    }

    /// Whether there was one, readable or not.
    pub fn delete(&mut self, host: &dyn Host, key: &[u8], group: &[u8]) -> Result<bool> {
        let place = Place::new(host.db(), &Policy::state_key_for(key, group));
        let existed = stored::exists(host, &place.key)?;
        stored::remove(host, &place.key)?;
        self.remove(&place);
        Ok(existed)
    }

    pub fn due(&self) -> Option<Instant> {
        self.turns.first().map(|(due, _)| *due)
    }

    /// Gives the policies that are due one page each, so that a huge group starves no other.
    pub fn work(&mut self, host: &dyn Host, gate: &mut Gate, deadline: Deadline) {
        let review_period = REVIEW_PERIOD.max(REVIEW_SPACING * self.count() as u32);
        let mut shift = Shift {
            host,
            gate,
            deadline,
            review_period,
        };
        while self.due().is_some_and(|due| due <= Instant::now())
            && let Some((_, ticket)) = self.turns.pop_first()
        {
            let Some(keeper) = self.keepers.get_mut(&ticket) else {
                continue;
            };
            host.select(keeper.place.db);
            let worked = shielded(|| {
                keeper.work(&mut shift);
                Ok(())
            });
            let rest = if worked.is_ok() {
                Duration::ZERO
            } else {
                REVIEW_PERIOD
            };
            match keeper.due() {
                Some(due) => drop(self.turns.insert((due.max(Instant::now() + rest), ticket))),
                None => {
                    let place = keeper.place.clone();
                    self.remove(&place);
                }
            }
            if deadline.is_due() {
                return;
            }
        }
    }
}
