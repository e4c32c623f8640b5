//! Notices a stream with no record that may have grown large.

use super::size::{NameHash, least_recorded};
use crate::stream::cost::BYTES_PER_UNIT;
use std::cell::Cell;

const BUCKETS: usize = 1 << 12;

/// What `XADD` has brought to the names of each bucket, in bytes.
pub struct Inflow(Box<[Cell<u64>; BUCKETS]>);

impl Default for Inflow {
    fn default() -> Self {
        Self(Box::new([const { Cell::new(0) }; BUCKETS]))
    }
}

impl Inflow {
    /// Counts one entry. True if the stream should be measured.
    #[inline(always)]
    pub fn add(&self, name: NameHash, bytes: u64) -> bool {
        let bucket = &self.0[name.0 as usize % BUCKETS];
        let total = bucket.get() + BYTES_PER_UNIT + bytes;
        let is_much = total / BYTES_PER_UNIT >= least_recorded();
        bucket.set(if is_much { 0 } else { total });
        is_much
    }
}
