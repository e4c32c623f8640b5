//! What surveys know of a stream beyond what it holds at this moment.

use super::census::Censuses;
use super::trim_history::TrimHistory;
use crate::catalog::Event;
use crate::host::Db;
use crate::lease::Ledgers;
use std::rc::Rc;

pub struct Sources {
    pub ledgers: Rc<Ledgers>,
    pub censuses: Censuses,
    pub(super) trims: TrimHistory,
}

impl Sources {
    pub fn new(ledgers: Rc<Ledgers>) -> Self {
        Self {
            ledgers,
            censuses: Censuses::default(),
            trims: TrimHistory::default(),
        }
    }

    pub fn forget(&self, db: Db, key: &[u8]) {
        self.censuses.forget(db, key);
        self.trims.forget(db, key);
    }

    pub fn handle(&self, event: Event) {
        // After these a name may stand for another stream.
        if matches!(event, Event::Loaded | Event::Flushed(_) | Event::Swapped(_)) {
            self.censuses.clear();
            self.trims.clear();
        }
    }
}
