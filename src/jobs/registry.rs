//! Every job of this server: starting, finding, controlling and taking turns.

use super::job::{Job, NativeDeletion};
use super::room::require_room;
use super::waiting::{Waiting, WaitingClient};
use super::{Counts, JobKind, Origin, Record, StoredJob, Task, state_key};
use crate::base::error::{Code, Error, Result, refuse};
use crate::base::pace::Deadline;
use crate::base::text::shown;
use crate::base::{counters, settings};
use crate::host::{Caller, Db, Host, Level, require_commands};
use crate::jobs::Surroundings;
use crate::stored;
use crate::stream::slot;
use crate::work::{Effect, Gate};
use std::collections::VecDeque;
use std::time::Instant;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    Pause,
    Resume,
    Cancel,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Ordinary,
    DryRun,
    /// It replaces a native command, and so must leave exactly what that would.
    StandIn,
}

pub struct Started {
    pub record: Record,
    /// The entries that the job had affected already. Above 0 only if an earlier request started
    /// it.
    pub affected_before: u64,
}

pub struct Jobs {
    /// In turn order: a job goes to the back after its slice.
    active: VecDeque<Job>,
    ended: VecDeque<Record>,
    waiting: Waiting,
    surroundings: Surroundings,
    kinds: &'static [JobKind],
}

impl Jobs {
    pub fn new(surroundings: Surroundings, kinds: &'static [JobKind]) -> Self {
        Self {
            active: VecDeque::new(),
            ended: VecDeque::new(),
            waiting: Waiting::default(),
            surroundings,
            kinds,
        }
    }

    pub fn active(&self) -> impl Iterator<Item = &Record> {
        self.active.iter().map(|job| &job.record)
    }

    /// Those under way, then the ended ones; the newest first in each.
    pub fn list(&self) -> Vec<&Record> {
        let mut records: Vec<_> = self.active().collect();
        records.sort_by_key(|record| {
            (
                std::cmp::Reverse(record.origin.started_ms),
                &record.origin.id,
            )
        });
        records.extend(self.ended.iter().rev());
        records
    }

    pub fn find(&self, id: &[u8]) -> Option<&Record> {
        let mut records = self.active().chain(self.ended.iter().rev());
        records.find(|record| record.origin.id.as_bytes() == id)
    }

    #[inline]
    pub fn native_deletions(&self) -> impl Iterator<Item = NativeDeletion<'_>> {
        self.active.iter().filter_map(Job::native_deletion)
    }

    /// Ends these native deletions in one step, if the server allows writes at all.
    pub fn finish_now(&mut self, host: &dyn Host, gate: &mut Gate, ids: &[String]) {
        let db = host.db();
        for job in &mut self.active {
            if ids.contains(&job.record.origin.id) && gate.hold(host, Effect::Bookkeeping).is_none()
            {
                job.finish_now(host);
            }
        }
        host.select(db);
        self.retire_ended(host);
    }

    /// Whether a job is under way whose stored form is, or should be, `state_key` in `db`.
    pub fn has_job_at(&self, db: Db, state_key: &[u8]) -> bool {
        self.active
            .iter()
            .any(|job| job.is_stored_at(db, state_key))
    }

    /// Starts `task`, or finds the job that the same request started earlier. `None` if there is
    /// no such target.
    pub fn start(
        &mut self,
        host: &dyn Host,
        gate: &mut Gate,
        caller: &dyn Caller,
        task: Box<dyn Task>,
        purpose: Purpose,
    ) -> Result<Option<Started>> {
        let dry_run = purpose == Purpose::DryRun;
        if host.status().replica && !dry_run {
            refuse!("jobs run on the primary only; send this command there");
        }
        let (db, key) = (host.db(), state_key(&*task));
        self.settle_near(host, gate, &key);
        if !dry_run && !self.has_job_at(db, &key) {
            require_commands(host, stored::COMMANDS)?;
            if stored::exists(host, &key)? {
                self.adopt(host, &key)
                    .map_err(|error| unreadable(&key, &error))?;
                // It may have turned out to be undone.
                self.settle_near(host, gate, &key);
            }
        }
        let same = |job: &&mut Job| job.is_for(db, &key) && job.record.origin.dry_run == dry_run;
        if let Some(job) = self.active.iter_mut().find(same) {
            let affected_before = job.record.counts.affected;
            job.rebuild_instead(host, task.rebuilding())?;
            if purpose == Purpose::StandIn && !job.record.state.has_ended() {
                if !caller.can_wait() {
                    refuse!(
                        "job {} is doing that, and MULTI or a script cannot wait for it",
                        job.record.origin.id
                    );
                }
                job.stand_in(host, caller)?;
            }
            let record = job.record.clone();
            self.retire_ended(host);
            return Ok(Some(Started {
                record,
                affected_before,
            }));
        }
        require_room(&self.active, host, &*task, dry_run)?;

        let origin = Origin::new(host, caller, dry_run);
        let mut record = Record::new(origin, db, &*task, Counts::default());
        record.run(host.now());
        let mut job = Job::new(
            record,
            task,
            key,
            None,
            self.surroundings.clone(),
            host.now(),
        );
        let (task, mut turn) = job.turn(host, Deadline::after(host.clock(), settings::slice()));
        if !task.begin(&mut turn)? {
            return Ok(None);
        }
        drop(turn);
        if purpose == Purpose::StandIn {
            job.stand_in(host, caller)?;
        }
        counters::JOBS_STARTED.add(1);
        host.log(Level::Notice, &job.record.log_line("started"));
        job.first_slice(host);
        let record = job.record.clone();
        if !record.state.has_ended() {
            job.watch_targets(host);
        }
        self.active.push_back(job);
        self.retire_ended(host);
        Ok(Some(Started {
            record,
            affected_before: 0,
        }))
    }

    /// Ends the jobs whose target has gone, so that a new request is not mistaken for a repeat. It
    /// covers only the slot of `key`: from Redis 7.4, every call that a command makes looks in that
    /// command's slot.
    fn settle_near(&mut self, host: &dyn Host, gate: &mut Gate, key: &[u8]) {
        let db = host.db();
        for job in &mut self.active {
            if job.has_unrecorded_change() && slot::of(&job.state_key) == slot::of(key) {
                job.settle(host, gate);
            }
        }
        self.retire_ended(host);
        host.select(db);
    }

    /// Takes up the job stored at `key` in the selected database, unless it is known already.
    pub fn adopt(&mut self, host: &dyn Host, key: &[u8]) -> Result<()> {
        if self.has_job_at(host.db(), key) {
            return Ok(());
        }
        let Some(fields) = stored::read(host, key)? else {
            return Ok(());
        };
        let StoredJob {
            origin,
            state,
            counts,
            task,
        } = StoredJob::read(key, &fields, self.kinds)?;
        if self.active().any(|record| record.origin.id == origin.id) {
            refuse!(
                "it is a copy of job {}, which is under way in another database",
                origin.id
            );
        }
        let version = fields.stored_version()?;
        let is_undone = match &counts.last_dropped {
            Some(dropped) => dropped.is_back(host, task.subject())?,
            None => false,
        };
        self.ended.retain(|record| record.origin.id != origin.id);
        let mut record = Record::new(origin, host.db(), &*task, counts);
        record.state = state;
        host.log(Level::Notice, &record.log_line("picked up"));
        let mut job = Job::new(
            record,
            task,
            key.to_vec(),
            Some(version),
            self.surroundings.clone(),
            host.now(),
        );
        job.watch_targets(host);
        if is_undone {
            job.mark_undone();
        }
        self.active.push_back(job);
        Ok(())
    }

    pub fn control(
        &mut self,
        host: &dyn Host,
        gate: &mut Gate,
        caller: &dyn Caller,
        id: &[u8],
        control: Control,
    ) {
        let Some(job) = self
            .active
            .iter_mut()
            .find(|job| job.record.origin.id.as_bytes() == id)
        else {
            return;
        };
        let verb = match control {
            Control::Pause => "pause",
            Control::Resume => "resume",
            Control::Cancel => "cancel",
        };
        host.log(
            Level::Notice,
            &format!(
                "job {}: {verb} by {}",
                job.record.origin.id,
                caller.describe()
            ),
        );
        match control {
            Control::Pause => {
                job.set_paused(host, true);
                self.waiting.job_paused(host, &job.record);
            }
            Control::Resume => job.set_paused(host, false),
            Control::Cancel => job.cancel(),
        }
        // A cluster binds a transaction or a script to one slot, so there the next tick does it.
        if caller.can_wait() || !host.status().cluster {
            job.settle(host, gate);
        }
        self.retire_ended(host);
    }

    pub fn wait(&mut self, client: WaitingClient) {
        self.waiting.add(client);
    }

    pub fn waiters(&self) -> usize {
        self.waiting.len()
    }

    pub fn forget_gone_waiters(&mut self) {
        self.waiting.forget_gone();
    }

    pub fn answers_due(&self) -> Option<Instant> {
        self.waiting.due()
    }

    pub fn deliver_answers(&mut self, host: &dyn Host) {
        let active = &self.active;
        let record_of = |id: &str| {
            active
                .iter()
                .map(|job| &job.record)
                .find(|record| record.origin.id == id)
        };
        self.waiting.deliver(host, record_of);
    }

    pub fn due(&self) -> Option<Instant> {
        self.active.iter().filter_map(Job::due).min()
    }

    /// Gives the next job that is due its slice.
    pub fn work(&mut self, host: &dyn Host, gate: &mut Gate, deadline: Deadline) {
        let now = host.now();
        let next = self
            .active
            .iter()
            .position(|job| job.due().is_some_and(|due| due <= now));
        if let Some(mut job) = next.and_then(|index| self.active.remove(index)) {
            job.slice(host, gate, deadline);
            self.active.push_back(job);
            self.retire_ended(host);
        }
    }

    /// Checks that each paused job's stored form is still there. A paused job gets no slice in
    /// which to notice.
    pub fn check_paused(&mut self, host: &dyn Host) {
        for job in self
            .active
            .iter_mut()
            .filter(|job| job.is_paused_and_stored())
        {
            job.mark_unsaved_if_missing(host);
        }
    }

    /// Ends every job without a write; their stored forms are for whoever is primary next.
    pub fn hand_over_all(&mut self, host: &dyn Host, why: &str) {
        for job in &mut self.active {
            job.hand_over(host, why);
        }
        self.retire_ended(host);
    }

    /// A job that unloading the module would interrupt.
    pub fn busy(&self) -> Option<&Record> {
        self.active
            .iter()
            .find(|job| !job.is_paused_and_stored())
            .map(|job| &job.record)
    }

    fn retire_ended(&mut self, host: &dyn Host) {
        while let Some(index) = self
            .active
            .iter()
            .position(|job| job.record.state.has_ended())
            && let Some(job) = self.active.remove(index)
        {
            self.waiting.job_ended(host, &job.record);
            self.ended.push_back(job.record);
        }
        let excess = self
            .ended
            .len()
            .saturating_sub(settings::JOB_HISTORY.get() as usize);
        self.ended.drain(..excess);
    }
}

fn unreadable(key: &[u8], cause: &Error) -> Error {
    if cause.is(Code::TryAgain) {
        return cause.clone();
    }
    Error::new(format!(
        "the stored job {} is in the way and cannot be read: {}; an administrator can inspect \
         and remove it",
        shown(key),
        cause.message()
    ))
}
