//! `safestream dlq`.

mod browse;
mod changes;
mod letter;
mod period;

pub use letter::Letter;

use anyhow::Result;

use crate::Outcome;
use crate::bytes::Bytes;
use crate::connect::{Dialer, Request, Site};
use crate::output::{Output, note};
use browse::Filter;
use changes::{Discard, Redrive};

#[derive(clap::Subcommand)]
pub enum Command {
    /// A line for each dead letter, the newest first
    List {
        queue: Bytes,
        #[command(flatten)]
        filter: Filter,
        /// At most this many
        #[arg(long, default_value = "20", value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
        count: u64,
        /// The oldest first
        #[arg(long)]
        oldest: bool,
    },
    /// One dead letter in full
    Show {
        queue: Bytes,
        #[arg(value_parser = period::id)]
        id: String,
    },
    /// Counts by category, reason, stream and group
    #[command(visible_alias = "summary", aliases = ["summarise", "summarize"])]
    Stats { queue: Bytes },
    /// Print dead letters as JSON Lines, byte for byte, the oldest first
    Export {
        queue: Bytes,
        #[command(flatten)]
        filter: Filter,
    },
    /// Send dead letters back to their stream
    Redrive(Redrive),
    /// Remove dead letters for good
    Discard(Discard),
}

impl Command {
    pub fn run(self, dialer: &Dialer, output: Output) -> Result<Outcome> {
        let (Self::List { queue, .. }
        | Self::Show { queue, .. }
        | Self::Stats { queue }
        | Self::Export { queue, .. }
        | Self::Redrive(Redrive { queue, .. })
        | Self::Discard(Discard { queue, .. })) = &self;
        match &self {
            Self::List { filter, .. } | Self::Export { filter, .. } => filter.period.check()?,
            Self::Redrive(Redrive { records, .. }) | Self::Discard(Discard { records, .. }) => {
                records.period.check()?
            }
            Self::Show { .. } | Self::Stats { .. } => {}
        }
        let mut node = Site::discover(dialer)?.node_for(queue)?;
        if !node.has_module() {
            return Err(node.lacks_module().into());
        }
        // The module takes a missing queue for an empty one, so a mistyped name would export as nothing and succeed.
        if node
            .ask(&Request::new("EXISTS").word(queue))
            .is_ok_and(|found| found.number() == Some(0))
        {
            note(format!(
                "There is no queue {queue} in db {} of {}. A queue is made by its first dead letter.",
                node.db, node.address
            ));
            return Ok(Outcome::Trouble);
        }
        match self {
            Self::List {
                queue,
                filter,
                count,
                oldest,
            } => browse::list(&mut node, &queue, &filter, count, oldest, output),
            Self::Show { queue, id } => browse::show(&mut node, &queue, &id, output),
            Self::Stats { queue } => browse::stats(&mut node, &queue, output),
            Self::Export { queue, filter } => browse::export(&mut node, &queue, &filter, output),
            Self::Redrive(mut redrive) => {
                if redrive.manner.will_ask() {
                    redrive.records.stop_at_newest(&mut node, &redrive.queue)?;
                }
                redrive.manner.carry_out(&redrive, dialer, node, output)
            }
            Self::Discard(mut discard) => {
                if discard.manner.will_ask() {
                    discard.records.stop_at_newest(&mut node, &discard.queue)?;
                }
                discard.manner.carry_out(&discard, dialer, node, output)
            }
        }
    }
}
