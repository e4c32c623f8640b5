//! Jobs: long operations with a record, an ID and, if they change data, a stored form.

mod job;
mod record;
mod registry;
mod stored_form;
mod task;
mod waiting;

pub use record::{Counts, Record, State};
pub use registry::{Control, Jobs, Purpose};
pub use stored_form::{Restore, StoredJob, bare_request_key, state_key};
pub use task::{Claim, Flow, Origin, Task, Turn};
pub use waiting::{Report, WaitingClient};
