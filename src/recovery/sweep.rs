//! `STREAM.DLQ SWEEP`, and the walk behind it that policies use too.

use super::dead_letter::DeadLetters;
use super::payloads::{ReadLimit, read_payloads};
use super::{PAGE_BYTES, Quota, Rule};
use crate::base::error::Result;
use crate::base::pace::Deadline;
use crate::base::value::Bytes;
use crate::catalog::Directory;
use crate::host::access::Need;
use crate::jobs::{Counts, Flow, JobKind, SkipCause, Task, Turn};
use crate::rules::kinds::dead_letters::needs;
use crate::stored::Fields;
use crate::stream::{GroupName, Walk, rows_before};
use crate::work::{Effect, Subject};

/// One page of a sweep.
pub struct Sweeper<'a> {
    pub letters: DeadLetters<'a>,
    pub directory: &'a Directory,
    pub rule: Rule,
    /// Whether to take an entry that is past its delivery limit even if it is not idle. Each native
    /// retry resets the idle time, so it might never become idle.
    pub takes_overdue: bool,
    pub reason: &'a [u8],
    pub dry_run: bool,
}

impl Sweeper<'_> {
    /// `allowance` is asked only if the page has something to move, and says how much may go.
    pub fn page(
        &self,
        walk: &mut Walk,
        deadline: Deadline,
        counts: &mut Counts,
        allowance: impl FnOnce() -> Result<u64>,
    ) -> Result<()> {
        let (source, rule, takes_overdue) = (self.letters.source, self.rule, self.takes_overdue);
        walk.page(source, deadline, |page| {
            let mut passed_over = Vec::new();
            let (taken, reached) = read_payloads(
                source,
                page,
                |row| rule.takes(row, false, takes_overdue) || rule.takes(row, true, takes_overdue),
                |row, is_orphan| {
                    if is_orphan && !rule.orphans {
                        passed_over.push(row.id);
                    }
                    rule.takes(row, is_orphan, takes_overdue)
                },
                &mut ReadLimit {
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
                let outcome = self.letters.move_entries(
                    self.directory,
                    entries,
                    Some(deadline),
                    &mut records,
                );
                (records.len(), outcome)
            };
            let left_from = taken.get(moved).map(|entry| entry.id);
            let is_behind = |id| left_from.is_none_or(|left| id < left);
            let handled = rows_before(&page[..reached], left_from);
            counts.advance(handled as u64, moved as u64);
            counts.skip(
                SkipCause::Orphan,
                passed_over.partition_point(|&id| is_behind(id)) as u64,
            );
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
    pub const KIND: JobKind = JobKind {
        form: "sweep",
        loaders: &[|fields| Ok(Box::new(Self::load_v1(fields)?))],
    };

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

    fn load_v1(fields: &Fields) -> Result<Self> {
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
        Self::KIND.form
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
        turn.counts.skipped = Some(0);
        Ok(true)
    }

    fn step(&mut self, turn: &mut Turn) -> Result<Flow> {
        let sweeper = Sweeper {
            letters: DeadLetters::new(self.target.on(turn.host), &self.queue),
            directory: &turn.group_states.directory,
            rule: self.rule,
            takes_overdue: false,
            reason: &self.reason,
            dry_run: turn.origin.dry_run,
        };
        let (allowance, before) = (self.quota.allowance(turn), turn.counts.affected);
        sweeper.page(&mut self.walk, turn.deadline, turn.counts, || Ok(allowance))?;
        Ok(self
            .quota
            .flow(turn, turn.counts.affected - before, self.walk.is_over()))
    }
}
