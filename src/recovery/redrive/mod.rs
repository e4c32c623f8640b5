//! `STREAM.DLQ REDRIVE`: sends dead letters back, each together with the removal of its record.

mod following;
mod only;
mod order;

pub use order::{Delivery, RedriveOrder};

use super::Quota;
use super::dead_letter::require_second_stream;
use super::selection::{LARGEST_PAGE, Verdict, warning_if_missing};
use crate::base::counters;
use crate::base::error::{Result, refuse};
use crate::base::pace::Pacer;
use crate::host::access::Need;
use crate::host::require_commands;
use crate::jobs::{EntryLock, Flow, JobKind, SkipCause, Task, Turn};
use crate::rules::DeliveryRules;
use crate::stored::{self, Fields};
use crate::stream::{Group, Id, Stream};
use crate::work::{Effect, Subject, require_memory};
use following::Following;
use only::OtherGroups;
use order::OnlyPage;
use std::ops::RangeInclusive;
use std::time::Duration;

/// How long `ONLY` waits for the other groups to catch up, and how often it looks.
const PATIENCE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(20);
/// How often it looks at the readers of a capped stream while they get nowhere.
const SLOW_POLL: Duration = Duration::from_millis(100);

pub struct Redrive {
    order: RedriveOrder,
    quota: Quota,
    /// Whether it may append. It may not, without `FORCE`, if the producer numbers its own IDs.
    may_append: bool,
    /// The records still to do.
    remaining: Option<RangeInclusive<Id>>,
    /// How long another group has been behind at every look.
    waited: Duration,
    following: Following,
    pacer: Pacer,
}

impl Redrive {
    pub const KIND: JobKind = JobKind {
        form: "redrive",
        // Version 2 has `LIKE`, `RANGE` and `ONLY`, which are further fields.
        loaders: &[Self::load, Self::load],
    };

    pub fn new(order: RedriveOrder, quota: Quota, force: bool) -> Self {
        Self {
            order,
            quota,
            may_append: force,
            remaining: None,
            waited: Duration::ZERO,
            following: Following::default(),
            pacer: Pacer::default(),
        }
    }

    fn load(fields: &Fields) -> Result<Box<dyn Task>> {
        let may_append = fields.optional("appends-nothing").is_none();
        Ok(Box::new(Self {
            remaining: fields.range("remaining")?,
            following: Following::restore(fields)?,
            ..Self::new(
                RedriveOrder::restore(fields)?,
                Quota::restore(fields)?,
                may_append,
            )
        }))
    }

    fn send_page(&mut self, turn: &mut Turn) -> Result<Flow> {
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
        let mut only = self.only_page(group, turn)?;
        // The checks above are repeated for every page, whatever its size, so the page gets at
        // least as much time as they took.
        let (deadline, started) = (
            turn.deadline.at_least(turn.host.clock().since(started)),
            turn.host.now(),
        );
        let appends = !matches!(self.order.delivery, Delivery::To(_));
        let room = self.following.room(group, appends)?;
        if room == 0 {
            return Ok(Flow::More);
        }
        let backlog_room = self.backlog_room(group, turn)?;
        if backlog_room == 0 {
            return Ok(Flow::Wait("backlog", POLL));
        }
        let allowance = self.quota.allowance(turn).min(room).min(backlog_room);
        let page = self
            .order
            .read_page(queue, ids, self.pacer.page_size(deadline, LARGEST_PAGE));
        let (mut sent, mut handled, mut outcome) = (Vec::new(), 0, Ok(None));
        for (id, verdict) in &page.verdicts {
            match verdict {
                Verdict::Unrelated => {}
                Verdict::Skip(cause) => turn.counts.skip(*cause, 1),
                Verdict::Take(_)
                    if sent.len() as u64 == allowance || (handled > 0 && deadline.is_overrun()) =>
                {
                    break;
                }
                Verdict::Take(record) => {
                    match self.order.send(group, record, only.as_mut(), dry_run) {
                        Ok(Ok(entry)) => {
                            sent.push((*id, entry));
                            self.waited = Duration::ZERO;
                        }
                        Ok(Err(SkipCause::OtherGroups)) if !dry_run && self.waited < PATIENCE => {
                            // Counted and not timed, so that a pause of the job uses none of it up.
                            self.waited += POLL;
                            outcome = Ok(Some(Flow::Wait("other-groups", POLL)));
                            break;
                        }
                        Ok(Err(cause)) => turn.counts.skip(cause, 1),
                        Err(error) => {
                            outcome = Err(error);
                            break;
                        }
                    }
                }
            }
            handled += 1;
        }
        turn.counts.advance(handled as u64, sent.len() as u64);
        self.remaining = page.rest_after(handled);
        let moved_past = only.map_or(Ok(()), |only| only.others.move_past());
        if !dry_run {
            counters::REDRIVEN.add(sent.len() as u64);
            if self.following.is_capped() {
                self.following.follow(&sent);
            } else if !self.order.keep {
                let records: Vec<_> = sent.iter().map(|&(record, _)| record).collect();
                self.order
                    .selection
                    .remove(queue, &readers, &records, handled)?;
            }
        }
        self.pacer.record(handled, turn.host.clock().since(started));
        let wait = moved_past.and(outcome)?;
        Ok(
            match self
                .quota
                .flow(turn, sent.len() as u64, self.remaining.is_none())
            {
                Flow::More => wait.unwrap_or(Flow::More),
                Flow::Done => {
                    self.remaining = None;
                    Flow::Done
                }
                flow => flow,
            },
        )
    }

    /// How many entries the `MAXBACKLOG` of each group that would get them has room for.
    fn backlog_room(&self, target: Group, turn: &Turn) -> Result<u64> {
        if turn.origin.dry_run {
            return Ok(u64::MAX);
        }
        let reaches_all = matches!(self.order.delivery, Delivery::Fanout);
        (turn.group_states).backlog_room(target.stream, |name| reaches_all || name == target.name)
    }

    /// Removes the records whose messages a trim can no longer take. True if any message has settled.
    fn settle(&mut self, turn: &mut Turn) -> Result<bool> {
        if !self.following.is_waiting() {
            return Ok(false);
        }
        let queue = Stream::new(turn.host, &self.order.queue);
        stored::exists(turn.host, queue.key)?;
        let readers = self.order.readers(queue)?;
        let settled = self
            .following
            .check(self.order.target.on(turn.host), turn.group_states)?;
        if !self.order.keep {
            self.order
                .selection
                .remove(queue, &readers, &settled.safe, usize::MAX)?;
        }
        turn.counts.affected = turn.counts.affected.saturating_sub(settled.trimmed);
        turn.counts.skip(SkipCause::Trimmed, settled.trimmed);
        Ok(settled.trimmed > 0 || !settled.safe.is_empty())
    }

    /// Read anew for every page, since a rule or a group may come and go.
    fn only_page<'a>(&self, group: Group<'a>, turn: &Turn) -> Result<Option<OnlyPage<'a>>> {
        let read = || {
            Ok(OnlyPage {
                has_retry_rule: DeliveryRules::of(group, &turn.group_states.templates)?
                    .retry
                    .is_some(),
                may_append: self.may_append,
                others: OtherGroups::read(group)?,
            })
        };
        matches!(self.order.delivery, Delivery::Only)
            .then(read)
            .transpose()
    }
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
        self.following.store(fields);
        let is_only = matches!(self.order.delivery, Delivery::Only);
        fields.put_number(
            "appends-nothing",
            (is_only && !self.may_append).then_some(1),
        );
    }

    fn begin(&mut self, turn: &mut Turn) -> Result<bool> {
        let group = self.order.target.on(turn.host);
        let (stream, queue) = (group.stream, Stream::new(turn.host, &self.order.queue));
        require_second_stream(stream, queue, "dead-letter queue")?;
        require_commands(turn.host, &[c"XACK", c"XDEL", c"XTRIM"])?;
        self.order.require_recipient(group)?;
        let rules = DeliveryRules::of(group, &turn.group_states.templates);
        if matches!(self.order.delivery, Delivery::To(_)) && rules.is_ok_and(|it| it.keep_order()) {
            refuse!(
                "TO would hand messages out of turn in a group with ORDERBY; use ONLY, which puts each in its key's line"
            );
        }
        self.order.readers(queue)?;
        require_memory(turn.host)?;
        let can_do_without = self
            .only_page(group, turn)?
            .is_some_and(|only| only.has_retry_rule);
        if !matches!(self.order.delivery, Delivery::To(_)) {
            stream.require_room(1)?;
            if !self.may_append {
                match self.order.require_clock_ids(stream, queue) {
                    Ok(()) => self.may_append = true,
                    Err(refusal) if !can_do_without => return Err(refusal),
                    Err(_) => {}
                }
            }
        }
        if turn.origin.dry_run {
            self.quota.lift_rate();
        }
        let (ids, total) = self.order.selection.span(queue)?;
        if !turn.origin.dry_run && !self.order.keep {
            self.following
                .suspect_cap(group.stream, turn.group_states)?;
        }
        self.remaining = Some(ids);
        turn.counts.warning = warning_if_missing(queue).or_else(|| match &self.order.delivery {
            Delivery::To(consumer) => group.warning_if_unknown(consumer),
            _ => None,
        });
        (turn.counts.total, turn.counts.skipped) = (Some(total), Some(0));
        Ok(true)
    }

    fn step(&mut self, turn: &mut Turn) -> Result<Flow> {
        if !turn.origin.dry_run {
            self.following
                .learn_cap(self.order.target.on(turn.host), turn.group_states);
        }
        let examined = turn.counts.examined;
        let flow = self.send_page(turn)?;
        let has_moved = self.settle(turn)? || turn.counts.examined > examined;
        let for_readers = Flow::Wait("readers", if has_moved { POLL } else { SLOW_POLL });
        Ok(match flow {
            Flow::Done if self.following.is_waiting() && !self.order.keep => for_readers,
            Flow::More if self.following.is_capped() && !has_moved => for_readers,
            flow => flow,
        })
    }

    fn targets(&self) -> Vec<Subject<'_>> {
        vec![self.subject(), Subject::key(&self.order.queue)]
    }

    /// While a record that was sent stays in the queue, a second job would send it again.
    fn lock(&self) -> Option<EntryLock> {
        let RedriveOrder {
            queue,
            target,
            keep,
            ..
        } = &self.order;
        Some(EntryLock {
            entries: stored::digest([&queue[..], &target.key, &target.group]),
            is_exclusive: *keep || self.following.is_capped(),
        })
    }
}
