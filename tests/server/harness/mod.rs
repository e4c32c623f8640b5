//! The test harness itself.

mod checks;
mod fixtures;
