//! All of the module's state, and the tick that shares one slice among everything with work to do.

mod discovery;
mod tasks;

pub use tasks::restore_task;

use crate::error::Result;
use crate::guard::Guard;
use crate::host::{Db, Host};
use crate::jobs::{Jobs, State};
use crate::monitor::{self, Monitor};
use crate::pace::Deadline;
use crate::policy::Policies;
use crate::scheduler::{Budget, Gate, Queries, Swap, Wake, Watchlist};
use crate::shield::{fault, shielded};
use crate::stored::Kind;
use crate::stream::cost;
use crate::text::shown;
use crate::{access, counters, settings};
use discovery::{Discovery, Found};
use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

/// Work further off than this is left to the server's cron, so that no timer blocks unloading.
const LONGEST_TIMER: Duration = Duration::from_millis(100);
/// How long a lane rests after a panic, so that it cannot fill the log.
const PANIC_REST: Duration = Duration::from_secs(1);

const NEW_STREAMS_PER_CRON: usize = 64;

/// What happened to the server as a whole.
#[derive(Clone, Copy, Debug)]
pub enum Event {
    LoadingStarted,
    Loaded,
    Promoted,
    Demoted,
    /// `None` stands for every database.
    Flushed(Option<Db>),
    Swapped(Swap),
    /// The guard was off, so streams may have come and gone unseen.
    Unwatched,
}

/// The kinds of work. They take turns, so that many of one kind cannot starve another.
#[derive(Clone, Copy)]
enum Lane {
    Jobs,
    Queries,
    Policies,
    Discovery,
    Monitor,
}

const LANES: [Lane; 5] = [
    Lane::Jobs,
    Lane::Queries,
    Lane::Policies,
    Lane::Discovery,
    Lane::Monitor,
];

pub struct Runtime {
    pub jobs: Jobs,
    pub queries: Queries,
    pub gate: Gate,
    pub watchlist: Rc<Watchlist>,
    pub guard: Rc<Guard>,
    /// Shared with the queries that list them.
    pub policies: Rc<RefCell<Policies>>,
    pub monitor: Monitor,
    is_monitoring: bool,
    discovery: Discovery,
    budget: Budget,
    next_lane: usize,
    resting_until: [Option<Instant>; LANES.len()],
}

impl Runtime {
    pub fn new(watchlist: Rc<Watchlist>, guard: Rc<Guard>) -> Self {
        Self {
            jobs: Jobs::new(watchlist.clone(), restore_task),
            queries: Queries::default(),
            gate: Gate::default(),
            watchlist,
            guard,
            policies: Rc::default(),
            monitor: Monitor::default(),
            is_monitoring: true,
            discovery: Discovery::default(),
            budget: Budget::new(Instant::now()),
            next_lane: 0,
            resting_until: [None; LANES.len()],
        }
    }

    pub fn forget_gone_waiters(&mut self) {
        self.jobs.forget_gone_waiters();
        self.queries.forget_gone_waiters();
    }

    /// The clients blocked on the module.
    pub fn waiters(&self) -> u64 {
        (self.jobs.waiters() + self.queries.len()) as u64
    }

    /// Whether a scan has found every stream and stored key since the data was loaded.
    pub fn knows_every_key(&self) -> bool {
        self.discovery.is_complete()
    }

    pub fn handle(&mut self, host: &dyn Host, event: Event) {
        match event {
            Event::LoadingStarted => self.jobs.hand_over_all(
                host,
                "the data was reloaded; a stored job carries on from there",
            ),
            Event::Demoted => {
                self.jobs.hand_over_all(
                    host,
                    "this server became a replica; the job carries on at the primary",
                );
                self.policies.take();
            }
            Event::Loaded | Event::Promoted => {
                self.policies.take();
                self.rescan();
            }
            Event::Swapped(swap) => {
                self.policies.borrow_mut().follow(swap);
                self.monitor.follow(swap);
                self.rescan();
            }
            Event::Unwatched => self.rescan(),
            Event::Flushed(db) => self.policies.borrow_mut().forget(db),
        }
    }

    fn rescan(&mut self) {
        self.discovery.start_over();
        self.guard.suspects.set_complete(false);
    }

    /// Upkeep, at the pace of the server's cron.
    pub fn tidy(&mut self, host: &dyn Host) {
        self.forget_gone_waiters();
        self.watchlist.forget_ended();
        self.jobs.check_paused(host);
        let was_monitoring =
            std::mem::replace(&mut self.is_monitoring, monitor::interval().is_some());
        if was_monitoring && !self.is_monitoring {
            self.monitor = Monitor::default();
        }
        if self.guard.suspects.clear_if_stale() || (self.is_monitoring && !was_monitoring) {
            self.rescan();
        }
        // The filter is not told the database of a new group's stream.
        for key in std::iter::from_fn(|| self.guard.take_created()).take(NEW_STREAMS_PER_CRON) {
            for db in (0..).take_while(|&db| host.select(db)) {
                if host.key_info(&key).is_some() {
                    self.monitor.include(db, &key);
                }
            }
        }
    }

    fn due(&self, index: usize) -> Option<Instant> {
        let due = match LANES[index] {
            Lane::Jobs => self.jobs.due(),
            Lane::Queries => (!self.queries.is_empty()).then_some(self.budget.settled()),
            Lane::Policies => self.policies.borrow().due(),
            Lane::Monitor => self.monitor.due(),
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
            let replication = cost::replication(host.arguments_written());
            self.budget
                .settle(ended, ended - started + replication, percent);
            counters::SLICES.add(1);
            counters::LONG_SLICES.add(u64::from(cpu > settings::slice() * 2));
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
            Lane::Policies => self
                .policies
                .borrow_mut()
                .work(host, &mut self.gate, deadline),
            Lane::Monitor => self.monitor.work(host, deadline),
            Lane::Discovery => self.discover(host, deadline),
        }
        Ok(())
    }

    fn discover(&mut self, host: &dyn Host, deadline: Deadline) {
        let is_primary = !host.status().replica;
        self.discovery
            .work(host, deadline, &mut |found, key| match found {
                Found::Stream => {
                    self.guard.suspects.insert(key);
                    self.monitor.include(host.db(), key);
                    Ok(())
                }
                Found::Stored(Kind::Job) if is_primary => self.jobs.adopt(host, key),
                Found::Stored(Kind::Policy) if is_primary => {
                    self.policies.borrow_mut().adopt(host, key).map(drop)
                }
                Found::Stored(Kind::Trash) => {
                    self.guard.suspects.insert(key);
                    Ok(())
                }
                Found::Stored(_) => Ok(()),
            });
        self.guard
            .suspects
            .set_complete(self.discovery.is_complete());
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
        let policies = self.policies.borrow();
        let own = [
            ("jobs_running", jobs(|state| state != State::Paused)),
            ("jobs_paused", jobs(|state| state == State::Paused)),
            ("waiting_clients", self.waiters()),
            ("discovery_complete", self.discovery.is_complete().into()),
            ("unreadable_state_keys", self.discovery.unreadable()),
            ("policies", policies.count() as u64),
            ("policies_held_up", policies.held_up() as u64),
        ];
        own.into_iter().chain(self.monitor.gauges()).collect()
    }

    /// Why the module cannot be unloaded now.
    pub fn unload_obstacle(&self, host: &dyn Host) -> Option<String> {
        if let Some(record) = self.jobs.busy() {
            let (id, key) = (&record.origin.id, shown(&record.key));
            return Some(format!(
                "job {id} on {key} is under way; wait for it, or pause or cancel it"
            ));
        }
        let user = access::user_with_rule_for_module(host)?;
        Some(format!(
            "the ACL rules of user {} name a STREAM command, and the server would crash on them; \
             take those rules away first, or restart the server instead",
            shown(&user)
        ))
    }
}
