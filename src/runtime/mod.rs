//! All of the module's state, and the tick that shares one slice among everything with work to do.

mod discovery;
mod tasks;

pub use tasks::restore_task;

use crate::error::Result;
use crate::host::{Db, Host, Level};
use crate::jobs::{Jobs, State};
use crate::pace::Deadline;
use crate::scheduler::{Budget, Gate, Queries, Wake, Watchlist};
use crate::shield::{fault, shielded};
use crate::stored::Kind;
use crate::text::shown;
use crate::{counters, settings};
use discovery::{Discovery, Found};
use std::rc::Rc;
use std::time::{Duration, Instant};

/// Work further off than this is left to the server's cron, so that no timer blocks unloading.
const LONGEST_TIMER: Duration = Duration::from_millis(100);
/// How long a lane rests after a panic, so that it cannot fill the log.
const PANIC_REST: Duration = Duration::from_secs(1);

/// What happened to the server as a whole.
#[derive(Clone, Copy, Debug)]
pub enum Event {
    LoadingStarted,
    Loaded,
    Promoted,
    Demoted,
    /// `None` stands for every database.
    Flushed(Option<Db>),
    Swapped,
}

/// The kinds of work. They take turns, so that many of one kind cannot starve another.
#[derive(Clone, Copy)]
enum Lane {
    Jobs,
    Queries,
    Discovery,
}

const LANES: [Lane; 3] = [Lane::Jobs, Lane::Queries, Lane::Discovery];

pub struct Runtime {
    pub jobs: Jobs,
    pub queries: Queries,
    pub gate: Gate,
    pub watchlist: Rc<Watchlist>,
    discovery: Discovery,
    budget: Budget,
    next_lane: usize,
    resting_until: [Option<Instant>; LANES.len()],
}

impl Runtime {
    pub fn new(watchlist: Rc<Watchlist>) -> Self {
        Self {
            jobs: Jobs::new(watchlist.clone(), restore_task),
            queries: Queries::default(),
            gate: Gate::default(),
            watchlist,
            discovery: Discovery::default(),
            budget: Budget::new(Instant::now()),
            next_lane: 0,
            resting_until: [None; LANES.len()],
        }
    }

    /// The clients blocked on the module.
    pub fn waiters(&mut self) -> usize {
        self.jobs.forget_gone_waiters();
        self.queries.forget_gone_waiters();
        self.jobs.waiters() + self.queries.len()
    }

    pub fn handle(&mut self, host: &dyn Host, event: Event) {
        match event {
            Event::LoadingStarted => self.jobs.hand_over_all(
                host,
                "the data was reloaded; a stored job carries on from there",
            ),
            Event::Demoted => self.jobs.hand_over_all(
                host,
                "this server became a replica; the job carries on at the primary",
            ),
            Event::Loaded | Event::Promoted | Event::Swapped => self.discovery.start_over(),
            Event::Flushed(_) => {}
        }
    }

    /// Upkeep, at the pace of the server's cron.
    pub fn tidy(&mut self, host: &dyn Host) {
        self.waiters();
        self.watchlist.forget_ended();
        self.jobs.check_paused(host);
    }

    fn due(&self, index: usize) -> Option<Instant> {
        let due = match LANES[index] {
            Lane::Jobs => self.jobs.due(),
            Lane::Queries => (!self.queries.is_empty()).then_some(self.budget.settled()),
            Lane::Discovery => Some(self.discovery.due()),
        };
        due.map(|due| self.resting_until[index].map_or(due, |until| until.max(due)))
    }

    fn first_due(&self) -> Option<Instant> {
        (0..LANES.len()).filter_map(|index| self.due(index)).min()
    }

    pub fn tick(&mut self, host: &dyn Host) {
        let (started, percent) = (Instant::now(), settings::CPU_PERCENT.get());
        self.budget.settle(started, Duration::ZERO, percent);
        let has_work = self.first_due().is_some_and(|due| due <= started);
        if has_work && self.budget.rest(percent).is_zero() && !host.status().loading {
            let cpu_before = host.thread_cpu_time();
            self.share_slice(host, Deadline::after(settings::slice()));
            let cpu = host.thread_cpu_time().saturating_sub(cpu_before);
            let ended = Instant::now();
            self.budget.settle(ended, ended - started, percent);
            counters::SLICES.add(1);
            counters::BUSY_US.add((ended - started).as_micros() as u64);
            counters::LONGEST_SLICE_US.raise_to((ended - started).as_micros() as u64);
            counters::LONGEST_SLICE_CPU_US.raise_to(cpu.as_micros() as u64);
        }
        self.jobs.deliver_answers(host);
    }

    fn share_slice(&mut self, host: &dyn Host, deadline: Deadline) {
        let mut idle_lanes = 0;
        while idle_lanes < LANES.len() {
            let index = self.next_lane;
            self.next_lane = (index + 1) % LANES.len();
            if self.due(index).is_none_or(|due| due > Instant::now()) {
                idle_lanes += 1;
                continue;
            }
            idle_lanes = 0;
            if shielded(|| self.work(LANES[index], host, deadline)).is_err() {
                self.resting_until[index] = Some(Instant::now() + PANIC_REST);
            }
            if deadline.is_due() {
                return;
            }
        }
    }

    fn work(&mut self, lane: Lane, host: &dyn Host, deadline: Deadline) -> Result<()> {
        fault::site("lane");
        match lane {
            Lane::Jobs => self.jobs.work(host, &mut self.gate, deadline),
            Lane::Queries => self.queries.work(host, deadline),
            Lane::Discovery => self.discover(host, deadline),
        }
        Ok(())
    }

    fn discover(&mut self, host: &dyn Host, deadline: Deadline) {
        let is_primary = !host.status().replica;
        let jobs = &mut self.jobs;
        self.discovery
            .work(host, deadline, &mut |found, key| match found {
                Found::Stored(Kind::Job) if is_primary => jobs.adopt(host, key),
                _ => Ok(()),
            });
    }

    pub fn wake(&self) -> Wake {
        let now = Instant::now();
        let work = self
            .first_due()
            .filter(|&due| due <= now)
            .or(self.jobs.due());
        let rest = self.budget.rest(settings::CPU_PERCENT.get());
        let waits = [
            work.map(|due| due.saturating_duration_since(now).max(rest)),
            self.jobs
                .answers_due()
                .map(|due| due.saturating_duration_since(now)),
        ];
        match waits.into_iter().flatten().min() {
            None => Wake::Idle,
            Some(Duration::ZERO) => Wake::Promptly,
            Some(wait) => Wake::After(wait.min(LONGEST_TIMER)),
        }
    }

    /// The figures of `INFO` that are not counters.
    pub fn gauges(&self) -> Vec<(&'static str, u64)> {
        let jobs = |wanted: fn(State) -> bool| {
            self.jobs
                .active()
                .filter(|record| wanted(record.state))
                .count() as u64
        };
        vec![
            ("jobs_running", jobs(|state| state != State::Paused)),
            ("jobs_paused", jobs(|state| state == State::Paused)),
            (
                "waiting_clients",
                (self.jobs.waiters() + self.queries.len()) as u64,
            ),
            ("discovery_complete", self.discovery.is_complete().into()),
            ("unreadable_state_keys", self.discovery.unreadable()),
        ]
    }

    /// Logs why not, if the module cannot be unloaded now.
    pub fn may_unload(&self, host: &dyn Host) -> bool {
        let Some(record) = self.jobs.busy() else {
            return true;
        };
        let (id, key) = (&record.origin.id, shown(&record.key));
        host.log(
            Level::Warning,
            &format!(
                "not unloading: job {id} on {key} is under way; wait for it, or pause or cancel it"
            ),
        );
        false
    }
}
