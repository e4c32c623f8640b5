//! Recovering failed messages: dead-lettering, looking at the queue, redriving and reclaiming.

mod add;
mod browse;
mod dead_letter;
mod quota;
mod reclaim;
mod record;
mod redrive;
mod sweep;
mod take;

pub use add::add;
pub use browse::{QueueStats, list};
pub use dead_letter::{DeadLetters, needs};
pub use quota::Quota;
pub use reclaim::Reclaim;
pub use redrive::{Delivery, Redrive, RedriveOrder, Selection};
pub use sweep::{DEFAULT_REASON, Rule, Sweep, Sweeper};

/// Payload bytes in one page of a job: about a quarter of a slice's worth of `XADD`.
const PAGE_BYTES: usize = 64 << 10;
/// Payload bytes in one reply. The entry that crosses the limit is still included.
const REPLY_BYTES: usize = 1 << 20;
