//! Giving up on the entries that have had their attempts, and on due orphans.

use super::look::Leases;
use crate::base::counters::ORPHANS_DROPPED;
use crate::base::error::{Result, refuse};
use crate::base::pace::{Deadline, Throttle};
use crate::jobs::fence::has_deletion_job;
use crate::lease::{EntryState, GroupState, Letter, PendingIndex, is_own_consumer};
use crate::recovery::reason::{FATAL_REASON, TRIMMED_REASON};
use crate::recovery::{
    DEFAULT_REASON, DeadLetters, ORPHAN_REASON, PAGE_BYTES, PendingEntry, ReadLimit, read_payloads,
};
use crate::rules::{DeadLetterRule, DeliveryRules};
use crate::stream::{Group, Id, Row, rows_before};
use crate::work::events::announce;
use crate::work::{Effect, Gate};
use std::rc::Rc;
use std::time::Duration;

const RATE_BURST: Duration = Duration::from_secs(1);
/// A reason is read only once its entry is chosen, so each entry is charged for a long one.
const REASON_BYTES: usize = 512;

/// Who gives up.
#[derive(Clone, Copy)]
pub enum Cause<'a> {
    /// It stops at the deadline.
    Rule(Deadline),
    Trim,
    Worker {
        is_fatal: bool,
        reason: Option<&'a [u8]>,
    },
}

/// Dead-letters `entries` in order, until a deadline or an error, and answers how many.
/// Without a queue they must be orphans, which are dropped.
///
/// The reason is the worker's or the trim's, or else the latest that `STREAM.NACK` noted, or else the rule's.
pub fn give_up(
    state: &Rc<GroupState>,
    group: Group,
    rule: Option<&DeadLetterRule>,
    entries: &mut [PendingEntry],
    cause: Cause,
) -> Result<usize> {
    let (host, ids) = (
        group.stream.host,
        entries.iter().map(|entry| entry.id).collect::<Vec<_>>(),
    );
    let notes = state.notes(host);
    let (done, outcome) = if let Some(rule) = rule {
        let (given, deadline) = match cause {
            Cause::Rule(deadline) => (None, Some(deadline)),
            Cause::Trim => (Some(TRIMMED_REASON), None),
            Cause::Worker { reason, .. } => (reason, None),
        };
        let default = |entry: &PendingEntry| match cause {
            Cause::Worker { is_fatal: true, .. } => FATAL_REASON,
            _ => default_reason(rule, entry),
        };
        // A worker that has not given an entry up itself may yet finish it.
        let is_taken_away = |entry: &PendingEntry| {
            !matches!(cause, Cause::Worker { .. })
                && entry
                    .owner
                    .as_deref()
                    .is_some_and(|owner| !is_own_consumer(owner))
        };
        let taken_away: Vec<_> = entries.iter().map(is_taken_away).collect();
        let reasons = notes.reasons(host, &ids)?;
        for (entry, owner) in entries.iter_mut().zip(notes.owners(host, &ids)?) {
            if entry.owner.as_deref().is_some_and(is_own_consumer) {
                entry.owner = owner;
            }
        }
        let with_reasons = entries.iter().zip(&reasons).map(|(entry, noted)| {
            (
                entry,
                given.or(noted.as_deref()).unwrap_or_else(|| default(entry)),
            )
        });
        let mut records = Vec::new();
        let outcome = DeadLetters::new(group, &rule.queue).move_entries(
            state.directory(),
            with_reasons,
            deadline,
            &mut records,
        );
        let now_ms = host.now_ms();
        for ((entry, &record), _) in
            (entries.iter().zip(&records).zip(taken_away)).filter(|(_, is)| *is)
        {
            let overrun = (entry.holder(now_ms))
                .and_then(|(owner, idle_ms)| state.overrun_of(entry.id, owner, idle_ms));
            state
                .late()
                .note_letter(group, entry.id, Letter { record, overrun }, state.now());
        }
        state
            .totals
            .dead_lettered
            .update(|total| total + records.len() as u64);
        (records.len(), outcome)
    } else {
        let texts: Vec<_> = ids.iter().map(|id| id.text()).collect();
        let dropped = group.acknowledge(texts.iter().map(|id| &**id))?;
        ORPHANS_DROPPED.add(dropped);
        state.totals.orphans_dropped.update(|total| total + dropped);
        (ids.len(), Ok(()))
    };
    ids[..done].iter().for_each(|&id| state.forget_delivery(id));
    // If this fails, the sweep of the notes removes them.
    let _ = notes.remove(host, ids[..done].iter().copied());
    outcome.map(|()| done)
}

fn default_reason(rule: &DeadLetterRule, entry: &PendingEntry) -> &'static [u8] {
    match entry.deliveries {
        Row::FATAL.. => FATAL_REASON,
        deliveries if deliveries >= rule.max_deliveries => DEFAULT_REASON,
        _ => ORPHAN_REASON,
    }
}

/// Call this before a background write, in the same tick.
pub fn require_writable(
    leases: &Leases,
    rules: &DeliveryRules,
    gate: &mut Gate,
    effect: Effect,
) -> Result<()> {
    let group = leases.group;
    gate.require_open(group.stream.host, effect)?;
    if DeliveryRules::of(group, leases.state.templates())? != *rules {
        refuse!("the stored policy has changed");
    }
    if has_deletion_job(group) {
        refuse!("the group is being deleted");
    }
    Ok(())
}

/// One page of the entries that the pending index lists as spent. Answers how long `RATE` makes it rest.
pub fn page(
    leases: &Leases,
    rules: &DeliveryRules,
    gate: &mut Gate,
    deadline: Deadline,
) -> Result<Duration> {
    let (state, group, rule) = (leases.state, leases.group, rules.dead_letters.as_ref());
    let Some(ids) = state.pending_index.borrow().spent.next_from(Id::MIN) else {
        return Ok(Duration::ZERO);
    };
    let holds_readers = state.limiters().await_settling() || state.held() > 0;
    let effect = match rule {
        Some(rule) => {
            DeadLetters::new(group, &rule.queue).effect(gate, state.templates(), holds_readers)
        }
        None if holds_readers => Effect::Awaited,
        None => Effect::Remove,
    };
    require_writable(leases, rules, gate, effect)?;
    if let Some(rule) = rule {
        DeadLetters::new(group, &rule.queue).require_queue()?;
    }
    let (rate, now) = (
        rule.map(DeadLetterRule::effective_rate),
        group.stream.host.now(),
    );
    let kept = state
        .upkeep
        .throttle
        .take()
        .filter(|(made_for, _)| Some(*made_for) == rate);
    let mut throttle = kept.or_else(|| rate.map(|rate| (rate, Throttle::new(rate, RATE_BURST))));
    let allowance = throttle
        .as_mut()
        .map_or(u64::MAX, |(_, throttle)| throttle.allowance(now));

    let (mut done, mut is_limited) = (0, false);
    let covered = leases.page(ids, PendingIndex::PAGE, |rows, entry_states| {
        let state_of = |row: &Row| entry_states[rows_before(rows, Some(row.id))];
        let (mut entries, looked_at) = read_payloads(
            group,
            rows,
            |row| {
                matches!(
                    state_of(row),
                    EntryState::Spent | EntryState::Due | EntryState::Held
                )
            },
            |row, is_orphan| is_orphan || state_of(row) == EntryState::Spent,
            &mut ReadLimit {
                entries: PendingIndex::PAGE,
                bytes: PAGE_BYTES,
                bytes_added_to_each: REASON_BYTES,
            },
        );
        let allowed = allowance.min(entries.len() as u64) as usize;
        is_limited = allowed < entries.len();
        if allowed > 0 {
            done = give_up(
                state,
                group,
                rule,
                &mut entries[..allowed],
                Cause::Rule(deadline),
            )?;
        }
        let handled = rows_before(&rows[..looked_at], entries.get(done).map(|entry| entry.id));
        let (now, mut pending_index) = (state.now(), state.pending_index.borrow_mut());
        for (row, &entry_state) in rows[..handled].iter().zip(entry_states) {
            if entries
                .binary_search_by_key(&row.id, |entry| entry.id)
                .is_err()
            {
                pending_index.record(row.id, entry_state, now);
            }
        }
        Ok(handled)
    });
    gate.overdraft.end_write(group.stream.host);
    throttle
        .iter_mut()
        .for_each(|(_, throttle)| throttle.spend(done as u64));
    let rest = throttle
        .as_ref()
        .filter(|_| is_limited)
        .map(|(_, throttle)| throttle.wait());
    state.upkeep.throttle.set(throttle);
    covered?
        .into_iter()
        .for_each(|covered| state.pending_index.borrow_mut().spent.remove(covered));

    if let Some(rate) = rate.filter(|_| is_limited && !state.troubles.set_rate_limited(true)) {
        announce(group, "dead-letter-rate-limited", &format!("rate={rate}"));
    }
    if state.pending_index.borrow().spent.is_empty() {
        state.troubles.set_rate_limited(false);
    }
    Ok(rest.unwrap_or_default())
}
