//! `safestream purge`.

use super::preview::{groups_in_scope, pending};
use crate::bytes::Bytes;
use crate::connect::{Node, Problem, Record, Request};
use crate::jobs::{Change, Manner};
use crate::native::teardown::{LocalJob, purge};
use crate::output::NAME_BYTES;
use crate::selection::Selection;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true).multiple(true).arg("all").args(Selection::OPTIONS))]
pub struct Purge {
    /// The stream
    pub key: Bytes,
    group: Bytes,
    /// Every pending entry
    #[arg(long, conflicts_with_all = Selection::OPTIONS)]
    all: bool,
    /// With --all: rebuild the stream without them, which is far quicker
    #[arg(long, requires = "all")]
    lazyfree: bool,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    pub manner: Manner,
}

impl Change for Purge {
    fn request(&self) -> Request {
        let request = Request::new("STREAM.PURGE").words([&self.key, &self.group]);
        self.selection.append_to(
            request
                .flag("ALL", self.all)
                .flag("LAZYFREE", self.lazyfree),
        )
    }

    fn without_module(&self, node: &mut Node) -> Result<LocalJob, Problem> {
        let filter = self
            .selection
            .filter()
            .map_err(|cause| Problem::new(&node.address, cause))?;
        let mut job = purge(node, &self.key, &self.group, filter)?;
        job.counts.lacks_rebuild = self.lazyfree;
        Ok(job)
    }

    fn takes_all(&self) -> bool {
        self.all
    }

    fn target(&self) -> String {
        format!(
            "group {} of stream {}",
            self.group.cut(NAME_BYTES),
            self.key.cut(NAME_BYTES)
        )
    }

    fn describe(&self, node: &mut Node, _: Record, entries: Option<u64>) -> String {
        format!(
            "drop {} of {}. They will not be delivered again.{}",
            pending(entries),
            self.target(),
            groups_in_scope(node, &self.key, Some(&self.group))
        )
    }
}
