//! Carries out `BREAKER`: counts the failures that open it, keeps entries from being given up on during
//! an outage, and stores and announces its state. `serve/probe.rs` sends the probes.

use super::look::{Leases, RETRY_MS};
use crate::base::counters::BREAKERS_OPENED;
use crate::base::error::Result;
use crate::lease::{EntryState, GroupState, GroupStates, PARKING_CONSUMER};
use crate::rules::limits::Room;
use crate::rules::{DeliveryRules, Policy};
use crate::stored;
use crate::stream::{Group, Id, Row};
use crate::teardown::Leaving;
use crate::work::events::announce;
use std::rc::Rc;

/// A breaker that keeps opening and closing announces that no more often than this.
const ANNOUNCEMENT_REST_MS: u64 = 1000;
/// Of one consumer's entries, at each re-read.
const MOST_TAKEN_BACK: usize = 256;

/// Counts an entry that has failed its first attempt.
pub(super) fn count_failure(state: &Rc<GroupState>, group: Group, rules: &DeliveryRules, id: Id) {
    let host = group.stream.host;
    let (now, now_ms) = (state.now(), host.now_ms());
    let Some((mut breaker, rule)) = state.breaker(host).zip(rules.breaker) else {
        return;
    };
    if breaker.is_open() || breaker.has_counted(id) || !rules.redeliver() {
        return;
    }
    breaker.count_failure(id, now);
    // No more can fail than these limits let in, until some have been given up on.
    let limits = [rules.cap_for_load(), rules.max_backlog]
        .into_iter()
        .flatten();
    if breaker.failures() >= limits.fold(rule.failures, u64::min) {
        breaker.open(now, now_ms);
        drop(breaker);
        state.limiters().forget_pending();
        BREAKERS_OPENED.add(1);
        Leases::new(state, group).inspect(Leases::release_suspects);
        state.wake_at(now);
    }
}

/// The entry's attempt is over. If it was the probe, the cooldown begins.
pub(super) fn end_probe(state: &Rc<GroupState>, id: Id) {
    let was_probe = state.known_breaker().is_some_and(|mut breaker| {
        (breaker.opening.as_mut()).is_some_and(|opening| opening.end_probe(id, state.now()))
    });
    if was_probe {
        state.serving.reopens_at.take();
        state.call_readers();
    }
}

/// Before a read. With nothing pending, as in a group that was made again, no failure is left to go by.
pub(super) fn close_if_nothing_failed(state: &Rc<GroupState>, group: Group) {
    if state.is_breaker_open(group.stream.host)
        && group.first_pending(Id::MIN..=Id::MAX) == Ok(None)
    {
        state.close_breaker();
    }
}

impl Leases<'_> {
    /// The application has taken `ids` again by itself. For those on their second attempt, the first has
    /// failed before its lease could run out.
    pub(super) fn count_retaken(&self, ids: impl IntoIterator<Item = Id>) {
        let (state, group) = (self.state, self.group);
        let Some(rules) = state
            .rules()
            .filter(|_| state.breaker(group.stream.host).is_some())
        else {
            return;
        };
        for id in ids {
            let is_second = group.peek(id..=id, 1, None, |rows| {
                rows.iter().any(|row| row.deliveries == 2)
            });
            if is_second == Ok(true) && self.continues_run(id, Some(0)) {
                count_failure(state, group, &rules, id);
            }
        }
    }

    /// Before a re-read while the breaker is open. A worker that starts with its own pending entries and dies
    /// on one of them would never get as far as a probe.
    pub(super) fn take_back_from(&self, consumer: &[u8]) -> Result<()> {
        let rules = self.state.rules().filter(|rules| rules.redeliver());
        let Some(leaving) = rules.and_then(|rules| Leaving::under(self.group, rules)) else {
            return Ok(());
        };
        self.group
            .peek(Id::MIN..=Id::MAX, MOST_TAKEN_BACK, Some(consumer), |rows| {
                let (handled, _) = leaving.park(rows, &|row| {
                    self.group.stream.first_in(row.id..=row.id).is_some()
                })?;
                rows[..handled]
                    .iter()
                    .for_each(|row| end_probe(self.state, row.id));
                Ok(())
            })?
    }

    /// Tells the breaker of the failures among `rows`, and corrects the states of the entries that it spares.
    pub(super) fn apply_breaker(&self, rows: &[Row], entry_states: &mut [EntryState]) {
        let (state, host) = (self.state, self.group.stream.host);
        let Some(rules) = state.rules().filter(|_| state.breaker(host).is_some()) else {
            return;
        };
        for (row, entry_state) in rows.iter().zip(&*entry_states) {
            let expired_ms = self.classifier.ms_since_expiry(row);
            if *entry_state == EntryState::LeftAlone
                || (expired_ms.is_none() && row.idle_ms.is_some())
            {
                continue;
            }
            end_probe(state, row.id);
            if row.deliveries == 1 && self.continues_run(row.id, expired_ms) {
                count_failure(state, self.group, &rules, row.id);
                if let Some(opening) = state
                    .known_breaker()
                    .as_mut()
                    .and_then(|it| it.opening.as_mut())
                {
                    opening.probes_at_once = self.classifier.has_lost_its_worker(row);
                }
            }
        }
        let mut is_verdict_near = None;
        for (row, entry_state) in rows.iter().zip(entry_states) {
            if *entry_state != EntryState::Spent || row.deliveries >= Row::FATAL {
                continue;
            }
            let wait_ms = if self.was_spent_in_outage(row) {
                // While writes are paused this fails, and the next look tries again.
                self.give_one_more(row.id, &rules).map_or(RETRY_MS, |()| 0)
            } else if self.awaits_verdict(row, &rules, &mut is_verdict_near) {
                RETRY_MS
            } else {
                continue;
            };
            *entry_state = EntryState::Delayed(wait_ms);
        }
    }

    /// Whether no acknowledgement lies between this failure and those counted so far. A lease runs out long
    /// after its worker has failed, so that is asked of the stream's order as well as of the time.
    fn continues_run(&self, id: Id, expired_ms: Option<u64>) -> bool {
        let state = self.state;
        let Some(mut breaker) = state.known_breaker() else {
            return false;
        };
        let Some(expired_ms) = expired_ms else {
            return breaker.take_release(id);
        };
        if breaker.is_open()
            || breaker.has_counted(id)
            || !breaker.is_since_acknowledgement(expired_ms, state.now())
        {
            return false;
        }
        let run = breaker.run();
        drop(breaker);
        match run {
            Some((first, _)) if id < first => !self.is_followed_by_success(id, first),
            Some((_, last)) if id > last && self.is_followed_by_success(last, id) => {
                state
                    .known_breaker()
                    .iter_mut()
                    .for_each(|breaker| breaker.end_run());
                true
            }
            _ => true,
        }
    }

    fn entry_after(&self, id: Id) -> Option<Id> {
        self.group.stream.first_in(id.next()?..=Id::MAX)
    }

    /// Whether the entry that follows `id` comes before `until`, which has been delivered, and is settled.
    fn is_followed_by_success(&self, id: Id, until: Id) -> bool {
        let next = self.entry_after(id).filter(|&next| next < until);
        match next {
            Some(next) => self.group.first_pending(next..=next) == Ok(None),
            None => {
                (self.state.known_breaker()).is_some_and(|breaker| breaker.highest_deleted > id)
            }
        }
    }

    /// A last attempt that was made in an outage can run out after it. An orphan cannot have another.
    fn was_spent_in_outage(&self, row: &Row) -> bool {
        let now = self.state.now();
        let is_spared = self.state.known_breaker().is_some_and(|breaker| {
            let began_before = |end| row.idle_ms > Some(now.ms_since(end));
            breaker.is_open()
                || breaker.owed_one_more.contains(&row.id)
                || breaker.outage_ended.is_some_and(began_before)
        });
        is_spared && self.group.stream.first_in(row.id..=row.id).is_some()
    }

    fn give_one_more(&self, id: Id, rules: &DeliveryRules) -> Result<()> {
        let count = rules.max_deliveries().map_or(0, |most| most - 1);
        (self.group).claim_with_counts(PARKING_CONSUMER, [(id, count)].into_iter())?;
        self.state.forget_delivery(id);
        (self.state.known_breaker().iter_mut())
            .for_each(|breaker| _ = breaker.owed_one_more.remove(&id));
        Ok(())
    }

    /// Whether no entry has been acknowledged since this one failed.
    fn is_failure_unanswered(&self, row: &Row) -> bool {
        let ago_ms = self.classifier.ms_since_expiry(row).or(row.idle_ms);
        (self.state.known_breaker()).is_some_and(|breaker| {
            breaker.is_since_acknowledgement(ago_ms.unwrap_or(0), self.state.now())
        })
    }

    /// For an entry that is out of attempts: whether it is too soon to tell poison from an outage.
    /// `is_near` keeps [`Self::is_verdict_near`] for a page.
    fn awaits_verdict(&self, row: &Row, rules: &DeliveryRules, is_near: &mut Option<bool>) -> bool {
        let (state, now) = (self.state, self.state.now());
        // Workers that send `STREAM.NACK` use the attempts up in no time, before other messages can fail too.
        let schedule_ms = rules
            .gives_up_after_ms()
            .unwrap_or(0)
            .saturating_sub(self.lease_ms());
        let is_early = || {
            let since = state
                .known_breaker()
                .and_then(|breaker| breaker.failing_since(row.id));
            since.is_some_and(|at| now.ms_since(at) < schedule_ms)
                && row.consumer == PARKING_CONSUMER
        };
        let waits = rules.max_pending() != Some(1)
            && self.is_failure_unanswered(row)
            && (is_early() || *is_near.get_or_insert_with(|| self.is_verdict_near(rules)));
        // It stays listed until it leaves, or its wait would begin again.
        if waits
            && state
                .known_breaker()
                .is_some_and(|mut breaker| breaker.set_undecided(row.id, true))
        {
            state.limiters().forget_pending();
            state.call_readers();
        }
        waits
    }

    /// Whether another entry is about to have its first attempt, or to end it.
    fn is_verdict_near(&self, rules: &DeliveryRules) -> bool {
        let (state, group, now) = (self.state, self.group, self.state.now());
        let room = state.limiters().room(group.stream.host);
        let Some((mut breaker, rule)) = state.known_breaker().zip(rules.breaker) else {
            return false;
        };
        let run = breaker.run();
        let since = match room {
            Some(Room::After(wait)) => now.after(wait.as_millis() as u64),
            _ if run.is_none() && breaker.undecided() == 0 => now,
            _ => breaker.undecided_since,
        };
        breaker.undecided_since = breaker.undecided_since.max(since);
        let is_in_time =
            now.ms_since(breaker.undecided_since) < 2 * self.lease_ms() + rule.cooldown_ms;
        drop(breaker);
        let is_next_pending = || {
            let next = run.and_then(|(_, last)| self.entry_after(last));
            next.is_some_and(|next| {
                group
                    .first_pending(next..=next)
                    .is_ok_and(|found| found.is_some())
            })
        };
        let has_undelivered = || {
            (rules.order.as_ref()).is_none_or(|order| state.held() < order.hold)
                && group
                    .require()
                    .is_ok_and(|info| self.entry_after(info.position).is_some())
        };
        let is_newest_on_first_attempt = || {
            let newest = group.stream.last_in(Id::MIN..=Id::MAX).unwrap_or_default();
            let is_first = |rows: &[Row]| {
                rows.iter().any(|row| {
                    row.deliveries == 1
                        && row.consumer != PARKING_CONSUMER
                        && self.classifier.ms_since_expiry(row).is_none()
                })
            };
            group.peek(newest..=newest, 1, None, is_first) == Ok(true)
        };
        is_in_time && (is_next_pending() || has_undelivered() || is_newest_on_first_attempt())
    }
}

/// Brings the group's notes and the events up to the breaker's state. What cannot be done now gets a turn.
pub fn publish_breaker(group_states: &GroupStates, state: &Rc<GroupState>, group: Group) {
    let (host, now) = (group.stream.host, state.now());
    let Some(breaker) = state.breaker(host).or_else(|| state.known_breaker()) else {
        return;
    };
    let (opened_ms, is_open) = (breaker.opening.map(|it| it.since_ms), breaker.is_open());
    let (is_stored, is_announced) = (
        breaker.is_stored_open == is_open,
        breaker.is_announced_open == is_open,
    );
    let rests_until = (breaker.last_announcement).map(|at| at.after(ANNOUNCEMENT_REST_MS));
    let failures = breaker.failures();
    drop(breaker);
    let is_stored = is_stored || store(group_states, state, group, opened_ms).is_ok();
    match rests_until.filter(|&until| is_open && until > now) {
        _ if is_announced => {}
        Some(until) => state.wake_at(until),
        None => {
            match is_open {
                true => announce(group, "breaker-open", &format!("failures={failures}")),
                false => announce(group, "breaker-closed", ""),
            }
            if let Some(mut breaker) = state.known_breaker() {
                breaker.is_announced_open = is_open;
                breaker.last_announcement = is_open.then_some(now).or(breaker.last_announcement);
            }
        }
    }
    match state.known_breaker().filter(|_| is_stored) {
        Some(mut breaker) => breaker.is_stored_open = is_open,
        None => state.wake_at(now.after(RETRY_MS)),
    }
}

fn store(
    group_states: &GroupStates,
    state: &GroupState,
    group: Group,
    opened_ms: Option<u64>,
) -> Result<()> {
    let host = group.stream.host;
    state.notes(host).write_breaker(host, opened_ms)?;
    // Under a template, only a mark tells whose notes these are.
    let policy = Policy::of(group, state.templates())?;
    if let Some(policy) = policy.filter(|policy| opened_ms.is_some() && !policy.has_state_key()) {
        stored::replace(host, &policy.state_key(), policy.stored_form().to_fields())?;
        group_states.dirty_streams.note_traffic(group.stream.key);
    }
    Ok(())
}
