//! `safestream reap`.

use super::preview::groups_in_scope;
use crate::bytes::Bytes;
use crate::connect::{Node, Problem, Record, Request};
use crate::jobs::{Change, Manner};
use crate::native::teardown::{LocalJob, reap};
use crate::output::NAME_BYTES;
use crate::units::{counted, parse_duration};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true))]
pub struct Reap {
    /// The stream
    pub key: Bytes,
    group: Bytes,
    /// Those not seen for this long
    #[arg(long, group = "which", value_name = "DURATION", value_parser = parse_duration)]
    idle: Option<u64>,
    /// All of them, however many, by a rebuild. It needs the module
    #[arg(long, group = "which")]
    lazyfree: bool,
    /// Without the module: accept the stall of listing very many consumers
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    pub manner: Manner,
}

impl Change for Reap {
    fn request(&self) -> Request {
        Request::new("STREAM.REAP")
            .words([&self.key, &self.group])
            .option("IDLE", self.idle)
            .flag("LAZYFREE", self.lazyfree)
    }

    fn without_module(&self, node: &mut Node) -> Result<LocalJob, Problem> {
        let idle_ms = self.idle.ok_or_else(|| {
            node.lacks_module()
                .adding("--lazyfree needs it; use --idle.")
        })?;
        reap(node, &self.key, &self.group, idle_ms, self.force)
    }

    fn target(&self) -> String {
        format!(
            "group {} of stream {}",
            self.group.cut(NAME_BYTES),
            self.key.cut(NAME_BYTES)
        )
    }

    fn describe(&self, node: &mut Node, _: Record, consumers: Option<u64>) -> String {
        format!(
            "remove {} from {}. One that is still running comes back with its next read.{}",
            counted(
                consumers.unwrap_or(0),
                "consumer that holds nothing",
                "consumers that hold nothing"
            ),
            self.target(),
            groups_in_scope(node, &self.key, Some(&self.group))
        )
    }
}
