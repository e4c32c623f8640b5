//! Bounds work by how much it reads.

use super::Host;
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

/// A limit on how much is read, in the units of a [`WorkMeter`]. Unlike a deadline, it gives
/// the same answer on a busy machine.
#[derive(Clone, Copy)]
pub struct WorkLimit<'a> {
    meter: &'a WorkMeter,
    reached_at: u64,
}

impl<'a> WorkLimit<'a> {
    /// About half a slice.
    pub const PAGE: u64 = 256 << 10;
    /// For a command that answers one page.
    pub const CALL: u64 = 2 << 20;

    pub fn new(host: &'a dyn Host, units: u64) -> Self {
        Self {
            meter: host.work_meter(),
            reached_at: host.work_meter().total().saturating_add(units),
        }
    }

    pub fn is_reached(self) -> bool {
        self.meter.total() >= self.reached_at
    }
}
