//! A count of a stream's newest entries, kept as a few hundred marks.
//!
//! Entries are added only at the end. So a stretch that was counted can only shrink, and the count
//! gives bounds that stay true.

use crate::host::Direction::{NewestFirst, OldestFirst};
use crate::stream::{Id, Stream};

const ENTRIES_PER_PAGE: u64 = 500;
/// The gap between two marks is at most this fraction of the entries after them.
const GAP_FRACTION: i64 = 25;

#[derive(Clone, Copy)]
struct Mark {
    id: Id,
    /// How many entries the stream had up to this one.
    rank: i64,
}

/// How many entries come after some ID.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub least: u64,
    pub most: u64,
    pub estimate: u64,
    /// How many entries have left the stream since they were counted, at least.
    pub removed: u64,
    /// Whether few enough have been added since to count them on the spot.
    pub is_current: bool,
}

pub struct Marks {
    /// Oldest first. The newest is apart, so that there always is one.
    earlier: Vec<Mark>,
    newest: Mark,
}

impl Marks {
    /// `None` if the stream is empty or gone.
    pub fn begin(stream: Stream) -> Option<Self> {
        let newest = Mark {
            rank: stream.find().ok()??.length as i64,
            id: stream.last_in(Id::MIN..=Id::MAX)?,
        };
        Some(Self {
            earlier: Vec::new(),
            newest,
        })
    }

    fn oldest(&self) -> Mark {
        *self.earlier.first().unwrap_or(&self.newest)
    }

    pub fn reach_back_to(&self, position: Id) -> bool {
        self.oldest().id <= position
    }

    pub fn count_older(&mut self, stream: Stream) {
        let oldest = self.oldest();
        let Some(before) = oldest.id.previous() else {
            return;
        };
        let counted = stream.count_up_to(Id::MIN..=before, NewestFirst, ENTRIES_PER_PAGE);
        let mark = Mark {
            id: counted.last.unwrap_or(Id::MIN),
            rank: oldest.rank - counted.count.max(1) as i64,
        };
        self.earlier.insert(0, mark);
        self.thin_out();
    }

    /// Answers how far it has got: `None` if there was nothing to count, and true if it is at the end.
    pub fn count_newer(&mut self, stream: Stream) -> Option<bool> {
        let counted = stream.count_up_to(
            self.newest.id.next()?..=Id::MAX,
            OldestFirst,
            ENTRIES_PER_PAGE,
        );
        let mark = Mark {
            id: counted.last?,
            rank: self.newest.rank + counted.count as i64,
        };
        self.earlier.push(std::mem::replace(&mut self.newest, mark));
        self.thin_out();
        Some(counted.is_all)
    }

    fn thin_out(&mut self) {
        let mut index = 1;
        while let Some(&[before, _, after]) = self.earlier.get(index - 1..index + 2) {
            let widest =
                ((self.newest.rank - after.rank) / GAP_FRACTION).max(ENTRIES_PER_PAGE as i64);
            if after.rank - before.rank <= widest {
                self.earlier.remove(index);
            } else {
                index += 1;
            }
        }
    }

    /// Counts up to `limit` entries at each end of the marked stretch. `None` if `position` is outside it.
    pub fn after(&self, stream: Stream, length: u64, position: Id, limit: u64) -> Option<Bounds> {
        let place = self.earlier.partition_point(|mark| mark.id <= position);
        let before = self.earlier.get(place.checked_sub(1)?)?;
        let next = self
            .earlier
            .get(place)
            .or(Some(&self.newest))
            .filter(|next| next.id > position)?;
        let near = stream.count_up_to(position.next()?..=next.id, OldestFirst, limit);
        let near_most = if near.is_all {
            near.count
        } else {
            near.count.max((next.rank - before.rank) as u64)
        };
        let marked = (self.newest.rank - next.rank) as u64;
        let newer = self
            .newest
            .id
            .next()
            .map(|first| stream.count_up_to(first..=Id::MAX, OldestFirst, limit));
        let (added, is_current) = newer.map_or((0, true), |newer| (newer.count, newer.is_all));
        let growth = length as i64 - self.newest.rank;
        Some(Bounds {
            least: near.count + marked.saturating_add_signed(growth),
            most: if is_current {
                near_most + marked + added
            } else {
                length
            },
            estimate: (near.count + near_most) / 2 + marked + added.max(growth.max(0) as u64),
            removed: added.saturating_add_signed(-growth),
            is_current,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::fake::FakeHost;
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    const LIMIT: u64 = 1000;

    #[test]
    fn the_bounds_are_close_when_fresh_and_stay_true_whatever_is_added_or_removed() {
        let (host, mut random) = (FakeHost::default(), SmallRng::seed_from_u64(1));
        let ids = || -> Vec<Id> {
            host.streams.borrow()[&b"s"[..]]
                .entries
                .keys()
                .copied()
                .collect()
        };
        let mut last = 0;
        let mut add = |random: &mut SmallRng, count| {
            let mut streams = host.streams.borrow_mut();
            for _ in 0..count {
                last += random.random_range(1..5);
                streams
                    .entry(b"s".to_vec())
                    .or_default()
                    .entries
                    .insert(Id::new(last, 0), Vec::new());
            }
        };
        add(&mut random, 100_000);
        let stream = Stream::new(&host, b"s");
        let mut marks = Marks::begin(stream).unwrap();
        while !marks.reach_back_to(Id::MIN) {
            marks.count_older(stream);
        }
        assert!(marks.earlier.len() < 150);
        for round in 0..12 {
            let is_fresh = round < 4;
            let count = random.random_range(0..5000);
            add(&mut random, count);
            while (is_fresh || round % 2 == 0) && marks.count_newer(stream).is_some() {}
            let (mut streams, cut) = (host.streams.borrow_mut(), Id::new(round * 1000, 0));
            let stays = |id: &Id, _: &mut _| is_fresh || (*id > cut && random.random_bool(0.97));
            streams.get_mut(&b"s"[..]).unwrap().entries.retain(stays);
            drop(streams);
            let ids = ids();
            for _ in 0..30 {
                let place = random.random_range(0..ids.len() - 12_000);
                let bounds = marks
                    .after(stream, ids.len() as u64, ids[place], LIMIT)
                    .unwrap();
                let truth = (ids.len() - place - 1) as u64;
                assert!(
                    (bounds.least..=bounds.most).contains(&truth),
                    "{truth} {bounds:?}"
                );
                assert!(
                    !is_fresh || bounds.most - bounds.least <= truth / 25,
                    "{truth} {bounds:?}"
                );
            }
        }
    }
}
