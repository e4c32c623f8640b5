//! `safestream delete`.

use super::preview::{groups_in_scope, pending};
use crate::bytes::Bytes;
use crate::connect::{Node, Problem, Record, Request};
use crate::jobs::{Change, Manner};
use crate::native::teardown::{LocalJob, Safeguards, delete_consumer, delete_group, delete_key};
use crate::output::NAME_BYTES;
use crate::units::{counted, parse_duration};

#[derive(clap::Args)]
pub struct Delete {
    /// The stream
    pub key: Bytes,
    /// Delete only this group
    #[arg(long)]
    group: Option<Bytes>,
    /// Delete only this consumer of the group
    #[arg(long, requires = "group")]
    consumer: Option<Bytes>,
    /// Give the consumer's pending entries to this one
    #[arg(long, requires = "consumer", value_name = "CONSUMER")]
    handover: Option<Bytes>,
    /// Free on the server's background thread: far quicker, but it cannot be paused
    #[arg(long, conflicts_with = "consumer")]
    lazyfree: bool,
    /// Refuse if a consumer was seen within this time
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    if_idle: Option<u64>,
    /// Accept the stall that very many consumers or groups cause
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    pub manner: Manner,
}

impl Change for Delete {
    fn request(&self) -> Request {
        Request::new("STREAM.SAFEDEL")
            .word(&self.key)
            .option("GROUP", self.group.as_ref())
            .option("CONSUMER", self.consumer.as_ref())
            .option("HANDOVER", self.handover.as_ref())
            .flag("LAZYFREE", self.lazyfree)
            .option("IFIDLE", self.if_idle)
            .flag("FORCE", self.force)
    }

    fn without_module(&self, node: &mut Node) -> Result<LocalJob, Problem> {
        let safeguards = Safeguards {
            if_idle_ms: self.if_idle,
            is_forced: self.force,
            hands_over: self.handover.is_some(),
        };
        match (&self.group, &self.consumer) {
            (Some(group), Some(consumer)) => delete_consumer(
                node,
                [&self.key, group, consumer],
                self.handover.as_ref(),
                safeguards,
            ),
            (Some(group), None) => {
                let mut job = delete_group(node, &self.key, group, safeguards)?;
                job.counts.lacks_rebuild = self.lazyfree;
                Ok(job)
            }
            (None, _) => delete_key(node, &self.key, safeguards),
        }
    }

    fn takes_all(&self) -> bool {
        // A handover drops orphans, which only a count finds.
        self.handover.is_none()
    }

    fn target(&self) -> String {
        let parts = [
            ("consumer", self.consumer.as_ref()),
            ("group", self.group.as_ref()),
            ("stream", Some(&self.key)),
        ];
        let named = parts
            .into_iter()
            .filter_map(|(kind, name)| Some(format!("{kind} {}", name?.cut(NAME_BYTES))));
        named.collect::<Vec<_>>().join(" of ")
    }

    fn describe(&self, node: &mut Node, rehearsal: Record, entries: Option<u64>) -> String {
        let loss = match (&self.group, &self.handover) {
            (_, Some(heir)) => {
                let orphans = rehearsal.number("orphans-dropped").unwrap_or(0);
                format!(
                    "and hand {} to {heir}",
                    pending(entries.map(|entries| entries.saturating_sub(orphans)))
                )
            }
            (Some(_), None) => format!("and drop {}", pending(entries)),
            (None, None) => {
                let length = node
                    .ask(&Request::new("XLEN").word(&self.key))
                    .ok()
                    .and_then(|length| length.number());
                let length = length.map_or("its entries".into(), |length| {
                    counted(length, "entry", "entries")
                });
                format!("with {length}, every group and {}", pending(entries))
            }
        };
        format!(
            "delete {}, {loss}.{}",
            self.target(),
            groups_in_scope(node, &self.key, self.group.as_ref())
        )
    }
}
