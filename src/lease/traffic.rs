//! What the ledgers learn from native commands. The filter has no database and cannot know whether
//! a command succeeds, so most of this only says where to look.

use super::receipts::acknowledged_ids;
use super::{Ledger, Ledgers, Moment, PARKING_CONSUMER};
use crate::base::text::parse_number;
use crate::catalog::{Native, Words};
use crate::stream::Id;
use std::rc::{Rc, Weak};

/// The most hints that wait for an `EXEC`, and for how long. The patrol finds the rest.
const MOST_QUEUED: usize = 256;
const QUEUED_KEPT_MS: u64 = 2000;

/// What a command may have changed.
#[derive(Clone, Copy)]
enum Hint {
    Entry(Id),
    /// There may be room under the cap, or the stream may have gone.
    Readers,
    /// Another stream may have taken the name.
    WholeList,
}

impl Hint {
    fn tell(self, ledger: &Rc<Ledger>) {
        match self {
            Hint::Entry(id) => {
                ledger.serving.pending_at_most.take();
                if ledger.has_retry_rule() {
                    ledger.expect(id..=id, 0, 0);
                }
            }
            Hint::Readers => ledger.call_readers(),
            Hint::WholeList => ledger.start_over(ledger.now()),
        }
    }
}

/// The filter sees a command when it is queued, so its hint is given again at each `EXEC`.
pub(super) struct QueuedHint(Weak<Ledger>, Hint, Moment);

impl Ledgers {
    /// A client claims the group's entries that have been idle for `min_idle_ms`.
    pub fn note_claim(&self, key: &[u8], group: &[u8], min_idle_ms: u64) {
        self.visit(key, || Some(group), |ledger| ledger.note_claim(min_idle_ms));
    }

    /// A client's command, before it runs. `may_be_queued` while any transaction is open.
    #[inline]
    pub fn observe(&self, native: Native, words: &impl Words, may_be_queued: bool) {
        let hint = |ledger: &Rc<Ledger>, hint: Hint| {
            hint.tell(ledger);
            let mut queued = self.queued_hints.borrow_mut();
            if may_be_queued && queued.len() < MOST_QUEUED {
                queued.push(QueuedHint(Rc::downgrade(ledger), hint, self.now()));
            }
        };
        let group = || Some(words.word(2));
        // With `DELREF`, these end pending entries of every group.
        let note_room_for_all =
            || self.visit(words.word(1), || None, |ledger| note_room(ledger, hint));
        match native {
            Native::Acknowledge => {
                self.visit(words.word(1), group, |ledger| {
                    ledger.acknowledge_all(acknowledged_ids(words));
                    note_room(ledger, hint);
                });
                if words.word(0).len() > "XACK".len() {
                    note_room_for_all();
                }
            }
            Native::DeleteEntries | Native::Trim => note_room_for_all(),
            Native::Claim | Native::AutoClaim | Native::Release => {
                self.visit(words.word(1), group, |ledger| {
                    // An `XCLAIM` with `JUSTID` extends a lease. One with no option may, which its stand-in finds out.
                    let is_takeover = native == Native::AutoClaim
                        || (native == Native::Claim
                            && !has_option(words, "JUSTID")
                            && !is_plain_claim(words));
                    if let Some(min_idle_ms) = parse_number(words.word(4)).filter(|_| is_takeover) {
                        ledger.note_claim(min_idle_ms);
                    }
                    if native != Native::AutoClaim {
                        note_changed_entries(ledger, words, hint);
                    }
                    note_room(ledger, hint);
                })
            }
            Native::EndTransaction => {
                self.queued_hints
                    .borrow_mut()
                    .retain(|QueuedHint(ledger, hint, at)| {
                        ledger.upgrade().inspect(|ledger| hint.tell(ledger));
                        may_be_queued && self.now().ms_since(*at) < QUEUED_KEPT_MS
                    })
            }
            Native::Acl if words.is(1, "SETUSER") || words.is(1, "LOAD") => {
                self.all()
                    .iter()
                    .for_each(|ledger| ledger.forget_unserved());
            }
            _ => self.observe_key_change(native, words, hint),
        }
    }

    /// A command that the module is about to run itself.
    pub fn observe_own(&self, name: &[u8], args: &[&[u8]]) {
        let (words, group) = (&(name, args), || args.get(1).copied());
        let hint = |ledger: &Rc<Ledger>, hint: Hint| hint.tell(ledger);
        let native = Native::of(name);
        match native {
            Some(Native::Add) => self.caps.note_entry(words.word(1), None),
            Some(native) => self.observe_for_caps(native, words, false),
            None => {}
        }
        match native.filter(|_| self.is_watching()) {
            Some(Native::Acknowledge) => {
                self.visit(words.word(1), group, |ledger| note_room(ledger, hint))
            }
            // Other claims start a lease, which makes nothing due any sooner, or come with a hint of their own.
            Some(Native::Claim)
                if has_option(words, "FORCE")
                    || has_option(words, "TIME")
                    || (words.word(3) == PARKING_CONSUMER && !has_option(words, "RETRYCOUNT")) =>
            {
                self.visit(words.word(1), group, |ledger| {
                    note_changed_entries(ledger, words, hint)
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
        hint: impl Fn(&Rc<Ledger>, Hint),
    ) {
        let of_key =
            |place, kind| self.visit(words.word(place), || None, |ledger| hint(ledger, kind));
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
                |ledger| note_room(ledger, &hint),
            ),
            _ => {}
        }
    }
}

/// The pending count may have fallen.
fn note_room(ledger: &Rc<Ledger>, hint: impl Fn(&Rc<Ledger>, Hint)) {
    if ledger.serving.is_held_back.get() {
        hint(ledger, Hint::Readers);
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
fn note_changed_entries(ledger: &Rc<Ledger>, words: &impl Words, hint: impl Fn(&Rc<Ledger>, Hint)) {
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
        hint(ledger, Hint::Entry(id));
        if sets_idle_time {
            ledger.note_idle_time_set(id);
        }
    }
}
