//! `safestream doctor` without the module.

use std::cmp::Reverse;

use safestream_common::text::{count, duration, entries};

use super::UNKNOWN;
use super::advice::{self, Advice};
use super::reads::streams;
use super::survey::{GroupFigures, StreamFigures, survey_each, survey_stream};
use crate::bytes::Bytes;
use crate::connect::{Node, Problem};
use crate::output::NAME_BYTES;
use crate::units::counted;

const STREAMS_SHOWN: usize = 5;
const GROUPS_SHOWN: usize = 10;

/// On `key`, or on the worst streams of the selected database.
pub fn report(node: &mut Node, key: Option<&Bytes>) -> Result<String, Problem> {
    let mut parts = match key {
        Some(key) => vec![of_stream(survey_stream(node, key, usize::MAX)?)],
        None => of_database(node)?,
    };
    parts.push(format!(
        "This node has no module, so {UNKNOWN} are unknown. Give the `safestream` commands above the connection options that you gave this one."
    ));
    Ok(parts.join("\n\n"))
}

fn of_database(node: &mut Node) -> Result<Vec<String>, Problem> {
    let (keys, mut troubled, mut groups) = (streams(node, None)?, Vec::new(), 0);
    survey_each(node, &keys, |stream| {
        groups += stream.groups.len() as u64;
        if stream.obstacle.is_some() || stream.groups.iter().any(GroupFigures::is_troubled) {
            troubled.push(stream);
        }
    })?;
    troubled.sort_by_key(|stream| {
        Reverse(
            stream
                .groups
                .iter()
                .map(|group| stream.severity(group))
                .max(),
        )
    });
    let mut heading = format!(
        "This database has {}, and {} with findings.",
        counted(groups, "group", "groups"),
        counted(troubled.len() as u64, "stream", "streams")
    );
    if troubled.len() > STREAMS_SHOWN {
        heading += " These are the worst, and `safestream status` lists all.";
    }
    Ok([heading]
        .into_iter()
        .chain(troubled.into_iter().take(STREAMS_SHOWN).map(of_stream))
        .collect())
}

fn of_stream(mut stream: StreamFigures) -> String {
    let name = stream.key.cut(NAME_BYTES);
    if let Some(code) = stream.obstacle {
        return format!("Stream {name} has no figures: {code}.");
    }
    let mut groups = std::mem::take(&mut stream.groups);
    groups.sort_by_key(|group| Reverse((group.is_fenced(), stream.severity(group))));
    let mut parts = vec![format!(
        "Stream {name} has {} and {}.",
        entries(stream.length),
        counted(groups.len() as u64, "group", "groups")
    )];
    for group in groups.iter().take(GROUPS_SHOWN) {
        parts.push(figures(group));
        let advice = advice::for_group(&stream, group);
        if advice.is_empty() {
            parts.push("  The group has no finding.".into());
        }
        parts.extend(advice.iter().map(Advice::text));
    }
    if groups.len() > GROUPS_SHOWN {
        parts.push("Those are the worst groups, and `safestream status` lists all.".into());
    }
    if !stream.findings.is_empty() {
        parts.push(format!("The key {name} itself:"));
        parts.extend(advice::for_key(&stream).iter().map(Advice::text));
    }
    parts.join("\n\n")
}

fn figures(group: &GroupFigures) -> String {
    let undelivered = group
        .undelivered
        .map_or(format!("at least {}", count(group.waiting.least)), count);
    let mut text = format!(
        "Group {} has {} pending, {undelivered} undelivered and {}.",
        Bytes(group.info.name.clone()).cut(NAME_BYTES),
        count(group.info.pending),
        counted(group.info.consumers, "consumer", "consumers")
    );
    if let Some((idle, deliveries)) = group.idle.zip(group.deliveries) {
        text += &format!(
            "\nHalf of the pending entries have been idle for {} or more, and one for {}. The highest delivery count{} is {}.",
            duration(idle.p50),
            duration(idle.max),
            if group.is_exact { "" } else { " in the sample" },
            count(deliveries.max)
        );
    }
    text
}
