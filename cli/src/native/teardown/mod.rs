//! The jobs that remove things, run by this program.
//!
//! Making a [`LocalJob`] checks everything and writes nothing. It keeps no state but what is in the stream,
//! so it can stop after any step, and the same command goes on from there.

mod consumers;
mod group;
mod key;
mod purge;
mod safeguards;
mod taking;
mod trim;

pub use consumers::{delete_consumer, reap};
pub use group::{delete_group, how_to_unfence};
pub use key::delete_key;
pub use purge::purge;
pub use safeguards::Safeguards;
pub use trim::trim;

use std::time::Instant;

use crate::bytes::Bytes;
use crate::connect::{Node, Problem, Reply};

pub enum Flow {
    More,
    Done,
    /// The data has changed so that it must not go on.
    Failed(String),
}

#[derive(Default)]
pub struct Counts {
    pub is_dry_run: bool,
    pub total: Option<u64>,
    pub examined: u64,
    pub affected: u64,
    orphans_dropped: Option<u64>,
    blocked_by: Option<Bytes>,
    warning: Option<String>,
    is_lazyfree: bool,
    /// `--lazyfree` has asked for one.
    pub lacks_rebuild: bool,
}

pub trait Work {
    /// One page. It writes nothing in a dry run.
    fn step(&mut self, node: &mut Node, counts: &mut Counts) -> Result<Flow, Problem>;

    /// What to say before the first write, and again if it stops half way.
    fn way_back(&self, _db: u64) -> Option<String> {
        None
    }
}

pub struct LocalJob {
    kind: &'static str,
    key: Bytes,
    group: Option<Bytes>,
    started: Instant,
    /// Whether a step has ended.
    pub has_begun: bool,
    pub counts: Counts,
    pub work: Box<dyn Work>,
}

impl LocalJob {
    fn new(
        kind: &'static str,
        key: &Bytes,
        group: Option<&Bytes>,
        total: Option<u64>,
        work: impl Work + 'static,
    ) -> Self {
        Self {
            kind,
            key: key.clone(),
            group: group.cloned(),
            started: Instant::now(),
            has_begun: false,
            counts: Counts {
                total,
                ..Counts::default()
            },
            work: Box::new(work),
        }
    }

    /// With the fields of the module's job record. It has no `id`, since no other client can see it.
    pub fn record(&self, db: u64, state: &str, error: Option<&str>) -> Reply {
        let (counts, elapsed_ms) = (&self.counts, self.started.elapsed().as_millis() as u64);
        let left = counts
            .total
            .map(|total| total.saturating_sub(counts.examined));
        let eta_ms = match state {
            "done" => Some(0),
            "running" => left.and_then(|left| (left * elapsed_ms).checked_div(counts.examined)),
            _ => None,
        };
        let name = |name: &Option<Bytes>| name.as_ref().map(|name| &name.0[..]).into();
        Reply::of_fields([
            ("id", Reply::Nil),
            ("kind", self.kind.into()),
            ("state", state.into()),
            ("db", db.into()),
            ("key", self.key.0[..].into()),
            ("group", name(&self.group)),
            ("total", counts.total.into()),
            ("examined", counts.examined.into()),
            ("affected", counts.affected.into()),
            ("elapsed-ms", elapsed_ms.into()),
            ("eta-ms", eta_ms.into()),
            ("started-by", Reply::Nil),
            ("error", error.into()),
            ("dry-run", u64::from(counts.is_dry_run).into()),
            ("waiting-for", Reply::Nil),
            ("skipped", Reply::Nil),
            ("orphans-dropped", counts.orphans_dropped.into()),
            ("blocked-by", name(&counts.blocked_by)),
            ("skipped-because", Reply::List(Vec::new())),
            (
                "method",
                if counts.is_lazyfree {
                    "lazyfree"
                } else {
                    "paced"
                }
                .into(),
            ),
            (
                "paced-because",
                counts
                    .lacks_rebuild
                    .then_some("a rebuild needs the module")
                    .into(),
            ),
            ("warning", counts.warning.as_deref().into()),
            ("scheduled", Reply::Nil),
        ])
    }
}
