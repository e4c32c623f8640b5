//! What surveys know of a stream beyond what it holds at this moment.

use super::acknowledgements::Acknowledgements;
use super::census::Censuses;
use super::trim_history::TrimHistory;
use super::unprotected::Unprotected;
use super::weighing::Weighings;
use crate::catalog::{Directory, Event};
use crate::host::Db;
use crate::lease::Ledgers;
use std::rc::Rc;

pub struct Sources {
    pub ledgers: Rc<Ledgers>,
    pub censuses: Censuses,
    /// Shared with the guard.
    pub unprotected: Rc<Unprotected>,
    pub(super) directory: Rc<Directory>,
    pub(super) trims: TrimHistory,
    pub(super) weighings: Weighings,
    pub(super) acknowledgements: Acknowledgements,
}

impl Sources {
    pub fn new(ledgers: Rc<Ledgers>, directory: Rc<Directory>) -> Self {
        Self {
            ledgers,
            censuses: Censuses::default(),
            unprotected: Rc::default(),
            trims: TrimHistory::default(),
            directory,
            weighings: Weighings::default(),
            acknowledgements: Acknowledgements::default(),
        }
    }

    pub fn forget(&self, db: Db, key: &[u8]) {
        self.censuses.forget(db, key);
        self.trims.forget(db, key);
        self.weighings.forget(db, key);
        self.acknowledgements.forget(db, key);
    }

    pub fn handle(&self, event: Event) {
        // After these a name may stand for another stream.
        if matches!(event, Event::Loaded | Event::Flushed(_) | Event::Swapped(_)) {
            self.censuses.clear();
            self.trims.clear();
            self.weighings.clear();
            self.acknowledgements.clear();
        }
    }
}
