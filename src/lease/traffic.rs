//! What the group states learn from native commands. The filter has no database and cannot know whether
//! a command succeeds, so most of this only says where to look.

use super::hint::{Hint, QueuedHint};
use super::{GroupState, GroupStates, PARKING_CONSUMER};
use crate::base::text::parse_number;
use crate::native::{ClaimSyntax, GroupVerb, Request, Words, acknowledged_ids};
use crate::stream::Id;
use std::rc::Rc;

/// The most hints that wait for an `EXEC`, and for how long. The rescan finds the rest.
const MOST_QUEUED: usize = 256;
const QUEUED_KEPT_MS: u64 = 2000;

impl GroupStates {
    /// A client claims the group's entries that have been idle for `min_idle_ms`.
    pub fn note_claim(&self, key: &[u8], group: &[u8], min_idle_ms: u64) {
        self.visit(key, Some(group), |state| state.note_claim(min_idle_ms));
    }

    /// A client's command, before it runs. `may_be_queued` while any transaction is open.
    #[inline]
    pub fn observe(&self, request: &Request, words: &impl Words, may_be_queued: bool) {
        let hint = |state: &Rc<GroupState>, hint: Hint| {
            hint.tell(state);
            let mut queued = self.queued_hints.borrow_mut();
            if may_be_queued && queued.len() < MOST_QUEUED {
                queued.push(QueuedHint(Rc::downgrade(state), hint, self.now()));
            }
        };
        let group = Some(words.word(2));
        let note_takeover = |state: &GroupState| {
            if let Some(min_idle_ms) = parse_number(words.word(4)) {
                state.note_claim(min_idle_ms);
            }
        };
        // With `DELREF`, these end pending entries of every group.
        let note_room_for_all = || self.visit(words.word(1), None, |state| note_room(state, hint));
        let note_deletions = || {
            self.visit(words.word(1), None, |state| {
                // A word that is taken for an ID does no harm.
                let ids = || (2..words.count()).filter_map(|place| Id::parse(words.word(place)));
                state.backlog.note_deletion(ids());
                if let Some(mut breaker) = state.known_breaker() {
                    breaker.highest_deleted = ids().fold(breaker.highest_deleted, Id::max);
                }
                note_settling(state, ids(), hint);
                if state.held() > 0 {
                    let is_held =
                        |id: &Id| state.lines().is_some_and(|lines| lines.is_waiting(*id));
                    ids()
                        .filter(is_held)
                        .for_each(|id| hint(state, Hint::Entry(id)));
                }
            })
        };
        match request {
            Request::Acknowledge { deletes } => {
                self.visit(words.word(1), group, |state| {
                    state.acknowledge_all(acknowledged_ids(words));
                    note_settling(state, acknowledged_ids(words), hint);
                    state
                        .backlog
                        .note_settled(words.count().saturating_sub(3) as u64);
                    note_room(state, hint);
                });
                if self.late().observe(words, || self.now()) {
                    self.visit(words.word(1), group, GroupState::note_lateness);
                }
                if *deletes {
                    note_room_for_all();
                    note_deletions();
                }
            }
            Request::DeleteEntries => {
                note_room_for_all();
                note_deletions();
            }
            Request::Trim(_) => note_room_for_all(),
            Request::AutoClaim => self.visit(words.word(1), group, |state| {
                note_takeover(state);
                state.see(words.word(3), None);
                note_room(state, hint);
            }),
            Request::Claim(claim) | Request::Release(claim) => {
                self.visit(words.word(1), group, |state| {
                    // An `XCLAIM` with `JUSTID` extends a lease. One with no option may, which its stand-in finds out.
                    if matches!(request, Request::Claim(_))
                        && !claim.has_ids_only
                        && !claim.is_plain
                    {
                        note_takeover(state);
                    }
                    if let (Request::Release(_), Some(mut breaker)) =
                        (request, state.known_breaker())
                        && words.is(3, "FAIL")
                    {
                        ClaimSyntax::ids(words).for_each(|id| breaker.note_release(id));
                    }
                    if matches!(request, Request::Claim(_)) {
                        state.see(words.word(3), None);
                    }
                    note_changed_entries(state, claim, words, hint);
                    note_room(state, hint);
                })
            }
            Request::EndTransaction => {
                self.queued_hints
                    .borrow_mut()
                    .retain(|QueuedHint(state, hint, at)| {
                        state.upgrade().inspect(|state| hint.tell(state));
                        may_be_queued && self.now().ms_since(*at) < QUEUED_KEPT_MS
                    })
            }
            Request::Acl if words.is(1, "SETUSER") || words.is(1, "LOAD") => {
                self.shared.troubled.forget_bypasses();
            }
            _ => self.observe_key_change(request, words, hint),
        }
    }

    /// A command that the module is about to run itself.
    pub fn observe_own(&self, request: &Request, words: &impl Words) {
        let group = Some(words.word(2));
        let hint = |state: &Rc<GroupState>, hint: Hint| hint.tell(state);
        if let Request::Add(_) = request {
            self.caps.note_entry(words.word(1), None);
            return self
                .receipts
                .observe_change(words.word(1), true, None, false);
        }
        self.observe_for_caps(request, words, false);
        match request {
            _ if !self.is_watching() => {}
            Request::Acknowledge { .. } => self.visit(words.word(1), group, |state| {
                state
                    .backlog
                    .note_settled(words.count().saturating_sub(3) as u64);
                note_settling(state, acknowledged_ids(words), hint);
                note_room(state, hint)
            }),
            // Other claims start a lease, which makes nothing due any sooner, or come with a hint of their own.
            Request::Claim(claim)
                if claim.is_forced
                    || claim.delivered_ms.is_some()
                    || (words.word(3) == PARKING_CONSUMER && !claim.sets_count) =>
            {
                self.visit(words.word(1), group, |state| {
                    note_changed_entries(state, claim, words, hint)
                });
            }
            _ => self.observe_key_change(request, words, hint),
        }
    }

    /// A command that may make older entries owed, or bring another stream or group under a name.
    #[inline(always)]
    pub fn observe_for_caps(&self, request: &Request, words: &impl Words, may_be_queued: bool) {
        let place = match request {
            Request::Claim(claim) | Request::Release(claim) if claim.is_forced => 1,
            Request::Claim(claim) if claim.moves_group => 1,
            Request::Move | Request::Restore => 1,
            Request::Rename | Request::Copy => 2,
            Request::Group(GroupVerb::Create | GroupVerb::SetId) => 2,
            Request::Group(GroupVerb::Destroy) => {
                return self.forget_losses(words.word(2), Some(words.word(3)));
            }
            Request::Delete => {
                return (1..words.count())
                    .for_each(|place| self.forget_losses(words.word(place), None));
            }
            _ => return,
        };
        self.losses.note_move(words.word(place));
        self.caps
            .forget_measurement(words.word(place), may_be_queued);
    }

    /// A new stream or group of the name starts with none.
    fn forget_losses(&self, key: &[u8], group: Option<&[u8]>) {
        self.losses.forget(key, group);
        self.caps.forget_measurement(key, false);
    }

    fn observe_key_change(
        &self,
        request: &Request,
        words: &impl Words,
        hint: impl Fn(&Rc<GroupState>, Hint),
    ) {
        let of_key = |place, kind| {
            self.visit(words.word(place), None, |state| {
                state.backlog.doubt();
                note_possible_end(state, &hint);
                hint(state, kind)
            })
        };
        match request {
            // An option of `MIGRATE` that is taken for a key does no harm.
            Request::Delete | Request::Migrate => {
                (1..words.count()).for_each(|place| of_key(place, Hint::Readers))
            }
            Request::Rename | Request::Copy => {
                of_key(1, Hint::Readers);
                of_key(2, Hint::WholeList);
            }
            Request::Move | Request::Restore => of_key(1, Hint::WholeList),
            Request::Group(verb) => self.visit(words.word(2), Some(words.word(3)), |state| {
                match verb {
                    GroupVerb::Create | GroupVerb::SetId | GroupVerb::Destroy => {
                        state.backlog.forget()
                    }
                    _ => state.backlog.note_settled(u64::MAX),
                }
                if matches!(verb, GroupVerb::Destroy) {
                    note_possible_end(state, &hint);
                }
                note_room(state, &hint)
            }),
            _ => {}
        }
    }
}

/// The pending count may have fallen.
fn note_room(state: &Rc<GroupState>, hint: impl Fn(&Rc<GroupState>, Hint)) {
    if state.limiters().await_settling() {
        hint(state, Hint::Readers);
    }
}

#[inline]
fn note_settling(
    state: &Rc<GroupState>,
    ids: impl Iterator<Item = Id>,
    hint: impl Fn(&Rc<GroupState>, Hint),
) {
    if state.lines().is_some() {
        state.note_settling(ids);
        hint(state, Hint::Settlements);
    }
}

fn note_possible_end(state: &Rc<GroupState>, hint: impl Fn(&Rc<GroupState>, Hint)) {
    if state.lines().is_some() {
        hint(state, Hint::Lines);
    }
}

/// `XCLAIM` and `XNACK` can make the entries that they name pending, or due.
fn note_changed_entries(
    state: &Rc<GroupState>,
    claim: &ClaimSyntax,
    words: &impl Words,
    hint: impl Fn(&Rc<GroupState>, Hint),
) {
    for id in ClaimSyntax::ids(words) {
        hint(state, Hint::Entry(id));
        if claim.sets_idle_time() {
            state.note_idle_time_set(id);
        }
    }
}
