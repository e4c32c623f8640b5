//! Makes sure that an entry is given up on only after an attempt that tells something about it: one that
//! its worker outlived, or had alone. `lease/last_attempts.rs` keeps the state.

use super::look::{Leases, RETRY_MS};
use crate::base::error::Result;
use crate::catalog::NameHash;
use crate::host::{Host, ListedClient};
use crate::jobs::fence::has_deletion_job;
use crate::lease::{EntryState, GroupState, LastAttempt, Note, PARKING_CONSUMER, Setting};
use crate::recovery::{PendingEntry, read_named};
use crate::rules::DeliveryRules;
use crate::stream::{Id, Row};
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

/// The rows of a consumer that are read for each last attempt, and at most for a suspect or a re-read.
const ROWS_READ: (usize, usize) = (32, 1000);
/// The server gives a client's idle time in whole seconds, so a shorter silence cannot be told.
const SHORTEST_SILENCE_MS: u64 = 2000;

#[derive(Clone, Copy)]
pub struct Worker<'a> {
    pub consumer: &'a [u8],
    pub connection: u64,
}

/// What a consumer's read of new entries is to do.
pub enum Assignment {
    Usual,
    /// It gets nothing, as it has a suspect or is freeing its hands for one.
    Wait,
    Suspect(PendingEntry),
}

/// The milliseconds since the client last sent a command, or 0 if it is blocked. `None` if it has gone.
fn silence_ms(host: &dyn Host, connection: u64) -> Option<u64> {
    let Ok(reply) = host.read(
        c"CLIENT",
        &[b"LIST", b"ID", connection.to_string().as_bytes()],
    ) else {
        return Some(0);
    };
    let client = ListedClient::all(&reply).next()?;
    Some(if client.field("flags").contains(&b'b') {
        0
    } else {
        client.number("idle") * 1000
    })
}

impl Worker<'_> {
    /// A worker may have several connections, and one that starts again may keep its consumer's name.
    fn has_had(self, host: &dyn Host, attempt: LastAttempt) -> bool {
        attempt.connection == self.connection || silence_ms(host, attempt.connection).is_some()
    }

    /// It has been given entries, of this group or of another in the same read.
    pub fn note_delivery(self, host: &dyn Host, state: &GroupState) {
        let name = NameHash::of(self.consumer);
        let lone = state.last_attempts.borrow().lone_of(name);
        if let Some(is_same_worker) = lone.map(|attempt| self.has_had(host, attempt)) {
            state
                .last_attempts
                .borrow_mut()
                .end_solitude(name, is_same_worker);
        }
    }

    pub fn begin_last_attempt(self, state: &GroupState, id: Id, setting: Setting) {
        let attempt = LastAttempt {
            consumer: NameHash::of(self.consumer),
            connection: self.connection,
            setting,
        };
        state.last_attempts.borrow_mut().begin(id, attempt);
    }

    /// Whether it has an entry under lease, but for `own`. `None` if `most` rows did not tell.
    /// A last attempt whose connection has closed is over, though its lease is not.
    fn holds_any(self, leases: &Leases, own: Option<Id>, most: usize) -> Result<Option<bool>> {
        let (group, attempts) = (leases.group, &leases.state.last_attempts);
        group.peek(Id::MIN..=Id::MAX, most, Some(self.consumer), |rows| {
            let entry_states = leases.classifier.classify(group, rows)?;
            let is_in_hand = |(row, entry_state): (&Row, EntryState)| {
                let attempt = attempts.borrow().get(row.id);
                Some(row.id) != own
                    && matches!(entry_state, EntryState::Leased(_))
                    && attempt.is_none_or(|attempt| self.has_had(group.stream.host, attempt))
            };
            let has_any = rows.iter().zip(entry_states).any(is_in_hand);
            Ok((has_any || rows.len() < most).then_some(has_any))
        })?
    }

    /// Whether it may be working on any entry of these groups but `own`.
    pub fn has_company(self, groups: &[Leases], own: Id) -> bool {
        groups
            .iter()
            .any(|leases| self.holds_any(leases, Some(own), ROWS_READ.0) != Ok(Some(false)))
    }

    /// `groups` are all those of its read that have a `RETRY` rule.
    pub fn assignment(self, leases: &Leases, groups: &[Leases]) -> Result<Assignment> {
        let (state, name) = (leases.state, NameHash::of(self.consumer));
        let lone = state.last_attempts.borrow().lone_of(name);
        if let Some(attempt) = lone.filter(|attempt| attempt.setting == Setting::Isolated) {
            if self.has_had(leases.group.stream.host, attempt) {
                return Ok(Assignment::Wait);
            }
            state.last_attempts.borrow_mut().end_solitude(name, false);
        }
        let Some(suspect) = leases.next_suspect()? else {
            return Ok(Assignment::Usual);
        };
        let mut is_busy = false;
        for other in groups {
            is_busy = is_busy || self.holds_any(other, None, ROWS_READ.1)? == Some(true);
        }
        // One busy worker is enough to wait for it. The others go on with the rest of the queue.
        let (now, mut attempts) = (state.now(), state.last_attempts.borrow_mut());
        let has_other_volunteer = (attempts.volunteer)
            .is_some_and(|(other, asked)| other != name && now.ms_since(asked) < leases.lease_ms());
        Ok(match (is_busy, has_other_volunteer) {
            (true, true) => Assignment::Usual,
            (true, false) => {
                attempts.volunteer = Some((name, now));
                Assignment::Wait
            }
            (false, _) => Assignment::Suspect(suspect),
        })
    }

    /// Before it reads its pending entries again. A worker does that when it starts, so the last attempts
    /// that its name holds may have ended in its death. They leave its list, or it would die on them again.
    pub fn end_earlier_life(self, leases: &Leases) -> Result<()> {
        let (state, group, mut seen) = (leases.state, leases.group, BTreeMap::new());
        if state.last_attempts.borrow().is_empty() {
            return Ok(());
        }
        let ids: Vec<_> = group.peek(
            Id::MIN..=Id::MAX,
            ROWS_READ.1,
            Some(self.consumer),
            |rows| rows.iter().map(|row| (row.id, row.deliveries)).collect(),
        )?;
        for (id, deliveries) in ids {
            let attempt = state
                .last_attempts
                .borrow()
                .get(id)
                .filter(|_| deliveries < Row::FATAL);
            if let Some(attempt) = attempt
                // A pool or a proxy keeps its connection through a crash, but the batch is read yet again.
                && (attempt.setting == Setting::InRereadBatch
                    || !*seen
                    .entry(attempt.connection)
                    .or_insert_with(|| self.has_had(group.stream.host, attempt)))
                && group.stream.first_in(id..=id).is_some()
            {
                match attempt.setting.has_company() {
                    true => leases.give_attempt_back(id)?,
                    false => leases.park_as_spent(id, self.consumer)?,
                }
            }
        }
        Ok(())
    }
}

impl Leases<'_> {
    fn next_suspect(&self) -> Result<Option<PendingEntry>> {
        let first = self.state.last_attempts.borrow().suspects.first().copied();
        let Some(id) = first.filter(|_| {
            self.state.has_rules(DeliveryRules::redeliver) && !has_deletion_job(self.group)
        }) else {
            return Ok(None);
        };
        let is_waiting = |entry: &PendingEntry| {
            entry.payload.is_some() && entry.owner.as_deref() == Some(PARKING_CONSUMER)
        };
        let suspect = read_named(self.group, &[id], 0)?.pop().filter(is_waiting);
        if suspect.is_none() {
            self.state.end_last_attempt(id);
            self.state.expect(id..=id, 0, 0);
        }
        Ok(suspect)
    }

    fn give_attempt_back(&self, id: Id) -> Result<()> {
        let most = self
            .state
            .rules()
            .and_then(|rules| rules.max_deliveries())
            .unwrap_or(1);
        self.group
            .claim_with_counts(PARKING_CONSUMER, [(id, most - 1)].into_iter())?;
        self.state.forget_delivery(id);
        self.state.last_attempts.borrow_mut().suspects.insert(id);
        self.state.call_readers();
        Ok(())
    }

    fn park_as_spent(&self, id: Id, owner: &[u8]) -> Result<()> {
        let (host, note) = (
            self.group.stream.host,
            Note {
                id,
                due_ms: None,
                reason: None,
                owner: Some(owner),
            },
        );
        // Only the dead letter's `dlq:consumer` depends on this.
        let _ = self.state.notes(host).write(host, &[note]);
        self.group.claim(PARKING_CONSUMER, [&*id.text()], &[])?;
        self.state.forget_delivery(id);
        Ok(())
    }

    /// Judges the last attempts among `rows` whose leases have ended, and corrects their states.
    pub(super) fn judge_last_attempts(&self, rows: &[Row], entry_states: &mut [EntryState]) {
        let (state, host, mut outlived) = (self.state, self.group.stream.host, BTreeMap::new());
        let longest_silence_ms = (self.lease_ms() / 2).max(SHORTEST_SILENCE_MS);
        for (row, entry_state) in rows
            .iter()
            .zip(entry_states)
            .filter(|(_, entry_state)| **entry_state == EntryState::Spent)
        {
            let Some(attempt) = state.last_attempts.borrow().get(row.id) else {
                continue;
            };
            // A consumer that was deleted has left its entries parked. One that re-reads has been crashing.
            let has_died = row.deliveries < Row::FATAL
                && (row.consumer == PARKING_CONSUMER
                    || attempt.setting == Setting::InRereadBatch
                    || (NameHash::of(row.consumer) == attempt.consumer
                        && !*outlived.entry(attempt.connection).or_insert_with(|| {
                            silence_ms(host, attempt.connection)
                                .is_some_and(|ms| ms < longest_silence_ms)
                        })));
            if has_died
                && attempt.setting.has_company()
                && self.group.stream.first_in(row.id..=row.id).is_some()
            {
                // While writes are paused this fails, and the next look tries again.
                let wait_ms = self.give_attempt_back(row.id).map_or(RETRY_MS, |()| 0);
                *entry_state = EntryState::Delayed(wait_ms);
                continue;
            }
            state.end_last_attempt(row.id);
            if !has_died && attempt.setting == Setting::Isolated {
                self.release_suspects();
            }
        }
    }

    /// A suspect has failed without killing its worker, as in an outage. Trying the others alone would cost
    /// each a whole lease. If a worker does die on them, they are suspects again.
    pub(super) fn release_suspects(&self) {
        let suspects = std::mem::take(&mut self.state.last_attempts.borrow_mut().suspects);
        suspects
            .into_iter()
            .for_each(|id| self.state.expect(id..=id, 0, 0));
    }

    /// Forgets the last attempts among `ids` that ended unseen, as by a purge. `rows` are all that is pending there.
    pub(super) fn forget_ended_attempts(&self, ids: RangeInclusive<Id>, rows: &[(Id, EntryState)]) {
        let known = self.state.last_attempts.borrow().among(ids);
        for id in known
            .into_iter()
            .filter(|id| rows.binary_search_by_key(id, |row| row.0).is_err())
        {
            self.state.end_last_attempt(id);
        }
    }
}
