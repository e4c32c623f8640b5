use super::Surroundings;
use super::fake::FakeTask;
use super::{Control, Jobs, Purpose, Record, Report, State, WaitingClient};
use crate::base::pace::Deadline;
use crate::base::settings;
use crate::base::value::Value;
use crate::catalog::Catalog;
use crate::host::fake::FakeHost;
use crate::host::{Caller, Environment, Status};
use crate::lease::GroupStates;
use crate::work::Gate;
use std::rc::Rc;
use std::time::Duration;

const MS: Duration = Duration::from_millis(1);

fn set_up() -> (FakeHost, Jobs) {
    let host = FakeHost::default();
    let surroundings = Surroundings {
        watchlist: Rc::default(),
        group_states: Rc::new(GroupStates::new(&host, &Catalog::new(&host), true)),
    };
    (host, Jobs::new(surroundings, &[]))
}

fn give_turns(host: &FakeHost, jobs: &mut Jobs, turns: usize) {
    for _ in 0..turns {
        let deadline = Deadline::after(host.clock, settings::slice());
        jobs.work(host, &mut Gate::default(), deadline);
        jobs.deliver_answers(host);
    }
}

fn record<'a>(jobs: &'a Jobs, id: &str) -> &'a Record {
    jobs.find(id.as_bytes()).unwrap()
}

fn field(record: &Value, name: &str) -> Value {
    let Value::Record(fields) = record else {
        panic!("{record:?} is no record")
    };
    fields
        .iter()
        .find(|field| field.0 == name)
        .unwrap()
        .1
        .clone()
}

fn stored_field(host: &FakeHost, name: &str) -> String {
    let hashes = host.hashes.borrow();
    let hash = hashes.values().next().unwrap();
    String::from_utf8(hash[name.as_bytes()].clone()).unwrap()
}

fn control(host: &FakeHost, jobs: &mut Jobs, id: &str, control: Control) {
    jobs.control(host, &mut Gate::default(), host, id.as_bytes(), control);
}

#[test]
fn jobs_take_turns_and_one_that_is_done_leaves_no_key() {
    let (host, mut jobs) = set_up();
    let ids = [("a", 100), ("b", 3), ("c", 100)]
        .map(|(key, steps)| FakeTask::new(&host, key, steps).start(&host, &mut jobs));
    give_turns(&host, &mut jobs, 10);
    let progress = ids.map(|id| (record(&jobs, &id).counts.examined, record(&jobs, &id).state));
    assert_eq!(
        progress,
        [(5, State::Running), (3, State::Done), (5, State::Running)]
    );
    assert_eq!(host.hashes.borrow().len(), 2);
}

#[test]
fn a_job_that_asks_to_wait_gets_no_turn_until_then() {
    let (host, mut jobs) = set_up();
    let task = FakeTask {
        pause_after_step: Some(MS * 50),
        ..FakeTask::new(&host, "a", 9)
    };
    let id = task.start(&host, &mut jobs);
    assert_eq!(jobs.due(), Some(host.now() + MS * 50));
    assert_eq!(record(&jobs, &id).waiting_for, Some("rate"));
    for (wait, steps) in [(49, 1), (1, 2)] {
        host.clock.advance(MS * wait);
        give_turns(&host, &mut jobs, 3);
        assert_eq!(record(&jobs, &id).counts.examined, steps);
    }
}

#[test]
fn a_job_and_its_cancellation_wait_while_clients_are_paused() {
    let (host, mut jobs) = set_up();
    let id = FakeTask::new(&host, "a", 9).start(&host, &mut jobs);
    host.status.set(Status {
        paused: true,
        ..Status::default()
    });
    give_turns(&host, &mut jobs, 3);
    assert_eq!(record(&jobs, &id).waiting_for, Some("client-pause"));
    assert_eq!(jobs.due(), Some(host.now() + MS * 10));
    control(&host, &mut jobs, &id, Control::Cancel);
    assert_eq!(record(&jobs, &id).state, State::Running);

    host.status.take();
    host.clock.advance(MS * 10);
    give_turns(&host, &mut jobs, 1);
    let record = record(&jobs, &id);
    assert_eq!(
        (record.state, record.counts.examined),
        (State::Cancelled, 1)
    );
    assert!(host.hashes.borrow().is_empty());
}

#[test]
fn a_paused_job_is_never_due_and_its_estimate_leaves_the_pause_out() {
    let (host, mut jobs) = set_up();
    let id = FakeTask::new(&host, "a", 1005).start(&host, &mut jobs);
    control(&host, &mut jobs, &id, Control::Pause);
    assert_eq!(
        (jobs.due(), stored_field(&host, "paused")),
        (None, "1".into())
    );
    host.clock.advance(MS * 60_000);
    control(&host, &mut jobs, &id, Control::Resume);
    give_turns(&host, &mut jobs, 4);
    let left_ms = (settings::slice() * 1000).as_millis() as u64;
    assert_eq!(
        field(&record(&jobs, &id).to_value(&host), "eta-ms"),
        left_ms.into()
    );
}

#[test]
fn a_waiting_client_is_answered_at_its_timeout_or_at_the_end() {
    let (host, mut jobs) = set_up();
    let id = FakeTask::new(&host, "a", 2).start(&host, &mut jobs);
    for until in [Some(host.now() + MS * 30), None] {
        let (job, waiter) = (id.clone(), host.wait().unwrap());
        jobs.wait(WaitingClient {
            job,
            waiter,
            report: Report::Record,
            affected_before: 0,
            until,
        });
    }
    assert_eq!(jobs.answers_due(), Some(host.now() + MS * 30));
    for (wait, waiters) in [(29, 2), (1, 1)] {
        host.clock.advance(MS * wait);
        jobs.deliver_answers(&host);
        assert_eq!(jobs.waiters(), waiters);
    }
    give_turns(&host, &mut jobs, 1);
    let states = host
        .answers
        .take()
        .into_iter()
        .map(|answer| field(&answer.unwrap(), "state"));
    assert!(states.eq(["running", "done"].map(Value::from)));
    assert_eq!(jobs.answers_due(), None);
}

#[test]
fn the_stored_version_rises_with_the_first_checkpoint_that_needs_it() {
    let (host, mut jobs) = set_up();
    let task = FakeTask {
        needs_version_2_from: 7,
        ..FakeTask::new(&host, "a", 10)
    };
    task.start(&host, &mut jobs);
    for (examined, version) in [("2", "1"), ("3", "2"), ("4", "2")] {
        give_turns(&host, &mut jobs, 1);
        assert_eq!(
            ["examined", "version"].map(|name| stored_field(&host, name)),
            [examined, version]
        );
    }
}

#[test]
fn a_dry_run_that_tries_to_write_fails_and_the_next_job_still_writes() {
    let (host, mut jobs) = set_up();
    for (purpose, state, keys) in [
        (Purpose::DryRun, State::Failed, 0),
        (Purpose::Ordinary, State::Done, 1),
    ] {
        let task = FakeTask {
            writes_to: Some("written"),
            ..FakeTask::new(&host, "a", 1)
        };
        let started = jobs.start(&host, &mut Gate::default(), &host, Box::new(task), purpose);
        assert_eq!(started.unwrap().unwrap().record.state, state);
        assert_eq!(host.hashes.borrow().len(), keys);
    }
}

#[test]
fn a_job_that_is_handed_over_says_so_if_its_pause_was_never_stored() {
    for is_held in [false, true] {
        let (host, mut jobs) = set_up();
        let id = FakeTask::new(&host, "a", 100).start(&host, &mut jobs);
        host.status.set(Status {
            paused: is_held,
            ..Status::default()
        });
        control(&host, &mut jobs, &id, Control::Pause);
        jobs.hand_over_all(&host, "demoted");
        let error = record(&jobs, &id).error.as_ref().unwrap();
        assert_eq!(error.contains("repeat that command"), is_held, "{error}");
    }
}
