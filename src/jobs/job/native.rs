//! A job that stands in for `XGROUP DESTROY` or `DELCONSUMER`. Other clients are told from its start
//! that its target has gone, so it may not stop half-way unless a person says so.

use super::{Ending, Job};
use crate::base::error::{Code, Result};
use crate::base::pace::Deadline;
use crate::base::settings;
use crate::host::{Caller, Host, Level};
use crate::jobs::{NativePart, State};
use crate::work::{Loss, Place, Watch};

pub struct NativeDeletion<'a> {
    pub job: &'a str,
    pub state_key: &'a [u8],
    pub place: Place,
    pub part: NativePart<'a>,
}

impl Job {
    /// A native command now waits for this job. Its caller has the right to resume it, and has
    /// just asked for the work again.
    pub fn stand_in(&mut self, host: &dyn Host, caller: &dyn Caller) -> Result<()> {
        let (task, mut turn) = self.turn(host, Deadline::after(host.clock(), settings::slice()));
        task.match_native_command(&mut turn)?;
        drop(turn);
        if self.record.state == State::Paused {
            let event = format!("resumed by the native command of {}", caller.describe());
            host.log(Level::Notice, &self.record.log_line(&event));
            self.set_paused(host, false);
        }
        Ok(())
    }

    /// Whether it stands in for a native command, nobody has paused or cancelled it, and finishing cannot
    /// harm a backup.
    pub(super) fn must_finish(&self) -> bool {
        self.task.native_part().is_some()
            && !self.is_told_to_stop()
            && self.loss() != Some(Loss::Undone)
    }

    fn has_target(&self) -> bool {
        self.watches.iter().all(Watch::target_exists)
    }

    pub fn native_deletion(&self) -> Option<NativeDeletion<'_>> {
        let part = self.task.native_part()?;
        (self.must_finish() && self.has_target()).then(|| NativeDeletion {
            job: &self.record.origin.id,
            state_key: &self.state_key,
            place: self.place(),
            part,
        })
    }

    /// What ends such a job when it cannot go on page by page. It may stall as the native command does.
    pub(super) fn finish_natively(&mut self, host: &dyn Host) -> Result<()> {
        if self.has_target() {
            let place = self.place();
            host.select(place.db);
            let (task, mut turn) =
                self.turn(host, Deadline::after(host.clock(), settings::slice()));
            let finished = task.finish_at_once(&mut turn, &place.key);
            drop(turn);
            host.select(self.db());
            finished.or_else(|error| {
                match error.is(Code::NoGroup) || error.is(Code::WrongType) {
                    true => Ok(()),
                    false => Err(error),
                }
            })?;
        }
        self.end_as_native();
        Ok(())
    }

    /// The native command would have counted the entries that something else has freed since.
    pub(super) fn end_as_native(&mut self) {
        let counts = &mut self.record.counts;
        counts.affected = counts.affected.max(counts.total.unwrap_or(0));
        self.ending = Some(Ending::Done);
    }

    /// For a command that has met this deletion and cannot wait for it.
    pub fn finish_now(&mut self, host: &dyn Host) {
        (self.ending).get_or_insert(Ending::Failed("a command could not wait for it".into()));
        self.record_state(host);
    }
}
