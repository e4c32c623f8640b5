//! The one command filter. It sees every command before the server does, so its first steps are cheap.
//!
//! It parses a watched command once. `observing.rs` tells every part that learns from commands. The
//! guard and `rules.rs` each choose a route from the words as they came, and `route.rs` then rewrites
//! them. `jobs.rs` and `sender_db.rs` work round two habits of the servers.
//!
//! The filter has no database, user or slot, and never looks at a key.

mod answered_readers;
mod command;
mod inspecting;
mod jobs;
mod observing;
mod producers;
mod route;
mod rules;
mod sender_db;
mod state;

pub use command::Command;
pub use sender_db::SenderDb;
pub use state::Filter;
