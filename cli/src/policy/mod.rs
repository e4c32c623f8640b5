//! `safestream policy`, `pause` and `resume`.

mod export;
mod list;
pub mod pause;

use anyhow::Result;

use crate::Outcome;
use crate::bytes::Bytes;
use crate::connect::{Dialer, Site};
use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// The templates, the pauses, and the rules of each group, on every primary
    List {
        /// Only the groups of streams whose names match this glob
        #[arg(long = "match", value_name = "PATTERN")]
        pattern: Option<Bytes>,
    },
    /// One group's rules, and what they have done; exit 1 if it has none
    Show {
        /// The stream
        key: Bytes,
        group: Bytes,
    },
    /// Print the policies and templates as a file for `apply`
    Export,
}

impl Command {
    pub fn run(self, dialer: &Dialer, output: Output) -> Result<Outcome> {
        let site = Site::discover(dialer)?;
        match self {
            Self::List { pattern } => list::list(&site, pattern.as_ref(), output),
            Self::Show { key, group } => {
                list::show(&mut site.node_for(&key)?, &key, &group, output)
            }
            Self::Export => export::export(&site, output),
        }
    }
}
