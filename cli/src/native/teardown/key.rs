//! Has the server free a whole stream on its background thread.
//!
//! `UNLINK` does that only if the key looks large, and it takes every group to be like the first by name.

use safestream_common::cost::LAZYFREE_THRESHOLD;
use safestream_common::fence::{PAD_POSITION, PAD_PREFIX, without_pads};

use super::{Counts, Flow, LocalJob, Safeguards, Work};
use crate::bytes::Bytes;
use crate::connect::{Node, Problem, Refused, Request};
use crate::native::reads::Stream;
use crate::native::walk::listed_groups;

/// With fewer pending entries a group is quick to free. With more it still looks large a moment later.
const MANY_PENDING: u64 = 1000;

struct DeleteKey {
    stream: Stream,
    safeguards: Safeguards,
}

pub fn delete_key(
    node: &mut Node,
    key: &Bytes,
    safeguards: Safeguards,
) -> Result<LocalJob, Problem> {
    let stream = Stream::read(node, key)?;
    let groups = match stream.has_too_many_groups() && safeguards.if_idle_ms.is_none() {
        true => None,
        false => Some(without_pads(listed_groups(
            node,
            &stream,
            safeguards.is_forced,
        )?)),
    };
    for group in groups.iter().flatten() {
        safeguards.require_idle(node, &stream, group, None)?;
    }
    let total = groups.map(|groups| groups.iter().map(|group| group.pending).sum());
    let mut job = LocalJob::new(
        "safedel",
        key,
        None,
        total,
        DeleteKey { stream, safeguards },
    );
    job.counts.is_lazyfree = true;
    Ok(job)
}

impl DeleteKey {
    fn unlink(&self, node: &mut Node) -> Result<(), Problem> {
        let unlink = Request::new("UNLINK").word(&self.stream.key);
        if self.stream.group_count <= LAZYFREE_THRESHOLD {
            if self.pad_and_unlink(node, &unlink)? {
                return Ok(());
            }
            self.uncover_a_large_group(node)?;
        }
        node.ask(&unlink).map(drop)
    }

    /// False if the server will not take the pads, as when it is full or has no transactions.
    fn pad_and_unlink(&self, node: &mut Node, unlink: &Request) -> Result<bool, Problem> {
        let pad = |number| {
            (Request::new("XGROUP CREATE").word(&self.stream.key))
                .word(format!("{PAD_PREFIX}{number}"))
                .word(PAD_POSITION)
        };
        let requests = Vec::from_iter((0..=LAZYFREE_THRESHOLD).map(pad).chain([unlink.clone()]));
        match node.transact(&requests)? {
            Ok(_) => Ok(true),
            // Nothing else may be tried if `UNLINK` itself is not to be had.
            Err(Refused { place, problem })
                if place == Some(requests.len() - 1) && !problem.is_out_of_memory() =>
            {
                Err(problem)
            }
            Err(_) => Ok(false),
        }
    }

    /// Destroys the small groups that come first, so that the server sees a large one.
    fn uncover_a_large_group(&self, node: &mut Node) -> Result<(), Problem> {
        // No such key exists. This finds a missing right before a group has gone.
        match node.ask(&Request::new("UNLINK safestream:none")) {
            Err(problem)
                if !problem.is_key_forbidden() && problem.code.as_deref() != Some("MOVED") =>
            {
                return Err(problem);
            }
            _ => {}
        }
        let groups = self.stream.groups(node)?;
        let large = groups
            .iter()
            .position(|group| group.pending >= MANY_PENDING);
        // With no large group, the consumers of all are freed in the foreground.
        for group in &groups[..large.unwrap_or(groups.len())] {
            self.safeguards.allow_all_consumers(node, group)?;
        }
        for group in &groups[..large.unwrap_or(0)] {
            node.ask(
                &Request::new("XGROUP DESTROY")
                    .word(&self.stream.key)
                    .word(&group.name[..]),
            )?;
        }
        Ok(())
    }
}

impl Work for DeleteKey {
    fn step(&mut self, node: &mut Node, counts: &mut Counts) -> Result<Flow, Problem> {
        if !counts.is_dry_run {
            self.unlink(node)?;
        }
        counts.examined = counts.total.unwrap_or(0);
        counts.affected = counts.examined;
        Ok(Flow::Done)
    }
}
