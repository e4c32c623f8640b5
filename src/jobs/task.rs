//! What each kind of job implements.

use super::{Counts, Method};
use crate::base::error::Result;
use crate::base::pace::Deadline;
use crate::base::value::Bytes;
use crate::host::access::Need;
use crate::host::{BanInForce, Caller, Host, User};
use crate::lease::GroupStates;
use crate::stored::Fields;
use crate::stream::Id;
use crate::work::{Changes, Effect, Place, Subject, Watchlist};
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::time::Duration;

/// The facts about a job that never change.
#[derive(Clone, Debug)]
pub struct Origin {
    pub id: String,
    pub started_ms: u64,
    pub started_by: String,
    /// For Redis 6.2, where a restricted user controls only their own jobs.
    pub user: Option<Bytes>,
    pub dry_run: bool,
}

impl Origin {
    pub fn new(host: &dyn Host, caller: &dyn Caller, dry_run: bool) -> Self {
        Self {
            id: format!("{:016x}", host.random_seed()),
            started_ms: host.now_ms(),
            started_by: caller.describe(),
            user: match caller.user() {
                User::Named(name) => Some(name),
                User::Internal | User::Unknown => None,
            },
            dry_run,
        }
    }
}

/// What every job shares with the rest of the module.
#[derive(Clone)]
pub struct Surroundings {
    pub watchlist: Rc<Watchlist>,
    pub group_states: Rc<GroupStates>,
}

/// What a task works with during one call.
pub struct Turn<'a> {
    pub host: &'a dyn Host,
    pub deadline: Deadline,
    pub origin: &'a Origin,
    pub counts: &'a mut Counts,
    /// What was done to the target since the job started or was picked up.
    pub changes: Changes,
    pub watchlist: &'a Watchlist,
    pub group_states: &'a GroupStates,
    /// In a dry run the task must only count, so its writes fail.
    pub(super) _write_ban: Option<BanInForce<'a>>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Flow {
    More,
    /// Nothing to do for this long; the word becomes the record's `waiting-for`.
    Wait(&'static str, Duration),
    Done,
}

impl Flow {
    pub fn done_if(finished: bool) -> Self {
        if finished { Flow::Done } else { Flow::More }
    }
}

/// When a request lets its job rebuild the stream, in place of working page by page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rebuilding {
    Never,
    /// `LAZYFREE`.
    IfQuicker,
    /// For a guarded command: if that takes one step, or if there is no other way.
    IfBrief,
    /// For a guarded command that cannot wait.
    AtOnceOrRefuse,
}

/// What a guarded command deletes of a stream.
pub struct NativePart<'a> {
    pub group: &'a [u8],
    /// `None` for the whole group.
    pub consumer: Option<&'a [u8]>,
    /// Covers the consumer's entries that have yet to go.
    pub remaining: Option<RangeInclusive<Id>>,
}

/// Names the entries that a job works on, if a second job on the same entries could do harm.
pub struct EntryLock {
    /// Equal for jobs on the same entries.
    pub entries: String,
    pub is_exclusive: bool,
}

impl EntryLock {
    pub fn clashes_with(&self, other: &EntryLock) -> bool {
        self.entries == other.entries && (self.is_exclusive || other.is_exclusive)
    }
}

pub trait Task {
    /// The name of the stored form. The part before any `-` is the record's `kind`.
    fn form(&self) -> &'static str;
    fn subject(&self) -> Subject<'_>;
    fn needs(&self) -> Vec<Need>;
    /// What its writes do, which decides when the gate holds them back.
    fn effect(&self) -> Effect;

    /// The request beyond its subject. Equal options make a repeated command the same job.
    fn options(&self, _fields: &mut Fields) {}
    /// Where the work stands. Stored in the same transaction as each tick's writes.
    fn progress(&self, _fields: &mut Fields) {}

    /// Checks everything, then makes the changes that must hold when the command returns.
    /// False if there is no such target. An error must leave everything as it was.
    fn begin(&mut self, turn: &mut Turn) -> Result<bool>;
    /// A guarded command has asked for this job. From now on it must leave the data as that command
    /// would have now.
    fn match_native_command(&mut self, _turn: &mut Turn) -> Result<()> {
        Ok(())
    }
    /// `Some` once a guarded command has.
    fn native_part(&self) -> Option<NativePart<'_>> {
        None
    }
    /// For such a job: does all that is left in one step, on the stream that is now at `key`.
    fn finish_at_once(&mut self, _turn: &mut Turn, _key: &[u8]) -> Result<()> {
        Ok(())
    }

    fn method(&self) -> Method {
        Method::Paced
    }
    fn rebuilding(&self) -> Rebuilding {
        Rebuilding::Never
    }
    /// The request for this paced job has come again, and now allows a rebuild. After an error the
    /// job goes on as it was.
    fn rebuild_instead(&mut self, _turn: &mut Turn, _rebuilding: Rebuilding) -> Result<Flow> {
        Ok(Flow::More)
    }

    /// One page of work. It is called again until the deadline is due. If `turn.origin.dry_run`
    /// is set, this and `begin` must count without writing.
    fn step(&mut self, turn: &mut Turn) -> Result<Flow>;

    /// The keys and groups that the job must not outlive; the first is its target.
    fn targets(&self) -> Vec<Subject<'_>> {
        vec![self.subject()]
    }
    /// True once the job only waits for the server's background thread, so there is nothing to
    /// resume, undo or watch.
    fn is_only_waiting(&self) -> bool {
        false
    }
    /// Leaves nothing half done when the job is cancelled or fails. The target is now at `place`,
    /// whose database is selected, if it still exists.
    fn release(&mut self, _host: &dyn Host, _place: &Place) -> Result<()> {
        Ok(())
    }
    fn lock(&self) -> Option<EntryLock> {
        None
    }
}
