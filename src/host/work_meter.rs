//! Counts how much has been read.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// What passing one field of an entry adds to a [`WorkMeter`].
pub const FIELD_WORK: u64 = 32;

/// A running total: a unit for each byte of a reply or a payload, and [`FIELD_WORK`] for each field
/// passed. A unit is roughly a nanosecond. It is atomic only so that a visitor may look at it.
#[derive(Default)]
pub struct WorkMeter(AtomicU64);

impl WorkMeter {
    pub fn total(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub fn add(&self, units: u64) {
        self.0.store(self.total() + units, Relaxed);
    }
}
