//! A set of IDs as ranges, for "some entries in here may need attention".

use super::timetable::Pieces;
use crate::stream::Id;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

pub struct Ranges {
    /// Each range's last ID by its first. They do not overlap.
    ends: BTreeMap<Id, Id>,
    pieces: Pieces,
}

impl Ranges {
    pub fn new(pieces: Pieces) -> Self {
        Self {
            ends: BTreeMap::new(),
            pieces,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    fn last_starting_by(&self, id: Id) -> Option<(Id, Id)> {
        self.ends
            .range(..=id)
            .next_back()
            .map(|(&first, &last)| (first, last))
    }

    /// When memory is short, the set also takes in the gap to a neighbour.
    pub fn add(&mut self, ids: RangeInclusive<Id>) {
        let (mut first, mut last) = ids.into_inner();
        if self.pieces.are_too_many() {
            match (self.last_starting_by(first), self.ends.range(last..).next()) {
                (Some((earlier, _)), _) => first = earlier,
                (None, Some((&later, _))) => last = later,
                (None, None) => {}
            }
        }
        let touching = first.previous().unwrap_or(first);
        while let Some((start, end)) = self
            .last_starting_by(last)
            .filter(|(_, end)| *end >= touching)
        {
            self.ends.remove(&start);
            (first, last) = (first.min(start), last.max(end));
        }
        self.ends.insert(first, last);
        self.pieces.set(self.ends.len());
    }

    pub fn remove(&mut self, ids: RangeInclusive<Id>) {
        let (first, last) = ids.into_inner();
        while let Some((start, end)) = self.last_starting_by(last).filter(|(_, end)| *end >= first)
        {
            self.ends.remove(&start);
            self.ends.extend(
                first
                    .previous()
                    .filter(|_| start < first)
                    .map(|before| (start, before)),
            );
            self.ends
                .extend(last.next().filter(|_| end > last).map(|after| (after, end)));
        }
        self.pieces.set(self.ends.len());
    }

    /// The next range from `id` on, or else the first of all.
    pub fn next_from(&self, id: Id) -> Option<RangeInclusive<Id>> {
        if let Some((_, end)) = self.last_starting_by(id).filter(|(_, end)| *end >= id) {
            return Some(id..=end);
        }
        let (&first, &last) = self
            .ends
            .range(id..)
            .next()
            .or(self.ends.first_key_value())?;
        Some(first..=last)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};
    use std::collections::BTreeSet;

    #[test]
    fn ranges_hold_what_a_plain_set_holds() {
        let (mut random, id) = (SmallRng::seed_from_u64(1), |n| Id::new(0, n));
        let (mut ranges, mut plain) = (Ranges::new(Pieces::default()), BTreeSet::new());
        for _ in 0..5000 {
            let first = random.random_range(0..60);
            let last = first + random.random_range(0..6);
            if random.random() {
                ranges.add(id(first)..=id(last));
                plain.extend(first..=last);
            } else {
                ranges.remove(id(first)..=id(last));
                plain.retain(|n| !(first..=last).contains(n));
            }
            let from = random.random_range(0..70);
            let next = ranges.next_from(id(from));
            let expected = plain.range(from..).next().or(plain.first());
            assert_eq!(next.as_ref().map(|ids| ids.start().seq), expected.copied());
            assert!(next.is_none_or(|ids| (ids.start().seq..=ids.end().seq).all(|n| plain.contains(&n))));
        }
    }
}
