//! A Redis module that makes Redis Streams safe to run as a queue.
//!
//! The folders are listed from the top layer down, and each imports only from the layers below it.
//! docs/architecture.md has the whole picture.
//!
//! The public modules are public for the tests, benchmarks and fuzz targets only. The interface
//! that stays compatible is the set of commands.

// The server's entry points, and the only unsafe code.
mod server;

// What happens to each command before the server runs it.
mod filter;

// Parsing a command and replying to it.
pub mod commands;

// The module's state, and the tick.
pub mod runtime;

// The capabilities that build on others.
pub mod delivery;
pub mod guard;
mod monitor;
pub mod policy;

// The other capabilities.
mod inspect;
mod recovery;
mod teardown;

// Messages for later.
mod schedule;

// Long work with a record.
pub mod jobs;

// Where each pending entry stands in its schedule.
pub mod lease;
// The rules that a group can have, and which apply to it.
pub mod rules;
// Which streams and stored keys exist, and how large the streams are.
pub mod catalog;

// What all background work shares.
pub mod work;

// Versioned state in ordinary keys.
pub mod stored;

// Typed native commands.
pub mod stream;

// The native commands that are watched, as typed requests.
pub mod native;

// The server as a trait.
pub mod host;

// What needs no server.
pub mod base;
