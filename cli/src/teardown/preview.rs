//! What a person is shown of a stream before saying yes.

use crate::bytes::Bytes;
use crate::connect::{Node, Record, Request};
use crate::native::{self, GroupFigures};
use crate::output::NAME_BYTES;
use crate::units::{age, count, counted};

const GROUPS_SHOWN: usize = 10;

pub fn pending(entries: Option<u64>) -> String {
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

fn line(name: &Bytes, [pending, undelivered, consumers, last_seen_ms]: [Option<u64>; 4]) -> String {
    format!(
        "\n  group {}: {} pending, {} undelivered, {}{}",
        name.cut(NAME_BYTES),
        count(pending),
        count(undelivered),
        counted(consumers.unwrap_or(0), "consumer", "consumers"),
        last_seen_ms.map_or(String::new(), |ms| format!(", last seen {} ago", age(ms)))
    )
}

/// The first lines, and the number of groups.
fn from_module(node: &mut Node, key: &Bytes, group: Option<&Bytes>) -> Option<(String, u64)> {
    let reply = node
        .ask_patiently(&Request::new("STREAM.PENDINGSTATS").word(key).words(group))
        .ok()?;
    let groups: Vec<Record> = match group {
        Some(_) => vec![reply.record()],
        None => reply.records().collect(),
    };
    let lines = groups.iter().take(GROUPS_SHOWN).map(|group| {
        let [pending, undelivered, consumers] =
            ["pending", "undelivered-estimate", "consumer-count"].map(|field| group.number(field));
        line(
            &group.name("group"),
            [
                pending,
                undelivered,
                consumers,
                last_seen_ms(node, key, *group),
            ],
        )
    });
    Some((lines.collect(), groups.len() as u64))
}

fn without_module(node: &mut Node, key: &Bytes, group: Option<&Bytes>) -> Option<(String, u64)> {
    let (groups, number) = match group {
        Some(group) => (vec![native::survey_group(node, key, group).ok()?], 1),
        None => {
            let stream = native::survey_stream(node, key, GROUPS_SHOWN).ok()?;
            (stream.groups, stream.group_count)
        }
    };
    let lines = groups.into_iter().map(
        |GroupFigures {
             info,
             undelivered,
             summary,
             ..
         }| {
            let last_seen_ms = summary.and_then(|summary| summary.shortest_idle_ms);
            line(
                &Bytes(info.name),
                [
                    Some(info.pending),
                    undelivered,
                    Some(info.consumers),
                    last_seen_ms,
                ],
            )
        },
    );
    Some((lines.collect(), number))
}

/// A line for each group in scope, since a live consumer is the best reason to answer no.
/// A stream that is too wide to survey, or that the user may not read, is described without them.
pub fn groups_in_scope(node: &mut Node, key: &Bytes, group: Option<&Bytes>) -> String {
    let survey = if node.has_module() {
        from_module
    } else {
        without_module
    };
    let (lines, groups) = survey(node, key, group).unwrap_or_default();
    match groups.saturating_sub(GROUPS_SHOWN as u64) {
        0 => lines,
        more => format!("{lines}\n  and {more} more"),
    }
}
