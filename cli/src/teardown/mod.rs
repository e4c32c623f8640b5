//! The commands that remove a stream, a group, consumers, or entries.

mod delete;
mod preview;
mod purge;
mod reap;
mod trim;

use anyhow::Result;

use crate::Outcome;
use crate::bytes::Bytes;
use crate::connect::{Dialer, Site};
use crate::jobs::{Change, Manner};
use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Delete a stream, a group or a consumer without stalling the server
    Delete(delete::Delete),
    /// Drop pending entries of a group
    Purge(purge::Purge),
    /// Remove the oldest entries that every group has read and acknowledged
    Trim(trim::Trim),
    /// Remove a group's consumers that hold nothing
    Reap(reap::Reap),
}

impl Command {
    pub fn run(self, dialer: &Dialer, output: Output) -> Result<Outcome> {
        let (change, key, manner): (&dyn Change, &Bytes, &Manner) = match &self {
            Self::Delete(it) => (it, &it.key, &it.manner),
            Self::Purge(it) => (it, &it.key, &it.manner),
            Self::Trim(it) => (it, &it.key, &it.manner),
            Self::Reap(it) => (it, &it.key, &it.manner),
        };
        manner.carry_out(
            change,
            dialer,
            Site::discover(dialer)?.node_for(key)?,
            output,
        )
    }
}
