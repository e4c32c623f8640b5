//! `safestream delete` and `safestream purge`.

use anyhow::Result;

use crate::Outcome;
use crate::bytes::Bytes;
use crate::connect::{Dialer, Node, Record, Request, Site};
use crate::jobs::{Change, Manner};
use crate::output::{NAME_BYTES, Output};
use crate::units::{age, count, counted, parse_duration};

const GROUPS_SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct Delete {
    /// The stream
    key: Bytes,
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
    manner: Manner,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true).multiple(true))]
pub struct Purge {
    /// The stream
    key: Bytes,
    group: Bytes,
    /// Every pending entry
    #[arg(long, group = "which", conflicts_with_all = ["consumer", "idle", "min_deliveries", "range", "orphans"])]
    all: bool,
    /// With --all: rebuild the stream without them, which is far quicker
    #[arg(long, requires = "all")]
    lazyfree: bool,
    /// Those of this consumer
    #[arg(long, group = "which")]
    consumer: Option<Bytes>,
    /// Those idle for this long
    #[arg(long, group = "which", value_name = "DURATION", value_parser = parse_duration)]
    idle: Option<u64>,
    /// Those delivered this often
    #[arg(long, group = "which", value_name = "N")]
    min_deliveries: Option<u64>,
    /// Those with IDs in this range
    #[arg(long, group = "which", num_args = 2, value_names = ["START", "END"], action = clap::ArgAction::Set)]
    range: Vec<String>,
    /// Those whose payload is gone
    #[arg(long, group = "which")]
    orphans: bool,
    #[command(flatten)]
    manner: Manner,
}

fn pending(entries: Option<u64>) -> String {
    entries.map_or("all pending entries".into(), |entries| {
        counted(entries, "pending entry", "pending entries")
    })
}

/// The record has only the consumers that hold most, and a healthy one holds little. Where it has none, there are too many to list.
fn last_seen_ms(node: &mut Node, key: &Bytes, group: Record) -> Option<u64> {
    group.get("consumers").items().first()?;
    let consumers = node
        .ask(&Request::new("XINFO CONSUMERS").words([key, &group.name("group")]))
        .ok()?;
    consumers
        .records()
        .filter_map(|consumer| consumer.number("idle"))
        .min()
}

/// A line for each group in scope, since a live consumer is the best reason to answer no.
/// A stream that is too wide to survey, or that the user may not read, is described without them.
fn groups_in_scope(node: &mut Node, key: &Bytes, group: Option<&Bytes>) -> String {
    let Ok(reply) = node.ask_patiently(&Request::new("STREAM.PENDINGSTATS").word(key).words(group))
    else {
        return String::new();
    };
    let groups: Vec<Record> = match group {
        Some(_) => vec![reply.record()],
        None => reply.records().collect(),
    };
    let line = |group: &Record| {
        let last_seen = last_seen_ms(node, key, *group);
        format!(
            "\n  group {}: {} pending, {} undelivered, {}{}",
            group.name("group").cut(NAME_BYTES),
            count(group.number("pending")),
            count(group.number("undelivered-estimate")),
            counted(
                group.number("consumer-count").unwrap_or(0),
                "consumer",
                "consumers"
            ),
            last_seen.map_or(String::new(), |ms| format!(", last seen {} ago", age(ms)))
        )
    };
    let more = groups
        .len()
        .checked_sub(GROUPS_SHOWN)
        .filter(|&more| more > 0);
    let more = more.map(|more| format!("\n  and {more} more"));
    groups
        .iter()
        .take(GROUPS_SHOWN)
        .map(line)
        .chain(more)
        .collect()
}

impl Delete {
    pub fn run(self, dialer: &Dialer, output: Output) -> Result<Outcome> {
        let node = Site::discover(dialer)?.node_for(&self.key)?;
        self.manner.carry_out(&self, dialer, node, output)
    }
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

impl Purge {
    pub fn run(self, dialer: &Dialer, output: Output) -> Result<Outcome> {
        let node = Site::discover(dialer)?.node_for(&self.key)?;
        self.manner.carry_out(&self, dialer, node, output)
    }
}

impl Change for Purge {
    fn request(&self) -> Request {
        Request::new("STREAM.PURGE")
            .words([&self.key, &self.group])
            .flag("ALL", self.all)
            .flag("LAZYFREE", self.lazyfree)
            .option("CONSUMER", self.consumer.as_ref())
            .option("IDLE", self.idle)
            .option("MINDELIVERIES", self.min_deliveries)
            .flag("RANGE", !self.range.is_empty())
            .words(&self.range)
            .flag("ORPHANS", self.orphans)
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
