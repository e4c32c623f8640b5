//! The native commands that the module watches, each parsed once into a [`Request`].
//!
//! The filter parses a client's command, and the module's own writes take the same way. The sizes,
//! the statistics and the rules then all read that one request. What is not understood here is left
//! to the server, which may have an error for it.

mod changes;
mod claim;
mod read;
mod request;
mod trim;
mod words;

pub use changes::Change;
pub use claim::ClaimSyntax;
pub use read::{ReadOptions, ReadSyntax, ReadTarget, asks_for_new};
pub use request::{GroupVerb, Request, acknowledged_ids};
pub use trim::{Bound, TrimSyntax};
pub use words::Words;
