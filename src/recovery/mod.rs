//! Recovering failed messages: dead-lettering, looking at the queue, redriving and reclaiming.

mod add;
mod browse;
mod dead_letter;
mod payloads;
mod quota;
mod reclaim;
mod record;
mod redrive;
pub mod rule;
mod sweep;

pub use add::add;
pub use browse::{QueueStats, list};
pub use dead_letter::{DeadLetters, needs};
pub use quota::Quota;
pub use reclaim::Reclaim;
pub use redrive::{Delivery, Redrive, RedriveOrder, Selection};
pub use rule::Rule;
pub use sweep::{DEFAULT_REASON, Sweep, Sweeper};

/// Payload bytes in one page of a job: about a quarter of a slice's worth of `XADD`.
const PAGE_BYTES: usize = 64 << 10;
/// Payload bytes in one reply. The entry that crosses the limit is still included.
const REPLY_BYTES: usize = 1 << 20;
