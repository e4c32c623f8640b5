//! Policies: what the server does for a group by itself.

mod change;
mod duty;
mod listing;
mod registry;
mod rules;
mod runner;

pub use change::{Change, log_change};
pub use listing::Listing;
pub use registry::Policies;
pub use rules::delivery::{BacklogChoice, require_support};
pub use rules::{Policy, SET_ARGS};
