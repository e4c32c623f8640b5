//! Traffic, jobs and a policy under faults. `SEED` and `FAULTS` choose the run; see `make soak`.
//!
//! A seed fixes the commands and the faults, but not where the server's ticks fall among them.

mod capped;
mod census;
mod faults;
mod leased;
mod ordered;
mod outages;
mod resharding;
mod workload;

use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use testkit::{Client, Server, call, eventually, step_by_step};

use crate::support::cases::stand_in_for_readers;
use crate::support::checks::assert_mentions;
use crate::support::env::number_from_env;
use crate::support::jobs::JobControl;
use census::{Census, Place};
use faults::{Fault, Pair};

#[track_caller]
fn check(server: &Server) -> Census {
    leased::check(&mut leased::client(server)).expect("the RETRY rule holds");
    ordered::check(&mut ordered::client(server)).expect("the order and the schedule hold");
    if server.client().is_at_least(7, 0) {
        capped::check(&mut capped::client(server)).expect("no message of the capped queue is lost");
        outages::check(&mut outages::client(server)).expect("the rules for outages hold");
    }
    Census::take(&mut server.client()).expect("every message is in exactly one place")
}

/// The ID of each running job, and what it has done so far.
fn progress(client: &mut Client) -> Vec<(String, i64)> {
    let jobs = client.run("STREAM.JOB LIST");
    let running = jobs.items().iter().filter(|job| job["state"] == "running");
    for job in running.clone() {
        match job["key"] == "queue" {
            true => workload::catch_up(client),
            false => stand_in_for_readers(client, job),
        }
    }
    running
        .map(|job| (job["id"].text(), job["affected"].int()))
        .collect()
}

fn assert_nothing_is_left_half_done(client: &mut Client) {
    step_by_step(Vec::new(), || progress(client));
    eventually("every job has ended", || {
        client.state_keys("job").is_empty() && client.stat("jobs_running") == 0
    });
    assert_eq!(client.state_keys(""), [""; 0]);
    for key in client.run("KEYS side-*").items() {
        for group in call!(client, "XINFO", "GROUPS", key).items() {
            let position = group["last-delivered-id"].id();
            assert_ne!(position.ms, u64::MAX, "{key:?} has a fenced group");
        }
    }
}

#[test]
fn no_message_is_lost_or_recorded_twice() {
    let seed = number_from_env("SEED", 1);
    let count = number_from_env("FAULTS", Fault::ALL.len() as u64) as usize;
    let mut random = SmallRng::seed_from_u64(seed);
    let mut faults: Vec<_> = Fault::ALL.into_iter().cycle().take(count).collect();
    faults.shuffle(&mut random);

    let mut pair = Pair::start();
    workload::set_up(&mut pair.primary.client());
    ordered::set_up(&mut ordered::client(&pair.primary));
    let has_rule = leased::set_up(&mut leased::client(&pair.primary));
    if has_rule {
        capped::set_up(&mut capped::client(&pair.primary));
        outages::set_up(&mut outages::client(&pair.primary));
    }
    pair.replica.catch_up_with(&pair.primary);
    let mut most_dead_letters = 0;
    for (round, fault) in faults.into_iter().enumerate() {
        println!("seed {seed}, fault {round}: {fault:?}");
        if has_rule {
            outages::run(&pair.primary, &mut random);
            // Replication is asynchronous, so a breaker that has only just opened could be lost.
            pair.replica.catch_up_with(&pair.primary);
            capped::run(&pair.primary, &mut random);
        }
        ordered::run(&pair.primary, &mut random);
        let _consumers = has_rule.then(|| leased::run(&pair.primary, &mut random));
        let mut client = pair.primary.client();
        let first = workload::burst(&mut random);
        first.iter().for_each(|command| client.send(command));
        first
            .iter()
            .for_each(|_| workload::assert_accepted(&client.read()));
        workload::operate(&mut client, &mut random);
        let in_flight = workload::burst(&mut random);
        in_flight.iter().for_each(|command| client.send(command));
        for _ in 0..random.random_range(0..in_flight.len()) {
            workload::assert_accepted(&client.read());
        }
        pair.suffer(fault);
        check(&pair.replica);
        most_dead_letters = most_dead_letters.max(check(&pair.primary).count(Place::DeadLettered));
    }

    ordered::assert_everything_settles(&mut ordered::client(&pair.primary), &mut random);
    if has_rule {
        leased::assert_everything_settles(&mut leased::client(&pair.primary));
        capped::assert_everything_settles(&mut capped::client(&pair.primary));
        outages::recover(&mut outages::client(&pair.primary), &mut random);
        assert_ne!(outages::client(&pair.primary).run("XLEN dead"), 0);
    }
    let mut client = pair.primary.client();
    client.run("XAUTOCLAIM queue work c0 0 0 COUNT 1000000");
    while let left @ 1.. = client.pending("queue", "work") {
        eventually("the policy is still at work", || {
            client.pending("queue", "work") <= left - left.min(500)
        });
    }
    client.run("STREAM.POLICY DEL queue work");
    assert_nothing_is_left_half_done(&mut client);
    pair.replica.catch_up_with(&pair.primary);
    let census = check(&pair.primary);
    assert!(check(&pair.replica) == census, "the replica differs");

    let processed = census.count(Place::Processed);
    let resumed = (pair.primary.log() + &pair.replica.log())
        .matches("picked up")
        .count();
    println!(
        "{processed} processed, up to {most_dead_letters} dead letters, {resumed} jobs resumed"
    );
    assert_mentions(
        &(pair.primary.log() + &pair.replica.log()),
        &["by a rebuild"],
    );
    assert!(processed > 0 && most_dead_letters > 0 && resumed > 0);
}

#[test]
fn the_checker_notices_a_loss_a_duplicate_and_an_orphan() {
    for (damage, complaint) in [
        ("XACK queue work 1-1000000000", "in []"),
        (
            "XADD dead * dlq:source_id 1-1000000000 n 0",
            "in [Pending, DeadLettered]",
        ),
        ("SETBIT processed 0 1", "in [Pending, Processed]"),
        ("XDEL queue 1-1000000000", "orphan"),
        ("XADD queue 2 n 0", "was redriven, but is in [Pending]"),
    ] {
        let server = Server::builder().without_module().start();
        let mut client = server.client();
        client.pipeline([
            "XADD queue 1-1000000000 n 0",
            "SET produced 1",
            "SETBIT processed 0 0",
            "XGROUP CREATE queue work 0",
            "XREADGROUP GROUP work c STREAMS queue >",
        ]);
        assert_eq!(Census::take(&mut client).unwrap().count(Place::Pending), 1);
        client.run(damage);
        assert_mentions(&Census::take(&mut client).unwrap_err(), &[complaint]);
    }
}
