use super::{PolicyRunner, RETRY, ScheduledTask};
use crate::base::args::Args;
use crate::base::error::{Code, Error, Result};
use crate::base::pace::Deadline;
use crate::catalog::Catalog;
use crate::host::fake::FakeHost;
use crate::host::{Environment, NativeCommands};
use crate::lease::GroupStates;
use crate::policy::maintenance::{Maintenance, Next, Turn};
use crate::policy::own_policies::OwnPolicies;
use crate::policy::runner::Siblings;
use crate::policy::{SET_ARGS, parse_policy};
use crate::rules::Activity;
use crate::stored;
use crate::stream::Stream;
use crate::work::{Gate, Place};
use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

const MS: Duration = Duration::from_millis(1);
const REVIEW_PERIOD: Duration = Duration::from_secs(1);

/// The times of a task's turns, in milliseconds.
type Turns = Rc<RefCell<Vec<u64>>>;

struct FakeTask(Result<Next>, Turns);

impl Maintenance for FakeTask {
    fn work(&mut self, turn: &mut Turn, _: &mut Activity) -> Result<Next> {
        self.1.borrow_mut().push(turn.host.now_ms());
        self.0.clone()
    }
}

struct Scene {
    host: FakeHost,
    runner: PolicyRunner,
    place: Place,
}

impl Scene {
    fn new(rules: &str) -> Self {
        let host = FakeHost::default();
        let words: Vec<_> = ["s", "g"]
            .into_iter()
            .chain(rules.split(' '))
            .map(str::as_bytes)
            .collect();
        let args = Args::parse(SET_ARGS, &words).unwrap();
        let policy = parse_policy(Stream::new(&host, b"s").group(b"g"), &args).unwrap();
        let place = Place::new(0, &policy.state_key());
        stored::replace(&host, &place.key, policy.stored_form().to_fields()).unwrap();
        let runner = PolicyRunner::new(policy, host.now(), host.now());
        Self {
            host,
            runner,
            place,
        }
    }

    /// Each task always answers the same.
    fn with_tasks<const N: usize>(outcomes: [Result<Next>; N]) -> (Self, [Turns; N]) {
        let (mut scene, mut tasks) = (Self::new("TRIM"), Vec::<Box<dyn Maintenance>>::new());
        let turns = outcomes.map(|outcome| {
            let turns = Turns::default();
            tasks.push(Box::new(FakeTask(outcome, turns.clone())));
            turns
        });
        scene.runner.tasks = ScheduledTask::all(tasks);
        (scene, turns)
    }

    /// Gives the runner every turn that it asks for, up to the end of `span`.
    fn run_for(&mut self, span: Duration) {
        let (host, end) = (&self.host, self.host.now() + span);
        let group_states = Rc::new(GroupStates::new(host, &Catalog::new(host), true));
        while let Some(due) = self.runner.due().filter(|&due| due < end) {
            host.clock.advance(due - host.now());
            let deadline = Deadline::after(host.clock, MS);
            self.runner.work(
                host,
                &mut Gate::default(),
                &mut Siblings::new(Rc::new(OwnPolicies::new(group_states.clone()))),
                deadline,
                &self.place,
                REVIEW_PERIOD,
            );
        }
        host.clock.advance(end - host.now());
    }

    fn set_stored(&self, name: &str, value: &str) {
        let args = [&self.place.key[..], name.as_bytes(), value.as_bytes()];
        self.host.write(c"HSET", &args).unwrap();
    }
}

#[test]
fn each_task_keeps_its_own_time() {
    let (mut scene, [periodic, reviewed, timed, held, failing]) = Scene::with_tasks([
        Ok(Next::After(MS * 700)),
        Ok(Next::AfterNextReview),
        Ok(Next::AfterNextReviewOr(MS * 600)),
        Err(Code::TryAgain.with("held")),
        Err(Error::new("broken")),
    ]);
    scene.run_for(MS * 2200);
    assert_eq!(periodic.take(), [0, 700, 1400, 2100]);
    assert_eq!(reviewed.take(), [0, 1000, 2000]);
    assert_eq!(timed.take(), [0, 600, 1000, 1600, 2000]);
    assert!(
        held.take()
            .into_iter()
            .eq((0..2200).step_by(RETRY.as_millis() as usize))
    );
    assert_eq!(failing.take(), [0, 1000, 2000]);
    assert_eq!(scene.runner.held_up(), Some("held"));
}

#[test]
fn tasks_wait_while_the_group_is_missing() {
    let (mut scene, [turns]) = Scene::with_tasks([Ok(Next::AfterNextReview)]);
    scene.host.has_group.set(false);
    scene.run_for(MS * 1500);
    assert!(scene.runner.held_up().unwrap().contains("consumer group"));
    scene.host.has_group.set(true);
    scene.run_for(MS * 1000);
    assert_eq!((turns.take(), scene.runner.held_up()), (vec![2000], None));
}

#[test]
fn a_policy_of_a_newer_version_stops_every_task_and_is_logged_once() {
    let (mut scene, [turns]) = Scene::with_tasks([Ok(Next::After(MS * 600))]);
    scene.run_for(MS * 100);
    scene.set_stored("version", "99");
    scene.run_for(MS * 3000);
    assert_eq!(turns.take(), [0, 600]);
    assert_eq!(scene.host.log.take().len(), 1);
    scene.set_stored("version", "1");
    scene.run_for(MS * 1000);
    assert_eq!(turns.take(), [4000]);
}

#[test]
fn a_runner_takes_on_changed_rules_and_ends_with_its_stored_key() {
    let mut scene = Scene::new("REAP 60000");
    scene.set_stored("alert", "5");
    scene.run_for(MS);
    assert_eq!(scene.runner.tasks.len(), 2);
    scene.host.hashes.take();
    scene.run_for(REVIEW_PERIOD);
    assert_eq!(scene.runner.due(), None);
}

#[test]
fn reaping_first_looks_at_the_consumers_after_one_period() {
    let mut scene = Scene::new("REAP 3000");
    scene.run_for(MS * 3000);
    assert_eq!(scene.runner.held_up(), None);
    // The fake server has no stream to list them from.
    scene.run_for(MS);
    assert!(scene.runner.held_up().unwrap().starts_with("no such key"));
}
