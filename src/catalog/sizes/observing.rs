//! Counts what each command can do to a stream's size, and asks for a measurement once that is much.

use super::{NameHash, Sizes};
use crate::base::settings::GUARD_THRESHOLD;
use crate::native::{Change, Request, Words};

impl Sizes {
    /// Transactions are counted with the guard off too, because any command may be queued in one.
    #[inline(always)]
    pub fn observe(&self, request: &Request, words: &impl Words) {
        match request {
            Request::BeginTransaction => self.transactions.borrow_mut().begin(),
            Request::EndTransaction => self.end_transaction(),
            _ if !self.is_tracking.get() => {}
            Request::Watch => (1..words.count()).for_each(|key| self.note_watch(words.word(key))),
            _ => request.changes(words, |key, change| self.note(key, change)),
        }
    }

    /// The same for an `XADD`, without the detour.
    #[inline(always)]
    pub fn observe_add(&self, words: &impl Words) {
        if self.is_tracking.get() {
            self.note(words.word(1), Change::added_by(words));
        }
    }

    fn note_watch(&self, key: &[u8]) {
        if let Some(record) = self.records.borrow_mut().get_mut(NameHash::of(key)) {
            record.was_watched = true;
        }
    }

    fn end_transaction(&self) {
        if !self.transactions.borrow_mut().end() {
            let mut records = self.records.borrow_mut();
            for name in self.presumed_settled.take() {
                if let Some(record) = records.get_mut(name) {
                    record.is_unknown = true;
                }
                self.mark_urgent(&mut records, name);
            }
        }
        if !self.may_have_open_transaction() {
            self.settle();
        }
    }

    pub(super) fn settle(&self) {
        for name in self.unsettled.borrow_mut().drain(..) {
            self.mark_urgent(&mut self.records.borrow_mut(), name);
        }
    }

    #[inline(always)]
    fn note(&self, key: &[u8], change: Change) {
        let name = NameHash::of(key);
        match change {
            Change::GroupCreated | Change::Restored { .. } | Change::ArrivedFrom { .. } => {
                self.note_arrival(key, change)
            }
            _ if self.name_filter.may_contain(name) && self.note_traffic(name, change) => {}
            Change::Added { bytes } if self.inflow.add(name, bytes) => {
                self.note_arrival(key, change)
            }
            _ => {}
        }
    }

    /// False if the name has no record.
    #[inline(always)]
    fn note_traffic(&self, name: NameHash, change: Change) -> bool {
        let mut records = self.records.borrow_mut();
        let Some(record) = records.get_mut(name) else {
            return false;
        };
        record.commands = record.commands.wrapping_add(1);
        record.period = self.transactions.borrow().period;
        record.estimate.apply(change);
        let is_outdated = match change {
            Change::Left | Change::GroupShrank | Change::Repositioned { .. } => true,
            _ => record.estimate.turnover >= record.turnover_limit.max(GUARD_THRESHOLD.get() / 2),
        };
        if is_outdated {
            self.mark_urgent(&mut records, name);
        }
        true
    }

    #[cold]
    fn note_arrival(&self, key: &[u8], change: Change) {
        let name = NameHash::of(key);
        let mut records = self.records.borrow_mut();
        let mut arrival = None;
        if let Change::ArrivedFrom { key: source } = change {
            match records.get(NameHash::of(source)) {
                Some(record) if source != key => arrival = Some(record.estimate.arrival()),
                None if self.has_every_name.get() => return self.mark_urgent(&mut records, name),
                _ => {}
            }
        }
        let is_new = records.get(name).is_none();
        if !self.enter(&mut records, key, false) {
            drop(records);
            self.wants_scan.set(true);
            return self.has_every_name.set(false);
        }
        if let Some(record) = records.get_mut(name) {
            if is_new && self.has_every_name.get() {
                record.scan = self.scan.get();
            }
            // A new group holds nothing, wherever it is.
            record.is_unknown |= change != Change::GroupCreated;
            arrival
                .into_iter()
                .for_each(|arrival| record.estimate.expect_arrival(arrival));
        }
        self.mark_urgent(&mut records, name);
        drop(records);
        self.note_traffic(name, change);
    }
}
