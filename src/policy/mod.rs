//! Policies: what the server does for a group by itself.

mod duty;
mod listing;
mod registry;
mod rules;
mod runner;

pub use listing::Listing;
pub use registry::Policies;
pub use rules::{Policy, SET_ARGS};

/// Where alerts are published.
const EVENTS_CHANNEL: &[u8] = b"safestream:events";
