//! Works out the state of a pending entry. This is the whole schedule of an entry; the rest of the folder is
//! about finding the entries to ask about.

use super::presence::Departure;
use super::{EntryState, GroupState, Notes, PARKING_CONSUMER, is_own_consumer};
use crate::base::error::Result;
use crate::rules::{DeliveryRules, Retry};
use crate::stream::{Group, Row};
use std::rc::Rc;

/// By how much an idle time and a span of moments may differ.
const ROUNDING_MS: u64 = 3;

/// Tells the state of the entries of one group.
pub struct Classifier {
    rules: Rc<DeliveryRules>,
    pub retry: Retry,
    /// `None` where this server does not serve the group, as on a replica.
    state: Option<Rc<GroupState>>,
}

fn is_parked(row: &Row) -> bool {
    row.owner() == Some(PARKING_CONSUMER)
}

/// `None` for an entry that no worker has.
fn idle_with_worker(row: &Row) -> Option<u64> {
    row.idle_ms.filter(|_| !is_own_consumer(row.consumer))
}

/// Whether a worker has had the entry.
pub fn has_started(row: &Row) -> bool {
    row.deliveries > 0 || idle_with_worker(row).is_some()
}

impl Classifier {
    /// `None` without a `RETRY` rule.
    pub fn new(rules: Rc<DeliveryRules>, state: Option<Rc<GroupState>>) -> Option<Self> {
        Some(Self {
            retry: rules.retry?,
            rules,
            state,
        })
    }

    pub fn of(state: &Rc<GroupState>) -> Option<Self> {
        Self::new(state.rules()?, Some(state.clone()))
    }

    pub fn classify(&self, group: Group, rows: &[Row]) -> Result<Vec<EntryState>> {
        let host = group.stream.host;
        let parked: Vec<_> = rows
            .iter()
            .filter(|row| is_parked(row))
            .map(|row| row.id)
            .collect();
        let mut due_times = match &self.state {
            _ if parked.is_empty() => Vec::new(),
            Some(state) => state.notes(host).due_times(host, &parked)?,
            None => Notes::of(group).due_times(host, &parked)?,
        }
        .into_iter();
        let now_ms = host.now_ms();
        let entry_state = |row: &Row| {
            let due_ms = is_parked(row).then(|| due_times.next()).flatten().flatten();
            let delay_ms = due_ms.map_or(0, |ms| ms.saturating_sub(now_ms));
            match self.entry_state(row, delay_ms, now_ms) {
                EntryState::Due | EntryState::Delayed(_) if self.is_held(row) => EntryState::Held,
                entry_state => entry_state,
            }
        };
        Ok(rows.iter().map(entry_state).collect())
    }

    fn is_held(&self, row: &Row) -> bool {
        self.rules.keep_order()
            && match self.state.as_ref().and_then(|state| state.lines()) {
                Some(lines) if lines.knows(row.id) => lines.is_waiting(row.id),
                _ => !has_started(row),
            }
    }

    /// Whether giving the entry to a consumer now could break the order.
    pub fn must_wait(&self, row: &Row) -> bool {
        let is_order_unknown = (self.state.as_ref()).is_some_and(|state| state.is_order_unknown());
        self.is_held(row) || (is_order_unknown && !has_started(row))
    }

    /// Whether the rule will deliver the entry again or dead-letter it, unless it is acknowledged.
    pub fn looks_after(&self, row: &Row, now_ms: u64) -> bool {
        self.entry_state(row, 0, now_ms) != EntryState::LeftAlone
    }

    fn entry_state(&self, row: &Row, delay_ms: u64, now_ms: u64) -> EntryState {
        let most = self.rules.max_deliveries();
        let is_used_up = most.is_some_and(|most| row.deliveries >= most);
        match idle_with_worker(row) {
            Some(_) if row.delivered_ms(now_ms) <= self.retry.backlog_until_ms => {
                EntryState::LeftAlone
            }
            _ if row.deliveries >= Row::FATAL && most.is_some() => EntryState::Spent,
            _ if row.deliveries >= Row::FATAL => EntryState::LeftAlone,
            None if is_used_up => EntryState::Spent,
            None if delay_ms > 0 => EntryState::Delayed(delay_ms),
            None => EntryState::Due,
            Some(idle_ms) if is_used_up => self.on_last_attempt(row, idle_ms),
            Some(idle_ms) => self.with_attempts_left(row, idle_ms),
        }
    }

    /// How long ago the lease of an entry that a consumer holds ran out, if it has.
    pub fn ms_since_expiry(&self, row: &Row) -> Option<u64> {
        let idle_ms = idle_with_worker(row)?;
        if let Some(ms) = self.ms_since_departure(row, idle_ms) {
            return Some(ms);
        }
        let serving_ms = (self.state.as_ref()).and_then(|state| state.ms_since_takeover());
        (self
            .lease_age_ms(row, idle_ms)
            .min(serving_ms.unwrap_or(u64::MAX)))
        .checked_sub(self.retry.lease_ms)
    }

    pub fn has_lost_its_worker(&self, row: &Row) -> bool {
        idle_with_worker(row).is_some_and(|idle_ms| self.ms_since_departure(row, idle_ms).is_some())
    }

    /// How long ago `DISCONNECT` ended the lease, or its own time if that came first.
    fn ms_since_departure(&self, row: &Row, idle_ms: u64) -> Option<u64> {
        let state = self.state.as_ref()?;
        let (Departure { left, ended }, now) = (state.departure_of(row.consumer)?, state.now());
        let renewed_ms = state.ms_since_renewal(row.id, row.consumer);
        let age_ms = renewed_ms.map_or(idle_ms, |ms| ms.min(idle_ms));
        (age_ms + ROUNDING_MS >= now.ms_since(left)).then(|| {
            now.ms_since(ended)
                .max(age_ms.saturating_sub(self.retry.lease_ms))
        })
    }

    /// How long ago the lease last started.
    fn lease_age_ms(&self, row: &Row, idle_ms: u64) -> u64 {
        // A renewal can only make it younger, so it matters only once the lease seems over.
        let state = self
            .state
            .as_ref()
            .filter(|_| idle_ms >= self.retry.lease_ms);
        let renewed = state.and_then(|state| state.ms_since_renewal(row.id, row.consumer));
        renewed.map_or(idle_ms, |ms| ms.min(idle_ms))
    }

    /// What is left of the one lease that every entry gets after a start or a promotion.
    fn grace_ms(&self) -> u64 {
        let serving_ms = self
            .state
            .as_ref()
            .and_then(|state| state.ms_since_takeover());
        serving_ms.map_or(0, |ms| self.retry.lease_ms.saturating_sub(ms))
    }

    fn with_attempts_left(&self, row: &Row, idle_ms: u64) -> EntryState {
        let lease_ms = self.retry.lease_ms;
        let (age_ms, grace_ms) = match self.ms_since_departure(row, idle_ms) {
            Some(ms) => (lease_ms + ms, 0),
            None => (self.lease_age_ms(row, idle_ms), self.grace_ms()),
        };
        let backoff_ms = self
            .retry
            .backoff
            .map_or(0, |backoff| backoff.wait_ms(row.id, row.deliveries));
        match (lease_ms + backoff_ms).saturating_sub(age_ms).max(grace_ms) {
            0 => EntryState::Due,
            // A breaker has to hear of the failure, and not only of the end of its backoff.
            _ if self.rules.breaker.is_some() && (age_ms < lease_ms || grace_ms > 0) => {
                EntryState::Leased(lease_ms.saturating_sub(age_ms).max(grace_ms))
            }
            wait_ms if age_ms < lease_ms || grace_ms > 0 => EntryState::Leased(wait_ms),
            wait_ms => EntryState::Delayed(wait_ms),
        }
    }

    fn on_last_attempt(&self, row: &Row, idle_ms: u64) -> EntryState {
        let lease_ms = self.retry.lease_ms;
        let least_idle_ms = (self.rules.dead_letters.as_ref()).and_then(|rule| rule.idle_ms);
        let until_idle_ms = least_idle_ms.unwrap_or(0).saturating_sub(idle_ms);
        let left_ms = if self.ms_since_departure(row, idle_ms).is_some() {
            until_idle_ms
        } else if Some(row.deliveries) > self.rules.max_deliveries() {
            // Each re-read or claim resets the idle time, so the entry might never be idle again.
            let left_ms = lease_ms.saturating_sub(idle_ms);
            (self.state.as_ref())
                .map_or(left_ms, |state| state.final_lease_left_ms(row.id, left_ms))
                .max(self.grace_ms())
        } else {
            let left_ms = lease_ms.saturating_sub(self.lease_age_ms(row, idle_ms));
            left_ms.max(until_idle_ms).max(self.grace_ms())
        };
        match left_ms {
            0 => EntryState::Spent,
            wait_ms => EntryState::Leased(wait_ms),
        }
    }
}
