//! What all background work shares: the time budget, the gate on writes, the watch on targets, the
//! queries, and the pads that make a stream go in the background.
//!
//! For each slice the [`Budget`] says when, the [`Watchlist`] whether the target is still there, and the
//! [`Gate`] whether to write.

mod budget;
pub mod events;
mod gate;
pub mod lazyfree;
mod load;
pub mod memory;
mod place;
mod queries;
mod replicas;
mod watch;

pub use budget::{Budget, Share, Wake};
pub use gate::{Effect, Gate};
pub use load::Load;
pub use memory::{CopyRoom, Overdraft, has_room_in_background, require_memory};
pub use place::{Place, Swap};
pub use queries::{Queries, Query};
pub use replicas::Replicas;
pub use watch::{Changes, Loss, Subject, Watch, Watchlist};
