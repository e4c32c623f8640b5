//! Reading a dead-letter queue.

use anyhow::Result;
use serde_json::json;

use super::letter::Letter;
use super::period::Period;
use crate::Outcome;
use crate::bytes::Bytes;
use crate::connect::{Node, Request};
use crate::output::Column::{Number, Text};
use crate::output::{NAME_BYTES, Output, note};
use crate::units::{age, count, counted};

const RECORDS_PER_PAGE: u64 = 200;

#[derive(clap::Args)]
pub struct Filter {
    /// Only those with exactly this reason
    #[arg(long)]
    reason: Option<Bytes>,
    /// Only those whose reason matches this glob
    #[arg(long, value_name = "PATTERN", conflicts_with = "reason")]
    like: Option<Bytes>,
    /// Only those that failed in this group
    #[arg(long)]
    group: Option<Bytes>,
    #[command(flatten)]
    pub period: Period,
}

impl Filter {
    fn request(&self, queue: &Bytes, per_page: u64) -> Request {
        let request = Request::new("STREAM.DLQ LIST")
            .word(queue)
            .option("REASON", self.reason.as_ref())
            .option("LIKE", self.like.as_ref())
            .option("GROUP", self.group.as_ref());
        self.period
            .limit(request)
            .word("COUNT")
            .word(per_page.min(RECORDS_PER_PAGE))
    }
}

pub fn list(
    node: &mut Node,
    queue: &Bytes,
    filter: &Filter,
    most: u64,
    is_oldest_first: bool,
    output: Output,
) -> Result<Outcome> {
    let request = filter
        .request(queue, most.saturating_add(1))
        .flag("REV", !is_oldest_first);
    let (mut letters, mut has_more) = (Vec::new(), false);
    node.page_through(&request, "0-0", |item| {
        has_more = letters.len() as u64 == most;
        letters.extend((!has_more).then(|| Letter::of(item)));
        anyhow::Ok(!has_more)
    })?;
    if output.is_json {
        output.json(&letters)?;
    } else if letters.is_empty() {
        output.text(format!(
            "No such dead letters in {queue} (db {} of {}).",
            node.db, node.address
        ))?;
    } else {
        let columns = [
            Text("ID"),
            Text("TIME"),
            Text("STREAM"),
            Text("GROUP"),
            Number("DELIVERIES"),
            Text("REASON"),
            Text("FIELDS"),
        ];
        let cells = |letter: &Letter| {
            let texts = [
                letter.id.clone(),
                letter.date(),
                letter.source.cut(NAME_BYTES),
                letter.group.cut(NAME_BYTES),
                count(letter.deliveries),
                letter.short_reason(),
                letter.glimpse(),
            ];
            texts.map(|text| output.cell(text)).into()
        };
        output.table(&columns, letters.iter().map(cells))?;
    }
    if has_more {
        note("There are more: raise --count, or use `dlq export`.");
    }
    Ok(Outcome::Fine)
}

pub fn export(node: &mut Node, queue: &Bytes, filter: &Filter, output: Output) -> Result<Outcome> {
    let mut exported = 0;
    node.page_through(&filter.request(queue, RECORDS_PER_PAGE), "0-0", |item| {
        exported += 1;
        output.json(&Letter::of(item)).map(|()| true)
    })?;
    note(format!(
        "Exported {} from {queue}.",
        counted(exported, "dead letter", "dead letters")
    ));
    Ok(Outcome::Fine)
}

pub fn show(node: &mut Node, queue: &Bytes, id: &str, output: Output) -> Result<Outcome> {
    let page = node.ask(
        &Request::new("STREAM.DLQ LIST")
            .word(queue)
            .words(["RANGE", id, id]),
    )?;
    let letter = page.item(1).items().first().map(Letter::of);
    match &letter {
        _ if output.is_json => output.json(&letter)?,
        Some(letter) => output.text(letter.in_full())?,
        None => note(format!(
            "There is no dead letter {id} in {queue} (db {} of {}).",
            node.db, node.address
        )),
    }
    Ok(letter.map_or(Outcome::Trouble, |_| Outcome::Fine))
}

pub fn stats(node: &mut Node, queue: &Bytes, output: Output) -> Result<Outcome> {
    let reply = node.ask_patiently(&Request::new("STREAM.DLQ STATS").word(queue))?;
    let stats = reply.record();
    if output.is_json {
        let mut fields = stats.to_json();
        fields.insert("node".into(), json!(node.address));
        output.json(&fields)?;
        return Ok(Outcome::Fine);
    }
    let length = stats.number("length").unwrap_or(0);
    let oldest = stats.number("oldest-age-ms").map_or(String::new(), |ms| {
        format!(", the oldest from {} ago", age(ms))
    });
    output.text(format!(
        "{queue} (db {} of {}) has {}{oldest}.",
        node.db,
        node.address,
        counted(length, "entry", "entries")
    ))?;
    if let Some(foreign @ 1..) = stats.number("foreign") {
        output.text(format!("Not dead letters: {}.", count(foreign)))?;
    }
    if !stats.flag("exact") {
        output.text("The counts are incomplete: the queue has too many different names.")?;
    }
    for (field, title) in [
        ("by-category", "CATEGORY"),
        ("by-reason", "REASON"),
        ("by-source", "STREAM"),
        ("by-group", "GROUP"),
    ] {
        let rows: Vec<_> = (stats.get(field).pairs())
            .map(|(name, number)| {
                vec![
                    output.cell(count(number.number())),
                    output.cell(name.cut(NAME_BYTES)),
                ]
            })
            .collect();
        if !rows.is_empty() {
            output.text("")?;
            output.table(&[Number("COUNT"), Text(title)], rows)?;
        }
    }
    Ok(Outcome::Fine)
}
