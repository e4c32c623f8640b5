//! The part of a group's state that the rules for outages keep: its breaker, its consumers' connections and its backlog.

use super::GroupState;
use crate::base::counters::BACKLOG_REFUSED;
use crate::base::error::Result;
use crate::host::Host;
use crate::lease::presence::{Departure, Presence};
use crate::lease::{Breaker, LateAcknowledgements, Overrun, is_own_consumer};
use crate::rules::{BreakerPhase, BreakerRule, Pause};
use crate::stream::{GroupInfo, Id, Stream};
use std::cell::RefMut;
use std::rc::Rc;

/// How soon a full backlog is measured again.
const FULL_CHECKED_MS: u64 = 1000;

impl GroupState {
    pub fn breaker_rule(&self) -> Option<BreakerRule> {
        self.rules.borrow().as_ref()?.breaker
    }

    /// As it is in memory. The borrow must end before the next call to the server.
    #[inline]
    pub fn known_breaker(&self) -> Option<RefMut<'_, Breaker>> {
        RefMut::filter_map(self.breaker.borrow_mut(), Option::as_deref_mut).ok()
    }

    /// The same, but it first looks whether the breaker was open on the server before. `None` without the rule.
    #[inline]
    pub fn breaker(&self, host: &dyn Host) -> Option<RefMut<'_, Breaker>> {
        self.breaker_rule()?;
        if self.breaker.borrow().is_none() {
            let opened_ms = self.notes(host).breaker_opened_ms(host).ok()?;
            self.breaker
                .replace(Some(Box::new(Breaker::resumed(opened_ms, self.now()))));
        }
        self.known_breaker()
    }

    pub fn breaker_phase(&self, host: &dyn Host) -> BreakerPhase {
        (self.breaker(host)).map_or(BreakerPhase::Closed, |breaker| breaker.phase(self.now()))
    }

    pub fn is_breaker_open(&self, host: &dyn Host) -> bool {
        self.breaker(host).is_some_and(|breaker| breaker.is_open())
    }

    /// Ends its run of failures too. The next turn stores and announces that.
    pub fn close_breaker(self: &Rc<Self>) {
        let cooldown_ms = self.breaker_rule().map_or(0, |rule| rule.cooldown_ms);
        if self.undecided() > 0 {
            self.limiters().forget_pending();
        }
        if (self.known_breaker()).is_some_and(|mut breaker| breaker.close(cooldown_ms, self.now()))
        {
            self.serving.reopens_at.take();
            self.wake_at(self.now());
            self.call_readers();
        }
    }

    /// The entries that the breaker keeps from the queue. Only new deliveries can decide on them, so these
    /// must not keep a cap full.
    pub fn undecided(&self) -> u64 {
        let is_for_load = self.has_rules(|rules| rules.cap_for_load().is_some());
        (self.known_breaker().filter(|_| is_for_load)).map_or(0, |breaker| breaker.undecided())
    }

    /// Whether a delivery of a pending entry must leave its count as it is.
    pub fn spares_attempts(&self, host: &dyn Host) -> bool {
        self.has_rules(|rules| rules.retry.is_some() && rules.pause != Pause::None)
            || self.is_breaker_open(host)
    }

    /// `None` without `DISCONNECT`. The borrow must end before the next call to the server.
    #[inline]
    pub fn presence(&self) -> Option<RefMut<'_, Presence>> {
        RefMut::filter_map(self.presence.borrow_mut(), Option::as_deref_mut).ok()
    }

    /// The consumer has shown that it is alive. `connection` is `None` where that is unknown.
    #[inline]
    pub fn see(self: &Rc<Self>, consumer: &[u8], connection: Option<u64>) {
        match (self.presence(), connection) {
            (None, _) => {}
            (Some(mut presence), None) => presence.see(consumer, self.now()),
            (Some(mut presence), Some(connection)) => {
                if presence.see_on(consumer, connection) {
                    self.shared.connections.add(connection, self);
                }
            }
        }
    }

    pub fn departure_of(&self, consumer: &[u8]) -> Option<Departure> {
        self.presence()?.departure_of(consumer)
    }

    /// How many more entries the backlog has room for under `most`. While it is still being counted, one at most.
    pub fn backlog_room(
        self: &Rc<Self>,
        stream: Stream,
        info: &GroupInfo,
        most: u64,
    ) -> Result<u64> {
        let backlog = self.backlog.measure(stream, info, most, self.now())?;
        let is_sure = !self.backlog.is_counting();
        if !is_sure {
            self.wake_at(self.now());
        }
        if backlog >= most {
            self.shared.last_full.set(Some(self.now()));
            self.wake_at(self.now().after(FULL_CHECKED_MS));
        }
        // The backlog may be all poison, which only a new message can show.
        let has_probed_all =
            (self.known_breaker()).is_some_and(|it| it.opening.is_some_and(|it| it.has_gone_round));
        let needs_new_entry = has_probed_all
            && backlog == info.pending
            && self.has_rules(|rules| rules.max_pending() != Some(1));
        self.serving.needs_new_entry.set(needs_new_entry);
        Ok(most
            .saturating_sub(backlog)
            .max(needs_new_entry.into())
            .min(if is_sure { u64::MAX } else { 1 }))
    }

    /// Whether it is known without a look at the stream that `MAXBACKLOG` is reached.
    pub fn is_surely_full(&self) -> bool {
        !self.serving.needs_new_entry.get()
            && self.has_rules(|rules| {
                rules
                    .max_backlog
                    .is_some_and(|most| self.backlog.at_least() >= most)
            })
    }

    pub fn count_refusal(self: &Rc<Self>) {
        BACKLOG_REFUSED.add(1);
        self.totals.refused.update(|total| total + 1);
        self.serving.last_refusal.set(Some(self.now()));
        if !self.serving.is_announced_full.get() {
            self.wake_at(self.now());
        }
    }

    pub fn late(&self) -> &LateAcknowledgements {
        &self.shared.late
    }

    pub fn note_lateness(self: &Rc<Self>) {
        self.upkeep.has_lateness_to_announce.set(true);
        self.wake_at(self.now());
    }

    /// For an entry that is being taken from `owner`, who has had it for `idle_ms`. `None` within its lease.
    pub fn overrun_of(&self, id: Id, owner: &[u8], idle_ms: u64) -> Option<Overrun> {
        let held_ms = (self.ms_since_renewal(id, owner)).map_or(idle_ms, |ms| ms.min(idle_ms));
        let is_over =
            self.has_rules(|rules| rules.retry.is_some_and(|retry| held_ms >= retry.lease_ms));
        (is_over && !is_own_consumer(owner)).then(|| Overrun {
            taken_away: self.now(),
            held_ms,
        })
    }
}
