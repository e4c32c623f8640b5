//! Streams as the logic sees them: typed calls to the native commands, and the one paged walk.
//!
//! [`Stream`] and [`Group`] are names with a host, and hold nothing of the server's. So they are cheap to
//! make, and each call finds out afresh whether the key is still there.

pub mod cost;
mod entries;
mod filter;
mod group;
mod group_info;
mod key;
mod read_reply;
mod row;
pub mod slot;
mod walk;

pub use crate::base::id::{Id, IdText};
pub use entries::{Span, USUAL_FIELDS};
pub use filter::Filter;
pub use group::{Group, GroupName};
pub use key::{Groups, QUICKLY_LISTED_CONSUMERS, Sample, Stream, StreamInfo};
pub use read_reply::{Handed, ReadEntry, read_entries, read_values, summarize_read, value_of};
pub use row::{read_rows, rows_before, rows_within};
pub use safestream_common::records::{ConsumerInfo, GroupInfo, GroupSize, Row};
pub use walk::{Walk, examined_per_call};
