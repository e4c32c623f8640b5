//! Runs a job in this program, for a node without the module.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;

use super::Job;
use super::follow::{progress_bar, show};
use crate::Outcome;
use crate::connect::{Node, Problem};
use crate::native::teardown::{Flow, LocalJob};
use crate::output::{Output, note};
use crate::prompt::defer_interrupt;
use crate::units::count;

fn snapshot(node: &Node, job: &LocalJob, state: &str, error: Option<&str>) -> Job {
    Job {
        node: node.address.clone(),
        reply: job.record(node.db, state, error),
    }
}

/// It answers `More` only if `must_stop` has said so.
fn work(
    node: &mut Node,
    job: &mut LocalJob,
    must_stop: impl Fn() -> bool,
) -> Result<Result<Flow, Problem>> {
    let bar = progress_bar()?;
    let ending = loop {
        match job.work.step(node, &mut job.counts) {
            Ok(Flow::More) if !must_stop() => {
                job.has_begun = true;
                show(&bar, &snapshot(node, job, "running", None));
            }
            ending => break ending,
        }
    };
    bar.finish_and_clear();
    Ok(ending)
}

pub fn rehearse(node: &mut Node, mut job: LocalJob, takes_all: bool) -> Result<Job> {
    job.counts.is_dry_run = true;
    match job.counts.total.filter(|_| takes_all) {
        Some(total) => (job.counts.examined, job.counts.affected) = (total, total),
        None => drop(work(node, &mut job, || false)??),
    }
    Ok(snapshot(node, &job, "done", None))
}

/// `is_in_place` says at the end whether the node is still the primary.
pub fn run(
    node: &mut Node,
    mut job: LocalJob,
    is_in_place: impl FnOnce() -> Result<(), Problem>,
    output: Output,
) -> Result<Outcome> {
    let way_back = job.work.way_back(node.db);
    way_back.iter().for_each(note);
    let is_interrupted = defer_interrupt();
    let ending = work(node, &mut job, || is_interrupted.load(Relaxed))?;
    let after_failover =
        |problem: Problem| problem.adding("Some of the work may not have reached the new primary.");
    let is_refused = ending.as_ref().is_err_and(Problem::is_refusal);
    let (ended, outcome) = match ending
        .and_then(|flow| is_in_place().map(|()| flow).map_err(after_failover))
    {
        Ok(Flow::Done) => return snapshot(node, &job, "done", None).report(output),
        Ok(Flow::Failed(cause)) => {
            return snapshot(node, &job, "failed", Some(&cause)).report(output);
        }
        Ok(Flow::More) => (
            snapshot(node, &job, "cancelled", None),
            Outcome::Interrupted,
        ),
        Err(problem) if problem.is_missing_target() => {
            return snapshot(node, &job, "failed", Some(&problem.to_string())).report(output);
        }
        Err(problem) if problem.is_out_of_memory() => {
            let cause = format!(
                "{problem} `safestream purge` with --all or --orphans, and `safestream trim`, work on a full server."
            );
            (
                snapshot(node, &job, "failed", Some(&cause)),
                Outcome::Failed,
            )
        }
        Err(problem) => (
            snapshot(node, &job, "failed", Some(&problem.to_string())),
            Outcome::Failed,
        ),
    };
    ended.report(output)?;
    if is_refused && !job.has_begun {
        return Ok(outcome);
    }
    let left = job
        .counts
        .total
        .map(|total| total.saturating_sub(job.counts.examined));
    let left = left.filter(|&left| left > 0).map_or(String::new(), |left| {
        format!(", with up to {} left to look at", count(left))
    });
    note(format!(
        "The work ran in this program, so it has stopped{left}. The same command goes on with it."
    ));
    way_back.into_iter().for_each(note);
    Ok(outcome)
}
