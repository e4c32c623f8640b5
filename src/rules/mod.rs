//! The rules that a group can have, their stored forms, and which of them apply to a group: its own
//! policy's, or a template's. The folders `policy` and `delivery` carry them out.

mod activity;
mod attention;
mod book;
mod dead_letter;
mod policy;
mod retention;
mod set;
mod template;
mod templates;
mod terms;

pub use activity::{Activity, Progress};
pub use attention::Attention;
pub use book::Book;
pub use dead_letter::{is_dead_letter, is_dead_letter_queue};
pub use policy::{Policy, Source, Stored};
pub use retention::Retention;
pub use set::Rules;
pub use template::{LONGEST_PATTERN, Template};
pub use templates::Templates;
pub use terms::{DeadLetterRule, LONGEST_WAIT_MS, Pause, Retry, Terms};
