//! What the group states learn from native commands. The filter has no database and cannot know whether
//! a command succeeds, so most of this only says where to look.

use super::hint::{Hint, QueuedHint};
use super::receipts::acknowledged_ids;
use super::{GroupState, GroupStates, PARKING_CONSUMER};
use crate::base::text::parse_number;
use crate::catalog::{Native, Words};
use crate::stream::Id;
use std::rc::Rc;

/// The most hints that wait for an `EXEC`, and for how long. The rescan finds the rest.
const MOST_QUEUED: usize = 256;
const QUEUED_KEPT_MS: u64 = 2000;

impl GroupStates {
    /// A client claims the group's entries that have been idle for `min_idle_ms`.
    pub fn note_claim(&self, key: &[u8], group: &[u8], min_idle_ms: u64) {
        self.visit(key, || Some(group), |state| state.note_claim(min_idle_ms));
    }

    /// A client's command, before it runs. `may_be_queued` while any transaction is open.
    #[inline]
    pub fn observe(&self, native: Native, words: &impl Words, may_be_queued: bool) {
        let hint = |state: &Rc<GroupState>, hint: Hint| {
            hint.tell(state);
            let mut queued = self.queued_hints.borrow_mut();
            if may_be_queued && queued.len() < MOST_QUEUED {
                queued.push(QueuedHint(Rc::downgrade(state), hint, self.now()));
            }
        };
        let group = || Some(words.word(2));
        // With `DELREF`, these end pending entries of every group.
        let note_room_for_all =
            || self.visit(words.word(1), || None, |state| note_room(state, hint));
        match native {
            Native::Acknowledge => {
                self.visit(words.word(1), group, |state| {
                    state.acknowledge_all(acknowledged_ids(words));
                    note_room(state, hint);
                });
                if words.word(0).len() > "XACK".len() {
                    note_room_for_all();
                }
            }
            Native::DeleteEntries | Native::Trim => note_room_for_all(),
            Native::Claim | Native::AutoClaim | Native::Release => {
                self.visit(words.word(1), group, |state| {
                    // An `XCLAIM` with `JUSTID` extends a lease. One with no option may, which its stand-in finds out.
                    let is_takeover = native == Native::AutoClaim
                        || (native == Native::Claim
                            && !has_option(words, "JUSTID")
                            && !is_plain_claim(words));
                    if let Some(min_idle_ms) = parse_number(words.word(4)).filter(|_| is_takeover) {
                        state.note_claim(min_idle_ms);
                    }
                    if native != Native::AutoClaim {
                        note_changed_entries(state, words, hint);
                    }
                    note_room(state, hint);
                })
            }
            Native::EndTransaction => {
                self.queued_hints
                    .borrow_mut()
                    .retain(|QueuedHint(state, hint, at)| {
                        state.upgrade().inspect(|state| hint.tell(state));
                        may_be_queued && self.now().ms_since(*at) < QUEUED_KEPT_MS
                    })
            }
            Native::Acl if words.is(1, "SETUSER") || words.is(1, "LOAD") => {
                self.all().iter().for_each(|state| state.forget_unserved());
            }
            _ => self.observe_key_change(native, words, hint),
        }
    }

    /// A command that the module is about to run itself.
    pub fn observe_own(&self, name: &[u8], args: &[&[u8]]) {
        let (words, group) = (&(name, args), || args.get(1).copied());
        let hint = |state: &Rc<GroupState>, hint: Hint| hint.tell(state);
        let native = Native::of(name);
        match native {
            Some(Native::Add) => {
                self.caps.note_entry(words.word(1), None);
                self.receipts
                    .observe_change(words.word(1), true, None, false);
            }
            Some(native) => self.observe_for_caps(native, words, false),
            None => {}
        }
        match native.filter(|_| self.is_watching()) {
            Some(Native::Acknowledge) => {
                self.visit(words.word(1), group, |state| note_room(state, hint))
            }
            // Other claims start a lease, which makes nothing due any sooner, or come with a hint of their own.
            Some(Native::Claim)
                if has_option(words, "FORCE")
                    || has_option(words, "TIME")
                    || (words.word(3) == PARKING_CONSUMER && !has_option(words, "RETRYCOUNT")) =>
            {
                self.visit(words.word(1), group, |state| {
                    note_changed_entries(state, words, hint)
                });
            }
            Some(native) => self.observe_key_change(native, words, hint),
            None => {}
        }
    }

    /// A command that may make older entries owed, or bring another stream or group under a name.
    #[inline]
    pub fn observe_for_caps(&self, native: Native, words: &impl Words, may_be_queued: bool) {
        let place = match native {
            Native::Claim | Native::Release if has_option(words, "FORCE") => 1,
            Native::Claim if has_option(words, "LASTID") => 1,
            Native::Move | Native::Restore => 1,
            Native::Rename | Native::Copy => 2,
            Native::Group if words.is(1, "CREATE") || words.is(1, "SETID") => 2,
            Native::Group if words.is(1, "DESTROY") => {
                return self.forget_losses(words.word(2), Some(words.word(3)));
            }
            Native::Delete => {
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
        native: Native,
        words: &impl Words,
        hint: impl Fn(&Rc<GroupState>, Hint),
    ) {
        let of_key =
            |place, kind| self.visit(words.word(place), || None, |state| hint(state, kind));
        match native {
            // An option of `MIGRATE` that is taken for a key does no harm.
            Native::Delete | Native::Migrate => {
                (1..words.count()).for_each(|place| of_key(place, Hint::Readers))
            }
            Native::Rename | Native::Copy => {
                of_key(1, Hint::Readers);
                of_key(2, Hint::WholeList);
            }
            Native::Move | Native::Restore => of_key(1, Hint::WholeList),
            Native::Group => self.visit(
                words.word(2),
                || Some(words.word(3)),
                |state| note_room(state, &hint),
            ),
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

/// An `XCLAIM` that ends with an ID and has no option.
pub(super) fn is_plain_claim(words: &impl Words) -> bool {
    words.count() > 5 && (5..words.count()).all(|place| Id::parse(words.word(place)).is_some())
}

/// The options of `XCLAIM` are among its last words.
fn has_option(words: &impl Words, option: &str) -> bool {
    (words.count().saturating_sub(10).max(5)..words.count()).any(|place| words.is(place, option))
}

/// `XCLAIM` and `XNACK` can make the entries that they name pending, or due.
fn note_changed_entries(
    state: &Rc<GroupState>,
    words: &impl Words,
    hint: impl Fn(&Rc<GroupState>, Hint),
) {
    let sets_idle_time = has_option(words, "IDLE") || has_option(words, "TIME");

    let is_value = |place: usize| {
        ["IDS", "IDLE", "TIME", "RETRYCOUNT"]
            .iter()
            .any(|option| words.is(place - 1, option))
    };
    for id in (5..words.count())
        .filter(|&place| !is_value(place))
        .filter_map(|place| Id::parse(words.word(place)))
    {
        hint(state, Hint::Entry(id));
        if sets_idle_time {
            state.note_idle_time_set(id);
        }
    }
}
