//! Counts the entries that are already past the lease when a group first gets a `RETRY` rule.

use crate::base::error::{Error, Result};
use crate::base::pace::Deadline;
use crate::base::text::{count, entries};
use crate::lease::is_own_consumer;
use crate::stream::{Group, Row, Walk};

/// Once it has found a backlog, it counts among no more entries than this: about two seconds.
const MOST_EXAMINED: u64 = 1_000_000;

pub struct Backlog {
    lease_ms: u64,
    /// Entries that run out while the count is under way are no backlog.
    started_ms: u64,
    walk: Walk,
    pending: u64,
    examined: u64,
    found: u64,
}

impl Backlog {
    pub fn new(group: Group, lease_ms: u64) -> Result<Self> {
        let size = group.require_size()?;
        Ok(Self {
            lease_ms,
            started_ms: group.stream.host.now_ms(),
            walk: Walk::new(group.pending_range(size)?, None),
            pending: size.pending,
            examined: 0,
            found: 0,
        })
    }

    /// One page. True once it is known that there is no backlog, and an error if there is one.
    pub fn step(&mut self, group: Group, deadline: Deadline) -> Result<bool> {
        let idle_ms = self.lease_ms + group.stream.host.now_ms().saturating_sub(self.started_ms);
        // An entry that was given up on purpose is waiting to be run again.
        let is_backlog = |row: &&Row| {
            row.owner().is_some_and(|owner| !is_own_consumer(owner)) && row.is_idle_for(idle_ms)
        };
        self.examined += self.walk.page(group, deadline, |rows| {
            self.found += rows.iter().filter(is_backlog).count() as u64;
            Ok(rows.len())
        })? as u64;
        if self.found > 0 && (self.walk.is_over() || self.examined >= MOST_EXAMINED) {
            return Err(self.refusal());
        }
        Ok(self.walk.is_over())
    }

    pub fn refusal(&self) -> Error {
        let finding = match (self.found, self.walk.is_over()) {
            (0, _) => format!(
                "checking {} pending entries for a backlog has to wait, which it cannot in MULTI or a script",
                count(self.pending)
            ),
            (found, is_all) => format!(
                "this group has a backlog of {}{}, already past the lease and perhaps handled long ago",
                if is_all { "" } else { "at least " },
                entries(found)
            ),
        };
        Error::new(format!(
            "{finding}; add BACKLOG REPLAY to run them again, or BACKLOG SKIP to leave them alone"
        ))
    }
}
