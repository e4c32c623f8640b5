//! Where a pending entry is in its schedule.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryState {
    /// A consumer has it. Unless the lease starts again, it needs another look after this many ms.
    Leased(u64),
    /// It waits for its backoff or its `DELAY`, and is due after this many ms.
    Delayed(u64),
    Due,
    /// It waits for an entry before it in its line.
    Held,
    /// It has had its attempts, and waits to be dead-lettered.
    Spent,
    /// It is skipped backlog, or `FATAL` with no queue to go to.
    LeftAlone,
}

impl EntryState {
    pub fn wait_ms(self) -> Option<u64> {
        match self {
            EntryState::Leased(ms) | EntryState::Delayed(ms) => Some(ms),
            EntryState::Due | EntryState::Held | EntryState::Spent | EntryState::LeftAlone => None,
        }
    }
}
