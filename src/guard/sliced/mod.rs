//! Long native commands as queries, with the native reply.

mod claiming;
mod entries;
mod pending;
mod trimming;

pub use claiming::Claiming;
pub use entries::EntryRead;
pub use pending::PendingRead;
pub use trimming::Trimming;

use super::request::{Request, Target};
use crate::base::error::{Error, Result};

pub fn cannot_wait() -> Error {
    Error::new(
        "it would have to wait, which it cannot in MULTI or a script, on a cluster replica, with CLIENT TRACKING or past max-waiters",
    )
}

fn misparsed() -> Error {
    Error::new("safestream has misread this command")
}

fn only_target<'a>(request: &Request<'a>) -> Result<Target<'a>> {
    request.targets.first().copied().ok_or_else(misparsed)
}
