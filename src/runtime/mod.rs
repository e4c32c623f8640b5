//! All of the module's state, and the tick that shares one slice among everything with work to do.

mod discovery;
mod finds;
mod tasks;
mod unloading;

pub use tasks::restore_task;

use crate::base::error::Result;
use crate::base::pace::{Deadline, Throttle};
use crate::base::panics::{fault, shielded};
use crate::base::{counters, settings};
use crate::catalog::{Catalog, Measuring};
use crate::guard::Guard;
use crate::host::{Db, Host};
use crate::monitor::{self, Monitor};
use crate::policy::Policies;
use crate::stream::cost;
use crate::teardown::Leftovers;
use crate::work::jobs::{Jobs, State};
use crate::work::{Budget, Gate, Queries, Swap, Wake, Watchlist};
use discovery::Discovery;
use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

/// Work further off than this is left to the server's cron, so that no timer blocks unloading.
const LONGEST_TIMER: Duration = Duration::from_millis(100);
/// How long a lane rests after a panic, so that it cannot fill the log.
const PANIC_REST: Duration = Duration::from_secs(1);

/// The guard must know a stream's size before its client's next command, so measurements do not
/// wait for the budget while they take no more than this many microseconds a second.
const URGENT_US_PER_SECOND: u64 = 20_000;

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
}

/// The kinds of work. They take turns, so that many of one kind cannot starve another.
#[derive(Clone, Copy)]
enum Lane {
    Jobs,
    Queries,
    Policies,
    Discovery,
    Catalog,
    Leftovers,
    Monitor,
}

const LANES: [Lane; 7] = [
    Lane::Jobs,
    Lane::Queries,
    Lane::Policies,
    Lane::Discovery,
    Lane::Catalog,
    Lane::Leftovers,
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
    catalog: Rc<Catalog>,
    measuring: Measuring,
    leftovers: Leftovers,
    urgent_time: Throttle,
    budget: Budget,
    next_lane: usize,
    resting_until: [Option<Instant>; LANES.len()],
}

impl Runtime {
    pub fn new(watchlist: Rc<Watchlist>, guard: Rc<Guard>, catalog: Rc<Catalog>) -> Self {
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
            measuring: Measuring::new(catalog.clone()),
            catalog,
            leftovers: Leftovers::default(),
            urgent_time: Throttle::new(URGENT_US_PER_SECOND, Duration::from_secs(1)),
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
    pub fn knows_every_key(&mut self, host: &dyn Host) -> bool {
        if self.discovery.follow_slots(host) {
            self.catalog.lose_track();
        }
        self.discovery.is_complete()
    }

    pub fn handle(&mut self, host: &dyn Host, event: Event) {
        match event {
            Event::LoadingStarted => self.jobs.hand_over_all(
                host,
                "the data was reloaded; a stored job carries on from there",
            ),
            Event::Demoted => {
                self.leftovers = Leftovers::default();
                self.jobs.hand_over_all(
                    host,
                    "this server became a replica; the job carries on at the primary",
                );
                self.policies.take();
            }
            Event::Loaded => {
                self.policies.take();
                self.catalog.lose_track();
                self.guard.users.read(host);
                self.discovery.start_over();
            }
            Event::Promoted => {
                self.policies.take();
                self.discovery.start_over();
            }
            Event::Swapped(swap) => {
                self.policies.borrow_mut().follow(swap);
                self.monitor.follow(swap);
                self.measuring.databases_were_swapped();
                self.discovery.start_over();
            }
            Event::Flushed(db) => {
                self.policies.borrow_mut().forget(db);
                self.catalog.expect_removals();
                self.discovery.scan_slowly();
            }
        }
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
        if self.catalog.take_wants_scan() || (self.is_monitoring && !was_monitoring) {
            self.discovery.start_over();
        }
        self.catalog
            .set_wants_certainty(self.guard.users.any_may_be_restricted());
        self.measuring.tidy(host);
        self.guard.tidy();
    }

    fn due(&self, index: usize) -> Option<Instant> {
        let due = match LANES[index] {
            Lane::Jobs => self.jobs.due(),
            Lane::Queries => (!self.queries.is_empty()).then_some(self.budget.settled()),
            Lane::Policies => self.policies.borrow().due(),
            Lane::Monitor => self.monitor.due(),
            Lane::Discovery => Some(self.discovery.due()),
            Lane::Catalog => self.measuring.due(),
            Lane::Leftovers => self.leftovers.due(),
        };
        due.map(|due| self.resting_until[index].map_or(due, |until| until.max(due)))
    }

    fn first_due(&self) -> Option<Instant> {
        (0..LANES.len()).filter_map(|index| self.due(index)).min()
    }

    pub fn tick(&mut self, host: &dyn Host) {
        let (started, percent) = (Instant::now(), settings::CPU_PERCENT.get());
        self.budget.settle(started, Duration::ZERO, percent);
        let is_due = |due: Option<Instant>| due.is_some_and(|due| due <= started);
        let is_urgent = self.has_urgent_work(started);
        let has_turn = is_due(self.first_due()) && self.budget.rest(percent).is_zero();
        self.guard
            .users
            .read_if_due(host, self.catalog.may_have_open_transaction());
        if (is_urgent || has_turn) && !host.status().loading {
            let (cpu_before, deadline) =
                (host.thread_cpu_time(), Deadline::after(settings::slice()));
            if is_urgent {
                self.take_turn(Lane::Catalog as usize, host, deadline);
                self.urgent_time.spend(started.elapsed().as_micros() as u64);
            }
            if has_turn && !(is_urgent && deadline.is_due()) {
                self.share_slice(host, deadline);
            }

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
            self.take_turn(index, host, deadline);
            if deadline.is_due() {
                return;
            }
        }
    }

    fn take_turn(&mut self, index: usize, host: &dyn Host, deadline: Deadline) {
        if shielded(|| self.work(LANES[index], host, deadline)).is_err() {
            self.resting_until[index] = Some(Instant::now() + PANIC_REST);
        }
    }

    fn has_urgent_work(&mut self, now: Instant) -> bool {
        let is_resting =
            self.resting_until[Lane::Catalog as usize].is_some_and(|until| until > now);
        let is_due = self.measuring.urgent_due().is_some_and(|due| due <= now);
        is_due && !is_resting && self.urgent_time.allowance() > 0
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
            Lane::Catalog => self.measure(host, deadline),
            Lane::Leftovers => {
                if self.leftovers.work(host, &mut self.gate, &self.jobs) {
                    self.discovery.scan_slowly();
                }
            }
        }
        Ok(())
    }

    pub fn wake(&mut self) -> Wake {
        let now = Instant::now();
        if self.has_urgent_work(now) {
            return Wake::Promptly;
        }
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
}
