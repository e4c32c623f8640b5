//! What all background work shares: the time budget, the gate on writes, the watch on targets,
//! jobs and queries, and the fences and pads that jobs leave on streams.
//!
//! A command comes in through the [`Starter`], which runs the first slice at once. For each later slice the
//! [`Budget`] says when, the [`Watchlist`] whether the target is still there, and the [`Gate`] whether to write.

mod budget;
pub mod events;
pub mod fence;
mod gate;
pub mod jobs;
pub mod lazyfree;
mod load;
pub mod memory;
mod place;
mod queries;
mod replicas;
mod starter;
mod watch;

pub use budget::{Budget, Share, Wake};
pub use gate::{Effect, Gate};
pub use load::Load;
pub use memory::{CopyRoom, Overdraft, has_room_in_background, require_memory};
pub use place::{Place, Swap};
pub use queries::{Queries, Query};
pub use replicas::Replicas;
pub use starter::{JobOrder, Starter};
pub use watch::{Changes, Loss, Subject, Watch, Watchlist};
