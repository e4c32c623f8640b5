//! What a handler is given, and the steps that several handlers share.

use super::options::page_count;
use crate::base::args::Args;
use crate::base::error::{Result, refuse};
use crate::base::pace::Deadline;
use crate::base::settings;
use crate::base::value::{Bytes, Value};
use crate::catalog::{Cursor, KeyScan, Listed, Page};
use crate::host::access::{self, Visibility};
use crate::host::{Answer, Caller, Host, User, require_commands};
use crate::runtime::{JOB_KINDS, Runtime};
use crate::stored;
use crate::stream::{Group, Stream};
use crate::work::jobs::{Purpose, Report, Task, WaitingClient};
use crate::work::{Query, Subject};

/// A caller in `MULTI` or a script cannot wait for later slices, so it gets this many at once.
const SLICES_WITHOUT_WAITING: u32 = 8;

pub struct Call<'a> {
    pub command: &'static super::Command,
    pub host: &'a dyn Host,
    pub caller: &'a dyn Caller,
    pub runtime: &'a mut Runtime,
    pub args: Args<'a>,
}

impl<'a> Call<'a> {
    pub fn stream(&self, label: &str) -> Result<Stream<'a>> {
        Ok(Stream::new(self.host, self.args.bytes(label)?))
    }

    /// The group that the `key` and `group` arguments name.
    pub fn group(&self) -> Result<Group<'a>> {
        Ok(self.stream("key")?.group(self.args.bytes("group")?))
    }

    pub fn require(&self, needs: &[access::Need]) -> Result<()> {
        access::require(self.host, &self.caller.user(), needs)
    }

    /// The caller's own name, if it may not learn those of other users.
    pub fn only_visible_user(&self) -> Option<Bytes> {
        match self.caller.user() {
            User::Named(name) if self.host.checks_acls() => {
                Some(name).filter(|name| !self.host.user_may_run(name, &[b"ACL", b"USERS"]))
            }
            _ => None,
        }
    }

    pub fn require_can_wait(&mut self) -> Result<()> {
        if !self.caller.can_wait() {
            refuse!(
                "WAIT cannot be used in MULTI or a script; leave it out and ask STREAM.JOB INFO \
                 later"
            );
        }
        let limit = settings::MAX_WAITERS.get();
        self.runtime.forget_gone_waiters();
        if self.runtime.waiters() >= limit {
            refuse!(
                "{limit} clients are waiting on safestream, which is the max-waiters setting; \
                 try again shortly"
            );
        }
        Ok(())
    }

    /// Starts a job as the `DRYRUN` and `WAIT` options say, and answers its record.
    pub fn start_job(&mut self, task: impl Task + 'static) -> Result<Answer> {
        stored::refuse_reserved(task.subject().key)?;
        self.require(&task.needs())?;
        let purpose = if self.args.has("DRYRUN") {
            Purpose::DryRun
        } else {
            Purpose::Ordinary
        };
        let answer = self.run_job(
            Box::new(task),
            purpose,
            self.args.has("WAIT"),
            Report::Record,
        )?;
        Ok(answer.unwrap_or(Answer::Now(Value::Nil)))
    }

    /// `None` if the job's target does not exist.
    pub fn run_job(
        &mut self,
        task: Box<dyn Task>,
        purpose: Purpose,
        wait: bool,
        report: Report,
    ) -> Result<Option<Answer>> {
        debug_assert!(
            JOB_KINDS.iter().any(|kind| kind.form == task.form()),
            "a job that is not in JOB_KINDS would be lost in a restart"
        );
        if wait {
            self.require_can_wait()?;
        }
        let Runtime {
            jobs,
            gate,
            mistakes,
            ..
        } = &mut *self.runtime;
        let Some(started) = jobs.start(self.host, gate, self.caller, task, purpose)? else {
            return Ok(None);
        };
        let (record, affected_before) = (started.record, started.affected_before);
        if let Some(warning) = record
            .counts
            .warning
            .as_ref()
            .filter(|_| !record.origin.dry_run)
        {
            mistakes.note(
                self.host,
                self.command.name,
                &record.key,
                record.needs.clone(),
                warning,
                &self.caller.describe(),
            );
        }
        if wait && !record.state.has_ended() {
            jobs.wait(WaitingClient {
                job: record.origin.id,
                waiter: self.caller.wait()?,
                report,
                affected_before,
                until: None,
            });
            return Ok(Some(Answer::Later));
        }
        let answer = report.on(&record, affected_before, self.host)?;
        Ok(Some(answer.into()))
    }

    pub fn can_wait_for_query(&self) -> bool {
        self.caller.can_wait() && !self.is_cluster_replica()
    }

    /// A cluster replica refuses the module's calls on keys, except inside a client's own command
    /// on that key.
    fn is_cluster_replica(&self) -> bool {
        let status = self.host.status();
        status.cluster && status.replica
    }

    /// What the caller may see of a listing that reads keys across the database.
    pub fn visibility_for_scan(&self) -> Result<Visibility> {
        if self.is_cluster_replica() {
            refuse!(
                "a cluster replica does not let a module read across keys; send this command to \
                 each primary"
            );
        }
        Visibility::of(self.host, &self.caller.user())
    }

    pub fn key_scan(&self) -> KeyScan {
        KeyScan::of_database(self.host.status().cluster && !self.caller.can_wait())
    }

    /// Answers the page of `listed` that the `CURSOR` and `COUNT` options ask for.
    pub fn run_page(&mut self, listed: impl Listed + 'static) -> Result<Answer> {
        let cursor = Cursor::parse(self.args.bytes("CURSOR")?)?;
        if self.host.status().cluster && !self.caller.can_wait() {
            refuse!(
                "in a cluster, CURSOR cannot be used in MULTI or a script; send the command by itself"
            );
        }
        require_commands(self.host, &[c"SCAN"])?;
        self.run_query(Page::new(listed, cursor, page_count(&self.args)?), None)
    }

    /// Runs `query` for a slice, and then in the background while the caller waits. `target` is
    /// the key, and perhaps the group, that the answer must be about throughout.
    pub fn run_query(
        &mut self,
        mut query: impl Query + 'static,
        target: Option<Subject>,
    ) -> Result<Answer> {
        let (db, can_wait) = (self.host.db(), self.can_wait_for_query());
        let slices = if can_wait { 1 } else { SLICES_WITHOUT_WAITING };
        if let Some(answer) = query.run_until(
            self.host,
            Deadline::after(self.host.clock(), settings::slice() * slices),
        )? {
            return Ok(answer.into());
        }
        if !can_wait {
            return query.unfinished(self.host).map(Answer::Now);
        }
        self.require_can_wait()?;
        let watch = target.map(|target| self.runtime.watchlist.watch(self.host, target));
        self.runtime
            .queries
            .add(Box::new(query), db, self.caller.wait()?, watch);
        Ok(Answer::Later)
    }
}
