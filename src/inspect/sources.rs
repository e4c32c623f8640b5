//! What surveys know of a stream beyond what it holds at this moment.

use super::acknowledgements::Acknowledgements;
use super::backlog_count::BacklogCounts;
use super::trim_history::TrimHistory;
use super::undelivered::Undelivered;
use super::unprotected::Unprotected;
use super::weighing::Weighings;
use crate::base::error::Result;
use crate::base::settings::{self, GuardMode};
use crate::catalog::{Catalog, Directory, ReadTimes, Sizes};
use crate::host::Host;
use crate::jobs::fence::is_fenced;
use crate::lease::{GroupStates, Loss, Notes, Surveyed};
use crate::rules::{DeliveryRules, Policy, Progress};
use crate::schedule::Schedules;
use crate::stream::{Group, GroupInfo, Id, Stream};
use std::rc::Rc;

/// Answers `None` on a replica.
pub type ProgressOf = dyn Fn(&dyn Host, &Policy) -> Option<Progress>;

pub struct Sources {
    pub(super) progress_of: Box<ProgressOf>,
    read_times: Rc<ReadTimes>,
    sizes: Rc<Sizes>,
    pub group_states: Rc<GroupStates>,
    pub schedules: Rc<Schedules>,
    pub backlog_counts: BacklogCounts,
    /// Shared with the guard.
    pub unprotected: Rc<Unprotected>,
    pub(super) directory: Rc<Directory>,
    pub(super) trims: TrimHistory,
    pub(super) weighings: Weighings,
    pub(super) acknowledgements: Acknowledgements,
}

impl Sources {
    pub fn new(
        group_states: Rc<GroupStates>,
        schedules: Rc<Schedules>,
        catalog: &Catalog,
        progress_of: Box<ProgressOf>,
    ) -> Self {
        Self {
            progress_of,
            read_times: catalog.read_times.clone(),
            sizes: catalog.sizes.clone(),
            group_states,
            schedules,
            backlog_counts: BacklogCounts::new(&catalog.table),
            unprotected: Rc::default(),
            trims: TrimHistory::new(&catalog.table),
            directory: catalog.directory.clone(),
            weighings: Weighings::new(&catalog.table),
            acknowledgements: Acknowledgements::new(&catalog.table),
        }
    }

    pub(super) fn held_up(
        &self,
        host: &dyn Host,
        policy: &Result<Option<Policy>>,
    ) -> Option<String> {
        match policy {
            _ if host.status().replica => None,
            Ok(policy) => (self.progress_of)(host, policy.as_ref()?)?.held_up,
            Err(cause) => Some(format!("its policy cannot be read: {}", cause.message())),
        }
    }

    /// A replica has only the group's notes to go by.
    pub(super) fn breaker_opened_ms(&self, group: Group, rules: &DeliveryRules) -> Option<u64> {
        let host = rules.breaker.map(|_| group.stream.host)?;
        match self
            .group_states
            .find(group)
            .filter(|state| state.breaker_rule().is_some())
        {
            Some(state) => Some(state.breaker(host)?.opening?.since_ms),
            None => Notes::of(group).breaker_opened_ms(host).ok()?,
        }
    }

    /// `None` on Redis 6.2, which does not count the entries added, and on a replica, which misses reads.
    pub(super) fn lost_unread(
        &self,
        group: Group,
        info: &GroupInfo,
        waiting: &Undelivered,
    ) -> Result<Option<Loss>> {
        let (Stream { host, key }, group_states) = (group.stream, &self.group_states);
        if !host.checks_acls() || host.status().replica {
            return Ok(None);
        }
        // With the guard off no trim may be seen, but it leaves the group before the first entry.
        let may_lose = group_states.caps.has_seen_trim(key)
            || (settings::guard_mode() == GuardMode::Off
                && group.stream.first_in(Id::MIN..=info.position).is_none());
        if may_lose && !is_fenced(info) {
            let may_hold_reads_back = self.sizes.may_have_queued_commands()
                || group_states
                    .find(group)
                    .is_some_and(|state| state.has_rules(DeliveryRules::serve_reads));
            let surveyed = Surveyed {
                waiting: waiting.least..=waiting.most,
                is_born_here: !self.read_times.has_taken_over(),
                asked: self
                    .read_times
                    .asked(group)
                    .filter(|_| !may_hold_reads_back),
            };
            group_states.losses.observe(group, info, surveyed)?;
        }
        Ok(Some(group_states.losses.of(group)))
    }
}
