//! Takes the entries of one page off a pending list, or from their consumer.
//!
//! A worker may claim an entry between the page's listing and this. `XCLAIM` with the idle time that
//! was seen spares such an entry, and `XACK` does not.

use safestream_common::id::Id;
use safestream_common::records::Row;

use super::Counts;
use crate::connect::{Node, Problem, Request};
use crate::native::Walk;
use crate::native::reads::Stream;

/// From Redis 8.6, giving an entry an old delivery time costs a step for each newer entry. In a longer
/// list than this, the idle times start again instead.
const LONGEST_SORTED_LIST: u64 = 20_000;
/// It holds a page for a moment, and what it holds goes with it.
const DROPPING_CONSUMER: &[u8] = b"safestream:dropping";
/// An entry that `XNACK` has released passes any idle time.
const IDLE_OF_RELEASED_MS: u64 = 60_000;

pub fn claim(stream: &Stream, group: &[u8], consumer: &[u8], least_idle_ms: u64) -> Request {
    Request::new("XCLAIM")
        .word(&stream.key)
        .words([group, consumer])
        .word(least_idle_ms)
}

pub fn delete_consumer(stream: &Stream, group: &[u8], consumer: &[u8]) -> Request {
    Request::new("XGROUP DELCONSUMER")
        .word(&stream.key)
        .words([group, consumer])
}

/// No entry has this ID, so it only finds out whether the server would refuse.
pub fn try_acknowledging(node: &mut Node, stream: &Stream, group: &[u8]) -> Result<(), Problem> {
    node.ask(
        &Request::new("XACK")
            .word(&stream.key)
            .word(group)
            .word(Id::MIN),
    )
    .map(drop)
}

/// Whoever has them now.
pub fn acknowledge(
    node: &mut Node,
    walk: &Walk,
    rows: &[Row],
    counts: &mut Counts,
) -> Result<u64, Problem> {
    let request = Request::new("XACK")
        .word(&walk.stream.key)
        .word(&walk.group.name[..]);
    let dropped = match counts.is_dry_run || rows.is_empty() {
        true => rows.len() as u64,
        false => node
            .ask(&request.words(rows.iter().map(|row| row.id_text)))?
            .number()
            .unwrap_or(0),
    };
    counts.affected += dropped;
    Ok(dropped)
}

/// With `JUSTID` the counts stay.
fn claims(walk: &Walk, rows: &[Row], consumer: &[u8], keeps_idle_times: bool) -> Vec<Request> {
    let runs = rows
        .chunk_by(|one, next| one.idle_ms == next.idle_ms)
        .map(|run| {
            let idle_ms = run[0].idle_ms.unwrap_or(IDLE_OF_RELEASED_MS) + walk.ms_since_listing();
            (claim(&walk.stream, &walk.group.name, consumer, idle_ms)
                .words(run.iter().map(|row| row.id_text)))
            .option("IDLE", keeps_idle_times.then_some(idle_ms))
            .word("JUSTID")
        });
    runs.collect()
}

/// Comes before [`take_unclaimed`], so that a refusal comes before any entry has moved.
pub fn prepare(node: &mut Node, walk: &mut Walk, counts: &mut Counts) -> Result<(), Problem> {
    if counts.is_dry_run || std::mem::replace(&mut walk.is_for_claims, true) {
        return Ok(());
    }
    let (stream, group) = (&walk.stream, &walk.group.name[..]);
    try_acknowledging(node, stream, group)?;
    let left_over = node
        .ask(&delete_consumer(stream, group, DROPPING_CONSUMER))?
        .number();
    if let Some(entries @ 1..) = left_over {
        counts.warning = Some(format!(
            "it has also dropped {entries} that an earlier run was cut off from dropping"
        ));
    }
    Ok(())
}

/// Gives those that nobody has claimed meanwhile to `heir`, or with none drops them. Orphans cannot
/// change their owner, and are dropped.
pub fn take_unclaimed(
    node: &mut Node,
    walk: &Walk,
    rows: &[Row],
    heir: Option<&[u8]>,
    counts: &mut Counts,
) -> Result<(), Problem> {
    let mut are_orphans = walk.are_orphans(node, rows)?.into_iter();
    let (orphans, whole): (Vec<Row>, Vec<Row>) =
        rows.iter().partition(|_| are_orphans.next() == Some(true));
    counts.affected += match heir {
        _ if counts.is_dry_run || whole.is_empty() => whole.len() as u64,
        Some(heir) => {
            let sorts_by_time = node
                .release
                .is_none_or(|release| release.has_what_came_in(8, 6));
            let keeps_idle_times = !sorts_by_time || walk.group.pending <= LONGEST_SORTED_LIST;
            let replies = node
                .ask_all(&claims(walk, &whole, heir, keeps_idle_times))?
                .into_iter();
            replies
                .map(|claimed| Ok(claimed?.items().len() as u64))
                .sum::<Result<_, Problem>>()?
        }
        None => {
            let drop = delete_consumer(&walk.stream, &walk.group.name, DROPPING_CONSUMER);
            let requests = [claims(walk, &whole, DROPPING_CONSUMER, false), vec![drop]].concat();
            let replies = node
                .ask_all(&requests)?
                .into_iter()
                .collect::<Result<Vec<_>, _>>()?;
            replies
                .last()
                .and_then(|dropped| dropped.number())
                .unwrap_or(0)
        }
    };
    let dropped = acknowledge(node, walk, &orphans, counts)?;
    counts.orphans_dropped = counts.orphans_dropped.map(|before| before + dropped);
    Ok(())
}
