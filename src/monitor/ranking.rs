//! The series that a pass has chosen to show.

use super::series::Series;
use crate::work::Place;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

pub type Rank = [u64; 4];

#[derive(Default)]
pub struct Ranking {
    /// Of equals, one that was shown before stays, so that series do not come and go. The number breaks ties.
    best: BTreeMap<(Rank, bool, u64), Series>,
    offered: u64,
}

impl Ranking {
    pub fn offer(
        &mut self,
        rank: Rank,
        was_shown: bool,
        room: u64,
        series: impl FnOnce() -> Series,
    ) {
        self.offered += 1;
        let place = (rank, was_shown, self.offered);
        if self.len() < room
            || self
                .best
                .first_key_value()
                .is_some_and(|(least, _)| *least < place)
        {
            self.best.insert(place, series());
        }
        while self.len() > room {
            self.best.pop_first();
        }
    }

    pub fn len(&self) -> u64 {
        self.best.len() as u64
    }

    /// Whether a series of this rank would have been shown.
    pub fn has_room_for(&self, rank: Rank, room: u64) -> bool {
        self.len() < room
            || self
                .best
                .first_key_value()
                .is_some_and(|((least, ..), _)| *least < rank)
    }

    pub fn highest_first(&self) -> impl Iterator<Item = &Series> {
        self.best.values().rev()
    }

    pub fn streams(&self) -> BTreeSet<Rc<Place>> {
        self.best
            .values()
            .map(|series| series.stream.clone())
            .collect()
    }
}
