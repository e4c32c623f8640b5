//! Deletes one consumer, or all that are silent and hold nothing.

use safestream_common::cost::MOST_CONSUMERS;
use safestream_common::id::Id;
use safestream_common::records::GroupInfo;

use super::taking::{self, claim, take_unclaimed};
use super::{Counts, Flow, LocalJob, Safeguards, Work};
use crate::bytes::Bytes;
use crate::connect::{Node, Problem, Reply, Request};
use crate::native::pace::Pace;
use crate::native::reads::{Stream, rows_of};
use crate::native::walk::find_group;
use crate::native::{Filter, Walk};
use crate::suggest;

const CONSUMERS_PER_TRANSACTION: usize = 200;

fn held_by(stream: &Stream, group: &[u8], name: &[u8], count: u64) -> Request {
    stream
        .pending_request(group, Id::MIN..=Id::MAX, count)
        .word(name)
}

/// One transaction that lists what each consumer holds, and deletes it.
fn list_and_delete(
    node: &mut Node,
    stream: &Stream,
    group: &GroupInfo,
    names: &[&[u8]],
) -> Result<Reply, Problem> {
    // This claims nothing. It keeps the transaction from running without the right to give entries back.
    let claim = |first| {
        claim(stream, &group.name, first, 0)
            .word(Id::MIN)
            .word("JUSTID")
    };
    let mut requests = Vec::from_iter(names.first().copied().map(claim));
    for name in names {
        requests.extend([
            held_by(stream, &group.name, name, u32::MAX.into()),
            taking::delete_consumer(stream, &group.name, name),
        ]);
    }
    let outcome = node.transact(&requests).map_err(|problem| {
        problem.adding(format!(
            "It is not known whether the last consumers were removed. If one of them read a message in that instant, the message is in the stream after {}, and is no longer pending.",
            group.position
        ))
    })?;
    outcome.map_err(|refused| {
        refused
            .problem
            .adding("Removing a consumer safely takes MULTI, XCLAIM and XGROUP DELCONSUMER.")
    })
}

/// Answers how many it has removed.
///
/// `XGROUP DELCONSUMER` drops what the consumer has read since the last look, so that is given back.
fn remove_if_empty(
    node: &mut Node,
    stream: &Stream,
    info: &GroupInfo,
    names: &[Vec<u8>],
) -> Result<u64, Problem> {
    let (group, mut empty) = (&info.name[..], Vec::new());
    let firsts = node.ask_all(&Vec::from_iter(
        names.iter().map(|name| held_by(stream, group, name, 1)),
    ))?;
    for (name, first) in names.iter().zip(firsts) {
        empty.extend(first?.items().is_empty().then_some(&name[..]));
    }
    if empty.is_empty() {
        return Ok(0);
    }
    let replies = list_and_delete(node, stream, info, &empty)?;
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
problem.adding(format!("A consumer has read entries just now. To make those pending again, in redis-cli:\n{lines}"))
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
    let (mut total, mut warning) = (
        None,
        Some("the group has too many consumers to check that these names exist".into()),
    );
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

impl Work for DeleteConsumer {
    fn step(&mut self, node: &mut Node, counts: &mut Counts) -> Result<Flow, Problem> {
        if !counts.is_dry_run && counts.examined == 0 {
            // The last step's transaction, for a name that nobody has. A refusal then comes before any change.
            list_and_delete(
                node,
                &self.walk.stream,
                &self.walk.group,
                &[b"safestream:none"],
            )?;
        }
        taking::prepare(node, &mut self.walk, counts)?;
        let heir = self.heir.as_ref().map(|heir| &heir.0[..]);
        let examined = (self.walk).page(node, |walk, node, rows| {
            take_unclaimed(node, walk, rows, heir, counts)
        })?;
        counts.examined += examined;
        let (walk, names) = (&self.walk, [self.name.0.clone()]);
        Ok(if !walk.is_over() {
            Flow::More
        } else if counts.is_dry_run
            || remove_if_empty(node, &walk.stream, &walk.group, &names)? == 1
        {
            Flow::Done
        } else {
            Flow::Failed("the consumer is still reading, so it keeps its new entries and is not deleted; stop it first".into())
        })
    }
}

struct Reap {
    stream: Stream,
    group: GroupInfo,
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
        hands_over: false,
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
        group: info,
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
            false => remove_if_empty(node, &self.stream, &self.group, &names)?,
        };
        counts.examined += names.len() as u64;
        Ok(if self.silent.is_empty() {
            Flow::Done
        } else {
            Flow::More
        })
    }
}
