//! Which of some entries a group's consumers have acknowledged. Once an entry has left its stream, nothing
//! on the server tells an acknowledged one from one that a trim took unread.

use crate::base::id::Id;
use crate::base::value::Bytes;
use std::cell::RefCell;
use std::collections::BTreeSet;

/// The filter fills it in, for as long as someone holds it.
pub struct Receipts {
    pub key: Bytes,
    pub group: Bytes,
    awaited: RefCell<BTreeSet<Id>>,
    received: RefCell<BTreeSet<Id>>,
}

impl Receipts {
    pub fn new(key: &[u8], group: &[u8]) -> Self {
        Self {
            key: key.into(),
            group: group.into(),
            awaited: RefCell::default(),
            received: RefCell::default(),
        }
    }

    /// For an entry that is in the stream now.
    pub fn expect(&self, id: Id) {
        self.awaited.borrow_mut().insert(id);
    }

    pub fn note_acknowledgement(&self, id: Id) {
        if self.awaited.borrow_mut().remove(&id) {
            self.received.borrow_mut().insert(id);
        }
    }

    /// A consumer may now be handed an entry whose payload has gone. Acknowledging that proves nothing.
    pub fn note_reread(&self) {
        self.awaited.take();
    }

    /// Whether it has been acknowledged since it was last expected. It is forgotten.
    pub fn take(&self, id: Id) -> bool {
        self.awaited.borrow_mut().remove(&id);
        self.received.borrow_mut().remove(&id)
    }
}
