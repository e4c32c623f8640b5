//! Removing things without a stall: keys, groups, consumers, pending entries and old entries.

mod consumer;
mod drain;
mod group;
mod handover;
mod key;
mod leaving;
mod leftovers;
mod purge;
mod reap;
mod rebuild;
mod safeguards;
mod trim;

pub use consumer::DeleteConsumer;
pub use group::DeleteGroup;
pub use key::DeleteKey;
pub use leaving::Leaving;
pub use leftovers::Leftovers;
pub use purge::Purge;
pub use reap::{Reap, is_leaked, reapable_consumers};
pub use safeguards::Safeguards;
pub use trim::{Trim, Trimmer};

/// Up to this many pending entries and consumers are freed by the native command, well within
/// a slice.
const FREED_AT_ONCE: u64 = 256;
