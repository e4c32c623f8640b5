//! What the ledgers learn from native commands. The filter has no database and cannot know whether
//! a command succeeds, so most of this only says where to look.

use super::{Ledger, Ledgers, Moment, ReadSyntax};
use crate::base::text::parse_number;
use crate::catalog::{Native, Words};
use crate::rules::Terms;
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
    /// Whether the module has to serve this `XREADGROUP`.
    #[inline]
    pub fn wants_read(&self, words: &impl Words) -> Option<ReadSyntax> {
        let read = ReadSyntax::parse(words)?;
        let mut is_wanted = !self.knows_every_policy();
        self.visit_read(words, &read, |ledger| {
            let Some(idle_ms) = read.options.claim_ms else {
                return is_wanted |= ledger.has_terms(Terms::serve_reads);
            };
            // `CLAIM` gets no due entries, so only a cap or a pause concerns it.
            is_wanted |= ledger.has_terms(Terms::hold_back);
            ledger.note_claim(idle_ms);
            ledger.note_native_read();
        });
        if !is_wanted && self.templates.count() > 0 {
            let wanted = if read.options.claim_ms.is_some() {
                Terms::hold_back
            } else {
                Terms::serve_reads
            };
            let has_terms = |key| {
                self.templates
                    .may_give(words.word(key), words.word(read.group), wanted)
            };
            is_wanted = read.keys.clone().any(has_terms);
        }
        (is_wanted && read.has_usual_ids(words)).then_some(read)
    }

    #[inline]
    pub fn visit_read(
        &self,
        words: &impl Words,
        read: &ReadSyntax,
        mut visit: impl FnMut(&Rc<Ledger>),
    ) {
        for key in read.keys.clone() {
            self.visit(words.word(key), || Some(words.word(read.group)), &mut visit);
        }
    }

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
        match native {
            Native::Acknowledge => self.visit(words.word(1), group, |ledger| {
                // `XACKDEL` has options and a count before its IDs.
                let count = (3..words.count().min(6)).find(|&place| words.is(place, "IDS"));
                let places = count.map_or(3, |place| place + 2)..words.count();
                ledger.acknowledge_all(places.filter_map(|place| Id::parse(words.word(place))));
                note_room(ledger, hint);
            }),
            Native::Claim | Native::AutoClaim | Native::Release => {
                self.visit(words.word(1), group, |ledger| {
                    // With `JUSTID`, an `XCLAIM` is how a worker without the module extends its lease.
                    let is_takeover = native == Native::AutoClaim
                        || (native == Native::Claim && !has_option(words, "JUSTID"));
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
        match Native::of(name).filter(|_| self.is_watching()) {
            Some(Native::Acknowledge) => {
                self.visit(words.word(1), group, |ledger| note_room(ledger, hint))
            }
            // Other claims start a lease, which makes nothing due any sooner.
            Some(Native::Claim) if has_option(words, "FORCE") || has_option(words, "TIME") => {
                self.visit(words.word(1), group, |ledger| {
                    note_changed_entries(ledger, words, hint)
                });
            }
            Some(native) => self.observe_key_change(native, words, hint),
            None => {}
        }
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
