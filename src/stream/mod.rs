//! Streams as the logic sees them: typed calls to the native commands, and the one paged walk.

pub mod cost;
mod entries;
mod filter;
mod group;
mod id;
mod key;
pub mod resp;
pub mod slot;
mod walk;

pub use entries::Counted;
pub use filter::Filter;
pub use group::{ConsumerInfo, Group, GroupInfo, GroupName};
pub use id::{Id, IdText};
pub use key::{Stream, StreamInfo};
pub use walk::{Row, Walk, examined_per_call, read_rows};
