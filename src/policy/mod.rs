//! Policies: what the server does for a group by itself.

mod activity;
mod keeper;
mod listing;
mod registry;
mod rules;
mod sweep_pass;

pub use listing::Listing;
pub use registry::Policies;
pub use rules::{DeadLetterRule, Policy};

/// Where alerts are published.
pub const EVENTS_CHANNEL: &[u8] = b"safestream:events";
