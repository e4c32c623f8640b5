//! The state of a group's `BREAKER`. `delivery/outage.rs` feeds it, and acts on it.

use super::Moment;
use crate::rules::{BreakerPhase, BreakerRule};
use crate::stream::Id;
use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;

/// Twice the most failures that a rule can ask for.
const MOST_RELEASED: usize = 20_000;

#[derive(Default)]
pub struct Breaker {
    /// Whether the group's notes say that it is open, and whether the last event did.
    pub is_stored_open: bool,
    pub is_announced_open: bool,
    pub last_announcement: Option<Moment>,
    /// The entries that have failed their first attempt since the last acknowledgement, and when.
    failed: BTreeMap<Id, Moment>,
    /// Those before it. They may be poison, and must not count again.
    failed_earlier: BTreeMap<Id, Moment>,
    /// Out of attempts, and kept until it is known whether that was their own fault.
    undecided: BTreeSet<Id>,
    /// The last sign that this will soon be known.
    pub undecided_since: Moment,
    /// Those that have failed with no success anywhere in between, when one has come after all.
    pub owed_one_more: BTreeSet<Id>,
    /// A deleted entry no longer shows that it was a success.
    pub highest_deleted: Id,
    /// Since then too. `XNACK` leaves no time in the pending list.
    released: BTreeSet<Id>,
    /// The last one that ended a run of failures.
    last_acknowledgement: Option<Moment>,
    pub opening: Option<Opening>,
    /// When it last closed, after it had been open for a cooldown or more.
    pub outage_ended: Option<Moment>,
}

#[derive(Clone, Copy, Default)]
pub struct Opening {
    pub since: Moment,
    /// The same as Unix time, which is older if it opened on another server.
    pub since_ms: u64,
    /// The end of the latest probe, at the latest.
    cooldown_from: Moment,
    probe: Option<Id>,
    /// One killed worker fails many entries at once, and the others may be well.
    pub probes_at_once: bool,
    /// Where the search for a pending entry to probe with goes on.
    pub next_pending: Id,
    /// Whether every pending entry has been tried since a new one was.
    pub has_gone_round: bool,
}

impl Opening {
    pub fn next_probe(&self, rule: BreakerRule) -> Moment {
        match self.probes_at_once {
            true => self.since,
            false => self.cooldown_from.after(rule.cooldown_ms + 1),
        }
    }

    /// `is_new` if the entry was not pending before.
    pub fn begin_probe(&mut self, id: Id, is_new: bool, lease_end: Moment) {
        (self.probe, self.cooldown_from, self.probes_at_once) = (Some(id), lease_end, false);
        self.has_gone_round = !is_new && (self.has_gone_round || id < self.next_pending);
        if !is_new {
            self.next_pending = id.next().unwrap_or(Id::MIN);
        }
    }

    /// True if `id` was the probe.
    pub fn end_probe(&mut self, id: Id, now: Moment) -> bool {
        let was_probe = self.probe.take_if(|probe| *probe == id).is_some();
        if was_probe {
            self.cooldown_from = self.cooldown_from.min(now);
        }
        was_probe
    }
}

impl Breaker {
    /// `opened_ms` is what the group's notes have.
    pub(super) fn resumed(opened_ms: Option<u64>, now: Moment) -> Self {
        let mut breaker = Self {
            is_stored_open: opened_ms.is_some(),
            is_announced_open: opened_ms.is_some(),
            ..Self::default()
        };
        opened_ms.into_iter().for_each(|ms| breaker.open(now, ms));
        breaker
    }

    pub fn is_open(&self) -> bool {
        self.opening.is_some()
    }

    pub fn phase(&self, now: Moment) -> BreakerPhase {
        match self.opening {
            None => BreakerPhase::Closed,
            Some(opening) if opening.probe.is_some() && now < opening.cooldown_from => {
                BreakerPhase::Probing
            }
            Some(_) => BreakerPhase::Open,
        }
    }

    /// Whether an acknowledgement would change anything.
    #[inline]
    pub fn awaits_acknowledgement(&self) -> bool {
        self.is_open()
            || !self.failed.is_empty()
            || !self.released.is_empty()
            || !self.undecided.is_empty()
    }

    pub fn failures(&self) -> u64 {
        self.failed.len() as u64
    }

    /// The lowest and the highest ID among the failures.
    pub fn run(&self) -> Option<(Id, Id)> {
        Some((
            *self.failed.first_key_value()?.0,
            *self.failed.last_key_value()?.0,
        ))
    }

    /// When the entry first failed, if nothing has been acknowledged since.
    pub fn failing_since(&self, id: Id) -> Option<Moment> {
        self.failed.get(&id).copied()
    }

    pub fn undecided(&self) -> u64 {
        self.undecided.len() as u64
    }

    /// True if that is a change.
    pub fn set_undecided(&mut self, id: Id, is_undecided: bool) -> bool {
        match is_undecided {
            true => self.undecided.insert(id),
            false => self.undecided.remove(&id),
        }
    }

    /// Whether something that happened `ago_ms` ago did so after the last acknowledgement.
    pub fn is_since_acknowledgement(&self, ago_ms: u64, now: Moment) -> bool {
        // Both times are rounded.
        (self.last_acknowledgement).is_none_or(|at| ago_ms <= now.ms_since(at) + 1)
    }

    pub fn has_counted(&self, id: Id) -> bool {
        self.failed.contains_key(&id) || self.failed_earlier.contains_key(&id)
    }

    pub fn note_release(&mut self, id: Id) {
        if !self.is_open() && self.released.len() < MOST_RELEASED {
            self.released.insert(id);
        }
    }

    pub fn take_release(&mut self, id: Id) -> bool {
        self.released.remove(&id)
    }

    pub fn count_failure(&mut self, id: Id, now: Moment) {
        self.failed.insert(id, now);
        self.undecided_since = self.undecided_since.max(now);
    }

    pub fn end_run(&mut self) {
        if !self.failed.is_empty() {
            self.failed_earlier = take(&mut self.failed);
        }
    }

    pub fn open(&mut self, now: Moment, since_ms: u64) {
        self.undecided.clear();
        self.owed_one_more.clear();
        self.opening = Some(Opening {
            since: now,
            since_ms,
            cooldown_from: now,
            ..Opening::default()
        });
    }

    /// For an acknowledgement, or `STREAM.POLICY RESUME`. True if it was open.
    pub fn close(&mut self, cooldown_ms: u64, now: Moment) -> bool {
        let undecided = take(&mut self.undecided).into_iter();
        (self.owed_one_more).extend(undecided.filter(|id| self.failed.contains_key(id)));
        self.end_run();
        self.released.clear();
        self.last_acknowledgement = Some(now);
        let opening = self.opening.take();
        if opening.is_some_and(|opening| now.ms_since(opening.since) >= cooldown_ms) {
            self.outage_ended = Some(now);
        }
        opening.is_some()
    }
}
