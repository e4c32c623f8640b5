//! Building blocks that know nothing of the server.

pub mod args;
pub mod backoff;
pub mod clock;
pub mod counters;
pub mod due_queue;
pub mod error;
pub mod glob;
pub mod grammar;
pub mod pace;
pub mod panics;
pub mod resp;
pub mod settings;
pub mod value;

pub use safestream_common::{id, text};
