//! The background work of delivery: each group state's turns, and the rescan.
//!
//! A turn does what the pending index has planned. The rescan slowly reads every list anyway, for the
//! changes that no command announced, such as a claim in a transaction or a trim.

use super::Readers;
use super::acknowledging::announce_lateness;
use super::admission::follow_backlog;
use super::departures::end_leases;
use super::giving_up::{self, require_writable};
use super::look::{Leases, RETRY_MS, is_gone};
use super::ordering::{end_handing_out_if_done, update_lines};
use super::outage::publish_breaker;
use super::room;
use super::ruled_stream::RulesOf;
use crate::base::error::Result;
use crate::base::pace::Deadline;
use crate::host::Host;
use crate::lease::{GroupState, GroupStates, Moment};
use crate::rules::DeliveryRules;
use crate::stream::Id;
use crate::work::{Effect, Gate};
use std::rc::Rc;
use std::time::{Duration, Instant};

/// The rescan works for the first span, and then rests for the second: 0.15% of a core.
const RESCAN_PACE: (Duration, u64) = (Duration::from_micros(150), 90);
const REST_BETWEEN_RESCANS_MS: u64 = 1000;
/// How often readers are tried while writes are held, while a suspect waits, and with `CLAIM` at any time.
const POLL_MS: u64 = 50;

pub struct Deliveries {
    group_states: Rc<GroupStates>,
    pub readers: Rc<Readers>,
    rescan_rests_until: Moment,
}

impl Deliveries {
    pub fn new(group_states: Rc<GroupStates>, rules_of: Box<RulesOf<'static>>) -> Self {
        Self {
            readers: Rc::new(Readers::new(group_states.clone(), rules_of)),
            group_states,
            rescan_rests_until: Moment::default(),
        }
    }

    /// When the next turn is. The rescan can wait for the server's cron.
    pub fn turn_due(&self) -> Option<Instant> {
        Some(
            self.group_states
                .instant_of(self.group_states.first_turn()?),
        )
    }

    pub fn due(&self) -> Option<Instant> {
        let rescan = self.group_states.first_rescan().map(|at| {
            self.group_states
                .instant_of(at.max(self.rescan_rests_until))
        });
        self.turn_due().into_iter().chain(rescan).min()
    }

    pub fn work(&mut self, host: &dyn Host, gate: &mut Gate, deadline: Deadline) {
        while let Some((db, state)) = self.group_states.take_turn() {
            host.select(db);
            self.turn(host, gate, &state, deadline);
            if deadline.is_due() {
                return;
            }
        }
        if self.group_states.now() < self.rescan_rests_until {
            return;
        }
        self.rescan_rests_until = self.group_states.now().after(RESCAN_PACE.1);
        let deadline = Deadline::after(host.clock(), RESCAN_PACE.0);
        while let Some((db, state)) = self.group_states.take_rescan() {
            host.select(db);
            let is_over = self.rescan(host, &state);
            self.group_states.rescan_at(
                &state,
                state
                    .now()
                    .after(if is_over { REST_BETWEEN_RESCANS_MS } else { 0 }),
            );
            if deadline.is_due() {
                return;
            }
        }
    }

    /// One step of each thing that the group state has to do, then its next turn.
    fn turn(&self, host: &dyn Host, gate: &mut Gate, state: &Rc<GroupState>, deadline: Deadline) {
        end_handing_out_if_done(state, state.name.on(host));
        end_leases(state, state.name.on(host));
        let rules = state.rules().filter(|rules| rules.redeliver());
        let leases = rules
            .as_ref()
            .and_then(|_| Leases::new(state, state.name.on(host)));
        if let Some((leases, rules)) = leases.as_ref().zip(rules.as_deref()) {
            state.pending_index.borrow_mut().end_delays(state.now());
            if let Some(Err(error)) = leases
                .stretch_to_check()
                .map(|start| leases.look_from(start))
            {
                leases.note_failure(&error);
            }
            tend(leases, rules, gate, deadline);
        }
        update_lines(state, state.name.on(host), true);
        announce_lateness(state, state.name.on(host));
        follow_backlog(state, state.name.on(host));
        publish_breaker(&self.group_states, state, state.name.on(host));
        match state.serving.reopens_at.get() {
            Some(at) if at > state.now() => state.wake_at(at),
            Some(_) => {
                state.serving.reopens_at.take();
                state.call_readers();
            }
            None => {}
        }
        if state.serving.blocked_readers.get() > 0 {
            self.serve_a_reader(host, gate, state, rules.is_some());
        }
        if rules.is_some() {
            let (pending_index, upkeep) = (state.pending_index.borrow(), &state.upkeep);
            let has_writes = !pending_index.spent.is_empty() || upkeep.has_stale_notes.get();
            let times = [
                pending_index.next_change(),
                has_writes.then(|| upkeep.gives_up_from.get()),
            ];
            // Never earlier than now, so that a group state with much to do goes behind the others.
            times
                .into_iter()
                .flatten()
                .for_each(|at| state.wake_at(at.max(state.now())));
        }
    }

    fn serve_a_reader(
        &self,
        host: &dyn Host,
        gate: &mut Gate,
        state: &Rc<GroupState>,
        redelivers: bool,
    ) {
        let has_due = || {
            redelivers
                && state.serving.reopens_at.get().is_none()
                && !state.is_order_unknown()
                && !state.pending_index.borrow().due.is_empty()
                && self.readers.has_plain_reader(state)
        };
        let has_suspects = redelivers && !state.last_attempts.borrow().suspects.is_empty();
        let is_polled = has_suspects || self.readers.has_claiming_reader(state);
        if !(state.serving.has_news.get() || has_due() || is_polled) {
            return;
        }
        if gate.hold(host, Effect::Awaited).is_some() {
            return state.wake_at(state.now().after(POLL_MS));
        }
        // The read itself may bring more news.
        let had_news = state.serving.has_news.take();
        let is_served = self.readers.serve_one(host, state);
        (state.serving.has_news).update(|has_more| has_more || (had_news && is_served));
        if is_served || has_due() {
            state.wake_at(state.now().after(u64::from(!is_served)));
        } else if is_polled {
            state.wake_at(state.now().after(POLL_MS));
        }
    }

    /// One page. True once it has been through the list.
    fn rescan(&self, host: &dyn Host, state: &Rc<GroupState>) -> bool {
        let (group, serving) = (state.name.on(host), &state.serving);
        // Redis 7.0 does not wake a module's readers when their stream expires or is evicted.
        if serving.blocked_readers.get() > 0
            && (host.key_info(group.stream.key).is_none() || room::has_appeared(state, group))
        {
            state.call_readers();
        }
        end_handing_out_if_done(state, group);
        let Some(leases) =
            Leases::new(state, group).filter(|_| state.has_rules(DeliveryRules::redeliver))
        else {
            return true;
        };
        let look = || leases.look_from(state.upkeep.rescan_from.get());
        let next = group
            .stream
            .without_touching(look)
            .inspect_err(|error| leases.note_failure(error));
        let next = next.ok().flatten();
        state.upkeep.rescan_from.set(next.unwrap_or(Id::MIN));
        state
            .upkeep
            .has_stale_notes
            .set(state.notes(host).exist(host));
        let pending_index = state.pending_index.borrow();
        if state.upkeep.has_stale_notes.get()
            || !pending_index.spent.is_empty()
            || !pending_index.due.is_empty()
        {
            state.wake_at(state.now());
        }
        pending_index
            .next_change()
            .into_iter()
            .for_each(|at| state.wake_at(at));
        next.is_none()
    }
}

/// The writes that need no reader: a page of giving up, and one of sweeping the notes.
fn tend(leases: &Leases, rules: &DeliveryRules, gate: &mut Gate, deadline: Deadline) {
    let (state, upkeep) = (leases.state, &leases.state.upkeep);
    if state.now() < upkeep.gives_up_from.get() {
        return;
    }
    let outcome = sweep_notes(leases, rules, gate)
        .and_then(|()| giving_up::page(leases, rules, gate, deadline));
    let rest_ms = match &outcome {
        Ok(rest) => rest.as_micros().div_ceil(1000) as u64,
        Err(error) if is_gone(error) && leases.group.require_exists().is_err() => {
            return state.clear();
        }
        Err(_) => RETRY_MS,
    };
    upkeep.gives_up_from.set(state.now().after(rest_ms));
    state
        .troubles
        .set_giving_up(outcome.err().map(|error| error.message().into()));
}

/// Goes on at once while it finds notes to remove, and otherwise waits for the next rescan.
fn sweep_notes(leases: &Leases, rules: &DeliveryRules, gate: &mut Gate) -> Result<()> {
    let (upkeep, host) = (&leases.state.upkeep, leases.group.stream.host);
    let notes = leases.state.notes(host);
    if !upkeep.has_stale_notes.take()
        || !notes.exist(host)
        || require_writable(leases, rules, gate, Effect::Remove).is_err()
    {
        return Ok(());
    }
    let mut cursor = upkeep.notes_cursor.get();
    match notes.sweep(
        leases.group,
        &mut cursor,
        leases.state.is_breaker_open(host),
    ) {
        Err(error) if is_gone(&error) => notes.remove_all(host)?,
        has_found => upkeep.has_stale_notes.set(has_found?),
    }
    upkeep.notes_cursor.set(cursor);
    Ok(())
}
