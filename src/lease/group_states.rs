//! Every group state of this server, by name and in the order of their turns.

use super::group_state::{Shared, Turns};
use super::hint::QueuedHint;
use super::receipt_collector::ReceiptCollector;
use super::replies::Entries;
use super::{Caps, GroupState, LateAcknowledgements, Losses, Moment, Origin};
use crate::catalog::{Catalog, Column, Directory, Kept, NameHash, ReadTimes, Row, Sizes};
use crate::host::{Db, Host};
use crate::rules::{DeliveryRules, DirtyStreams, Templates};
use crate::stream::{Group, GroupName, Handed};
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

const FULL_REMEMBERED_MS: u64 = 5000;
const TIDY_EVERY_MS: u64 = 1000;
/// How long the end of a last lease is remembered. An entry that is acknowledged leaves it behind.
const FINAL_LEASE_KEPT_MS: u64 = 10_000;

/// Entries of one stream in a reply.
pub struct ReplyPart {
    pub state: Rc<GroupState>,
    pub origin: Origin,
    pub handed: Handed,
}

/// The states of one row. There are several only if the hashes of their names collide.
type Namesakes = Vec<Rc<GroupState>>;

/// One with no rules is kept only while it is in use.
fn is_needed(namesakes: &Namesakes) -> bool {
    (namesakes.iter()).any(|state| state.has_rules(|_| true) || state.is_in_use())
}

pub struct GroupStates {
    pub(super) shared: Rc<Shared>,
    states: Rc<Column<Namesakes>>,
    last_number: Cell<u64>,
    /// Whether every stored policy has been found. Until then, any group may have rules.
    knows_every_policy: Cell<bool>,
    /// Whether a client has sent a stored policy that no scan has been started for.
    has_arriving_policy: Cell<bool>,
    next_tidying: Cell<Moment>,
    /// False on Redis 6.2, and where `XREADGROUP` is renamed.
    pub can_serve: bool,
    pub directory: Rc<Directory>,
    read_times: Rc<ReadTimes>,
    pub templates: Rc<Templates>,
    pub dirty_streams: Rc<DirtyStreams>,
    pub caps: Rc<Caps>,
    pub losses: Losses,
    pub receipts: ReceiptCollector,
    /// The server's count of writes when the running script began, if a backlog was full then.
    pub changes_before_script: Cell<Option<u64>>,
    pub(super) queued_hints: RefCell<Vec<QueuedHint>>,
}

/// With its database. A state whose data has ended gets no turn.
fn take_due(turns: &Turns, now: Moment) -> Option<(Db, Rc<GroupState>)> {
    loop {
        let (_, state) = turns.borrow_mut().take_due(now)?;
        if let Some(found) = state.upgrade().and_then(|state| Some((state.db()?, state))) {
            return Some(found);
        }
    }
}

impl GroupStates {
    pub fn new(host: &dyn Host, catalog: &Catalog, can_serve: bool) -> Self {
        let (clock, table) = (host.clock(), &catalog.table);
        let (templates, caps) = (Rc::<Templates>::default(), Rc::new(Caps::new(table)));
        Self {
            dirty_streams: Rc::new(DirtyStreams::new(clock, templates.clone())),
            shared: Rc::new(Shared::new(
                clock,
                catalog.directory.clone(),
                templates.clone(),
                caps.clone(),
                LateAcknowledgements::new(table),
            )),
            templates,
            directory: catalog.directory.clone(),
            read_times: catalog.read_times.clone(),
            caps,
            losses: Losses::new(table),
            receipts: ReceiptCollector::default(),
            changes_before_script: Cell::default(),
            states: table.add_column(Kept::While(is_needed), usize::MAX),
            last_number: Cell::default(),
            knows_every_policy: Cell::default(),
            has_arriving_policy: Cell::default(),
            next_tidying: Cell::default(),
            can_serve,
            queued_hints: RefCell::default(),
        }
    }

    pub fn now(&self) -> Moment {
        self.shared.now()
    }

    pub fn late(&self) -> &LateAcknowledgements {
        &self.shared.late
    }

    /// A full backlog is measured every second.
    pub fn may_have_full_backlog(&self) -> bool {
        (self.shared.last_full.get()).is_some_and(|at| self.now().ms_since(at) < FULL_REMEMBERED_MS)
    }

    pub fn instant_of(&self, moment: Moment) -> Instant {
        // No turn is this far off, and the sum must not overflow.
        self.shared.loaded + Duration::from_millis(moment.0.min(1 << 42))
    }

    pub fn knows_every_policy(&self) -> bool {
        self.knows_every_policy.get()
    }

    /// Answers whether it has only now come to know them.
    pub fn set_knows_every_policy(&self, knows: bool) -> bool {
        !self.knows_every_policy.replace(knows) && knows
    }

    /// A stored policy is being restored, as in a slot migration. Its cap must hold from the first read.
    pub fn expect_a_policy(&self) {
        self.knows_every_policy.set(false);
        self.has_arriving_policy.set(true);
    }

    pub fn take_has_arriving_policy(&self) -> bool {
        self.has_arriving_policy.take()
    }

    /// Whether any client has lately trimmed a stream of this name. `None` if this server may have missed it.
    pub fn has_seen_trim(&self, key: &[u8]) -> Option<bool> {
        let has_seen = self.caps.has_recent_trim(key);
        (has_seen || self.read_times.has_watched_for(Caps::REMEMBERED_MS)).then_some(has_seen)
    }

    /// Whether the filter has anything to do for leases. It asks this for every stream command.
    #[inline]
    pub fn is_watching(&self) -> bool {
        self.can_serve
            && (!self.knows_every_policy.get()
                || self.states.count() > 0
                || self.templates.count() > 0)
    }

    /// Visits the group states of a key name in every database; with `group`, those of that group.
    #[inline]
    pub fn visit(&self, key: &[u8], group: Option<&[u8]>, mut visit: impl FnMut(&Rc<GroupState>)) {
        let is_named = |state: &&Rc<GroupState>| {
            *state.name.key == *key && group.is_none_or(|group| state.name.group == group)
        };
        self.states.visit(Row::all_named(key, group), |namesakes| {
            namesakes.iter().filter(is_named).for_each(&mut visit)
        });
    }

    fn row_in(&self, db: Db, key: &[u8], group: &[u8]) -> Row {
        Row {
            part: NameHash::of(group),
            data: self.states.databases.id_of(db),
            ..Row::named(key)
        }
    }

    pub fn find_in(&self, db: Db, key: &[u8], group: &[u8]) -> Option<Rc<GroupState>> {
        let is_named =
            |state: &&Rc<GroupState>| *state.name.key == *key && state.name.group == group;
        let find = |namesakes: &Namesakes| namesakes.iter().find(is_named).cloned();
        self.states.read(self.row_in(db, key, group), find)?
    }

    /// In the selected database.
    pub fn find(&self, group: Group) -> Option<Rc<GroupState>> {
        self.find_in(group.stream.host.db(), group.stream.key, group.name)
    }

    pub fn find_or_add(&self, group: Group) -> Rc<GroupState> {
        self.find(group)
            .unwrap_or_else(|| self.add(group.stream.host.db(), group.into()))
    }

    fn add(&self, db: Db, mut name: GroupName) -> Rc<GroupState> {
        // A name can be large, and a stream can have thousands of groups.
        let key_of = |namesakes: &Namesakes| Some(namesakes.first()?.name.key.clone());
        let shared = self
            .states
            .first(Row::all_named(&name.key, None), key_of)
            .flatten();
        if let Some(key) = shared.filter(|key| *key == name.key) {
            name.key = key;
        }
        self.last_number.update(|number| number + 1);
        let (row, number) = (
            self.row_in(db, &name.key, &name.group),
            self.last_number.get(),
        );
        let state = Rc::new(GroupState::new(row.data, name, number, self.shared.clone()));
        self.states.change_or_add(row, |namesakes| {
            namesakes.reserve_exact(1);
            namesakes.push(state.clone());
        });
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
        if !state.was_given(rules) {
            let moment_of = |at: Instant| {
                Moment(at.saturating_duration_since(self.shared.loaded).as_millis() as u64)
            };
            state.set_rules(Some(rules.clone()), taken_over.map(moment_of));
        }
        Some(state)
    }

    /// Frees a group state that nothing else refers to.
    pub fn discard(&self, db: Db, state: Rc<GroupState>) {
        let row = self.row_in(db, &state.name.key, &state.name.group);
        let mut namesakes = self.states.remove(row).unwrap_or_default();
        namesakes.retain(|other| !Rc::ptr_eq(other, &state));
        if !namesakes.is_empty() {
            self.states.put(row, namesakes);
        }
    }

    /// The group's policy has gone, or cannot be read.
    pub fn withdraw(&self, db: Db, name: &GroupName) {
        if let Some(state) = self.find_in(db, &name.key, &name.group) {
            state.set_rules(None, None);
            state.troubles.set_bypass(None);
        }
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

    /// Whether the server has to tell of the connections that close.
    pub fn follows_connections(&self) -> bool {
        self.shared.connections.is_wanted()
    }

    pub fn note_closed(&self, connection: u64) {
        for state in self.shared.connections.remove(connection) {
            if let Some(mut presence) = state.presence() {
                presence.close(connection, self.now());
                state.wake_at(self.now());
            }
        }
    }

    pub fn first_turn(&self) -> Option<Moment> {
        self.shared.turns.borrow().first_due()
    }

    /// A group state whose turn has come. It has no further turn until it asks for one.
    pub fn take_turn(&self) -> Option<(Db, Rc<GroupState>)> {
        take_due(&self.shared.turns, self.now())
    }

    /// Whether the timer may have to be set sooner than it was.
    #[inline]
    pub fn take_has_earlier_turn(&self) -> bool {
        self.shared.has_earlier_turn.take()
    }

    pub fn first_rescan(&self) -> Option<Moment> {
        self.shared.rescans.borrow().first_due()
    }

    /// The caller gives the group state its next rescan.
    pub fn take_rescan(&self) -> Option<(Db, Rc<GroupState>)> {
        take_due(&self.shared.rescans, self.now())
    }

    pub fn rescan_at(&self, state: &Rc<GroupState>, at: Moment) {
        (self.shared.rescans.borrow_mut()).plan(state.number, at, Rc::downgrade(state));
    }

    /// How many groups are held up in their delivery rules.
    pub fn count_held_up(&self) -> usize {
        self.shared
            .troubled
            .count(self.now(), &self.directory.databases)
    }

    /// Frees what is no longer of use, about once a second.
    pub fn on_cron(&self, sizes: &Sizes) {
        let now = self.now();
        self.caps.on_cron(now, sizes);
        self.receipts.drop_unheld();
        self.late().forget_old_letters(now);
        if now < self.next_tidying.get() {
            return;
        }
        self.next_tidying.set(now.after(TIDY_EVERY_MS));
        self.shared.replies.borrow_mut().prune(now);
        self.count_held_up();
        self.shared
            .final_leases
            .borrow_mut()
            .retain(|_, end| now.ms_since(*end) < FINAL_LEASE_KEPT_MS);
    }
}
