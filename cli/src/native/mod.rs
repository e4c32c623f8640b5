//! What the module would do, done with native commands on a node that lacks it.
//!
//! No command here has a cost that grows without bound: `reads` asks for a count before a list, and
//! `pace` sizes each page by the time that the last one took. Nothing needs `CONFIG`, scripts or `INFO`.
//! `survey` gets the findings from the same rules as the module, and answers in the module's records,
//! so the commands above need not know which they have. `teardown/` has the work that changes data.

mod advice;
mod entries;
mod monitor;
mod pace;
mod reads;
mod report;
mod survey;
pub mod teardown;
mod walk;

pub use monitor::{Monitor, Pass};
pub use reads::streams;
pub use report::report;
pub use survey::{GroupFigures, StreamFigures, survey_each, survey_group, survey_stream};
pub use walk::{Filter, Walk};

/// What takes a memory of the past, or the rules.
pub const UNKNOWN: &str = "dead letters and the findings lost-unread, untrimmed and trim-blocked";
