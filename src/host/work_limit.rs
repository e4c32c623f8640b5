//! Bounds work by how much it reads.

use super::Host;

/// A limit on how much is read, in the units of [`Host::work_done`]. Unlike a deadline, it gives
/// the same answer on a busy machine.
#[derive(Clone, Copy)]
pub struct WorkLimit<'a> {
    host: &'a dyn Host,
    reached_at: u64,
}

impl<'a> WorkLimit<'a> {
    /// About half a slice.
    pub const PAGE: u64 = 256 << 10;
    /// For a command that answers one page.
    pub const CALL: u64 = 2 << 20;

    pub fn new(host: &'a dyn Host, units: u64) -> Self {
        Self {
            host,
            reached_at: host.work_done().saturating_add(units),
        }
    }

    pub fn is_reached(self) -> bool {
        self.host.work_done() >= self.reached_at
    }
}
