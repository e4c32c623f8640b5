//! Removing things without a stall: keys, groups, consumers, pending entries and old entries.
//!
//! Most files have the `Task` of one job. A command checks the `safeguards.rs` and starts it. The task either
//! works through the pending list page by page, or has `rebuild/` copy what stays and free the rest in the
//! background. `leftovers.rs` cleans up after a job that has gone.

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
