//! What several test files share, beyond `testkit`.

pub mod callers;
pub mod cases;
pub mod cli;
pub mod jobs;
pub mod letters;
pub mod persistence;
pub mod python;
pub mod queue;
pub mod refusals;
pub mod scene;
