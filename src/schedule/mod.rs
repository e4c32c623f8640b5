//! Messages for later.
//!
//! A stream's [`Schedule`] is two ordinary keys in its slot, which the commands change at once. [`Schedules`]
//! remembers when each needs its next turn, and in that turn moves the due messages to the stream.

mod encoding;
mod store;
mod turns;

pub use encoding::Position;
pub use store::{Schedule, Timing, remove_if_orphaned};
pub use turns::Schedules;
