//! The life of one job: its turns and its end.

mod native;
mod saving;

pub use native::NativeDeletion;

use super::{Flow, Method, Rebuilding, Record, State, Task, Turn};
use crate::base::error::{Code, Error, Result};
use crate::base::pace::Deadline;
use crate::base::panics::{catch_panic, fault};
use crate::base::value::Bytes;
use crate::base::{counters, settings};
use crate::host::{Db, Host, Level};
use crate::jobs::Surroundings;
use crate::stored::{Fields, Version};
use crate::work::{Effect, Gate, Loss, Place, Watch};
use std::time::{Duration, Instant};

/// How soon a job that the gate holds back tries again.
const RETRY: Duration = Duration::from_millis(10);

/// A native command does not wait for replicas at all. A replica reports its progress once a second, so
/// after this long it is stuck, and a job that stands in for such a command runs that command instead.
const LONGEST_HOLD_OF_A_COMMAND: Duration = Duration::from_secs(3);

#[derive(Clone, PartialEq, Eq)]
enum Ending {
    Done,
    Cancelled,
    Failed(String),
}

impl From<Error> for Ending {
    fn from(error: Error) -> Self {
        Ending::Failed(error.message().into())
    }
}

pub struct Job {
    pub record: Record,
    pub task: Box<dyn Task>,
    pub state_key: Bytes,
    /// `None` until `state_key` has been written, and after it has been removed.
    stored_version: Option<Version>,
    last_checkpoint: Option<Fields>,
    /// A pause, a resumption or a cancellation has yet to reach the stored form.
    unsaved: bool,
    /// `STREAM.JOB CANCEL` was given, whether or not the job was about to fail anyway.
    is_cancelled: bool,
    /// How the job will end, once the gate allows its last writes.
    ending: Option<Ending>,
    surroundings: Surroundings,
    watches: Vec<Watch>,
    not_before: Instant,
    /// Since when the gate has held its work back.
    held_since: Option<Instant>,
}

impl Job {
    pub fn new(
        record: Record,
        task: Box<dyn Task>,
        state_key: Bytes,
        stored_version: Option<Version>,
        surroundings: Surroundings,
        now: Instant,
    ) -> Self {
        Self {
            record,
            task,
            state_key,
            stored_version,
            last_checkpoint: None,
            unsaved: false,
            is_cancelled: false,
            ending: None,
            surroundings,
            watches: Vec::new(),
            not_before: now,
            held_since: None,
        }
    }

    /// The database of the stored form, which `SWAPDB` changes.
    pub fn db(&self) -> Db {
        self.watches.first().map_or(self.record.db, Watch::home)
    }

    /// Where the target is now, or last was.
    fn place(&self) -> Place {
        match (self.watches.first(), self.task.targets().first()) {
            (Some(watch), _) => watch.place(),
            (None, target) => Place::new(self.db(), target.map_or(&[], |target| target.key)),
        }
    }

    pub fn watch_targets(&mut self, host: &dyn Host) {
        if !self.task.is_only_waiting() {
            let targets = self.task.targets().into_iter();
            self.watches = targets
                .map(|target| self.surroundings.watchlist.watch(host, target))
                .collect();
        }
    }

    /// For a job whose work was undone before its target was watched.
    pub fn mark_undone(&self) {
        self.watches.first().inspect(|watch| watch.mark_undone());
    }

    fn is_stored(&self) -> bool {
        self.stored_version.is_some()
    }

    fn is_told_to_stop(&self) -> bool {
        self.is_cancelled || self.record.state == State::Paused
    }

    fn loss(&self) -> Option<Loss> {
        self.watches.iter().filter_map(Watch::loss).max()
    }

    /// Whether there is an end or a pause to record, apart from any work.
    pub fn has_unrecorded_change(&self) -> bool {
        self.unsaved || self.ending.is_some() || self.loss().is_some()
    }

    /// Whether the stored form alone is enough to carry on from.
    pub fn is_paused_and_stored(&self) -> bool {
        self.record.state == State::Paused && !self.has_unrecorded_change()
    }

    pub fn due(&self) -> Option<Instant> {
        (!self.is_paused_and_stored()).then_some(self.not_before)
    }

    /// Whether `state_key` in `db` is this job's stored form. A dry run has none.
    pub fn is_stored_at(&self, db: Db, state_key: &[u8]) -> bool {
        !self.record.origin.dry_run && self.is_for(db, state_key)
    }

    /// Whether the job was started by the same request as `state_key` in `db`. True for a dry run
    /// too.
    pub fn is_for(&self, db: Db, state_key: &[u8]) -> bool {
        self.db() == db && self.state_key == state_key
    }

    pub fn set_paused(&mut self, host: &dyn Host, paused: bool) {
        if paused == (self.record.state == State::Paused) {
            return;
        }
        if paused {
            self.record.state = State::Paused;
        } else {
            self.record.run(host.now());
        }
        self.record.waiting_for = None;
        self.unsaved = self.is_stored();
    }

    /// The job's request has come again. If it now allows a rebuild, a paced job changes to that.
    pub fn rebuild_instead(&mut self, host: &dyn Host, rebuilding: Rebuilding) -> Result<()> {
        let is_held = self.record.state == State::Paused && rebuilding == Rebuilding::IfQuicker;
        let is_paced = self.record.method == Method::Paced && self.changes_data();
        if rebuilding == Rebuilding::Never || !is_paced || is_held || self.ending.is_some() {
            return Ok(());
        }
        let (task, mut turn) = self.turn(host, Deadline::after(host.clock(), settings::slice()));
        let flow = task.rebuild_instead(&mut turn, rebuilding)?;
        drop(turn);
        self.conclude(host, Ok(flow));
        Ok(())
    }

    pub fn mark_unsaved_if_missing(&mut self, host: &dyn Host) {
        self.unsaved |=
            self.is_stored() && host.select(self.db()) && host.key_info(&self.state_key).is_none();
    }

    pub fn cancel(&mut self) {
        self.is_cancelled = true;
        self.unsaved = self.is_stored();
        self.ending.get_or_insert(Ending::Cancelled);
    }

    pub fn turn<'a>(
        &'a mut self,
        host: &'a dyn Host,
        deadline: Deadline,
    ) -> (&'a mut dyn Task, Turn<'a>) {
        let turn = Turn {
            host,
            deadline,
            origin: &self.record.origin,
            counts: &mut self.record.counts,
            changes: self.watches.first().map(Watch::changes).unwrap_or_default(),
            watchlist: &self.surroundings.watchlist,
            group_states: &self.surroundings.group_states,
            _write_ban: (self.record.origin.dry_run).then(|| host.write_ban().impose()),
        };
        (&mut *self.task, turn)
    }

    fn step(&mut self, host: &dyn Host, deadline: Deadline) -> Result<Flow> {
        let (task, mut turn) = self.turn(host, deadline);
        catch_panic(|| {
            fault::site("job");
            task.step(&mut turn)
        })
    }

    /// The slice inside the starting command. It is measured in CPU time, so that on a busy
    /// machine a small job still answers `done`.
    pub fn first_slice(&mut self, host: &dyn Host) {
        let ends = host.thread_cpu_time() + settings::slice();
        let outcome = loop {
            let left = ends.saturating_sub(host.thread_cpu_time());
            match self.step(host, Deadline::after(host.clock(), left)) {
                Ok(Flow::More) if host.thread_cpu_time() + settings::slice() / 5 < ends => {}
                outcome => break outcome,
            }
        };
        self.conclude(host, outcome);
    }

    pub fn slice(&mut self, host: &dyn Host, gate: &mut Gate, deadline: Deadline) {
        self.settle(host, gate);
        if self.has_unrecorded_change()
            || !matches!(self.record.state, State::Queued | State::Running)
        {
            return;
        }
        let effect = if self.must_finish() {
            Effect::Finish
        } else {
            self.task.effect()
        };
        if let Some(hold) = gate.hold(host, self.effect(effect)) {
            let held_for = host
                .clock()
                .since(*self.held_since.get_or_insert(host.now()));
            if effect == Effect::Finish
                && held_for > LONGEST_HOLD_OF_A_COMMAND
                && gate.hold(host, Effect::Bookkeeping).is_none()
            {
                return self.finish_now(host);
            }
            return self.wait(host, hold, RETRY);
        }
        self.held_since = None;
        if self.record.state == State::Queued {
            self.record.run(host.now());
        }
        if let Err(error) = self.store_again_if_missing(host) {
            return self.conclude(host, Err(error));
        }
        let outcome = loop {
            match self.step(host, deadline) {
                Ok(Flow::More) if !deadline.is_due() => {}
                outcome => break outcome,
            }
        };
        self.conclude(host, outcome);
    }

    fn changes_data(&self) -> bool {
        !self.record.origin.dry_run && !self.task.is_only_waiting()
    }

    fn effect(&self, of_writes: Effect) -> Effect {
        if self.changes_data() {
            of_writes
        } else {
            Effect::Read
        }
    }

    /// Records a decided end or pause, as soon as the server allows writes at all.
    pub fn settle(&mut self, host: &dyn Host, gate: &mut Gate) {
        host.select(self.db());
        if let Some(loss) = self.loss() {
            let failure = Ending::Failed(loss.describe().into());
            // A flush has removed the stored form too, or a reload has brought it back. Either way
            // there is nothing to clean up, unless a native deletion has to follow its stream elsewhere.
            if loss == Loss::Flushed && !self.must_finish() {
                return self.end(host, failure);
            }
            self.ending.get_or_insert(failure);
        }
        if !self.has_unrecorded_change() {
            return;
        }
        match gate.hold(host, self.effect(Effect::Bookkeeping)) {
            Some(hold) => self.wait(host, hold, RETRY),
            None => self.record_state(host),
        }
    }

    fn conclude(&mut self, host: &dyn Host, outcome: Result<Flow>) {
        self.record.waiting_for = None;
        self.record.method = self.task.method();
        // A job that was held back must not look overdue, so its due time starts again from now.
        self.not_before = host.now();
        match outcome {
            Ok(Flow::More) => {}
            Ok(Flow::Wait(reason, span)) => self.wait(host, reason, span),
            Ok(Flow::Done) if self.must_finish() => self.end_as_native(),
            Ok(Flow::Done) => self.ending = Some(Ending::Done),
            Err(error) if error.is(Code::TryAgain) && self.is_stored() => {
                self.wait(host, "cluster", RETRY)
            }
            Err(error) => self.ending = Some(error.into()),
        }
        if self.task.is_only_waiting() {
            self.watches.clear();
        }
        self.record_state(host);
    }

    fn wait(&mut self, host: &dyn Host, reason: &'static str, span: Duration) {
        self.record.waiting_for = Some(reason);
        self.not_before = host.now() + span;
    }

    fn end(&mut self, host: &dyn Host, ending: Ending) {
        let (state, counter, level) = match ending {
            Ending::Done => (State::Done, &counters::JOBS_DONE, Level::Notice),
            Ending::Cancelled => (State::Cancelled, &counters::JOBS_CANCELLED, Level::Notice),
            Ending::Failed(cause) => {
                self.record.error = Some(cause);
                (State::Failed, &counters::JOBS_FAILED, Level::Warning)
            }
        };
        self.record.state = state;
        self.record.waiting_for = None;
        self.record.ended_ms = Some(host.now_ms());
        counter.add(1);
        host.log(level, &self.record.log_line(state.word()));
    }
}
