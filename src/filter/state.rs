//! What the filter works with, and whether the server has to run it at all.

use super::Command;
use super::answered_readers::AnsweredReaders;
use super::sender_db::SenderDb;
use crate::base::settings::{self, GuardMode};
use crate::catalog::{Directory, ReadTimes, Sizes};
use crate::guard::{FilterContext, Guard};
use crate::host::Host;
use crate::lease::GroupStates;
use crate::runtime::Runtime;
use std::cell::Cell;
use std::rc::Rc;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    Off,
    /// The guard is off, but a rule, a job or a reserved key needs commands watched.
    Rules,
    Guard,
}

/// The module's own calls come back to it while the runtime is borrowed, so it shares these parts with that.
pub struct Filter {
    pub(super) guard: Rc<Guard>,
    pub(super) sizes: Rc<Sizes>,
    pub(super) directory: Rc<Directory>,
    pub(super) read_times: Rc<ReadTimes>,
    pub(super) group_states: Rc<GroupStates>,
    pub(super) mode: Cell<Mode>,
    pub(super) has_jobs: Cell<bool>,
    pub(super) commands: Cell<u32>,
    is_counting: Cell<bool>,
    pub answered_readers: AnsweredReaders,
    pub sender_db: SenderDb,
}

impl Filter {
    pub fn new(runtime: &Runtime) -> Self {
        Self {
            guard: runtime.guard.clone(),
            sizes: runtime.catalog.sizes.clone(),
            directory: runtime.catalog.directory.clone(),
            read_times: runtime.catalog.read_times.clone(),
            group_states: runtime.group_states.clone(),
            mode: Cell::new(Mode::Off),
            has_jobs: Cell::default(),
            commands: Cell::default(),
            is_counting: Cell::default(),
            answered_readers: AnsweredReaders::default(),
            sender_db: SenderDb::default(),
        }
    }

    /// Takes up any change of the `guard` setting, or of what else needs commands watched.
    pub fn choose_mode(&self, host: &dyn Host) {
        let mode = match settings::guard_mode() {
            GuardMode::Off if self.has_watchers(host) => Mode::Rules,
            GuardMode::Off => Mode::Off,
            _ => Mode::Guard,
        };
        let before = self.mode.replace(mode);
        if (before == Mode::Guard) != (mode == Mode::Guard) {
            self.sizes.set_tracking(mode == Mode::Guard);
        }
        match mode {
            _ if mode == before => {}
            Mode::Off => self.guard.users.stop_following(),
            Mode::Rules | Mode::Guard => self.guard.users.start_following(host),
        }
        self.read_times.set_watching(host, mode != Mode::Off);
    }

    fn has_watchers(&self, host: &dyn Host) -> bool {
        self.group_states.is_watching()
            || self.group_states.dirty_streams.is_wanted()
            || self.read_times.is_wanted()
            || self.group_states.receipts.is_wanted()
            || self.guard.users.any_may_be_limited()
            || self.directory.has_policies() && host.status().cluster
    }

    pub fn set_has_jobs(&self, has_jobs: bool) {
        self.has_jobs.set(has_jobs);
    }

    pub fn watches_commands(&self) -> bool {
        self.mode.get() != Mode::Off
    }

    /// Even a filter that does nothing costs every command, so it is registered only while this holds.
    pub fn is_needed(&self) -> bool {
        self.watches_commands()
            || self.has_jobs.get()
            || self.is_counting.get()
            || self.sender_db.is_needed()
    }

    pub fn start_counting(&self) {
        self.is_counting.set(true);
        self.commands.set(0);
    }

    /// Answers how many commands came.
    pub fn stop_counting(&self) -> u32 {
        self.is_counting.set(false);
        self.commands.get()
    }

    pub(super) fn host(&self, command: &impl Command) -> impl FilterContext {
        // A held script runs long after the filter has seen it.
        let script_client = self.guard.script_client.get();
        command.host(script_client.filter(|_| !self.sizes.may_have_held_commands()))
    }
}
