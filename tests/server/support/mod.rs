//! What several test files share, beyond `testkit`.

pub mod callers;
pub mod cases;
pub mod jobs;
pub mod persistence;
pub mod python;
pub mod queue;
