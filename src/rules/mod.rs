//! The rules that a group can have, their stored forms, and which of them apply to a group: its own
//! policy's, or a template's. The folders `policy` and `delivery` carry them out.
//!
//! [`Policy::of`] is the one place that decides which applies. [`Rules`] has one field for each file of
//! `kinds/`. A rule in `limits/` needs only its own file.

mod activity;
mod dead_letter;
mod delivery;
mod dirty_streams;
pub mod kinds;
pub mod limits;
mod policy;
mod retention;
mod set;
mod template;
mod template_set;
mod templates;
mod versions;

pub use activity::{Activity, BreakerPhase, Progress};
pub use dead_letter::{is_dead_letter, is_dead_letter_queue};
pub use delivery::{BreakerRule, DeadLetterRule, DeliveryRules, OrderRule, Pause, Retry};
pub use dirty_streams::DirtyStreams;
pub use policy::{Policy, Source, Stored};
pub use retention::Retention;
pub use set::Rules;
pub use template::{LONGEST_PATTERN, Template};
pub use template_set::TemplateSet;
pub use templates::Templates;

/// The longest lease, backoff, delay or span of a limit: 30 days.
pub const LONGEST_WAIT_MS: u64 = 30 * 86_400_000;
