//! What a handler is given, and the steps that several handlers share.

use super::options::page_count;
use crate::base::args::Args;
use crate::base::error::{Result, refuse};
use crate::base::value::{Bytes, Value};
use crate::catalog::{Cursor, KeyScan, Listed, Page};
use crate::host::access::{self, Visibility};
use crate::host::{Answer, Caller, Host, User, require_commands};
use crate::jobs::{JobOrder, Purpose, Report, Starter, Task};
use crate::lease::GroupState;
use crate::policy::Policies;
use crate::rules::DeliveryRules;
use crate::runtime::{JOB_KINDS, Runtime};
use crate::stored;
use crate::stream::{Group, Stream};
use crate::work::{Query, Subject};
use std::rc::Rc;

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

    fn starter(&mut self) -> Starter<'_> {
        self.runtime.starter(self.host, self.caller)
    }

    pub fn require_can_wait(&mut self) -> Result<()> {
        let others = self.runtime.waiting_commands.count_wanted();
        self.starter().require_can_wait(others)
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
        debug_assert!(
            JOB_KINDS.iter().any(|kind| kind.form == task.form()),
            "a job that is not in JOB_KINDS would be lost in a restart"
        );
        let (wait, report) = (self.args.has("WAIT"), Report::Record);
        if wait {
            self.require_can_wait()?;
        }
        let order = JobOrder {
            purpose,
            wait,
            report,
        };
        let Some((answer, record)) = self.starter().run_job(Box::new(task), order)? else {
            return Ok(Value::Nil.into());
        };
        (self.runtime.mistakes).note_job(self.host, self.caller, self.command.name, &record);
        Ok(answer)
    }

    /// What the caller may see of a listing that reads keys across the database.
    pub fn visibility_for_scan(&self) -> Result<Visibility> {
        if self.host.status().is_cluster_replica() {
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

    /// See [`Starter::run_query`].
    pub fn run_query(
        &mut self,
        query: impl Query + 'static,
        target: Option<Subject>,
    ) -> Result<Answer> {
        let others = self.runtime.waiting_commands.count_wanted();
        self.starter().run_query(query, target, others)
    }

    /// The state and the delivery rules of a group that has some.
    pub fn rules_of(&self, group: Group) -> Option<(Rc<GroupState>, Rc<DeliveryRules>)> {
        Policies::rules_of(&self.runtime.policies, &self.runtime.group_states, group)
    }
}
