//! `STREAM.DLQ REDRIVE`: sends dead letters back, each together with the removal of its record.

use super::dead_letter::{require_memory, require_partner};
use super::record::Record;
use super::{PAGE_BYTES, Quota};
use crate::access::{Need, Right};
use crate::counters;
use crate::error::{Result, refuse};
use crate::host::Entry;
use crate::jobs::{Flow, Subject, Task, Turn};
use crate::pace::Pacer;
use crate::scheduler::Effect;
use crate::stored::{self, Fields};
use crate::stream::{Group, Id, Stream};
use crate::teardown::is_fenced;
use crate::text::shown;
use crate::value::Bytes;
use std::ops::{ControlFlow, RangeInclusive};
use std::time::Instant;

const LARGEST_PAGE: usize = 256;

pub enum Selection {
    All,
    Reason(Bytes),
    /// Record IDs, ascending.
    Ids(Vec<Id>),
}

impl Selection {
    pub fn ids(mut ids: Vec<Id>) -> Self {
        ids.sort_unstable();
        ids.dedup();
        Selection::Ids(ids)
    }
}

pub enum Delivery {
    /// Appends, as long as that reaches no other group.
    Append,
    Fanout,
    /// Makes the original entry pending for this consumer.
    To(Bytes),
}

enum Verdict {
    /// Somebody else's record, or one with another reason.
    Unrelated,
    Skip,
    Send(Record),
}

pub struct Redrive {
    pub queue: Bytes,
    pub key: Bytes,
    pub group: Bytes,
    pub selection: Selection,
    pub delivery: Delivery,
    pub keep: bool,
    pub quota: Quota,
    /// It ends at the newest record of the start, so messages that fail again are not chased.
    pub remaining: Option<RangeInclusive<Id>>,
    pub pacer: Pacer,
}

impl Redrive {
    pub const FORM: &str = "redrive";

    pub fn restore(fields: &Fields) -> Result<Self> {
        Ok(Self {
            queue: fields.bytes("dlq")?.to_vec(),
            key: fields.bytes("key")?.to_vec(),
            group: fields.bytes("group")?.to_vec(),
            selection: match (fields.optional("reason"), fields.optional("ids")) {
                (Some(reason), _) => Selection::Reason(reason.to_vec()),
                (None, Some(_)) => Selection::ids(fields.ids("ids")?),
                (None, None) => Selection::All,
            },
            delivery: match fields.optional("to") {
                Some(consumer) => Delivery::To(consumer.to_vec()),
                None if fields.flag("fanout")? => Delivery::Fanout,
                None => Delivery::Append,
            },
            keep: fields.flag("keep")?,
            quota: Quota::restore(fields)?,
            remaining: fields.range("remaining")?,
            pacer: Pacer::default(),
        })
    }

    /// Asked before every page: a group may be created at any time.
    fn require_audience(&self, group: Group) -> Result<()> {
        group.require_exists()?;
        for info in group.stream.groups()? {
            if info.name == self.group && is_fenced(&info) {
                refuse!(
                    "group {} is being deleted, so it would never get these messages",
                    shown(&self.group)
                );
            }
            if info.name != self.group && matches!(self.delivery, Delivery::Append) {
                refuse!(
                    "appending to {} would deliver these messages to group {} again; add FANOUT to accept that, or TO consumer to reach this group alone",
                    shown(&self.key),
                    shown(&info.name)
                );
            }
        }
        Ok(())
    }

    fn judge(&self, entry: Option<&mut dyn Entry>) -> Verdict {
        let Some((mut record, entry)) = entry.and_then(|entry| Some((Record::read(entry)?, entry)))
        else {
            return Verdict::Skip;
        };
        let is_mine = record.source() == self.key && record.group() == self.group;
        match &self.selection {
            Selection::Reason(reason) if record.reason() != reason => Verdict::Unrelated,
            Selection::All | Selection::Reason(_) if !is_mine => Verdict::Unrelated,
            _ if !is_mine || !record.is_intact() => Verdict::Skip,
            _ => {
                record.read_payload(entry);
                Verdict::Send(record)
            }
        }
    }

    /// Up to `size` entries from `ids`, and whether those are the last.
    fn read_page(
        &self,
        queue: Stream,
        ids: RangeInclusive<Id>,
        size: usize,
    ) -> (Vec<(Id, Verdict)>, bool) {
        let (mut page, mut bytes, mut is_last) = (Vec::with_capacity(size), 0, true);
        let mut add = |id, entry: Option<&mut dyn Entry>| {
            if page.len() == size || bytes >= PAGE_BYTES {
                is_last = false;
                return ControlFlow::Break(());
            }
            let verdict = self.judge(entry);
            if let Verdict::Send(record) = &verdict {
                bytes += record.weight();
            }
            page.push((id, verdict));
            ControlFlow::Continue(())
        };
        if let Selection::Ids(wanted) = &self.selection {
            let wanted = &wanted[wanted.partition_point(|id| id < ids.start())..];
            let mut each = wanted.iter();
            queue.look_up(wanted, |entry| {
                each.next().map_or(ControlFlow::Break(()), |&id| {
                    add(id, entry.filter(|_| id <= *ids.end()))
                })
            });
        } else {
            queue.visit(ids, |entry| add(entry.id(), Some(entry)));
        }
        (page, is_last)
    }

    /// False if the record cannot be redriven.
    fn send(&self, group: Group, record: &Record, dry_run: bool) -> Result<bool> {
        let Delivery::To(consumer) = &self.delivery else {
            return if dry_run {
                Ok(true)
            } else {
                group.stream.append(record.payload()).map(|_| true)
            };
        };
        let id = record.source_id;
        let mut is_original = false;
        group.stream.visit(id..=id, |entry| {
            is_original = entry.payload().iter().eq(record.payload());
            ControlFlow::Break(())
        });
        // A pending entry is in somebody's hands already.
        if !is_original || group.first_pending(id..=id)?.is_some() {
            return Ok(false);
        }
        if !dry_run {
            group.claim(consumer, [&*id.text()], &[b"FORCE", b"RETRYCOUNT", b"0"])?;
        }
        Ok(true)
    }
}

/// `ids` are ascending, and are neighbours in the queue if `unbroken`.
fn remove_records(queue: Stream, ids: &[Id], unbroken: bool) -> Result<()> {
    let (Some(&first), Some(&last)) = (ids.first(), ids.last()) else {
        return Ok(());
    };
    let texts: Vec<_> = ids.iter().map(|id| id.text()).collect();
    let texts = || texts.iter().map(|id| &**id);
    // Otherwise the queue's own groups would be left with orphans.
    for info in queue.groups()?.iter().filter(|info| info.pending > 0) {
        queue.group(&info.name).acknowledge(texts())?;
    }
    match last.next() {
        // One trim is far cheaper than a deletion for each.
        Some(kept) if unbroken && queue.first_in(Id::MIN..=Id::MAX) == Some(first) => {
            queue.trim_before(kept).map(drop)
        }
        _ => queue
            .host
            .write(
                c"XDEL",
                &[queue.key].into_iter().chain(texts()).collect::<Vec<_>>(),
            )
            .map(drop),
    }
}

impl Task for Redrive {
    fn form(&self) -> &'static str {
        Self::FORM
    }

    fn subject(&self) -> Subject<'_> {
        Subject::group(&self.key, &self.group)
    }

    fn needs(&self) -> Vec<Need> {
        let send = if matches!(self.delivery, Delivery::To(_)) {
            Right::Claim
        } else {
            Right::Append
        };
        let remove = (!self.keep).then(|| Right::DeleteEntries.on(&self.queue));
        [Right::ReadEntries.on(&self.queue), send.on(&self.key)]
            .into_iter()
            .chain(remove)
            .collect()
    }

    fn effect(&self) -> Effect {
        Effect::Add
    }

    fn options(&self, fields: &mut Fields) {
        fields.put("dlq", &self.queue[..]);
        match &self.selection {
            Selection::All => {}
            Selection::Reason(reason) => fields.put("reason", &reason[..]),
            Selection::Ids(ids) => fields.put_ids("ids", ids.iter().copied()),
        }
        match &self.delivery {
            Delivery::To(consumer) => fields.put("to", &consumer[..]),
            other => fields.put_flag("fanout", matches!(other, Delivery::Fanout)),
        }
        fields.put_flag("keep", self.keep);
        self.quota.store(fields);
    }

    fn progress(&self, fields: &mut Fields) {
        fields.put_range("remaining", self.remaining.clone());
    }

    fn begin(&mut self, turn: &mut Turn) -> Result<bool> {
        let (stream, queue) = (
            Stream::new(turn.host, &self.key),
            Stream::new(turn.host, &self.queue),
        );
        require_partner(stream, queue, "dead-letter queue")?;
        stored::require_commands(turn.host, &[c"XACK", c"XDEL", c"XTRIM"])?;
        self.require_audience(stream.group(&self.group))?;
        require_memory(turn.host)?;
        if !matches!(self.delivery, Delivery::To(_)) {
            stream.require_room(1)?;
        }
        if turn.origin.dry_run {
            self.quota.lift_rate();
        }
        self.remaining = Some(Id::MIN..=queue.last_in(Id::MIN..=Id::MAX).unwrap_or(Id::MIN));
        turn.counts.total = Some(match &self.selection {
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
        let (started, dry_run) = (Instant::now(), turn.origin.dry_run);
        let (group, queue) = (
            Stream::new(turn.host, &self.key).group(&self.group),
            Stream::new(turn.host, &self.queue),
        );
        self.require_audience(group)?;
        // Fails if the queue has migrated ahead of the stream, rather than finding it empty.
        stored::exists(turn.host, queue.key)?;
        let allowance = self.quota.allowance(turn.counts);
        let (page, is_last) = self.read_page(
            queue,
            ids.clone(),
            self.pacer.page_size(turn.deadline, LARGEST_PAGE),
        );

        let (mut sent, mut handled, mut outcome) = (Vec::new(), 0, Ok(()));
        for (id, verdict) in &page {
            match verdict {
                Verdict::Unrelated => {}
                Verdict::Skip => turn.counts.skip(1),
                Verdict::Send(_)
                    if sent.len() as u64 == allowance
                        || (handled > 0 && turn.deadline.is_overrun()) =>
                {
                    break;
                }
                Verdict::Send(record) => match self.send(group, record, dry_run) {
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
            if !self.keep {
                remove_records(
                    queue,
                    &sent,
                    sent.len() == handled && !matches!(self.selection, Selection::Ids(_)),
                )?;
            }
        }
        self.pacer.record(handled, started);
        outcome.map(|()| {
            self.quota
                .flow(turn.counts, sent.len() as u64, self.remaining.is_none())
        })
    }

    fn targets(&self) -> Vec<Subject<'_>> {
        vec![self.subject(), Subject::key(&self.queue)]
    }

    /// A record that one job keeps would be sent again by another.
    fn exclusive_claim(&self) -> Option<(String, bool)> {
        Some((
            stored::digest([&self.queue[..], &self.key, &self.group]),
            self.keep,
        ))
    }
}
