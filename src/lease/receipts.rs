//! Which of some entries a group's consumers have acknowledged. Once an entry has left its stream, nothing
//! on the server tells an acknowledged one from one that a trim took unread.

use crate::base::id::Id;
use crate::base::value::Bytes;
use crate::native::Bound;
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

/// The filter fills it in, for as long as someone holds it.
pub struct Receipts {
    pub key: Bytes,
    pub group: Bytes,
    awaited: RefCell<BTreeSet<Id>>,
    /// Awaited too, but a trim may have taken them since they were last seen in the stream.
    endangered: RefCell<BTreeSet<Id>>,
    received: RefCell<BTreeSet<Id>>,
    /// Of the stream.
    length_at_most: Cell<u64>,
}

impl Receipts {
    pub fn new(key: &[u8], group: &[u8]) -> Self {
        Self {
            key: key.into(),
            group: group.into(),
            awaited: RefCell::default(),
            endangered: RefCell::default(),
            received: RefCell::default(),
            length_at_most: Cell::new(u64::MAX),
        }
    }

    /// For an entry that is in the stream now.
    pub fn expect(&self, id: Id) {
        self.endangered.borrow_mut().remove(&id);
        self.awaited.borrow_mut().insert(id);
    }

    pub fn set_length(&self, length: u64) {
        self.length_at_most.set(length);
    }

    /// An `XADD` or an `XTRIM`. What one that is queued in a transaction will find is unknown.
    pub fn note_change(&self, adds: bool, bound: Option<Bound>, may_be_queued: bool) {
        (self.length_at_most).update(|length| length.saturating_add(adds.into()));
        let mut awaited = self.awaited.borrow_mut();
        let may_remove = match bound {
            Some(Bound::Length(kept)) => may_be_queued || self.length_at_most.get() > kept,
            Some(Bound::From(kept)) => awaited.first().is_some_and(|first| *first < kept),
            None => false,
        };
        if may_remove {
            self.endangered
                .borrow_mut()
                .extend(std::mem::take(&mut *awaited));
        }
    }

    pub fn note_acknowledgement(&self, id: Id) {
        if self.awaited.borrow_mut().remove(&id) || self.endangered.borrow_mut().remove(&id) {
            self.received.borrow_mut().insert(id);
        }
    }

    /// A consumer may now be handed an entry whose payload has gone. Acknowledging that proves nothing.
    pub fn note_reread(&self) {
        self.endangered.take();
    }

    /// The filter sees an `XACK` when it is queued, so this can be true while the entry is still pending.
    pub fn has(&self, id: Id) -> bool {
        self.received.borrow().contains(&id)
    }

    pub fn forget(&self, id: Id) {
        for ids in [&self.awaited, &self.endangered, &self.received] {
            ids.borrow_mut().remove(&id);
        }
    }
}
