//! Every group state of this server, by name and in the order of their turns.

use super::group_state::{Shared, Turns};
use super::hint::QueuedHint;
use super::receipts::ReceiptCollector;
use super::replies::Entries;
use super::{Caps, GroupState, Losses, Moment, Origin};
use crate::base::clock::Clock;
use crate::base::value::Bytes;
use crate::catalog::{Event, Sizes};
use crate::host::Db;
use crate::rules::{DeliveryRules, DirtyStreams, Templates};
use crate::stream::{Group, GroupName, Handed};
use crate::work::Swap;
use foldhash::HashMap;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

const TIDY_EVERY_MS: u64 = 1000;
/// Up to this size, the map of names does not shrink again.
const SPARE_CAPACITY: usize = 4096;
/// How long the end of a last lease is remembered. An entry that is acknowledged leaves it behind.
const FINAL_LEASE_KEPT_MS: u64 = 10_000;

/// Entries of one stream in a reply.
pub struct ReplyPart {
    pub state: Rc<GroupState>,
    pub origin: Origin,
    pub handed: Handed,
}

/// One group state for each database, since the filter is not told which is meant.
type ByGroup = HashMap<Bytes, Vec<Rc<GroupState>>>;

pub struct GroupStates {
    shared: Rc<Shared>,
    by_name: RefCell<HashMap<Rc<[u8]>, ByGroup>>,
    rescans: Turns,
    last_number: Cell<u64>,
    /// Whether every stored policy has been found. Until then, any group may have rules.
    knows_every_policy: Cell<bool>,
    /// Whether a client has sent a stored policy that no scan has been started for.
    has_arriving_policy: Cell<bool>,
    /// Whether some group state has no rules, and so is kept only while it is in use.
    has_spares: Cell<bool>,
    next_tidying: Cell<Moment>,
    /// False on Redis 6.2, and where `XREADGROUP` is renamed.
    pub can_serve: bool,
    pub templates: Rc<Templates>,
    pub dirty_streams: Rc<DirtyStreams>,
    pub caps: Rc<Caps>,
    pub losses: Losses,
    pub receipts: ReceiptCollector,
    pub(super) queued_hints: RefCell<Vec<QueuedHint>>,
}

fn pop_due(turns: &Turns, now: Moment) -> Option<Rc<GroupState>> {
    let mut turns = turns.borrow_mut();
    loop {
        let first = turns.first_entry().filter(|first| first.key().0 <= now)?;
        if let Some(state) = first.remove().upgrade() {
            return Some(state);
        }
    }
}

impl GroupStates {
    pub fn new(clock: &'static dyn Clock, can_serve: bool) -> Self {
        let (templates, caps) = (Rc::<Templates>::default(), Rc::<Caps>::default());
        Self {
            dirty_streams: Rc::new(DirtyStreams::new(clock, templates.clone())),
            templates,
            shared: Rc::new(Shared::new(clock, caps.clone())),
            caps,
            losses: Losses::default(),
            receipts: ReceiptCollector::default(),
            by_name: RefCell::default(),
            rescans: Turns::default(),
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
            self.all().iter().for_each(GroupState::call_readers);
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

    /// Visits the group states of a key name in every database; with `group`, those of that group.
    #[inline]
    pub fn visit<'a>(
        &self,
        key: &[u8],
        group: impl FnOnce() -> Option<&'a [u8]>,
        visit: impl FnMut(&Rc<GroupState>),
    ) {
        let by_name = self.by_name.borrow();
        if let Some(groups) = by_name.get(key) {
            match group() {
                Some(group) => groups.get(group).into_iter().flatten().for_each(visit),
                None => groups.values().flatten().for_each(visit),
            }
        }
    }

    pub(super) fn all(&self) -> Vec<Rc<GroupState>> {
        let by_name = self.by_name.borrow();
        by_name
            .values()
            .flat_map(HashMap::values)
            .flatten()
            .cloned()
            .collect()
    }

    pub fn find_in(&self, db: Db, key: &[u8], group: &[u8]) -> Option<Rc<GroupState>> {
        let by_name = self.by_name.borrow();
        by_name
            .get(key)?
            .get(group)?
            .iter()
            .find(|state| state.db == db)
            .cloned()
    }

    /// In the selected database.
    pub fn find(&self, group: Group) -> Option<Rc<GroupState>> {
        self.find_in(group.stream.host.db(), group.stream.key, group.name)
    }

    pub fn find_or_add(&self, group: Group) -> Rc<GroupState> {
        self.find(group).unwrap_or_else(|| {
            self.has_spares.set(true);
            self.add(group.stream.host.db(), group.into())
        })
    }

    fn add(&self, db: Db, mut name: GroupName) -> Rc<GroupState> {
        if let Some((shared, _)) = self.by_name.borrow().get_key_value(&name.key) {
            name.key = shared.clone();
        }
        self.last_number.update(|number| number + 1);
        let (key, group) = (name.key.clone(), name.group.clone());
        let state = Rc::new(GroupState::new(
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
            .push(state.clone());
        self.rescan_at(&state, self.now().after(TIDY_EVERY_MS));
        state
    }

    /// `taken_over` is when this server took the group over, unless a command has just set the rules.
    /// The consumers may be reconnecting for a while after that.
    pub fn apply(
        &self,
        db: Db,
        name: &GroupName,
        rules: &DeliveryRules,
        taken_over: Option<Instant>,
    ) -> Option<Rc<GroupState>> {
        let new = || (rules.serve_reads() && self.can_serve).then(|| self.add(db, name.clone()));
        let state = self.find_in(db, &name.key, &name.group).or_else(new)?;
        if !state.has_rules(|old| old == rules) {
            let moment_of = |at: Instant| {
                Moment(at.saturating_duration_since(self.shared.loaded).as_millis() as u64)
            };
            state.set_rules(Some(rules.clone()), taken_over.map(moment_of));
        }
        Some(state)
    }

    /// Frees a group state that nothing else refers to.
    pub fn discard(&self, state: Rc<GroupState>) {
        for (turns, at) in [
            (&self.shared.turns, &state.next_turn),
            (&self.rescans, &state.next_rescan),
        ] {
            at.take()
                .and_then(|at| turns.borrow_mut().remove(&(at, state.number)));
        }
        let (GroupName { key, group }, mut by_name) = (&state.name, self.by_name.borrow_mut());
        if let Some(groups) = by_name.get_mut(key) {
            if let Some(namesakes) = groups.get_mut(group) {
                namesakes.retain(|other| !Rc::ptr_eq(other, &state));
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
            .for_each(|state| self.reset(state));
    }

    fn reset(&self, state: &Rc<GroupState>) {
        state.set_rules(None, None);
        state.forget_unserved();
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
            .filter(|state| is_affected(state.db))
            .for_each(|state| {
                state.forget_limiters();
                self.reset(state);
            });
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
        let retries = parts.iter().filter_map(|part| part.state.rules()?.retry);
        let spans =
            retries.map(|retry| retry.lease_ms + retry.backoff.map_or(0, |backoff| backoff.max_ms));
        let entries = |ReplyPart {
                           state,
                           origin,
                           handed,
                       }| Entries {
            index: state.reply_index.clone(),
            origin,
            handed,
        };
        if let Some(span_ms) = spans.max() {
            // Twice that covers the jitter, and a slow worker that nobody has taken over from.
            self.shared.replies.borrow_mut().record(
                consumer,
                parts.into_iter().map(entries).collect(),
                self.now(),
                2 * span_ms + TIDY_EVERY_MS,
                is_extension,
            );
        }
    }

    pub fn first_turn(&self) -> Option<Moment> {
        Some(self.shared.turns.borrow().first_key_value()?.0.0)
    }

    /// A group state whose turn has come. It has no further turn until it asks for one.
    pub fn take_turn(&self) -> Option<Rc<GroupState>> {
        pop_due(&self.shared.turns, self.now()).inspect(|state| state.next_turn.set(None))
    }

    /// Whether the timer may have to be set sooner than it was.
    #[inline]
    pub fn take_has_earlier_turn(&self) -> bool {
        self.shared.has_earlier_turn.take()
    }

    pub fn first_rescan(&self) -> Option<Moment> {
        Some(self.rescans.borrow().first_key_value()?.0.0)
    }

    /// The caller gives the group state its next rescan.
    pub fn take_rescan(&self) -> Option<Rc<GroupState>> {
        pop_due(&self.rescans, self.now())
    }

    pub fn rescan_at(&self, state: &Rc<GroupState>, at: Moment) {
        state.next_rescan.set(Some(at));
        self.rescans
            .borrow_mut()
            .insert((at, state.number), Rc::downgrade(state));
    }

    /// How many groups are held up in their delivery rules.
    pub fn count_held_up(&self) -> usize {
        self.shared.troubled.count(self.now())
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
        self.shared.troubled.count(now);
        self.shared
            .final_leases
            .borrow_mut()
            .retain(|_, end| now.ms_since(*end) < FINAL_LEASE_KEPT_MS);
        if self.has_spares.take() {
            let is_kept = |state: &Rc<GroupState>| {
                let (is_spare, is_in_use) = (state.rules().is_none(), state.is_in_use());
                self.has_spares
                    .update(|has_spares| has_spares || (is_spare && is_in_use));
                !is_spare || is_in_use
            };
            self.by_name.borrow_mut().retain(|_, groups| {
                groups.retain(|_, group_states| {
                    group_states.retain(is_kept);
                    !group_states.is_empty()
                });
                !groups.is_empty()
            });
        }
    }
}
