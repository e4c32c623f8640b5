//! All of the module's state, and how the server's events reach each part of it.
//!
//! Every command and every tick borrows the [`Runtime`] once. `tick/` shares a slice among the parts that
//! have work, `listener.rs` passes on what the catalog's scan finds, and [`Runtime::handle`] passes on a
//! load, a flush, a swap or a change of role.

mod job_kinds;
mod listener;
mod tick;
mod unloading;

pub use job_kinds::JOB_KINDS;

use crate::catalog::{Catalog, Event};
use crate::delivery::{Deliveries, RuledCommands};
use crate::guard::{Guard, StandIn, WaitingCommands};
use crate::host::{Caller, Host};
use crate::inspect::{EvictionWarning, Mistakes, Sources};
use crate::jobs::{Jobs, Starter, State, Surroundings};
use crate::lease::GroupStates;
use crate::monitor::Monitor;
use crate::policy::Policies;
use crate::rules::Policy;
use crate::schedule::Schedules;
use crate::stream::Group;
use crate::teardown::Leftovers;
use crate::work::{Gate, Queries, Watchlist};
use std::cell::RefCell;
use std::rc::Rc;
use tick::Turns;

pub struct Runtime {
    pub catalog: Catalog,
    pub jobs: Jobs,
    pub queries: Queries,
    pub waiting_commands: WaitingCommands,
    pub gate: Gate,
    pub watchlist: Rc<Watchlist>,
    pub guard: Rc<Guard>,
    /// Shared with the queries that list them.
    pub policies: Rc<RefCell<Policies>>,
    pub monitor: Monitor,
    /// Shared with the filter, and with the readers that are blocked.
    pub group_states: Rc<GroupStates>,
    pub deliveries: Deliveries,
    /// Shared with the surveys.
    pub schedules: Rc<Schedules>,
    /// Shared with the monitor and with queries.
    pub sources: Rc<Sources>,
    pub mistakes: Mistakes,
    /// Set by a worker's command that has been answered. As after a native command, the timer then changes
    /// only for an earlier turn or an urgent measurement, and the cron finds any other work.
    pub has_only_served_a_worker: bool,
    eviction_warning: EvictionWarning,
    leftovers: Leftovers,
    turns: Turns,
}

impl Runtime {
    pub fn new(host: &dyn Host) -> Self {
        let (catalog, watchlist, now) =
            (Catalog::new(host), Rc::<Watchlist>::default(), host.now());
        let can_serve = host.checks_acls() && host.has_command(c"XREADGROUP");
        let group_states = Rc::new(GroupStates::new(host, &catalog, can_serve));
        let policies = Rc::new(RefCell::new(Policies::new(
            group_states.clone(),
            watchlist.clone(),
            now,
        )));
        let (asked, states) = (policies.clone(), group_states.clone());
        let rules_of = Box::new(move |group: Group| Policies::rules_of(&asked, &states, group));
        let asked = policies.clone();
        let progress_of =
            Box::new(move |host: &dyn Host, policy: &Policy| asked.borrow().progress(host, policy));
        let schedules = Rc::new(Schedules::new(
            host,
            catalog.table.databases.clone(),
            group_states.clone(),
        ));
        let sources = Rc::new(Sources::new(
            group_states.clone(),
            schedules.clone(),
            &catalog,
            progress_of,
        ));
        Self {
            jobs: Jobs::new(
                Surroundings {
                    watchlist: watchlist.clone(),
                    group_states: group_states.clone(),
                },
                JOB_KINDS,
            ),
            queries: Queries::default(),
            waiting_commands: WaitingCommands::default(),
            gate: Gate::default(),
            guard: Rc::new(Guard::new(
                host,
                catalog.sizes.clone(),
                sources.unprotected.clone(),
            )),
            policies,
            monitor: Monitor::new(&catalog, sources.clone(), now),
            sources,
            mistakes: Mistakes::default(),
            has_only_served_a_worker: false,
            deliveries: Deliveries::new(group_states.clone(), rules_of),
            schedules,
            watchlist,
            group_states,
            catalog,
            eviction_warning: EvictionWarning::default(),
            leftovers: Leftovers::default(),
            turns: Turns::new(now),
        }
    }

    pub fn starter<'a>(&'a mut self, host: &'a dyn Host, caller: &'a dyn Caller) -> Starter<'a> {
        Starter {
            host,
            caller,
            jobs: &mut self.jobs,
            queries: &mut self.queries,
            gate: &mut self.gate,
            watchlist: &self.watchlist,
        }
    }

    /// Hands the guard what the stand-in `name` needs.
    pub fn with_stand_in<T>(
        &mut self,
        host: &dyn Host,
        caller: &dyn Caller,
        name: &'static str,
        run: impl FnOnce(&mut StandIn) -> T,
    ) -> T {
        let (policies, group_states) = (&self.policies, &*self.group_states);
        run(&mut StandIn {
            name,
            host,
            caller,
            guard: &self.guard,
            starter: Starter {
                host,
                caller,
                jobs: &mut self.jobs,
                queries: &mut self.queries,
                gate: &mut self.gate,
                watchlist: &self.watchlist,
            },
            waiting: &mut self.waiting_commands,
            unprotected: &self.sources.unprotected,
            mistakes: &mut self.mistakes,
            ruled: RuledCommands {
                host,
                caller,
                group_states,
                rules_of: &|group| Policies::rules_of(policies, group_states, group),
            },
        })
    }

    pub fn forget_gone_waiters(&mut self) {
        self.jobs.forget_gone_waiters();
        self.queries.forget_gone_waiters();
        self.waiting_commands.forget_gone_waiters();
    }

    /// The clients blocked on the module.
    pub fn waiters(&self) -> u64 {
        (self.jobs.waiters() + self.queries.len() + self.waiting_commands.count()) as u64
    }

    pub fn handle(&mut self, host: &dyn Host, event: Event) {
        self.catalog.handle(host, event);
        self.deliveries.readers.follow_data(host);
        self.follow_catalog();
        self.policies.borrow_mut().handle(event, host.now());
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
            }
            Event::Loaded => self.guard.users.read(host),
            Event::Flushed(None) => self.group_states.late().forget_all_letters(),
            Event::Promoted | Event::Swapped(_) | Event::Flushed(Some(_)) => {}
        }
    }

    /// Tells the group states whether every stored policy has been found.
    pub fn follow_catalog(&self) {
        if (self.group_states).set_knows_every_policy(self.catalog.has_every_stored_key()) {
            // Readers may be waiting for a policy that has turned out not to apply.
            self.deliveries.readers.call_all();
        }
    }

    pub fn on_cron(&mut self, host: &dyn Host) {
        self.forget_gone_waiters();
        self.watchlist.forget_ended();
        self.jobs.check_paused(host);
        self.monitor.on_cron();
        self.catalog
            .sizes
            .set_wants_certainty(self.guard.users.any_may_be_restricted());
        self.catalog.on_cron(host);
        self.guard.on_cron();
        self.schedules.read_clocks(host);
        self.group_states.on_cron(&self.catalog.sizes);
        self.policies.borrow_mut().on_cron(host);
    }

    /// The figures of `INFO` that are not counters.
    pub fn gauges(&self) -> Vec<(&'static str, u64)> {
        let jobs = |wanted: fn(State) -> bool| {
            self.jobs
                .active()
                .filter(|record| wanted(record.state))
                .count() as u64
        };

        let own = [
            ("jobs_running", jobs(|state| state != State::Paused)),
            ("jobs_paused", jobs(|state| state == State::Paused)),
            ("waiting_clients", self.waiters()),
            ("discovery_complete", self.catalog.is_complete().into()),
            ("unreadable_state_keys", self.catalog.unreadable_keys()),
            ("policies", self.policies.borrow().own_count() as u64),
            ("policies_held_up", self.policies.borrow().held_up() as u64),
        ];
        let readers = ("blocked_readers", self.deliveries.readers.count());
        own.into_iter()
            .chain(self.monitor.gauges())
            .chain([
                readers,
                ("templates", self.group_states.templates.count() as u64),
                (
                    "templates_digest",
                    self.group_states.templates.digest_of_names(),
                ),
                ("cluster_id", self.catalog.cluster_id()),
                ("schedules_waiting", self.schedules.count_waiting()),
            ])
            .collect()
    }
}
