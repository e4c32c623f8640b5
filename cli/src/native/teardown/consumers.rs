//! Deletes one consumer, or all that are silent and hold nothing.

use safestream_common::cost::MOST_CONSUMERS;
use safestream_common::id::Id;
use safestream_common::records::Row;

use super::{Counts, Flow, LocalJob, Safeguards, Work, acknowledge};
use crate::bytes::Bytes;
use crate::connect::{Node, Problem, Request};
use crate::native::pace::Pace;
use crate::native::reads::{Stream, rows_of};
use crate::native::walk::find_group;
use crate::native::{Filter, Walk};
use crate::suggest;

/// From Redis 8.6, giving an entry an old delivery time costs a step for each newer entry. In a longer
/// list than this, the idle times start again instead.
const LONGEST_SORTED_LIST: u64 = 20_000;
const CONSUMERS_PER_TRANSACTION: usize = 200;

fn claim(stream: &Stream, group: &[u8], consumer: &[u8], least_idle_ms: u64) -> Request {
    Request::new("XCLAIM")
        .word(&stream.key)
        .words([group, consumer])
        .word(least_idle_ms)
}

/// Answers how many it has removed.
///
/// `XGROUP DELCONSUMER` drops what the consumer has read since the last look. So the same transaction
/// lists that, and it is given back.
fn remove_if_empty(
    node: &mut Node,
    stream: &Stream,
    group: &[u8],
    names: &[Vec<u8>],
) -> Result<u64, Problem> {
    let held = |name: &[u8], count| {
        stream
            .pending_request(group, Id::MIN..=Id::MAX, count)
            .word(name)
    };
    let mut empty = Vec::new();
    for (name, first) in names
        .iter()
        .zip(node.ask_all(&Vec::from_iter(names.iter().map(|name| held(name, 1))))?)
    {
        empty.extend(first?.items().is_empty().then_some(&name[..]));
    }
    let Some(first) = empty.first() else {
        return Ok(0);
    };
    // This claims nothing. It keeps the transaction from running without the right to give entries back.
    let mut requests = vec![claim(stream, group, first, 0).word(Id::MIN).word("JUSTID")];
    for &name in &empty {
        let delete = Request::new("XGROUP DELCONSUMER")
            .word(&stream.key)
            .words([group, name]);
        requests.extend([held(name, u32::MAX.into()), delete]);
    }
    let replies = node.transact(&requests)?.map_err(|refused| {
        let cause = format!(
            "removing a consumer safely takes MULTI, XCLAIM and XGROUP DELCONSUMER: {}",
            refused.problem.cause
        );
        Problem {
            cause,
            ..refused.problem
        }
    })?;
    let (mut removed, mut claims) = (0, Vec::new());
    for pair in replies.items().get(1..).unwrap_or_default().chunks_exact(2) {
        removed += u64::from(pair[1].number() == Some(0));
        claims.extend(rows_of(&pair[0]).iter().map(|row| {
            let claim = claim(stream, group, row.consumer, 0).word(row.id);
            claim
                .word("RETRYCOUNT")
                .word(row.deliveries)
                .words(["FORCE", "JUSTID"])
        }));
    }
    let given_back = node
        .ask_all(&claims)
        .and_then(|replies| replies.into_iter().try_for_each(|reply| reply.map(drop)));
    given_back.map_err(|problem| {
        let lines = suggest::in_redis_cli(node.db, &claims);
        let cause = format!("{}\nA consumer has read entries just now. To make those pending again, in redis-cli:\n{lines}", problem.cause);
        Problem { cause, ..problem }
    })?;
    Ok(removed)
}

struct DeleteConsumer {
    walk: Walk,
    name: Bytes,
    heir: Option<Bytes>,
}

pub fn delete_consumer(
    node: &mut Node,
    [key, group, name]: [&Bytes; 3],
    heir: Option<&Bytes>,
    safeguards: Safeguards,
) -> Result<LocalJob, Problem> {
    if heir == Some(name) {
        return Err(Problem::new(
            &node.address,
            "--handover needs another consumer than the one that is deleted",
        ));
    }
    let filter = Filter {
        consumer: Some(name.clone()),
        ..Filter::default()
    };
    let walk = Walk::begin(node, key, group, filter, safeguards.is_forced)?;
    let (mut total, mut warning) = (None, None);
    if walk.group.consumers <= MOST_CONSUMERS {
        let all = walk.stream.consumers(node, &walk.group)?;
        let find = |name: &Bytes| all.iter().find(|consumer| consumer.name == name.0);
        let missing = || {
            Problem::missing(
                &node.address,
                format!("group {group} has no consumer {name}"),
            )
        };
        total = Some(find(name).ok_or_else(missing)?.pending);
        warning = (heir.filter(|heir| find(heir).is_none()))
            .map(|heir| format!("the group has no consumer {heir}, so it is created"));
    }
    safeguards.require_idle(node, &walk.stream, &walk.group, Some(name))?;
    let work = DeleteConsumer {
        walk,
        name: name.clone(),
        heir: heir.cloned(),
    };
    let mut job = LocalJob::new("safedel", key, Some(group), total, work);
    (job.counts.warning, job.counts.orphans_dropped) = (warning, heir.map(|_| 0));
    Ok(job)
}

/// With `JUSTID` the counts stay. The least idle time spares an entry that another has claimed since the look.
fn hand_over(node: &mut Node, walk: &Walk, rows: &[Row], heir: &Bytes) -> Result<u64, Problem> {
    let sorts_by_time = node
        .release
        .is_none_or(|release| release.has_what_came_in(8, 6));
    let keeps_idle_times = !sorts_by_time || walk.group.pending <= LONGEST_SORTED_LIST;
    let claims = rows
        .chunk_by(|one, next| one.idle_ms == next.idle_ms)
        .map(|run| {
            let idle_ms = run[0].idle_ms.unwrap_or(0);
            (claim(&walk.stream, &walk.group.name, &heir.0, idle_ms)
                .words(run.iter().map(|row| row.id_text)))
            .option("IDLE", keeps_idle_times.then_some(idle_ms))
            .word("JUSTID")
        });
    let replies = node.ask_all(&Vec::from_iter(claims))?.into_iter();
    replies
        .map(|claimed| Ok(claimed?.items().len() as u64))
        .sum()
}

impl Work for DeleteConsumer {
    fn step(&mut self, node: &mut Node, counts: &mut Counts) -> Result<Flow, Problem> {
        counts.examined += self.walk.page(node, |walk, node, rows| {
            let Some(heir) = &self.heir else {
                counts.affected += acknowledge(node, walk, rows, counts.is_dry_run)?;
                return Ok(());
            };
            let mut are_orphans = walk.are_orphans(node, rows)?.into_iter();
            let (orphans, whole): (Vec<Row>, Vec<Row>) =
                rows.iter().partition(|_| are_orphans.next() == Some(true));
            counts.affected += match counts.is_dry_run {
                true => whole.len() as u64,
                false => hand_over(node, walk, &whole, heir)?,
            };
            let dropped = acknowledge(node, walk, &orphans, counts.is_dry_run)?;
            counts.affected += dropped;
            *counts.orphans_dropped.get_or_insert(0) += dropped;
            Ok(())
        })?;
        let (walk, names) = (&self.walk, [self.name.0.clone()]);
        Ok(if !walk.is_over() {
            Flow::More
        } else if counts.is_dry_run
            || remove_if_empty(node, &walk.stream, &walk.group.name, &names)? == 1
        {
            Flow::Done
        } else {
            Flow::Failed("the consumer is still reading, so it keeps its new entries and is not deleted; stop it first".into())
        })
    }
}

struct Reap {
    stream: Stream,
    group: Bytes,
    silent: Vec<Vec<u8>>,
    pace: Pace,
}

pub fn reap(
    node: &mut Node,
    key: &Bytes,
    group: &Bytes,
    idle_ms: u64,
    is_forced: bool,
) -> Result<LocalJob, Problem> {
    let stream = Stream::read(node, key)?;
    let info = find_group(node, &stream, &group.0, is_forced)?;
    let all = Safeguards {
        if_idle_ms: None,
        is_forced,
    }
    .consumers(node, &stream, &info)?;
    let total = all.len() as u64;
    let silent = all
        .into_iter()
        .filter(|consumer| consumer.pending == 0 && consumer.idle_ms >= idle_ms);
    let silent = Vec::from_iter(silent.map(|consumer| consumer.name));
    let spared = total - silent.len() as u64;
    let work = Reap {
        stream,
        group: group.clone(),
        silent,
        pace: Pace::default(),
    };
    let mut job = LocalJob::new("reap", key, Some(group), Some(total), work);
    job.counts.examined = spared;
    Ok(job)
}

impl Work for Reap {
    fn step(&mut self, node: &mut Node, counts: &mut Counts) -> Result<Flow, Problem> {
        let size = (self.pace.next(node) as usize).min(CONSUMERS_PER_TRANSACTION);
        let names = self
            .silent
            .split_off(self.silent.len().saturating_sub(size));
        counts.affected += match counts.is_dry_run {
            true => names.len() as u64,
            false => remove_if_empty(node, &self.stream, &self.group.0, &names)?,
        };
        counts.examined += names.len() as u64;
        Ok(if self.silent.is_empty() {
            Flow::Done
        } else {
            Flow::More
        })
    }
}
