//! Bounds work by how much it reads.

use super::{Host, WorkMeter};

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
