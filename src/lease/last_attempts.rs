//! Who holds the entries that are on their last attempt, and in what company.
//!
//! A worker that dies with several entries in hand proves nothing against any one of them. Such an entry
//! gets the attempt back and becomes a suspect, which goes only to a worker that holds nothing else.

use super::Moment;
use crate::catalog::NameHash;
use crate::stream::Id;
use foldhash::HashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

/// The most last attempts that are remembered for one group. Any other counts as a fair one.
const MOST_REMEMBERED: usize = 200_000;

/// What else the worker has had in hand during a last attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setting {
    InCompany,
    /// The others of a batch that it has read again, as after a crash.
    InRereadBatch,
    /// Nothing so far.
    Alone,
    /// Nothing, and it is given nothing until the attempt is over.
    Isolated,
}

impl Setting {
    pub fn has_company(self) -> bool {
        matches!(self, Self::InCompany | Self::InRereadBatch)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct LastAttempt {
    pub consumer: NameHash,
    /// The ID of the client that the entry was delivered to.
    pub connection: u64,
    pub setting: Setting,
}

#[derive(Default)]
pub struct LastAttempts {
    by_entry: BTreeMap<Id, LastAttempt>,
    /// For each consumer, the entry that it holds with no company.
    lone: HashMap<NameHash, Id>,
    pub suspects: BTreeSet<Id>,
    /// The consumer that gets nothing until its hands are free for a suspect, and when it last asked.
    pub volunteer: Option<(NameHash, Moment)>,
}

impl LastAttempts {
    pub fn is_empty(&self) -> bool {
        self.by_entry.is_empty() && self.suspects.is_empty()
    }

    pub fn get(&self, id: Id) -> Option<LastAttempt> {
        self.by_entry.get(&id).copied()
    }

    pub fn begin(&mut self, id: Id, attempt: LastAttempt) {
        self.end(id);
        if self.by_entry.len() < MOST_REMEMBERED {
            self.by_entry.insert(id, attempt);
            if !attempt.setting.has_company() {
                self.lone.insert(attempt.consumer, id);
            }
        }
    }

    /// True if a consumer that was kept waiting for this entry may now read.
    pub fn end(&mut self, id: Id) -> bool {
        let was_suspect = self.suspects.remove(&id);
        let attempt = self.by_entry.remove(&id);
        if let Some(attempt) =
            attempt.filter(|attempt| self.lone.get(&attempt.consumer) == Some(&id))
        {
            self.lone.remove(&attempt.consumer);
        }
        was_suspect || attempt.is_some_and(|attempt| attempt.setting == Setting::Isolated)
    }

    /// The last attempt that the consumer holds with no company.
    pub fn lone_of(&self, consumer: NameHash) -> Option<LastAttempt> {
        self.get(*self.lone.get(&consumer)?)
    }

    /// The consumer's name gets other entries. They are no company if the worker that had the name has died.
    pub fn end_solitude(&mut self, consumer: NameHash, is_same_worker: bool) {
        let id = self.lone.remove(&consumer).filter(|_| is_same_worker);
        if let Some(attempt) = id.and_then(|id| self.by_entry.get_mut(&id)) {
            attempt.setting = Setting::InCompany;
        }
    }

    pub fn is_isolated(&self, consumer: &[u8]) -> bool {
        !self.lone.is_empty()
            && (self.lone_of(NameHash::of(consumer)))
                .is_some_and(|attempt| attempt.setting == Setting::Isolated)
    }

    pub fn is_volunteer(&self, consumer: &[u8]) -> bool {
        !self.suspects.is_empty()
            && self
                .volunteer
                .is_some_and(|(name, _)| name == NameHash::of(consumer))
    }

    /// The entries among `ids` that have a last attempt on record.
    pub fn among(&self, ids: RangeInclusive<Id>) -> Vec<Id> {
        self.by_entry.range(ids).map(|(&id, _)| id).collect()
    }
}
