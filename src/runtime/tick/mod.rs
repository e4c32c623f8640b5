//! The tick, which shares one slice among everything that has work to do.

use super::Runtime;
use super::listener::CatalogListener;
use crate::base::pace::{Deadline, Throttle};
use crate::base::panics::{catch_panic, fault};
use crate::base::{counters, settings};
use crate::guard::Neighbours;
use crate::host::Host;
use crate::stream::cost;
use crate::work::{Budget, Load, Share, Wake};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// The longest timer that is set. A live timer blocks `MODULE UNLOAD`, so later work is left to the
/// server's cron.
const LONGEST_TIMER: Duration = Duration::from_millis(100);
/// With `hz 1`, and a margin.
const SLOWEST_CRON: Duration = Duration::from_millis(1100);
/// How long a lane rests after a panic, so that it cannot fill the log.
const PANIC_REST: Duration = Duration::from_secs(1);
/// The most that a slice is charged beyond its CPU time. A machine that freezes in a slice must not then
/// stop deliveries for many times as long.
const LONGEST_WAIT_CHARGED: Duration = Duration::from_millis(5);
/// Urgent measurements may take this many microseconds a second without waiting for the budget. The
/// guard must know a stream's size before the client's next command.
const URGENT_US_PER_SECOND: u64 = 20_000;

/// The kinds of work. Each has its own queue by due time, and they take turns: in a single queue, a retry
/// that is due now would wait behind 100,000 streams that were due a moment earlier.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Lane {
    Jobs,
    Queries,
    WaitingCommands,
    Policies,
    Discovery,
    Measuring,
    Leftovers,
    Monitor,
    Deliveries,
    BacklogCounts,
    Sweep,
    Schedules,
}

pub struct Turns {
    budget: Budget,
    load: Load,
    urgent_time: Throttle,
    /// Every lane, with the next to go in front.
    lanes: [Lane; 12],
    resting_until: BTreeMap<Lane, Instant>,
}

impl Turns {
    pub fn new(now: Instant) -> Self {
        use Lane::*;
        Self {
            budget: Budget::new(now),
            load: Load::default(),
            urgent_time: Throttle::new(URGENT_US_PER_SECOND, Duration::from_secs(1)),
            lanes: [
                Jobs,
                Queries,
                WaitingCommands,
                Policies,
                Discovery,
                Measuring,
                Leftovers,
                Monitor,
                Deliveries,
                BacklogCounts,
                Sweep,
                Schedules,
            ],
            resting_until: BTreeMap::new(),
        }
    }

    fn after_rest(&self, lane: Lane, due: Instant) -> Instant {
        self.resting_until
            .get(&lane)
            .map_or(due, |&until| until.max(due))
    }
}

impl Runtime {
    fn due(&self, lane: Lane) -> Option<Instant> {
        let due = match lane {
            Lane::Jobs => self.jobs.due(),
            Lane::Queries => self.queries.due(self.turns.budget.settled()),
            Lane::WaitingCommands => self
                .waiting_commands
                .due(&self.jobs, self.turns.budget.settled()),
            Lane::Policies => self.policies.borrow().due(),
            Lane::Discovery => Some(self.catalog.scan_due()),
            Lane::Measuring => self.catalog.measurement_due(),
            Lane::Leftovers => self.leftovers.due(),
            Lane::Monitor => self.monitor.due(),
            Lane::Sweep => self.catalog.sweep_due(),
            Lane::Deliveries => self.deliveries.due(),
            Lane::Schedules => self.schedules.due(),
            Lane::BacklogCounts => self.sources.backlog_counts.due(),
        };
        due.map(|due| self.turns.after_rest(lane, due))
    }

    fn work(&mut self, lane: Lane, host: &dyn Host, deadline: Deadline) {
        let mut listener = CatalogListener {
            guard: &self.guard,
            eviction_warning: &mut self.eviction_warning,
            jobs: &mut self.jobs,
            policies: &self.policies,
            leftovers: &mut self.leftovers,
            schedules: &self.schedules,
        };
        match lane {
            Lane::Jobs => self.jobs.work(host, &mut self.gate, deadline),
            Lane::Queries => self.queries.work(host, deadline),
            Lane::WaitingCommands => {
                let near = Neighbours {
                    guard: &self.guard,
                    jobs: &self.jobs,
                    gate: &mut self.gate,
                    watchlist: &self.watchlist,
                    templates: &self.group_states.templates,
                };
                self.waiting_commands.work(host, near, deadline);
            }
            Lane::Policies => self
                .policies
                .borrow_mut()
                .work(host, &mut self.gate, deadline),
            Lane::Discovery => self.catalog.scan(host, deadline, &mut listener),
            Lane::Measuring => self.catalog.measure(host, deadline, &mut listener),
            Lane::Leftovers => {
                if self.leftovers.work(host, &mut self.gate, &self.jobs) {
                    self.catalog.scan_again_slowly();
                }
            }
            Lane::Monitor => self.monitor.work(host, deadline),
            Lane::Sweep => self.catalog.sweep(host),
            Lane::Schedules => self.schedules.work(host, &mut self.gate, deadline),
            Lane::Deliveries => self.deliveries.work(host, &mut self.gate, deadline),
            Lane::BacklogCounts => self.sources.backlog_counts.work(host, deadline),
        }
    }

    fn first_due(&self) -> Option<Instant> {
        self.turns
            .lanes
            .iter()
            .filter_map(|&lane| self.due(lane))
            .min()
    }

    fn share(&self) -> Share {
        Share::from_setting(self.catalog.is_complete())
    }

    /// Whether work is left that should follow the load. The load is watched only between slices, so
    /// work that ends within one is charged in full.
    fn follows_load(&self, now: Instant) -> bool {
        matches!(self.share(), Share::FollowingLoad(_))
            && self.first_due().is_some_and(|due| due <= now)
    }

    fn charge(&mut self, now: Instant, cost: Duration) {
        let charge = match self.follows_load(now) {
            true => self.turns.load.taken_from_clients(cost),
            false => cost,
        };
        self.turns.budget.settle(now, charge, self.share());
    }

    pub fn tick(&mut self, host: &dyn Host) {
        self.turns.load.end_gap(host);
        let (started, share) = (host.now(), self.share());
        self.turns.budget.settle(started, Duration::ZERO, share);
        let is_urgent = self.has_urgent_work(started);
        let has_turn = self.first_due().is_some_and(|due| due <= started)
            && self.turns.budget.rest(share).is_zero();
        let may_have_open_transaction = self.catalog.sizes.may_have_open_transaction();
        self.guard
            .users
            .read_if_due(host, may_have_open_transaction);
        let status = host.status();
        if (is_urgent || has_turn) && !status.loading {
            let _write_ban = (status.paused || status.replica).then(|| host.write_ban().impose());
            let cpu_before = host.thread_cpu_time();
            let deadline = Deadline::after(host.clock(), settings::slice());
            if is_urgent {
                self.take_turn(Lane::Measuring, host, deadline);
                let took = host.clock().since(started);
                self.turns.urgent_time.spend(took.as_micros() as u64);
            }
            if has_turn && !(is_urgent && deadline.is_due()) {
                self.share_slice(host, deadline);
            }

            let cpu = host.thread_cpu_time().saturating_sub(cpu_before);
            let ended = host.now();
            let replication = cost::replication(host.arguments_written());
            self.charge(
                ended,
                (ended - started).min(cpu + LONGEST_WAIT_CHARGED) + replication,
            );
            count_slice(ended - started, cpu);
        }
        self.jobs.deliver_answers(host);
        if self.follows_load(host.now()) {
            self.turns.load.begin_gap(host);
        }
    }

    fn share_slice(&mut self, host: &dyn Host, deadline: Deadline) {
        let mut idle_lanes = 0;
        while idle_lanes < self.turns.lanes.len() {
            let [lane, ..] = self.turns.lanes;
            self.turns.lanes.rotate_left(1);
            if self.due(lane).is_none_or(|due| due > host.now()) {
                idle_lanes += 1;
                continue;
            }
            idle_lanes = 0;
            self.take_turn(lane, host, deadline);
            if deadline.is_due() {
                return;
            }
        }
    }

    fn take_turn(&mut self, lane: Lane, host: &dyn Host, deadline: Deadline) {
        let worked = catch_panic(|| {
            fault::site("lane");
            self.work(lane, host, deadline);
            Ok(())
        });
        if worked.is_err() {
            self.turns
                .resting_until
                .insert(lane, host.now() + PANIC_REST);
        }
    }

    fn has_urgent_work(&mut self, now: Instant) -> bool {
        let due = self.catalog.urgent_measurement_due();
        due.is_some_and(|due| self.turns.after_rest(Lane::Measuring, due) <= now)
            && self.turns.urgent_time.allowance(now) > 0
    }

    /// When the next tick should come.
    pub fn wake(&mut self, now: Instant) -> Wake {
        if self.has_urgent_work(now) {
            return Wake::Promptly;
        }
        let work = self.first_due().filter(|&due| due <= now).or_else(|| {
            self.jobs
                .due()
                .into_iter()
                .chain(self.due(Lane::Queries))
                .chain(self.due(Lane::WaitingCommands))
                .min()
        });
        let rest = self.turns.budget.rest(self.share());
        // A blocked reader must not have to wait for the cron, and keeps the module loaded anyway.
        let turn = self
            .deliveries
            .turn_due()
            .map(|due| self.turns.after_rest(Lane::Deliveries, due));
        let turn =
            turn.filter(|&due| due < now + LONGEST_TIMER || self.deliveries.readers.count() > 0);
        let scheduled = (self.due(Lane::Schedules)).filter(|&due| due < now + SLOWEST_CRON);
        let waits = [
            work.into_iter()
                .chain(turn)
                .chain(scheduled)
                .min()
                .map(|due| due.saturating_duration_since(now).max(rest)),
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
}

fn count_slice(took: Duration, cpu: Duration) {
    counters::SLICES.add(1);
    counters::LONG_SLICES.add(u64::from(cpu > settings::slice() * 2));
    counters::BUSY_US.add(took.as_micros() as u64);
    counters::LONGEST_SLICE_US.raise_to(took.as_micros() as u64);
    counters::LONGEST_SLICE_CPU_US.raise_to(cpu.as_micros() as u64);
}

#[cfg(test)]
mod tests;
