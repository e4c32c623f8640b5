//! The background work of delivery: each ledger's turns, and the patrol.
//!
//! A turn does what the agenda has planned. The patrol slowly reads every list anyway, for the
//! changes that no command announced, such as a claim in a transaction or a trim.

use super::Readers;
use super::cap;
use super::giving_up::{self, require_writable};
use super::look::{Leases, RETRY_MS, is_gone};
use crate::base::error::Result;
use crate::base::pace::Deadline;
use crate::host::Host;
use crate::lease::{Ledger, Ledgers, Moment};
use crate::rules::Terms;
use crate::stream::Id;
use crate::work::{Effect, Gate};
use std::rc::Rc;
use std::time::{Duration, Instant};

/// The patrol works for the first span, and then rests for the second: 0.15% of a core.
const PATROL_PACE: (Duration, u64) = (Duration::from_micros(150), 90);
const REST_BETWEEN_PATROLS_MS: u64 = 1000;
/// How often readers are tried while writes are held, while a suspect waits, and with `CLAIM` at any time.
const POLL_MS: u64 = 50;

pub struct Deliveries {
    ledgers: Rc<Ledgers>,
    pub readers: Rc<Readers>,
    patrol_rests_until: Moment,
}

impl Deliveries {
    pub fn new(ledgers: Rc<Ledgers>) -> Self {
        Self {
            readers: Rc::new(Readers::new(ledgers.clone())),
            ledgers,
            patrol_rests_until: Moment::default(),
        }
    }

    /// When the next turn is. The patrol can wait for the server's cron.
    pub fn turn_due(&self) -> Option<Instant> {
        Some(self.ledgers.instant_of(self.ledgers.first_turn()?))
    }

    pub fn due(&self) -> Option<Instant> {
        let patrol = self
            .ledgers
            .first_patrol()
            .map(|at| self.ledgers.instant_of(at.max(self.patrol_rests_until)));
        self.turn_due().into_iter().chain(patrol).min()
    }

    pub fn work(&mut self, host: &dyn Host, gate: &mut Gate, deadline: Deadline) {
        while let Some(ledger) = self.ledgers.take_turn() {
            host.select(ledger.db);
            self.turn(host, gate, &ledger, deadline);
            if deadline.is_due() {
                return;
            }
        }
        if self.ledgers.now() < self.patrol_rests_until {
            return;
        }
        self.patrol_rests_until = self.ledgers.now().after(PATROL_PACE.1);
        let deadline = Deadline::after(host.clock(), PATROL_PACE.0);
        while let Some(ledger) = self.ledgers.take_patrol() {
            host.select(ledger.db);
            let is_over = self.patrol(host, &ledger);
            self.ledgers.patrol_at(
                &ledger,
                ledger
                    .now()
                    .after(if is_over { REST_BETWEEN_PATROLS_MS } else { 0 }),
            );
            if deadline.is_due() {
                return;
            }
        }
    }

    /// One step of each thing that the ledger has to do, then its next turn.
    fn turn(&self, host: &dyn Host, gate: &mut Gate, ledger: &Rc<Ledger>, deadline: Deadline) {
        let terms = ledger.terms().filter(|terms| terms.redeliver());
        let leases = terms
            .as_ref()
            .and_then(|_| Leases::new(ledger, ledger.name.on(host)));
        if let Some((leases, terms)) = leases.as_ref().zip(terms.as_deref()) {
            ledger.agenda.borrow_mut().end_delays(ledger.now());
            if let Some(Err(error)) = leases
                .stretch_to_check()
                .map(|start| leases.look_from(start))
            {
                leases.note_failure(&error);
            }
            tend(leases, terms, gate, deadline);
        }
        if ledger.serving.blocked_readers.get() > 0 {
            self.serve_a_reader(host, gate, ledger, terms.is_some());
        }
        if terms.is_some() {
            let (agenda, upkeep) = (ledger.agenda.borrow(), &ledger.upkeep);
            let has_writes = !agenda.spent.is_empty() || upkeep.has_stale_notes.get();
            let times = [
                agenda.next_change(),
                has_writes.then(|| upkeep.gives_up_from.get()),
            ];
            // Never earlier than now, so that a ledger with much to do goes behind the others.
            times
                .into_iter()
                .flatten()
                .for_each(|at| ledger.wake_at(at.max(ledger.now())));
        }
    }

    fn serve_a_reader(
        &self,
        host: &dyn Host,
        gate: &mut Gate,
        ledger: &Rc<Ledger>,
        redelivers: bool,
    ) {
        let has_due = || {
            redelivers
                && !ledger.agenda.borrow().due.is_empty()
                && self.readers.has_plain_reader(ledger)
        };
        let has_suspects = redelivers && !ledger.last_attempts.borrow().suspects.is_empty();
        let is_polled = has_suspects || self.readers.has_claiming_reader(ledger);
        if !(ledger.serving.has_news.get() || has_due() || is_polled) {
            return;
        }
        if gate.hold(host, Effect::Awaited).is_some() {
            return ledger.wake_at(ledger.now().after(POLL_MS));
        }
        let is_served = self.readers.serve_one(host, ledger);
        ledger
            .serving
            .has_news
            .update(|has_news| has_news && is_served);
        if is_served || has_due() {
            ledger.wake_at(ledger.now().after(u64::from(!is_served)));
        } else if is_polled {
            ledger.wake_at(ledger.now().after(POLL_MS));
        }
    }

    /// One page. True once it has been through the list.
    fn patrol(&self, host: &dyn Host, ledger: &Rc<Ledger>) -> bool {
        let (group, serving) = (ledger.name.on(host), &ledger.serving);
        // Redis 7.0 does not wake a module's readers when their stream expires or is evicted.
        if serving.blocked_readers.get() > 0
            && (host.key_info(group.stream.key).is_none() || cap::has_found_room(ledger, group))
        {
            ledger.call_readers();
        }
        let Some(leases) =
            Leases::new(ledger, group).filter(|_| ledger.has_terms(Terms::redeliver))
        else {
            return true;
        };
        let look = || leases.look_from(ledger.upkeep.patrol_from.get());
        let next = group
            .stream
            .without_touching(look)
            .inspect_err(|error| leases.note_failure(error));
        let next = next.ok().flatten();
        ledger.upkeep.patrol_from.set(next.unwrap_or(Id::MIN));
        ledger
            .upkeep
            .has_stale_notes
            .set(ledger.notes(host).exist(host));
        let agenda = ledger.agenda.borrow();
        if ledger.upkeep.has_stale_notes.get() || !agenda.spent.is_empty() || !agenda.due.is_empty()
        {
            ledger.wake_at(ledger.now());
        }
        agenda
            .next_change()
            .into_iter()
            .for_each(|at| ledger.wake_at(at));
        next.is_none()
    }
}

/// The writes that need no reader: a page of giving up, and one of sweeping the notes.
fn tend(leases: &Leases, terms: &Terms, gate: &mut Gate, deadline: Deadline) {
    let (ledger, upkeep) = (leases.ledger, &leases.ledger.upkeep);
    if ledger.now() < upkeep.gives_up_from.get() {
        return;
    }
    let outcome = sweep_notes(leases, terms, gate)
        .and_then(|()| giving_up::page(leases, terms, gate, deadline));
    let rest_ms = match &outcome {
        Ok(rest) => rest.as_micros().div_ceil(1000) as u64,
        Err(error) if is_gone(error) && leases.group.require_exists().is_err() => {
            return ledger.clear();
        }
        Err(_) => RETRY_MS,
    };
    upkeep.gives_up_from.set(ledger.now().after(rest_ms));
    upkeep
        .giving_up_trouble
        .replace(outcome.err().map(|error| error.message().into()));
}

/// Goes on at once while it finds notes to remove, and otherwise waits for the next patrol.
fn sweep_notes(leases: &Leases, terms: &Terms, gate: &mut Gate) -> Result<()> {
    let (upkeep, host) = (&leases.ledger.upkeep, leases.group.stream.host);
    let notes = leases.ledger.notes(host);
    if !upkeep.has_stale_notes.take()
        || !notes.exist(host)
        || require_writable(leases.group, terms, gate, Effect::Remove).is_err()
    {
        return Ok(());
    }
    let mut cursor = upkeep.notes_cursor.get();
    match notes.sweep(leases.group, &mut cursor) {
        Err(error) if is_gone(&error) => notes.remove_all(host)?,
        has_found => upkeep.has_stale_notes.set(has_found?),
    }
    upkeep.notes_cursor.set(cursor);
    Ok(())
}
