//! Looking at groups without changing them: statistics, findings, scans and reports.
//!
//! Every answer about a group starts from `survey/`, which samples the pending list and gives [`Stats`].
//! The common crate draws the findings from those, and `doctor/` puts them into words. `key_survey.rs`, `audit/`
//! and the monitor repeat that for many groups. [`Sources`] owns what is remembered between surveys.

mod acknowledgements;
mod audit;
mod audit_row;
mod backlog_count;
mod dead_letters;
mod doctor;
mod effort;
mod eviction;
mod exact;
mod groupless;
mod holdings;
mod hot_key;
mod key_facts;
mod key_survey;
pub mod logins;
mod mistakes;
mod orphans;
mod quick_survey;
mod scan;
mod sources;
mod stats;
mod survey;
mod tally;
mod trim_history;
mod undelivered;
mod unprotected;
mod weighing;

pub use audit::{Audit, EveryGroup, Request};
pub use audit_row::Order;
pub use doctor::{Briefing, report_without_stream};
pub use effort::{Effort, Options};
pub use eviction::{EvictionWarning, is_freed_in_place};
pub use exact::ExactStats;
pub use groupless::{Groupless, is_large};
pub use key_survey::KeySurvey;
pub use mistakes::Mistakes;
pub use quick_survey::{QuickSurvey, Skipped};
pub use safestream_common::finding::{Finding, Severity};
pub use scan::scan_page;
pub use sources::Sources;
pub use stats::Stats;
pub use survey::survey_group;
pub use unprotected::Unprotected;

/// Whom an answer is for: a program or a person.
pub enum Form {
    Records,
    Report(Briefing),
}
