//! The exact times at which a few delayed entries fall due. Where delays are scattered over a long pending
//! list, each would otherwise cost a look at its whole stretch.

use super::Moment;
use super::timetable::Pieces;
use crate::stream::Id;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

pub struct Delays {
    by_entry: BTreeMap<Id, Moment>,
    by_end: BTreeSet<(Moment, Id)>,
    pieces: Pieces,
}

impl Delays {
    pub fn new(pieces: Pieces) -> Self {
        Self {
            by_entry: BTreeMap::new(),
            by_end: BTreeSet::new(),
            pieces,
        }
    }

    /// How many more the server has memory for.
    pub fn room(&self) -> usize {
        self.pieces.room()
    }

    /// `id` is not among them yet.
    pub fn add(&mut self, id: Id, end: Moment) {
        self.by_entry.insert(id, end);
        self.by_end.insert((end, id));
        self.pieces.set(self.by_entry.len());
    }

    pub fn forget(&mut self, ids: RangeInclusive<Id>) {
        while let Some((&id, &end)) = self.by_entry.range(ids.clone()).next() {
            self.by_entry.remove(&id);
            self.by_end.remove(&(end, id));
        }
        self.pieces.set(self.by_entry.len());
    }

    pub fn first_end(&self) -> Option<Moment> {
        Some(self.by_end.first()?.0)
    }

    pub fn take_ended(&mut self, now: Moment) -> Option<Id> {
        let &(_, id) = self.by_end.first().filter(|(end, _)| *end <= now)?;
        self.forget(id..=id);
        Some(id)
    }
}
