//! `STREAM.DLQ REDRIVE`: sends dead letters back, each together with the removal of its record.

mod order;

pub use order::{Delivery, RedriveOrder, Selection};

use super::Quota;
use super::dead_letter::require_second_stream;
use crate::base::counters;
use crate::base::error::Result;
use crate::base::pace::Pacer;
use crate::host::access::Need;
use crate::host::require_commands;
use crate::stored::{self, Fields};
use crate::stream::{GroupInfo, Id, Stream};
use crate::work::jobs::{EntryLock, Flow, JobKind, Task, Turn};
use crate::work::{Effect, Subject, require_memory};
use order::Verdict;
use std::ops::RangeInclusive;

const LARGEST_PAGE: usize = 256;

pub struct Redrive {
    order: RedriveOrder,
    quota: Quota,
    /// Whether `FORCE` allows appending to a stream whose producer numbers its own IDs. Used only
    /// when the command is given.
    accepts_own_ids: bool,
    /// The records still to do. The range ends at the newest record when the job started, so a
    /// message that fails again is not sent again.
    remaining: Option<RangeInclusive<Id>>,
    pacer: Pacer,
}

impl Redrive {
    pub const KIND: JobKind = JobKind {
        form: "redrive",
        loaders: &[|fields| Ok(Box::new(Self::load_v1(fields)?))],
    };

    pub fn new(order: RedriveOrder, quota: Quota, accepts_own_ids: bool) -> Self {
        Self {
            order,
            quota,
            accepts_own_ids,
            remaining: None,
            pacer: Pacer::default(),
        }
    }

    fn load_v1(fields: &Fields) -> Result<Self> {
        Ok(Self {
            remaining: fields.range("remaining")?,
            ..Self::new(
                RedriveOrder::restore(fields)?,
                Quota::restore(fields)?,
                true,
            )
        })
    }
}

/// `ids` are ascending, and are neighbours in the queue if `unbroken`.
fn remove_records(queue: Stream, readers: &[GroupInfo], ids: &[Id], unbroken: bool) -> Result<()> {
    let Some(&first) = ids.first() else {
        return Ok(());
    };
    let texts: Vec<_> = ids.iter().map(|id| id.text()).collect();
    let texts = || texts.iter().map(|id| &**id);
    // Otherwise the queue's own groups would be left with orphans.
    for info in readers.iter().filter(|info| info.pending > 0) {
        queue.group(&info.name).acknowledge(texts())?;
    }
    // One trim is far cheaper than a deletion for each.
    if unbroken && queue.first_in(Id::MIN..=Id::MAX) == Some(first) {
        return queue.trim_oldest(ids.len() as u64).map(drop);
    }
    let args: Vec<_> = [queue.key].into_iter().chain(texts()).collect();
    queue.host.write(c"XDEL", &args).map(drop)
}

impl Task for Redrive {
    fn form(&self) -> &'static str {
        Self::KIND.form
    }

    fn subject(&self) -> Subject<'_> {
        (&self.order.target).into()
    }

    fn needs(&self) -> Vec<Need> {
        self.order.needs()
    }

    fn effect(&self) -> Effect {
        Effect::Add
    }

    fn options(&self, fields: &mut Fields) {
        self.order.store(fields);
        self.quota.store(fields);
    }

    fn progress(&self, fields: &mut Fields) {
        fields.put_range("remaining", self.remaining.clone());
    }

    fn begin(&mut self, turn: &mut Turn) -> Result<bool> {
        let group = self.order.target.on(turn.host);
        let (stream, queue) = (group.stream, Stream::new(turn.host, &self.order.queue));
        require_second_stream(stream, queue, "dead-letter queue")?;
        require_commands(turn.host, &[c"XACK", c"XDEL", c"XTRIM"])?;
        self.order.require_recipient(group)?;
        self.order.readers(queue)?;
        require_memory(turn.host)?;
        if !matches!(self.order.delivery, Delivery::To(_)) {
            stream.require_room(1)?;
            if !self.accepts_own_ids {
                self.order.require_clock_ids(stream, queue)?;
            }
        }
        if turn.origin.dry_run {
            self.quota.lift_rate();
        }
        self.remaining = Some(Id::MIN..=queue.last_in(Id::MIN..=Id::MAX).unwrap_or(Id::MIN));
        turn.counts.total = Some(match &self.order.selection {
            Selection::Ids(ids) => ids.len() as u64,
            _ => queue.find()?.map_or(0, |found| found.length),
        });
        turn.counts.skip(0);
        Ok(true)
    }

    fn step(&mut self, turn: &mut Turn) -> Result<Flow> {
        let Some(ids) = self.remaining.clone() else {
            return Ok(Flow::Done);
        };
        let (started, dry_run) = (turn.host.now(), turn.origin.dry_run);
        let (group, queue) = (
            self.order.target.on(turn.host),
            Stream::new(turn.host, &self.order.queue),
        );
        self.order.require_recipient(group)?;
        // Fails if the queue has migrated ahead of the stream, rather than finding it empty.
        stored::exists(turn.host, queue.key)?;
        let readers = self.order.readers(queue)?;
        // The checks above are repeated for every page, whatever its size, so the page gets at
        // least as much time as they took.
        let (deadline, started) = (
            turn.deadline.at_least(turn.host.clock().since(started)),
            turn.host.now(),
        );
        let allowance = self.quota.allowance(turn);
        let (page, is_last) = self.order.read_page(
            queue,
            ids.clone(),
            self.pacer.page_size(deadline, LARGEST_PAGE),
        );

        let (mut sent, mut handled, mut outcome) = (Vec::new(), 0, Ok(()));
        for (id, verdict) in &page {
            match verdict {
                Verdict::Unrelated => {}
                Verdict::Skip => turn.counts.skip(1),
                Verdict::Send(_)
                    if sent.len() as u64 == allowance || (handled > 0 && deadline.is_overrun()) =>
                {
                    break;
                }
                Verdict::Send(record) => match self.order.send(group, record, dry_run) {
                    Ok(true) => sent.push(*id),
                    Ok(false) => turn.counts.skip(1),
                    Err(error) => {
                        outcome = Err(error);
                        break;
                    }
                },
            }
            handled += 1;
        }
        turn.counts.advance(handled as u64, sent.len() as u64);
        self.remaining = match page.get(handled) {
            Some((next, _)) => Some(*next..=*ids.end()),
            None => page
                .last()
                .filter(|_| !is_last)
                .and_then(|(last, _)| Some(last.next()?..=*ids.end())),
        };
        if !dry_run {
            counters::REDRIVEN.add(sent.len() as u64);
            if !self.order.keep {
                remove_records(
                    queue,
                    &readers,
                    &sent,
                    sent.len() == handled && !matches!(self.order.selection, Selection::Ids(_)),
                )?;
            }
        }
        self.pacer.record(handled, turn.host.clock().since(started));
        outcome.map(|()| {
            self.quota
                .flow(turn, sent.len() as u64, self.remaining.is_none())
        })
    }

    fn targets(&self) -> Vec<Subject<'_>> {
        vec![self.subject(), Subject::key(&self.order.queue)]
    }

    /// With `KEEP`, a second job at the same time would send the same record again.
    fn lock(&self) -> Option<EntryLock> {
        let RedriveOrder {
            queue,
            target,
            keep,
            ..
        } = &self.order;
        Some(EntryLock {
            entries: stored::digest([&queue[..], &target.key, &target.group]),
            is_exclusive: *keep,
        })
    }
}
