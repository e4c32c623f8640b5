//! The tests against real servers, in one binary so that it links once. `testkit` is the harness.

// One for each folder of `src/` that a client can observe.
mod commands;
mod delivery;
mod guard;
mod host;
mod inspect;
mod monitor;
mod policy;
mod recovery;
mod schedule;
mod server;
mod stored;
mod stream;
mod teardown;
mod work;

// Generated traffic and faults, across all of them.
mod barrage;
mod chaos;

mod harness;
mod support;
