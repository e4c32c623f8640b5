//! The tests against real servers, in one binary so that it links once. `testkit` is the harness.

mod fixtures;
mod harness;
