//! Policies and templates: what the server does for a group by itself.
//!
//! `syntax.rs` parses the commands, `needs.rs` checks that the rules can work, and `change.rs` stores them.
//! `registry/` owns a runner for each policy that is being applied. It hands the delivery rules to the
//! folder `lease`, and the runner schedules the other rules' tasks from `maintenance/`.

mod change;
mod configured;
mod listing;
mod log;
mod maintenance;
mod needs;
mod own_policies;
mod record;
mod registry;
mod rehearsal;
mod runner;
mod syntax;
mod template_store;

pub use change::{Change, Intent};
pub use configured::{parse_configured, split_at_templates};
pub use listing::{Listing, Selection};
pub use log::log_change;
pub use needs::{require_support, require_usable};
pub use registry::Policies;
pub use rehearsal::Rehearsal;
pub use syntax::{
    BacklogChoice, SET_ARGS, TEMPLATE_ARGS, parse_policy, parse_template, require_template_words,
};
