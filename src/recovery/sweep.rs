//! `STREAM.DLQ SWEEP`, and the walk behind it that policies use too.

use super::dead_letter::{DeadLetters, needs};
use super::take::{Room, take};
use super::{PAGE_BYTES, Quota};
use crate::base::error::Result;
use crate::base::pace::Deadline;
use crate::base::value::Bytes;
use crate::host::access::Need;
use crate::stored::Fields;
use crate::stream::{GroupName, Row, Walk, rows_before};
use crate::work::jobs::{Counts, Flow, Task, Turn};
use crate::work::{Effect, Subject};

pub const DEFAULT_REASON: &[u8] = b"max-deliveries";

/// Which pending entries go to the dead-letter queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule {
    pub max_deliveries: u64,
    /// The last attempt may still be running until the entry has been idle this long.
    pub idle_ms: u64,
    pub orphans: bool,
}

impl Rule {
    pub fn store(self, fields: &mut Fields) {
        fields.put_number("max-deliveries", self.max_deliveries);
        fields.put_number("idle", self.idle_ms);
        fields.put_flag("orphans", self.orphans);
    }

    pub fn restore(fields: &Fields) -> Result<Self> {
        Ok(Self {
            max_deliveries: fields.positive("max-deliveries")?,
            idle_ms: fields.number("idle")?,
            orphans: fields.flag("orphans")?,
        })
    }
}

/// One page of a sweep.
pub struct Sweeper<'a> {
    pub letters: DeadLetters<'a>,
    pub rule: Rule,
    /// Also takes an entry past its limit that is not idle: each native retry resets that time.
    pub takes_overdue: bool,
    pub reason: &'a [u8],
    pub dry_run: bool,
}

impl Sweeper<'_> {
    fn is_spent(&self, row: &Row) -> bool {
        let Rule {
            max_deliveries,
            idle_ms,
            ..
        } = self.rule;
        (row.deliveries >= max_deliveries && row.is_idle_for(idle_ms))
            || (self.takes_overdue && row.deliveries > max_deliveries)
    }

    /// `allowance` is asked only if the page has something to move, and says how much may go.
    pub fn page(
        &self,
        walk: &mut Walk,
        deadline: Deadline,
        counts: &mut Counts,
        allowance: impl FnOnce() -> Result<u64>,
    ) -> Result<()> {
        let source = self.letters.source;
        walk.page(source, deadline, |page| {
            let mut passed_over = Vec::new();
            let (taken, reached) = take(
                source,
                page,
                |row| {
                    self.is_spent(row) || (self.rule.orphans && row.is_idle_for(self.rule.idle_ms))
                },
                |row, is_orphan| {
                    if is_orphan && !self.rule.orphans {
                        passed_over.push(row.id);
                    }
                    if is_orphan {
                        self.rule.orphans
                    } else {
                        self.is_spent(row)
                    }
                },
                &mut Room {
                    entries: usize::MAX,
                    bytes: PAGE_BYTES,
                    bytes_added_to_each: self.reason.len(),
                },
            );
            let allowed = if taken.is_empty() {
                0
            } else {
                allowance()?.min(taken.len() as u64) as usize
            };
            let (moved, outcome) = if self.dry_run || allowed == 0 {
                (allowed, Ok(()))
            } else {
                let mut records = Vec::with_capacity(allowed);
                let entries = taken[..allowed].iter().map(|entry| (entry, self.reason));
                let outcome = self.letters.bury(entries, Some(deadline), &mut records);
                (records.len(), outcome)
            };
            let left_from = taken.get(moved).map(|entry| entry.id);
            let is_behind = |id| left_from.is_none_or(|left| id < left);
            let handled = rows_before(&page[..reached], left_from);
            counts.advance(handled as u64, moved as u64);
            counts.skip(passed_over.partition_point(|&id| is_behind(id)) as u64);
            outcome.map(|()| handled)
        })
        .map(drop)
    }
}

pub struct Sweep {
    target: GroupName,
    queue: Bytes,
    rule: Rule,
    reason: Bytes,
    quota: Quota,
    walk: Walk,
}

impl Sweep {
    pub const FORM: &str = "sweep";

    pub fn new(target: GroupName, queue: &[u8], rule: Rule, reason: &[u8], quota: Quota) -> Self {
        Self {
            target,
            queue: queue.to_vec(),
            rule,
            reason: reason.to_vec(),
            quota,
            walk: Walk::default(),
        }
    }

    pub fn restore(fields: &Fields) -> Result<Self> {
        let mut task = Self::new(
            fields.group_name()?,
            fields.bytes("dlq")?,
            Rule::restore(fields)?,
            fields.bytes("reason")?,
            Quota::restore(fields)?,
        );
        task.walk = Walk::new(fields.range("remaining")?, None);
        Ok(task)
    }
}

impl Task for Sweep {
    fn form(&self) -> &'static str {
        Self::FORM
    }

    fn subject(&self) -> Subject<'_> {
        (&self.target).into()
    }

    fn needs(&self) -> Vec<Need> {
        needs(&self.target.key, &self.queue)
    }

    fn effect(&self) -> Effect {
        Effect::Add
    }

    fn options(&self, fields: &mut Fields) {
        fields.put("dlq", &self.queue[..]);
        self.rule.store(fields);
        fields.put("reason", &self.reason[..]);
        self.quota.store(fields);
    }

    fn progress(&self, fields: &mut Fields) {
        fields.put_range("remaining", self.walk.remaining());
    }

    fn begin(&mut self, turn: &mut Turn) -> Result<bool> {
        let group = self.target.on(turn.host);
        let letters = DeadLetters::new(group, &self.queue);
        letters.require_queue()?;
        let size = group.require_size()?;
        letters.require_room(1)?;
        if turn.origin.dry_run {
            self.quota.lift_rate();
        }
        self.walk = Walk::new(group.pending_range(size)?, None);
        turn.counts.total = Some(size.pending);
        turn.counts.skip(0);
        Ok(true)
    }

    fn step(&mut self, turn: &mut Turn) -> Result<Flow> {
        let sweeper = Sweeper {
            letters: DeadLetters::new(self.target.on(turn.host), &self.queue),
            rule: self.rule,
            takes_overdue: false,
            reason: &self.reason,
            dry_run: turn.origin.dry_run,
        };
        let (allowance, before) = (self.quota.allowance(turn.counts), turn.counts.affected);
        sweeper.page(&mut self.walk, turn.deadline, turn.counts, || Ok(allowance))?;
        Ok(self.quota.flow(
            turn.counts,
            turn.counts.affected - before,
            self.walk.is_over(),
        ))
    }
}
