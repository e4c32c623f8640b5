//! `safestream schedule`.

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use crate::Outcome;
use crate::bytes::{Bytes, glimpse};
use crate::connect::{Dialer, Node, Reply, Request, Site};
use crate::output::Column::Text;
use crate::output::{NAME_BYTES, Output, note};
use crate::units::{counted, date};

const ROWS_PER_PAGE: u64 = 200;
/// The module's limit for one call.
const NAMES_PER_CALL: usize = 1000;

#[derive(clap::Subcommand)]
pub enum Command {
    /// A line for each message that is waiting, the soonest first
    List {
        /// The stream
        key: Bytes,
        /// At most this many
        #[arg(long, default_value = "20", value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
        count: u64,
    },
    /// Remove messages by their names; exit 1 if any was not waiting
    Cancel {
        /// The stream
        key: Bytes,
        #[arg(required = true, value_name = "NAME")]
        names: Vec<Bytes>,
    },
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct Message {
    name: Bytes,
    due_ms: Option<u64>,
    /// Pairs, because their order counts and a name may repeat.
    fields: Vec<(Bytes, Bytes)>,
}

impl Message {
    fn of(row: &Reply) -> Self {
        let bytes = |value: &Reply| value.bytes().cloned().unwrap_or_default();
        Self {
            name: bytes(row.item(0)),
            due_ms: row.item(1).number(),
            fields: Vec::from_iter(
                (row.item(2).pairs()).map(|(name, value)| (name.clone(), bytes(value))),
            ),
        }
    }
}

impl Command {
    pub fn run(self, dialer: &Dialer, output: Output) -> Result<Outcome> {
        let (Self::List { key, .. } | Self::Cancel { key, .. }) = &self;
        let mut node = Site::discover(dialer)?.node_for(key)?;
        match self {
            Self::List { key, count } => list(&mut node, &key, count, output),
            Self::Cancel { key, names } => cancel(&mut node, &key, names, output),
        }
    }
}

fn list(node: &mut Node, key: &Bytes, most: u64, output: Output) -> Result<Outcome> {
    let per_page = most.saturating_add(1).min(ROWS_PER_PAGE);
    let request = Request::new("STREAM.SCHEDULED")
        .word(key)
        .option("COUNT", Some(per_page));
    let (mut messages, mut has_more) = (Vec::new(), false);
    node.page_through(&request, "0", |row| {
        has_more = messages.len() as u64 == most;
        messages.extend((!has_more).then(|| Message::of(row)));
        anyhow::Ok(!has_more)
    })?;
    if output.is_json {
        output.json(&messages)?;
    } else if messages.is_empty() {
        output.text(format!(
            "Nothing is scheduled for {key} (db {} of {}).",
            node.db, node.address
        ))?;
    } else {
        let cells = |message: &Message| {
            let texts = [
                message.name.cut(NAME_BYTES),
                date(message.due_ms),
                glimpse(&message.fields),
            ];
            texts.map(|text| output.cell(text)).into()
        };
        output.table(
            &[Text("NAME"), Text("DUE"), Text("FIELDS")],
            messages.iter().map(cells),
        )?;
    }
    if has_more {
        note("There are more: raise --count.");
    }
    Ok(Outcome::Fine)
}

fn cancel(node: &mut Node, key: &Bytes, mut names: Vec<Bytes>, output: Output) -> Result<Outcome> {
    names.sort();
    names.dedup();
    let mut cancelled = 0;
    for names in names.chunks(NAMES_PER_CALL) {
        let request = Request::new("STREAM.UNSCHEDULE").word(key).words(names);
        cancelled += node.ask(&request)?.number().unwrap_or(0);
    }
    let missing = (names.len() as u64).saturating_sub(cancelled);
    match output.is_json {
        true => output.json(&json!({ "cancelled": cancelled, "not-waiting": missing }))?,
        false => output.text(format!(
            "Cancelled {}.",
            counted(cancelled, "message", "messages")
        ))?,
    }
    if missing == 0 {
        return Ok(Outcome::Fine);
    }
    note(format!(
        "{} not waiting for {key} in db {} of {}, and may have been added already.",
        counted(missing, "name was", "names were"),
        node.db,
        node.address
    ));
    Ok(Outcome::Trouble)
}
