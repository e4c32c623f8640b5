//! Looking at groups without changing them: statistics, findings, scans and reports.

mod audit;
mod doctor;
mod effort;
mod eviction;
mod exact;
mod findings;

mod key_facts;
mod key_survey;
mod orphans;
mod quick_survey;
mod sample;
mod scan;
mod stats;
mod survey;
mod tally;
mod undelivered;

pub use audit::Audit;
pub use effort::{Effort, Options};
pub use eviction::EvictionWarning;
pub use exact::ExactStats;
pub use findings::Finding;
pub use key_survey::KeySurvey;
pub use quick_survey::{QuickSurvey, Skipped};
pub use scan::scan_page;
pub use stats::{Severity, Stats};
pub use survey::survey_group;

/// Whom an answer is for: a program or a person.
pub enum Form {
    Records,
    /// With the jobs under way to mention.
    Report(Vec<crate::work::jobs::Record>),
}
