//! Jobs: long operations with a record, an ID and, if they change data, a stored form.
//!
//! A command comes in through the [`Starter`], which runs the first slice at once. `registry.rs` gives each
//! job its later turns, in which its [`Task`] does a page and `job/` saves the progress.

mod copy;
mod dropped;
#[cfg(test)]
pub mod fake;
pub mod fence;
mod job;
mod progress;
mod record;
mod registry;
mod room;
mod starter;
mod stored_form;
mod task;
#[cfg(test)]
mod tests;
mod waiting;

pub use copy::{copy_key, discard_copy};
pub use dropped::Dropped;
pub use job::NativeDeletion;
pub use progress::{Counts, Method, SkipCause};
pub use record::{Record, State};
pub use registry::{Control, Jobs, Purpose};
pub use starter::{JobOrder, Starter};
pub use stored_form::{JobKind, StoredJob, bare_request_key, load_task, state_key};
pub use task::{EntryLock, Flow, NativePart, Origin, Rebuilding, Surroundings, Task, Turn};
pub use waiting::{Report, WaitingClient};
