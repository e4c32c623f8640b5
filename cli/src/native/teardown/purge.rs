//! Drops the pending entries that match.

use safestream_common::cost::MOST_CONSUMERS;

use super::taking::{acknowledge, prepare, take_unclaimed};
use super::{Counts, Flow, LocalJob, Work};
use crate::bytes::Bytes;
use crate::connect::{Node, Problem};
use crate::native::{Filter, Walk};

struct Purge(Walk);

pub fn purge(
    node: &mut Node,
    key: &Bytes,
    group: &Bytes,
    filter: Filter,
) -> Result<LocalJob, Problem> {
    let consumer = filter.consumer.clone();
    let walk = Walk::begin(node, key, group, filter, false)?;
    let total = match consumer.filter(|_| walk.group.consumers <= MOST_CONSUMERS) {
        Some(name) => {
            let all = walk.stream.consumers(node, &walk.group)?;
            all.iter()
                .find(|consumer| consumer.name == name.0)
                .map_or(0, |consumer| consumer.pending)
        }
        None => walk.group.pending,
    };
    Ok(LocalJob::new(
        "purge",
        key,
        Some(group),
        Some(total),
        Purge(walk),
    ))
}

impl Work for Purge {
    fn step(&mut self, node: &mut Node, counts: &mut Counts) -> Result<Flow, Problem> {
        if self.0.filter.ends_with_a_claim() {
            prepare(node, &mut self.0, counts)?;
        }
        let examined = self.0.page(node, |walk, node, rows| {
            match walk.filter.ends_with_a_claim() {
                true => take_unclaimed(node, walk, rows, None, counts),
                false => acknowledge(node, walk, rows, counts).map(drop),
            }
        })?;
        counts.examined += examined;
        Ok(if self.0.is_over() {
            Flow::Done
        } else {
            Flow::More
        })
    }
}
