//! Deletes a group: fences it so that it gets no more, drops its pending entries, and destroys it.

use std::time::{Duration, Instant};

use safestream_common::fence::{Label, is_fenced};
use safestream_common::id::Id;
use safestream_common::text::shown;

use super::taking::{acknowledge, try_acknowledging};
use super::{Counts, Flow, LocalJob, Safeguards, Work};
use crate::bytes::Bytes;
use crate::connect::{Node, Problem, Request};
use crate::native::reads::Stream;
use crate::native::walk::find_group;
use crate::native::{Filter, Walk};
use crate::suggest;

/// How soon it notices that someone has taken the fence away.
const CHECK_EVERY: Duration = Duration::from_millis(200);

struct DeleteGroup {
    walk: Walk,
    /// `None` for a group that is fenced already and has no label.
    label: Option<Label>,
    is_forced: bool,
    /// `None` until the first step.
    fence_checked: Option<Instant>,
}

fn manage(verb: &str, key: &Bytes, group: &[u8]) -> Request {
    Request::new("XGROUP").word(verb).word(key).word(group)
}

pub fn how_to_unfence(db: u64, key: &Bytes, group: &[u8], label: Label) -> String {
    let requests = [
        manage("SETID", key, group)
            .word(label.position)
            .option("ENTRIESREAD", label.entries_read),
        manage("DELCONSUMER", key, group).word(&label.name()[..]),
    ];
    suggest::in_redis_cli(db, &requests)
}

pub fn delete_group(
    node: &mut Node,
    key: &Bytes,
    group: &Bytes,
    safeguards: Safeguards,
) -> Result<LocalJob, Problem> {
    let walk = Walk::begin(node, key, group, Filter::default(), safeguards.is_forced)?;
    safeguards.allow_all_consumers(node, &walk.group)?;
    safeguards.require_idle(node, &walk.stream, &walk.group, None)?;
    let label = match is_fenced(&walk.group) {
        true => Label::among(&walk.stream.consumers(node, &walk.group)?),
        false => Some(Label {
            raised_ms: node.now_ms()?,
            position: walk.group.position,
            entries_read: walk.group.entries_read,
        }),
    };
    let total = Some(walk.group.pending);
    let work = DeleteGroup {
        walk,
        label,
        is_forced: safeguards.is_forced,
        fence_checked: None,
    };
    Ok(LocalJob::new("safedel", key, Some(group), total, work))
}

impl DeleteGroup {
    fn raise_fence(&mut self, node: &mut Node) -> Result<(), Problem> {
        let (key, group) = (
            self.walk.stream.key.clone(),
            Bytes(self.walk.group.name.clone()),
        );
        // These change nothing. They find a missing right before the group is touched.
        node.ask(&manage("DESTROY", &key, b"safestream:none"))?;
        try_acknowledging(node, &self.walk.stream, &group.0)?;
        node.ask(
            &self
                .walk
                .stream
                .pending_request(&group.0, Id::MIN..=Id::MAX, 1),
        )?;
        node.ask(&manage("SETID", &key, &group.0).word(Id::MAX))?;
        self.fence_checked = Some(Instant::now());
        if let Some(label) = self.label {
            // A full server refuses a new consumer. The position has been printed too.
            node.ask_if_allowed(&manage("CREATECONSUMER", &key, &group.0).word(&label.name()[..]))?;
        }
        self.walk = Walk::begin(node, &key, &group, Filter::default(), self.is_forced)?;
        Ok(())
    }
}

fn is_still_fenced(node: &mut Node, stream: &Stream, group: &[u8]) -> Result<bool, Problem> {
    Ok(is_fenced(&find_group(node, stream, group, true)?))
}

impl Work for DeleteGroup {
    fn step(&mut self, node: &mut Node, counts: &mut Counts) -> Result<Flow, Problem> {
        if counts.is_dry_run {
            (counts.examined, counts.affected) = (self.walk.group.pending, self.walk.group.pending);
            return Ok(Flow::Done);
        }
        let Some(checked) = &mut self.fence_checked else {
            return self.raise_fence(node).map(|()| Flow::More);
        };
        let (position, is_last_step, mut is_fenced) = (
            self.label.map(|label| label.position),
            self.walk.is_over(),
            true,
        );
        let examined = self.walk.page(node, |walk, node, rows| {
            // Past the old position, an entry could be one that was delivered after an undo.
            if checked.elapsed() >= CHECK_EVERY || rows.last().map(|row| row.id) > position {
                (is_fenced, *checked) = (
                    is_still_fenced(node, &walk.stream, &walk.group.name)?,
                    Instant::now(),
                );
            }
            if is_fenced {
                acknowledge(node, walk, rows, counts)?;
            }
            Ok(())
        })?;
        counts.examined += examined;
        let (stream, group) = (&self.walk.stream, &self.walk.group.name);
        if !is_fenced || (is_last_step && !is_still_fenced(node, stream, group)?) {
            return Ok(Flow::Failed(
                "the group was given another position meanwhile, so it is kept".into(),
            ));
        }
        if !is_last_step {
            return Ok(Flow::More);
        }
        node.ask(&manage("DESTROY", &stream.key, group))
            .map(|_| Flow::Done)
    }

    fn way_back(&self, db: u64) -> Option<String> {
        let (key, group) = (&self.walk.stream.key, &self.walk.group.name);
        Some(match self.label {
            Some(label) => format!(
                "Group {} was at {}, and gets no deliveries while it is being deleted. Until it has gone, this in redis-cli keeps it, without the entries that were dropped:\n  {}",
                shown(group),
                label.position,
                how_to_unfence(db, key, group, label).replace('\n', "\n  ")
            ),
            None => format!(
                "Group {} gets no deliveries, and its earlier position is not stored.",
                shown(group)
            ),
        })
    }
}
