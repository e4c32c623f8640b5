//! Tells with one memory read that a name has no record. Most `DEL`s cost no more than that.

use super::size::NameHash;
use std::cell::Cell;

const BUCKETS: usize = 1 << 18;

/// How many records fall in each bucket. A count that has overflowed stays at its maximum.
pub struct NameFilter(Box<[Cell<u8>; BUCKETS]>);

impl Default for NameFilter {
    fn default() -> Self {
        Self(Box::new([const { Cell::new(0) }; BUCKETS]))
    }
}

impl NameFilter {
    #[inline(always)]
    fn bucket(&self, name: NameHash) -> &Cell<u8> {
        &self.0[name.0 as usize % BUCKETS]
    }

    /// False only if the name certainly has no record.
    #[inline(always)]
    pub fn may_contain(&self, name: NameHash) -> bool {
        self.bucket(name).get() > 0
    }

    pub fn insert(&self, name: NameHash) {
        self.bucket(name).update(|count| count.saturating_add(1));
    }

    pub fn remove(&self, name: NameHash) {
        self.bucket(name)
            .update(|count| if count == u8::MAX { count } else { count - 1 });
    }
}
