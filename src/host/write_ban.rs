//! Makes [`NativeCommands::write`](super::NativeCommands::write) fail for a while.
//!
//! Code that must not write checks that for itself. The ban is for when it forgets: a dry run
//! would change data, and a write during `CLIENT PAUSE` makes the server abort.

use crate::base::error::{Result, refuse};
use std::cell::Cell;

#[derive(Default)]
pub struct WriteBan(Cell<bool>);

/// Dropping it puts the ban back as it was.
pub struct BanInForce<'a> {
    ban: &'a WriteBan,
    was_in_force: bool,
}

impl WriteBan {
    pub fn impose(&self) -> BanInForce<'_> {
        BanInForce {
            ban: self,
            was_in_force: self.0.replace(true),
        }
    }

    pub fn require_lifted(&self) -> Result<()> {
        if self.0.get() {
            refuse!(
                "safestream tried to write in a dry run, in a pause or on a replica; this is a \
                 bug, please report it"
            );
        }
        Ok(())
    }
}

impl Drop for BanInForce<'_> {
    fn drop(&mut self) {
        self.ban.0.set(self.was_in_force);
    }
}
