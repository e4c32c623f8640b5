//! The parts that all background work shares: the time budget, the gate on writes, the watch on
//! targets, and the read-only queries that a client waits for.

mod budget;
mod gate;
mod key_scan;
mod memory;
mod place;
mod queries;
mod replicas;
mod watch;

pub use budget::{Budget, Wake};
pub use gate::{Effect, Gate};
pub use key_scan::KeyScan;
pub use memory::require_memory;
pub use place::{Place, Swap};
pub use queries::{Queries, Query};
pub use replicas::Replicas;
pub use watch::{Loss, Subject, Watch, Watchlist};
