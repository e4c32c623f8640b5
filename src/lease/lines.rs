//! The lines of a group with `ORDERBY`: for each value, the pending entry whose turn it is, and those behind it.
//!
//! This is a cache of the pending list and the payloads. Values are kept as hashes: two that collide
//! share a line, which keeps the order of both.

use crate::catalog::NameHash;
use crate::stream::Id;
use std::collections::btree_map::Entry::{Occupied, Vacant};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

/// `None` for an entry that is in no line.
pub type LineName = Option<NameHash>;

struct Head {
    id: Id,
    has_started: bool,
}

pub struct Lines {
    entries: BTreeMap<Id, LineName>,
    heads: BTreeMap<NameHash, Head>,
    waiting: BTreeSet<(NameHash, Id)>,
    /// Entries in a worker's hands that were deleted before their value was read. They may hold any line.
    pub of_unknown_value: BTreeSet<Id>,
    /// From here on, the pending list may have entries that are not known.
    pub unexplored: Option<Id>,
    /// Named by a command that should have settled them.
    pub maybe_settled: Vec<Id>,
    /// The same, but found still pending. That command may be queued in a transaction.
    pub not_yet_settled: Vec<Id>,
    /// From a hint until the next turn, by which any transaction is over, those are checked too.
    pub may_settle_more: bool,
}

impl Default for Lines {
    fn default() -> Self {
        Self {
            entries: BTreeMap::new(),
            heads: BTreeMap::new(),
            waiting: BTreeSet::new(),
            of_unknown_value: BTreeSet::new(),
            unexplored: Some(Id::MIN),
            maybe_settled: Vec::new(),
            not_yet_settled: Vec::new(),
            may_settle_more: false,
        }
    }
}

impl Lines {
    /// Until then no entry may have its first attempt.
    pub fn are_known(&self) -> bool {
        self.unexplored.is_none() && self.of_unknown_value.is_empty()
    }

    pub fn held(&self) -> u64 {
        self.waiting.len() as u64
    }

    pub fn knows(&self, id: Id) -> bool {
        self.entries.contains_key(&id)
    }

    pub fn among(&self, ids: RangeInclusive<Id>) -> impl Iterator<Item = Id> {
        self.entries.range(ids).map(|(id, _)| *id)
    }

    pub fn is_in(&self, id: Id, name: LineName) -> bool {
        self.entries.get(&id) == Some(&name)
    }

    pub fn is_waiting(&self, id: Id) -> bool {
        matches!(self.entries.get(&id), Some(&Some(name)) if self.waiting.contains(&(name, id)))
    }

    pub fn is_taken(&self, name: LineName) -> bool {
        name.is_some_and(|name| self.heads.contains_key(&name))
    }

    /// For an entry that is not known. Answers whether it is its turn. One that a worker has had goes before
    /// one that none has, which matters when the lines are built again.
    pub fn join(&mut self, id: Id, name: LineName, has_started: bool) -> bool {
        self.entries.insert(id, name);
        let (Some(name), head) = (name, Head { id, has_started }) else {
            return true;
        };
        let behind = match self.heads.entry(name) {
            Vacant(place) => return place.insert(head).id == id,
            Occupied(mut place) if has_started && !place.get().has_started => place.insert(head).id,
            Occupied(_) => id,
        };
        self.waiting.insert((name, behind));
        behind != id
    }

    /// Answers the entry whose turn has come with that.
    pub fn leave(&mut self, id: Id) -> Option<Id> {
        self.of_unknown_value.remove(&id);
        let name = self.entries.remove(&id)??;
        if self.waiting.remove(&(name, id)) {
            return None;
        }
        let Some(&(_, id)) = self.waiting.range((name, Id::MIN)..=(name, Id::MAX)).next() else {
            self.heads.remove(&name);
            return None;
        };
        self.waiting.remove(&(name, id));
        self.heads.insert(
            name,
            Head {
                id,
                has_started: false,
            },
        );
        Some(id)
    }

    /// Entries after the last known one may have become pending.
    pub fn explore_end(&mut self) {
        let last = self.entries.last_key_value().map_or(Id::MIN, |(id, _)| *id);
        self.unexplored = Some(self.unexplored.map_or(last, |from| from.min(last)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_started_entry_goes_first_and_the_rest_follow_by_id() {
        let (mut lines, id, name) = (
            Lines::default(),
            |ms| Id::new(ms, 0),
            Some(NameHash::of(b"a")),
        );
        let turns = [(1, false), (5, true), (7, true), (3, false)]
            .map(|(ms, has_started)| lines.join(id(ms), name, has_started));
        assert_eq!((turns, lines.held()), ([true, true, false, false], 3));
        assert!(lines.is_waiting(id(1)) && lines.join(id(9), None, false));
        let next = [3, 9, 5, 1, 7].map(|ms| lines.leave(id(ms)));
        assert_eq!(next, [None, None, Some(id(1)), Some(id(7)), None]);
        assert!(!lines.is_taken(name));
    }
}
