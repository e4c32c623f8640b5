//! A Redis module that makes Redis Streams safe to run as a queue.
//!
//! A request flows one way: `server` → `commands` → a capability → `stream` → [`host::Host`], and
//! a [`value::Value`] comes back to the one reply writer. docs/architecture.md has the picture.
//!
//! The public modules are public for the benchmarks and fuzz targets only. The interface that
//! stays compatible is the set of commands.

// Talking to the server.
pub mod commands;
pub mod host;
mod server;

// What everything shares.
mod access;
pub mod catalog;
mod counters;
pub mod error;
mod pace;
mod settings;
mod shield;
pub mod stored;
pub mod stream;
pub mod text;
pub mod value;

// Running things in the background.
pub mod jobs;
pub mod runtime;
mod scheduler;

// The capabilities.
pub mod guard;
mod inspect;
mod monitor;
pub mod policy;
mod recovery;
mod teardown;
