//! Every ledger of this server, by name and in the order of their turns.

use super::agenda::AgendaShares;
use super::receipts::ReceiptCollector;
use super::replies::Replies;
use super::traffic::QueuedHint;
use super::{Caps, Ledger, Losses, Moment, ReplyPart};
use crate::base::clock::Clock;
use crate::base::value::Bytes;
use crate::catalog::{Event, Sizes};
use crate::host::Db;
use crate::rules::{Attention, Templates, Terms};
use crate::stream::{Group, GroupName, Id};
use crate::work::Swap;
use foldhash::HashMap;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

const TIDY_EVERY_MS: u64 = 1000;
/// Up to this size, the map of names does not shrink again.
const SPARE_CAPACITY: usize = 4096;
/// How long the end of a last lease is remembered. An entry that is acknowledged leaves it behind.
const FINAL_LEASE_KEPT_MS: u64 = 10_000;

type Turns = RefCell<BTreeMap<(Moment, u64), Weak<Ledger>>>;

/// What all ledgers use.
pub(super) struct Shared {
    clock: &'static dyn Clock,
    loaded: Instant,
    turns: Turns,
    /// Whether the first turn has moved forward since this was last asked.
    has_earlier_turn: Cell<bool>,
    pub replies: RefCell<Replies>,
    /// When the one more lease ends of an entry that is past its delivery limit.
    pub final_leases: RefCell<BTreeMap<(u64, Id), Moment>>,
    pub pieces: AgendaShares,
    pub caps: Rc<Caps>,
}

impl Shared {
    pub fn now(&self) -> Moment {
        Moment(self.clock.since(self.loaded).as_millis() as u64)
    }

    pub fn schedule(&self, ledger: &Rc<Ledger>, at: Moment) {
        if ledger.next_turn.get().is_some_and(|planned| planned <= at) {
            return;
        }
        let mut turns = self.turns.borrow_mut();
        if turns
            .first_key_value()
            .is_none_or(|((first, _), _)| at < *first)
        {
            self.has_earlier_turn.set(true);
        }
        if let Some(planned) = ledger.next_turn.replace(Some(at)) {
            turns.remove(&(planned, ledger.number));
        }
        turns.insert((at, ledger.number), Rc::downgrade(ledger));
    }
}

/// One ledger for each database, since the filter is not told which is meant.
type ByGroup = HashMap<Bytes, Vec<Rc<Ledger>>>;

pub struct Ledgers {
    shared: Rc<Shared>,
    by_name: RefCell<HashMap<Rc<[u8]>, ByGroup>>,
    patrols: Turns,
    last_number: Cell<u64>,
    /// Whether every stored policy has been found. Until then, any group may have rules.
    knows_every_policy: Cell<bool>,
    /// Whether a client has sent a stored policy that no scan has been started for.
    has_arriving_policy: Cell<bool>,
    /// Whether some ledger has no terms, and so is kept only while it is in use.
    has_spares: Cell<bool>,
    next_tidying: Cell<Moment>,
    /// False on Redis 6.2, and where `XREADGROUP` is renamed.
    pub can_serve: bool,
    pub templates: Rc<Templates>,
    pub attention: Rc<Attention>,
    pub caps: Rc<Caps>,
    pub losses: Losses,
    pub receipts: ReceiptCollector,
    pub(super) queued_hints: RefCell<Vec<QueuedHint>>,
}

fn pop_due(turns: &Turns, now: Moment) -> Option<Rc<Ledger>> {
    let mut turns = turns.borrow_mut();
    loop {
        let first = turns.first_entry().filter(|first| first.key().0 <= now)?;
        if let Some(ledger) = first.remove().upgrade() {
            return Some(ledger);
        }
    }
}

impl Ledgers {
    pub fn new(clock: &'static dyn Clock, can_serve: bool) -> Self {
        let (templates, caps) = (Rc::<Templates>::default(), Rc::<Caps>::default());
        Self {
            attention: Rc::new(Attention::new(clock, templates.clone())),
            templates,
            shared: Rc::new(Shared {
                clock,
                loaded: clock.now(),
                turns: Turns::default(),
                has_earlier_turn: Cell::default(),
                replies: RefCell::default(),
                final_leases: RefCell::default(),
                pieces: AgendaShares::default(),
                caps: caps.clone(),
            }),
            caps,
            losses: Losses::default(),
            receipts: ReceiptCollector::default(),
            by_name: RefCell::default(),
            patrols: Turns::default(),
            last_number: Cell::default(),
            knows_every_policy: Cell::default(),
            has_arriving_policy: Cell::default(),
            has_spares: Cell::default(),
            next_tidying: Cell::default(),
            can_serve,
            queued_hints: RefCell::default(),
        }
    }

    pub fn now(&self) -> Moment {
        self.shared.now()
    }

    pub fn instant_of(&self, moment: Moment) -> Instant {
        // No turn is this far off, and the sum must not overflow.
        self.shared.loaded + Duration::from_millis(moment.0.min(1 << 42))
    }

    pub fn knows_every_policy(&self) -> bool {
        self.knows_every_policy.get()
    }

    pub fn set_knows_every_policy(&self, knows: bool) {
        if !self.knows_every_policy.replace(knows) && knows {
            // Readers may be waiting for a policy that has turned out not to apply.
            self.all().iter().for_each(Ledger::call_readers);
        }
    }

    /// A stored policy is being restored, as in a slot migration. Its cap must hold from the first read.
    pub fn expect_a_policy(&self) {
        self.knows_every_policy.set(false);
        self.has_arriving_policy.set(true);
    }

    pub fn take_has_arriving_policy(&self) -> bool {
        self.has_arriving_policy.take()
    }

    /// Whether the filter has anything to do for leases. It asks this for every stream command.
    #[inline]
    pub fn is_watching(&self) -> bool {
        self.can_serve
            && (!self.knows_every_policy.get()
                || !self.by_name.borrow().is_empty()
                || self.templates.count() > 0)
    }

    /// Visits the ledgers of a key name in every database; with `group`, those of that group.
    #[inline]
    pub fn visit<'a>(
        &self,
        key: &[u8],
        group: impl FnOnce() -> Option<&'a [u8]>,
        visit: impl FnMut(&Rc<Ledger>),
    ) {
        let by_name = self.by_name.borrow();
        if let Some(groups) = by_name.get(key) {
            match group() {
                Some(group) => groups.get(group).into_iter().flatten().for_each(visit),
                None => groups.values().flatten().for_each(visit),
            }
        }
    }

    pub(super) fn all(&self) -> Vec<Rc<Ledger>> {
        let by_name = self.by_name.borrow();
        by_name
            .values()
            .flat_map(HashMap::values)
            .flatten()
            .cloned()
            .collect()
    }

    pub fn find_in(&self, db: Db, key: &[u8], group: &[u8]) -> Option<Rc<Ledger>> {
        let by_name = self.by_name.borrow();
        by_name
            .get(key)?
            .get(group)?
            .iter()
            .find(|ledger| ledger.db == db)
            .cloned()
    }

    /// In the selected database.
    pub fn find(&self, group: Group) -> Option<Rc<Ledger>> {
        self.find_in(group.stream.host.db(), group.stream.key, group.name)
    }

    pub fn find_or_add(&self, group: Group) -> Rc<Ledger> {
        self.find(group).unwrap_or_else(|| {
            self.has_spares.set(true);
            self.add(group.stream.host.db(), group.into())
        })
    }

    fn add(&self, db: Db, mut name: GroupName) -> Rc<Ledger> {
        if let Some((shared, _)) = self.by_name.borrow().get_key_value(&name.key) {
            name.key = shared.clone();
        }
        self.last_number.update(|number| number + 1);
        let (key, group) = (name.key.clone(), name.group.clone());
        let ledger = Rc::new(Ledger::new(
            db,
            name,
            self.last_number.get(),
            self.shared.clone(),
        ));
        self.by_name
            .borrow_mut()
            .entry(key)
            .or_default()
            .entry(group)
            .or_default()
            .push(ledger.clone());
        self.patrol_at(&ledger, self.now().after(TIDY_EVERY_MS));
        ledger
    }

    /// `taken_over` is when this server took the group over, unless a command has just set the terms.
    /// The consumers may be reconnecting for a while after that.
    pub fn apply(
        &self,
        db: Db,
        name: &GroupName,
        terms: &Terms,
        taken_over: Option<Instant>,
    ) -> Option<Rc<Ledger>> {
        let new = || (terms.serve_reads() && self.can_serve).then(|| self.add(db, name.clone()));
        let ledger = self.find_in(db, &name.key, &name.group).or_else(new)?;
        if !ledger.has_terms(|old| old == terms) {
            let moment_of = |at: Instant| {
                Moment(at.saturating_duration_since(self.shared.loaded).as_millis() as u64)
            };
            ledger.set_terms(Some(terms.clone()), taken_over.map(moment_of));
        }
        Some(ledger)
    }

    /// Frees a ledger that nothing else refers to.
    pub fn discard(&self, ledger: Rc<Ledger>) {
        for (turns, at) in [
            (&self.shared.turns, &ledger.next_turn),
            (&self.patrols, &ledger.next_patrol),
        ] {
            at.take()
                .and_then(|at| turns.borrow_mut().remove(&(at, ledger.number)));
        }
        let (GroupName { key, group }, mut by_name) = (&ledger.name, self.by_name.borrow_mut());
        if let Some(groups) = by_name.get_mut(key) {
            if let Some(namesakes) = groups.get_mut(group) {
                namesakes.retain(|other| !Rc::ptr_eq(other, &ledger));
                if namesakes.is_empty() {
                    groups.remove(group);
                }
            }
            if groups.is_empty() {
                by_name.remove(key);
            }
        }
        if by_name.capacity() > SPARE_CAPACITY + 16 * by_name.len() {
            by_name.shrink_to_fit();
        }
    }

    /// The group's policy has gone, or cannot be read.
    pub fn withdraw(&self, db: Db, name: &GroupName) {
        self.find_in(db, &name.key, &name.group)
            .iter()
            .for_each(|ledger| self.reset(ledger));
    }

    fn reset(&self, ledger: &Rc<Ledger>) {
        ledger.set_terms(None, None);
        ledger.forget_unserved();
        self.has_spares.set(true);
    }

    /// Policies that are still there are applied again as they are found.
    pub fn handle(&self, event: Event) {
        let is_affected = |db: Db| match event {
            Event::Flushed(flushed) => flushed.is_none_or(|flushed| flushed == db),
            Event::Swapped(Swap(first, second)) => first != second && [first, second].contains(&db),
            Event::LoadingStarted | Event::Loaded | Event::Promoted | Event::Demoted => true,
        };
        self.caps.forget_measurements();
        self.losses.forget_databases(is_affected);
        self.all()
            .iter()
            .filter(|ledger| is_affected(ledger.db))
            .for_each(|ledger| self.reset(ledger));
    }

    /// Remembers a reply, so that acknowledgements can renew its entries.
    pub fn record_reply(&self, consumer: &[u8], parts: Vec<ReplyPart>) {
        self.record(consumer, parts, false);
    }

    /// Starts leases again in memory alone, for entries that cannot be claimed.
    pub fn record_extension(&self, consumer: &[u8], entries: ReplyPart) {
        self.record(consumer, vec![entries], true);
    }

    fn record(&self, consumer: &[u8], parts: Vec<ReplyPart>, is_extension: bool) {
        let retries = parts.iter().filter_map(|part| part.ledger.terms()?.retry);
        let spans =
            retries.map(|retry| retry.lease_ms + retry.backoff.map_or(0, |backoff| backoff.max_ms));
        if let Some(span_ms) = spans.max() {
            // Twice that covers the jitter, and a slow worker that nobody has taken over from.
            self.shared.replies.borrow_mut().record(
                consumer,
                parts,
                self.now(),
                2 * span_ms + TIDY_EVERY_MS,
                is_extension,
            );
        }
    }

    pub fn first_turn(&self) -> Option<Moment> {
        Some(self.shared.turns.borrow().first_key_value()?.0.0)
    }

    /// A ledger whose turn has come. It has no further turn until it asks for one.
    pub fn take_turn(&self) -> Option<Rc<Ledger>> {
        pop_due(&self.shared.turns, self.now()).inspect(|ledger| ledger.next_turn.set(None))
    }

    /// Whether the timer may have to be set sooner than it was.
    #[inline]
    pub fn take_has_earlier_turn(&self) -> bool {
        self.shared.has_earlier_turn.take()
    }

    pub fn first_patrol(&self) -> Option<Moment> {
        Some(self.patrols.borrow().first_key_value()?.0.0)
    }

    /// The caller gives the ledger its next patrol.
    pub fn take_patrol(&self) -> Option<Rc<Ledger>> {
        pop_due(&self.patrols, self.now())
    }

    pub fn patrol_at(&self, ledger: &Rc<Ledger>, at: Moment) {
        ledger.next_patrol.set(Some(at));
        self.patrols
            .borrow_mut()
            .insert((at, ledger.number), Rc::downgrade(ledger));
    }

    /// Frees what is no longer of use, about once a second.
    pub fn on_cron(&self, sizes: &Sizes) {
        let now = self.now();
        self.caps.on_cron(now, sizes);
        self.losses.prune(sizes);
        self.receipts.drop_unheld();
        if now < self.next_tidying.get() {
            return;
        }
        self.next_tidying.set(now.after(TIDY_EVERY_MS));
        self.shared.replies.borrow_mut().prune(now);
        self.shared
            .final_leases
            .borrow_mut()
            .retain(|_, end| now.ms_since(*end) < FINAL_LEASE_KEPT_MS);
        if self.has_spares.take() {
            let is_kept = |ledger: &Rc<Ledger>| {
                let (is_spare, is_in_use) =
                    (ledger.terms().is_none(), Rc::strong_count(ledger) > 1);
                self.has_spares
                    .update(|has_spares| has_spares || (is_spare && is_in_use));
                !is_spare || is_in_use
            };
            self.by_name.borrow_mut().retain(|_, groups| {
                groups.retain(|_, ledgers| {
                    ledgers.retain(is_kept);
                    !ledgers.is_empty()
                });
                !groups.is_empty()
            });
        }
    }
}

impl Drop for Ledgers {
    /// Replies and ledgers refer to each other.
    fn drop(&mut self) {
        self.shared.replies.take();
    }
}
