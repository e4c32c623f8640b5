//! How large each stream is, by name. A small one with no groups has no record.
//!
//! The command filter may not look at keys, so this is all that it knows. Sizes are measured in
//! ticks, and between measurements are estimated from the commands that the filter sees. The
//! filter is not told the database, so a record covers its name in all of them.
//!
//! The filter and the module's own writes call in at any moment, so no borrow is held across a
//! call to the server.

mod estimate;
mod inflow;
mod measuring;
mod name_filter;
mod observing;
mod records;
mod scope;
mod size;
mod transactions;

use inflow::Inflow;
pub use measuring::Measuring;
pub use scope::{Scope, Weight};
pub use size::{NameHash, least_recorded};

use crate::base::clock::Clock;
use crate::base::settings::MAX_CONSUMERS;
use crate::base::value::Bytes;
use crate::host::{Db, Shape};
use crate::stream::QUICKLY_LISTED_CONSUMERS;
use name_filter::NameFilter;

use records::{Record, Records};
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::time::{Duration, Instant};
use transactions::Transactions;

/// How many names are measured at once after a transaction or a flush. Others wait their turn.
const MOST_URGENT_AT_ONCE: usize = 1000;

/// How long after a pause its held commands may still be waiting. They run within one round of the
/// event loop.
const PAUSE_AFTERMATH: Duration = Duration::from_millis(10);

/// A command that `CLIENT PAUSE` holds has passed the filter, and runs later.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pause {
    None,
    InForce,
    SeenOver(Instant),
}

pub struct Sizes {
    clock: &'static dyn Clock,
    name_filter: NameFilter,
    inflow: Inflow,
    records: RefCell<Records>,
    transactions: RefCell<Transactions>,
    /// The names measured while a transaction was open. They are measured again when none is.
    unsettled: RefCell<Vec<NameHash>>,
    /// The names measured lately on the assumption that no transaction was open, in case that
    /// proves wrong.
    presumed_settled: RefCell<BTreeSet<NameHash>>,
    pause: Cell<Pause>,
    wants_certainty: Cell<bool>,
    /// False while the guard is off: without the filter, the records go out of date.
    is_tracking: Cell<bool>,
    /// Whether a name with no record is known to need none.
    has_every_name: Cell<bool>,
    wants_scan: Cell<bool>,
    has_urgent: Cell<bool>,
    /// The number of the current scan. Records from scans before `trusted_from` describe data that
    /// has since been replaced.
    scan: Cell<u32>,
    trusted_from: Cell<u32>,
}

impl Sizes {
    pub fn new(clock: &'static dyn Clock) -> Self {
        Self {
            clock,
            name_filter: NameFilter::default(),
            inflow: Inflow::default(),
            records: RefCell::default(),
            transactions: RefCell::new(Transactions::new(clock.now())),
            unsettled: RefCell::default(),
            presumed_settled: RefCell::default(),
            pause: Cell::new(Pause::None),
            wants_certainty: Cell::new(false),
            is_tracking: Cell::new(false),
            has_every_name: Cell::new(false),
            wants_scan: Cell::new(false),
            has_urgent: Cell::new(false),
            scan: Cell::new(0),
            trusted_from: Cell::new(0),
        }
    }

    pub fn set_tracking(&self, is_tracking: bool) {
        self.is_tracking.set(is_tracking);
        self.distrust_until_scanned();
        self.wants_scan.set(is_tracking);
    }

    /// Streams may have come or changed unseen, so nothing is ruled out until a scan has ended.
    pub fn distrust_until_scanned(&self) {
        self.has_every_name.set(false);
        self.scan.update(|scan| scan + 1);
        self.trusted_from.set(self.scan.get());
        self.remeasure_large_streams();
    }

    /// Has the large streams measured again soon, for example because a flush may have removed them.
    pub fn remeasure_large_streams(&self) {
        let mut records = self.records.borrow_mut();
        let scheduled: Vec<_> = records.scheduled().take(MOST_URGENT_AT_ONCE).collect();
        for name in scheduled {
            records.mark_urgent(name, self.clock);
        }
    }

    /// Set when some user may lack a stand-in. The guard may redirect their commands only if it is
    /// nearly sure, so measurements then list a dangerous group's consumers, although that is slow.
    pub fn set_wants_certainty(&self, is_wanted: bool) {
        if !self.wants_certainty.replace(is_wanted) && is_wanted {
            self.remeasure_large_streams();
        }
    }

    fn listed_consumers(&self) -> u64 {
        match self.wants_certainty.get() {
            true => MAX_CONSUMERS.get().max(QUICKLY_LISTED_CONSUMERS),
            false => QUICKLY_LISTED_CONSUMERS,
        }
    }

    pub fn may_have_held_commands(&self) -> bool {
        self.pause.get() != Pause::None
    }

    /// Whether a command that the filter has seen may have yet to run.
    pub fn may_have_queued_commands(&self) -> bool {
        self.may_have_open_transaction() || self.may_have_held_commands()
    }

    fn follow_pause(&self, is_paused: bool) {
        match self.pause.get() {
            _ if is_paused => self.pause.set(Pause::InForce),
            Pause::InForce => self.pause.set(Pause::SeenOver(self.clock.now())),
            Pause::SeenOver(at) if self.clock.since(at) > PAUSE_AFTERMATH => {
                self.pause.set(Pause::None);
                self.settle();
            }
            Pause::SeenOver(_) | Pause::None => {}
        }
    }

    pub fn take_wants_scan(&self) -> bool {
        self.wants_scan.take()
    }

    /// Whether a measurement has become urgent since this was last asked.
    #[inline]
    pub fn take_has_urgent(&self) -> bool {
        self.has_urgent.take()
    }

    pub fn may_have_open_transaction(&self) -> bool {
        self.transactions.borrow().any_is_open()
    }

    #[inline(always)]
    pub fn may_hold(&self, key: &[u8]) -> bool {
        let name = NameHash::of(key);
        (self.name_filter.may_contain(name) && self.has_record(name)) || !self.has_every_name.get()
    }

    #[inline(never)]
    fn has_record(&self, name: NameHash) -> bool {
        self.records.borrow().get(name).is_some()
    }

    /// Whether no stream that needs a record has this name.
    pub(super) fn rules_out(&self, name: NameHash) -> bool {
        self.has_every_name.get() && !self.has_record(name)
    }

    fn is_trusted(&self, record: &Record) -> bool {
        !record.is_unknown && record.scan >= self.trusted_from.get() && self.has_every_name.get()
    }

    pub fn weight(&self, key: &[u8], scope: Scope) -> Weight {
        match self.records.borrow().get(NameHash::of(key)) {
            Some(record) if self.is_trusted(record) => record.estimate.weight(scope),
            Some(record) => Weight {
                likely: record.estimate.weight(scope).likely,
                ..Weight::UNKNOWN
            },
            None if self.has_every_name.get() => Weight::default(),
            None => Weight::UNKNOWN,
        }
    }

    pub fn has_every_name(&self) -> bool {
        self.has_every_name.get()
    }

    pub fn knows(&self, key: &[u8]) -> bool {
        self.has_record(NameHash::of(key))
    }

    /// The database in which a stream of this name weighed most.
    pub fn heaviest_db(&self, key: &[u8]) -> Option<Db> {
        Some(self.records.borrow().get(NameHash::of(key))?.heaviest.0)
    }

    /// Whether some client may have a `WATCH` on this name.
    pub fn may_be_watched(&self, key: &[u8]) -> bool {
        (self.records.borrow().get(NameHash::of(key))).is_some_and(|record| record.was_watched)
    }

    /// Changes with every command that the filter sees on this name. `None` if they are not counted.
    pub fn commands_on(&self, key: &[u8]) -> Option<u32> {
        let records = self.records.borrow();
        records
            .get(NameHash::of(key))
            .filter(|_| self.is_tracking.get())
            .map(|record| record.commands)
    }

    pub fn bytes_per_entry(&self, key: &[u8]) -> u64 {
        let records = self.records.borrow();
        records
            .get(NameHash::of(key))
            .map_or(0, |record| record.estimate.bytes_per_entry())
    }

    /// Up to `count` names under which a key may weigh `least` or more.
    pub fn names_from_weight(&self, least: u64, count: usize) -> Vec<Bytes> {
        let records = self.records.borrow();
        let all = records.after(None).map(|(_, record)| record);
        let heavy = all.filter(|record| {
            record.is_unknown || record.estimate.weight(Scope::Key).highest() >= least
        });
        heavy
            .take(count)
            .map(|record| record.name.clone())
            .collect()
    }

    /// Has the stream measured after `wait`, if not before.
    pub fn measure_within(&self, key: &[u8], wait: Duration) {
        if wait.is_zero() {
            self.measure_soon(key);
        } else if let Some(due) = self.clock.now().checked_add(wait) {
            self.records.borrow_mut().schedule(NameHash::of(key), due);
        }
    }

    pub fn shape_of(&self, key: &[u8]) -> Option<Shape> {
        let records = self.records.borrow();
        let Some(record) = records.get(NameHash::of(key)) else {
            return self.has_every_name.get().then(Shape::default);
        };
        if !self.is_trusted(record) {
            return None;
        }

        Some(Shape {
            groups: record.estimate.most_groups(),
            longest_name: record.estimate.measured.longest_name,
            entry_bytes: record.estimate.measured.entry_bytes,
            idempotent_ids: record.estimate.measured.idempotent_ids,
        })
    }

    /// Has the stream measured before the server next waits for clients.
    pub fn measure_soon(&self, key: &[u8]) {
        self.mark_urgent(&mut self.records.borrow_mut(), NameHash::of(key));
    }

    fn mark_urgent(&self, records: &mut Records, name: NameHash) {
        if records.mark_urgent(name, self.clock) {
            self.has_urgent.set(true);
        }
    }

    /// Makes sure that `key` has a record. False if there is no room for one.
    fn enter(&self, records: &mut Records, key: &[u8], is_confirmed: bool) -> bool {
        let name = NameHash::of(key);
        if records.get(name).is_none() {
            if !records.insert(key, is_confirmed) {
                return false;
            }
            self.name_filter.insert(name);
        }
        true
    }
}
