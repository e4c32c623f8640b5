//! Starts a job or a query for the command that is running, and blocks its client if that is to wait.

use super::{Jobs, Purpose, Record, Report, Task, WaitingClient};
use crate::base::error::{Result, refuse};
use crate::base::pace::Deadline;
use crate::base::settings;
use crate::host::{Answer, Caller, Host};
use crate::work::{Gate, Queries, Query, Subject, Watchlist};

/// A caller in `MULTI` or a script cannot wait for later slices, so it gets this many at once.
const SLICES_WITHOUT_WAITING: u32 = 8;

pub struct Starter<'a> {
    pub host: &'a dyn Host,
    pub caller: &'a dyn Caller,
    pub jobs: &'a mut Jobs,
    pub queries: &'a mut Queries,
    pub gate: &'a mut Gate,
    pub watchlist: &'a Watchlist,
}

/// How a job is started and answered.
pub struct JobOrder {
    pub purpose: Purpose,
    pub wait: bool,
    pub report: Report,
}

impl Starter<'_> {
    /// `others` are the clients that wait on the module for anything but a job or a query.
    pub fn require_can_wait(&mut self, others: usize) -> Result<()> {
        if !self.caller.can_wait() {
            refuse!(
                "WAIT cannot be used in MULTI or a script; leave it out and ask STREAM.JOB INFO \
                 later"
            );
        }
        let limit = settings::MAX_WAITERS.get();
        self.jobs.forget_gone_waiters();
        self.queries.forget_gone_waiters();
        if (self.jobs.waiters() + self.queries.len() + others) as u64 >= limit {
            refuse!(
                "{limit} clients are waiting on safestream, which is the max-waiters setting; \
                 try again shortly"
            );
        }
        Ok(())
    }

    /// `None` if the job's target does not exist. To wait, call [`Self::require_can_wait`] first.
    pub fn run_job(
        &mut self,
        task: Box<dyn Task>,
        order: JobOrder,
    ) -> Result<Option<(Answer, Record)>> {
        let started = (self.jobs).start(self.host, self.gate, self.caller, task, order.purpose)?;
        let Some(started) = started else {
            return Ok(None);
        };
        let (record, affected_before) = (started.record, started.affected_before);
        if order.wait && !record.state.has_ended() {
            self.jobs.wait(WaitingClient {
                job: record.origin.id.clone(),
                waiter: self.caller.wait()?,
                report: order.report,
                affected_before,
                until: None,
            });
            return Ok(Some((Answer::Later, record)));
        }
        let answer = order.report.on(&record, affected_before, self.host)?;
        Ok(Some((answer.into(), record)))
    }

    pub fn can_wait_for_query(&self) -> bool {
        self.caller.can_wait() && !self.host.status().is_cluster_replica()
    }

    /// Runs `query` for a slice, and then in the background while the caller waits. `target` is
    /// the key, and perhaps the group, that the answer must be about throughout.
    pub fn run_query(
        &mut self,
        mut query: impl Query + 'static,
        target: Option<Subject>,
        other_waiters: usize,
    ) -> Result<Answer> {
        let (db, can_wait) = (self.host.db(), self.can_wait_for_query());
        let slices = if can_wait { 1 } else { SLICES_WITHOUT_WAITING };
        let deadline = Deadline::after(self.host.clock(), settings::slice() * slices);
        if let Some(answer) = query.run_until(self.host, deadline)? {
            return Ok(answer.into());
        }
        if !can_wait {
            return query.unfinished(self.host).map(Answer::Now);
        }
        self.require_can_wait(other_waiters)?;
        let watch = target.map(|target| self.watchlist.watch(self.host, target));
        self.queries
            .add(Box::new(query), db, self.caller.wait()?, watch);
        Ok(Answer::Later)
    }
}
