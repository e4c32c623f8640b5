//! `STREAM.DLQ DISCARD`: removes records from a dead-letter queue for good.

use super::selection::{LARGEST_PAGE, Selection, Verdict, readers, warning_if_missing};
use crate::base::error::Result;
use crate::base::pace::Pacer;
use crate::base::value::Bytes;
use crate::host::access::{Need, Right};
use crate::host::require_commands;
use crate::jobs::{Dropped, Flow, JobKind, Task, Turn};
use crate::stored::Fields;
use crate::stream::{Id, Stream};
use crate::work::{Effect, Subject};
use std::ops::RangeInclusive;

pub struct Discard {
    queue: Bytes,
    selection: Selection,
    remaining: Option<RangeInclusive<Id>>,
    pacer: Pacer,
}

impl Discard {
    pub const KIND: JobKind = JobKind {
        form: "discard",
        loaders: &[|fields| Ok(Box::new(Self::load_v1(fields)?))],
    };

    pub fn new(queue: &[u8], selection: Selection) -> Self {
        Self {
            queue: queue.to_vec(),
            selection,
            remaining: None,
            pacer: Pacer::default(),
        }
    }

    fn load_v1(fields: &Fields) -> Result<Self> {
        Ok(Self {
            remaining: fields.range("remaining")?,
            ..Self::new(fields.bytes("key")?, Selection::restore(fields)?)
        })
    }
}

impl Task for Discard {
    fn form(&self) -> &'static str {
        Self::KIND.form
    }

    fn subject(&self) -> Subject<'_> {
        Subject::key(&self.queue)
    }

    fn needs(&self) -> Vec<Need> {
        vec![
            Right::ReadEntries.on(&self.queue),
            Right::DeleteEntries.on(&self.queue),
        ]
    }

    fn effect(&self) -> Effect {
        Effect::Remove
    }

    fn options(&self, fields: &mut Fields) {
        self.selection.store(fields);
    }

    fn progress(&self, fields: &mut Fields) {
        fields.put_range("remaining", self.remaining.clone());
    }

    fn begin(&mut self, turn: &mut Turn) -> Result<bool> {
        let queue = Stream::new(turn.host, &self.queue);
        require_commands(turn.host, &[c"XACK", c"XDEL", c"XTRIM"])?;
        readers(queue)?;
        let (ids, total) = self.selection.span(queue)?;
        self.remaining = Some(ids);
        turn.counts.warning = warning_if_missing(queue);
        (turn.counts.total, turn.counts.skipped) = (Some(total), Some(0));
        Ok(true)
    }

    fn step(&mut self, turn: &mut Turn) -> Result<Flow> {
        let Some(ids) = self.remaining.clone() else {
            return Ok(Flow::Done);
        };
        let (queue, asked) = (Stream::new(turn.host, &self.queue), turn.host.now());
        let readers = readers(queue)?;
        let deadline = turn.deadline.at_least(turn.host.clock().since(asked));
        let (started, size) = (
            turn.host.now(),
            self.pacer.page_size(deadline, LARGEST_PAGE),
        );
        let page = self.selection.read_page(queue, ids, size, |_| None);
        let is_taken = |(_, verdict): &&(Id, Verdict)| matches!(verdict, Verdict::Take(_));
        let taken: Vec<_> = page
            .verdicts
            .iter()
            .filter(is_taken)
            .map(|(id, _)| *id)
            .collect();
        let handled = page.verdicts.len();
        if !turn.origin.dry_run {
            self.selection.remove(queue, &readers, &taken, handled)?;
        }
        if let Some(&id) = taken.last() {
            turn.counts.last_dropped = Some(Dropped::Entries(id..=id));
        }
        for (_, verdict) in &page.verdicts {
            if let Verdict::Skip(cause) = verdict {
                turn.counts.skip(*cause, 1);
            }
        }
        turn.counts.advance(handled as u64, taken.len() as u64);
        self.remaining = page.rest_after(handled);
        self.pacer.record(handled, turn.host.clock().since(started));
        Ok(Flow::done_if(self.remaining.is_none()))
    }
}
