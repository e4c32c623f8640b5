//! Jobs: long operations with a record, an ID and, if they change data, a stored form.

mod copy;
#[cfg(test)]
pub mod fake;
mod job;
mod record;
mod registry;
mod room;
mod stored_form;
mod task;
#[cfg(test)]
mod tests;
mod waiting;

pub use copy::{copy_key, discard_copy};
pub use job::NativeDeletion;
pub use record::{Counts, Method, Record, SkipCause, State};
pub use registry::{Control, Jobs, Purpose};
pub use stored_form::{JobKind, StoredJob, bare_request_key, load_task, state_key};
pub use task::{EntryLock, Flow, NativePart, Origin, Rebuilding, Task, Turn};
pub use waiting::{Report, WaitingClient};
