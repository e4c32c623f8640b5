//! Leases: where each pending entry of a group with a `RETRY` rule stands, and when that changes.
//!
//! The pending list is the truth. What is kept here only says where in it to look, so it stays
//! small however long the list is, and a lost piece makes an entry late or early, never lost.
//!
//! `group_states.rs` has one [`GroupState`] for each group whose reads the module serves. The filter asks
//! `stand_ins.rs` whether a command must be redirected, and tells `traffic.rs` of the rest. A group's
//! [`PendingIndex`] says which IDs to read and when, and the [`Classifier`] what each entry's state then is.

mod backlog;
mod breaker;
mod caps;
mod carried_over;
mod classifier;
mod connections;
mod delays;
mod entry_state;
mod group_state;
mod group_states;
mod hint;
mod last_attempts;
mod late;
mod lines;
mod losses;
mod notes;
mod pending_index;
mod presence;
mod ranges;
mod receipt_collector;
mod receipts;
mod recreating;
mod replies;
mod stand_ins;
mod timetable;
mod traffic;
mod troubles;

pub use breaker::{Breaker, Opening};
pub use caps::{Caps, Owed};
pub use classifier::{Classifier, has_started};
pub use entry_state::EntryState;
pub use group_state::GroupState;
pub use group_states::{GroupStates, ReplyPart};
pub use last_attempts::{LastAttempt, Setting};
pub use late::{LateAcknowledgements, Lateness, Letter, Overrun};
pub use lines::{LineName, Lines};
pub use losses::{Loss, Losses, Surveyed};
pub use notes::{Note, Notes, remove_if_orphaned};
pub use pending_index::PendingIndex;
pub use receipts::Receipts;
pub use recreating::{recreate, recreate_bounded};
pub use replies::Origin;

/// Holds the entries that `STREAM.NACK` has given up, so that they stay ordinary pending ones.
pub const PARKING_CONSUMER: &[u8] = b"safestream:parked";
/// Holds the entries that `ORDERBY` has read before their turn.
pub const HOLDING_CONSUMER: &[u8] = b"safestream:held";

pub fn is_own_consumer(name: &[u8]) -> bool {
    name == PARKING_CONSUMER || name == HOLDING_CONSUMER
}

/// Milliseconds since the module was loaded. Unlike Unix time, it never jumps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(u64);

impl Moment {
    pub fn after(self, ms: u64) -> Self {
        Self(self.0.saturating_add(ms))
    }

    pub fn ms_since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}
