//! Recovering failed messages: dead-lettering, looking at the queue, redriving and reclaiming.
//!
//! Whoever gives up on entries reads them with `payloads.rs` and moves them with `dead_letter.rs`, in the
//! form of `record.rs`. Jobs on the queue pick their records with `selection.rs`.

mod add;
mod browse;
mod dead_letter;
mod discard;
mod payloads;
mod quota;
pub mod reason;
mod reclaim;
mod record;
mod redrive;
mod rule;
mod selection;
mod sweep;

pub use add::{add, read_named};
pub use browse::{Listing, QueueStats};
pub use dead_letter::DeadLetters;
pub use discard::Discard;
pub use payloads::{PendingEntry, ReadLimit, read_payloads, redeliver};
pub use quota::Quota;
pub use reason::{DEFAULT_REASON, ORPHAN_REASON};
pub use reclaim::Reclaim;
pub use record::Record;
pub use redrive::{Delivery, Redrive, RedriveOrder};
pub use rule::Rule;
pub use selection::{Selection, Which};
pub use sweep::{Sweep, Sweeper};

/// Payload bytes in one page of a job: about a quarter of a slice's worth of `XADD`.
pub const PAGE_BYTES: usize = 64 << 10;
/// Payload bytes in one reply. The entry that crosses the limit is still included.
pub const REPLY_BYTES: usize = 1 << 20;
