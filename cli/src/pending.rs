//! `safestream pending`. It uses native commands on every node, since they show all that there is.

use anyhow::{Result, anyhow};
use serde::Serialize;

use crate::Outcome;
use crate::bytes::Bytes;
use crate::connect::{Dialer, Site};
use crate::jobs::progress_bar;
use crate::native::Walk;
use crate::output::Column::{Number, Text};
use crate::output::{NAME_BYTES, Output, note};
use crate::selection::Selection;
use crate::units::{age, count};

#[derive(clap::Args)]
pub struct Arguments {
    /// The stream
    key: Bytes,
    group: Bytes,
    #[command(flatten)]
    selection: Selection,
    /// At most this many
    #[arg(long, default_value = "20", value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: u64,
}

/// An entry that `XNACK` has released has no consumer and no idle time.
#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct Entry {
    id: String,
    consumer: Option<Bytes>,
    idle_ms: Option<u64>,
    deliveries: u64,
}

impl Arguments {
    pub fn run(self, dialer: &Dialer, output: Output) -> Result<Outcome> {
        let filter = self.selection.filter().map_err(|cause| anyhow!(cause))?;
        let mut node = Site::discover(dialer)?.node_for(&self.key)?;
        let mut walk = Walk::begin(&mut node, &self.key, &self.group, filter, false)?;
        let (mut entries, bar) = (Vec::new(), progress_bar()?);
        bar.set_length(walk.group.pending);
        while !walk.is_over() && (entries.len() as u64) < self.count {
            bar.inc(walk.page(&mut node, |_, _, rows| {
                entries.extend(rows.iter().map(|row| Entry {
                    id: row.id.to_string(),
                    consumer: row.owner().map(|name| Bytes(name.into())),
                    idle_ms: row.idle_ms,
                    deliveries: row.deliveries,
                }));
                Ok(())
            })?);
        }
        bar.finish_and_clear();
        let may_have_more = !walk.is_over() || entries.len() as u64 > self.count;
        entries.truncate(self.count.try_into().unwrap_or(usize::MAX));
        if output.is_json {
            output.json(&entries)?;
        } else if entries.is_empty() {
            output.text(format!(
                "Nothing matches. The group has {} pending.",
                count(walk.group.pending)
            ))?;
        } else {
            let cells = |entry: &Entry| {
                let consumer = entry
                    .consumer
                    .as_ref()
                    .map_or("-".into(), |name| name.cut(NAME_BYTES));
                [
                    entry.id.clone(),
                    age(entry.idle_ms),
                    count(entry.deliveries),
                    consumer,
                ]
                .map(|text| output.cell(text))
                .into()
            };
            output.table(
                &[
                    Text("ID"),
                    Number("IDLE"),
                    Number("DELIVERIES"),
                    Text("CONSUMER"),
                ],
                entries.iter().map(cells),
            )?;
        }
        if let Some(last) = entries.last().filter(|_| may_have_more) {
            note(format!(
                "There may be more: raise --count, or go on with --range '({}' +",
                last.id
            ));
        }
        Ok(Outcome::Fine)
    }
}
