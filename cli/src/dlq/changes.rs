//! Redriving and discarding dead letters.

use anyhow::Result;

use super::period::{self, Period};
use crate::bytes::Bytes;
use crate::connect::{Node, Problem, Record, Request};
use crate::jobs::{Change, Manner};
use crate::units::counted;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true))]
pub struct Records {
    /// All of them, within --since and --until
    #[arg(long, group = "which")]
    all: bool,
    /// Those with exactly this reason
    #[arg(long, group = "which")]
    reason: Option<Bytes>,
    /// Those whose reason matches this glob
    #[arg(long, group = "which", value_name = "PATTERN")]
    like: Option<Bytes>,
    /// These records
    #[arg(long = "id", group = "which", value_name = "ID", value_delimiter = ',', value_parser = period::id)]
    ids: Vec<String>,
    #[command(flatten)]
    pub period: Period,
}

impl Records {
    fn add_to(&self, request: Request) -> Request {
        let request = request
            .flag("ALL", self.all)
            .option("REASON", self.reason.as_ref())
            .option("LIKE", self.like.as_ref())
            .option("IDS", Some(self.ids.len() as u64).filter(|&ids| ids > 0))
            .words(&self.ids);
        self.period.limit(request)
    }

    /// Leaves out what arrives from now on, so that a "yes" covers only what was shown.
    pub fn stop_at_newest(&mut self, node: &mut Node, queue: &Bytes) -> Result<(), Problem> {
        let request = self
            .period
            .limit(Request::new("STREAM.DLQ LIST").word(queue))
            .words(["REV", "COUNT", "1"]);
        let mut newest = None;
        node.page_through(&request, "0-0", |item| {
            newest = item.item(0).text();
            Ok::<_, Problem>(false)
        })?;
        self.period.end_at(newest);
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Redrive {
    pub queue: Bytes,
    /// The stream that they came from
    key: Bytes,
    /// The group that they failed in
    group: Bytes,
    #[command(flatten)]
    pub records: Records,
    /// Reach this group and no other
    #[arg(long, conflicts_with_all = ["to", "fanout"])]
    only: bool,
    /// Make the original entries pending for this consumer
    #[arg(long, value_name = "CONSUMER", conflicts_with = "fanout")]
    to: Option<Bytes>,
    /// Append although the stream's other groups get them too
    #[arg(long)]
    fanout: bool,
    /// Leave the records in the queue
    #[arg(long)]
    keep: bool,
    /// Append although the stream's IDs are not times
    #[arg(long)]
    force: bool,
    /// At most this many
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// At most this many a second
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    rate: Option<u64>,
    #[command(flatten)]
    pub manner: Manner,
}

#[derive(clap::Args)]
pub struct Discard {
    pub queue: Bytes,
    #[command(flatten)]
    pub records: Records,
    #[command(flatten)]
    pub manner: Manner,
}

fn letters(number: Option<u64>) -> String {
    counted(number.unwrap_or(0), "dead letter", "dead letters")
}

impl Change for Redrive {
    fn request(&self) -> Request {
        self.records
            .add_to(Request::new("STREAM.DLQ REDRIVE").words([&self.queue, &self.key, &self.group]))
            .flag("ONLY", self.only)
            .option("TO", self.to.as_ref())
            .flag("FANOUT", self.fanout)
            .flag("KEEP", self.keep)
            .flag("FORCE", self.force)
            .option("COUNT", self.count)
    }

    fn paced(&self, request: Request) -> Request {
        request.option("RATE", self.rate)
    }

    fn target(&self) -> String {
        format!("group {} of stream {}", self.group, self.key)
    }

    fn describe(&self, _: &mut Node, rehearsal: Record, entries: Option<u64>) -> String {
        let receiver = match &self.to {
            Some(consumer) => format!("consumer {consumer} of {}", self.target()),
            None if self.fanout => format!("every group of stream {}", self.key),
            None => self.target(),
        };
        let fate = if self.keep {
            "keep them in"
        } else {
            "remove them from"
        };
        // A dry run skips at once where the job would wait.
        let waiting = rehearsal
            .get("skipped-because")
            .record()
            .number("other-groups");
        let most =
            (entries.unwrap_or(0) + waiting.unwrap_or(0)).min(self.count.unwrap_or(u64::MAX));
        let proviso = waiting.map_or("", |_| " It waits for the stream's other groups to catch up, and skips as below only if they do not.");
        format!(
            "send {} to {receiver}, and {fate} {}.{proviso}",
            letters(Some(most)),
            self.queue
        )
    }
}

impl Change for Discard {
    fn request(&self) -> Request {
        self.records
            .add_to(Request::new("STREAM.DLQ DISCARD").word(&self.queue))
    }

    fn target(&self) -> String {
        format!("queue {}", self.queue)
    }

    fn describe(&self, _: &mut Node, _: Record, entries: Option<u64>) -> String {
        format!("remove {} from {} for good.", letters(entries), self.queue)
    }
}
