//! A destructive command: rehearse it, show what it would do, ask, run it, and follow its job.

use anyhow::{Result, bail};

use super::follow::{follow, watch};
use super::{Job, local};
use crate::Outcome;
use crate::connect::{Dialer, Node, Problem, Record, Request, Site};
use crate::native::teardown::LocalJob;
use crate::output::{Output, note};
use crate::prompt::{Consent, UNCHANGED, confirm, say_on_interrupt};

#[derive(clap::Args)]
pub struct Manner {
    #[command(flatten)]
    consent: Consent,
    /// Start the job, and do not wait for its end. It needs the module
    #[arg(long)]
    detach: bool,
}

pub trait Change {
    fn request(&self) -> Request;
    /// Whether the job takes all that it looks at. Its `total` is then known at once, with no need to count.
    fn takes_all(&self) -> bool {
        false
    }
    /// What would happen, given the dry run's record and how many entries it found.
    fn describe(&self, node: &mut Node, rehearsal: Record, entries: Option<u64>) -> String;
    /// The target, for when it does not exist.
    fn target(&self) -> String;

    /// The same job for a node without the module.
    fn without_module(&self, node: &mut Node) -> Result<LocalJob, Problem> {
        Err(node.lacks_module())
    }

    /// The options that slow the job, and that its rehearsal leaves out.
    fn paced(&self, request: Request) -> Request {
        request
    }
}

const MAY_HAVE_STARTED: &str =
    "The command was sent, so its job may have started and goes on. `safestream jobs` shows it.";

impl Manner {
    pub fn will_ask(&self) -> bool {
        !self.consent.yes && !self.consent.dry_run
    }

    pub fn carry_out(
        &self,
        change: &dyn Change,
        dialer: &Dialer,
        mut node: Node,
        output: Output,
    ) -> Result<Outcome> {
        let missing = |node: &Node| {
            note(format!(
                "There is no {} in db {} of {}. {UNCHANGED}",
                change.target(),
                node.db,
                node.address
            ));
            if output.is_json {
                output.json(&None::<Job>)?;
            }
            Ok(Outcome::Trouble)
        };
        if self.detach && !node.has_module() {
            bail!(
                "{}, so the work runs in this program, and --detach is not possible",
                node.lacks_module()
            );
        }
        if self.consent.dry_run || !self.consent.yes {
            // A dry run's record is complete in JSON, where a script reads its counts.
            let is_total_enough = change.takes_all() && !(self.consent.dry_run && output.is_json);
            let Some((rehearsal, entries)) = rehearse(change, dialer, &mut node, is_total_enough)?
            else {
                return missing(&node);
            };
            let effect = change.describe(&mut node, rehearsal.record(), entries);
            let heading = format!("In db {} of {}, this would {effect}", node.db, node.address);
            let preview = [vec![heading], rehearsal.remarks()].concat().join("\n");
            if self.consent.dry_run {
                match output.is_json {
                    true => output.json(&rehearsal)?,
                    false => output.text(preview)?,
                }
                return Ok(Outcome::Fine);
            }
            note(preview);
            if !confirm()? {
                return Ok(Outcome::Trouble);
            }
            // The server may have closed a connection that was idle for that long.
            let db = node.db;
            node = Node::open(dialer, &node.address)?;
            node.select(db)?;
        }
        if !node.has_module() {
            say_on_interrupt(UNCHANGED);
            let site = Site::discover(dialer)?;
            let Some(job) = local_job(change, &mut node)? else {
                return missing(&node);
            };
            return local::run(&mut node, job, || site.require_same_primaries(), output);
        }
        say_on_interrupt(MAY_HAVE_STARTED);
        let job = match Job::start(&mut node, &change.paced(change.request())) {
            Ok(Some(job)) => job,
            Ok(None) => return missing(&node),
            Err(problem) if problem.is_refusal() => return Err(problem.into()),
            Err(problem) => bail!("{problem}\n{MAY_HAVE_STARTED}"),
        };
        if self.detach || job.has_ended() {
            return job.report(output);
        }
        note(format!("Job {} has started.", job.id()));
        watch(&mut node, job)?.report(output)
    }
}

/// `None` if it has no target.
fn local_job(change: &dyn Change, node: &mut Node) -> Result<Option<LocalJob>, Problem> {
    match change.without_module(node) {
        Err(problem) if problem.is_missing_target() => Ok(None),
        job => job.map(Some),
    }
}

/// The dry run's record, and the entries that the job would affect.
fn rehearse(
    change: &dyn Change,
    dialer: &Dialer,
    node: &mut Node,
    is_total_enough: bool,
) -> Result<Option<(Job, Option<u64>)>> {
    say_on_interrupt(UNCHANGED);
    let job = match node.has_module() {
        true => Job::start(node, &change.request().word("DRYRUN"))?,
        false => (local_job(change, node)?
            .map(|job| local::rehearse(node, job, change.takes_all())))
        .transpose()?,
    };
    let Some(job) = job else {
        return Ok(None);
    };
    // A dry run that cannot be cancelled has ended, or ends by itself, so the errors below are dropped.
    if is_total_enough && !job.has_ended() {
        let _ = job.send(node, "CANCEL");
        let total = job.record().number("total");
        return Ok(Some((job, total)));
    }
    let (dialer, running) = (dialer.clone(), job.clone());
    let job = follow(node, job, move || {
        note(format!("\nThis was only the dry run. {UNCHANGED}"));
        let _ = Node::open(&dialer, &running.node)
            .and_then(|mut node| running.send(&mut node, "CANCEL"));
    })?;
    if job.state() != "done" {
        bail!(
            "the dry run ended {}. {UNCHANGED}\n{}",
            job.state(),
            job.remarks().join("\n")
        );
    }
    // A stream with too many groups to list has no count.
    let affected = (job.record().number("affected")).filter(|&affected| {
        affected > 0 || !job.record().get("total").is_nil() || !change.takes_all()
    });
    Ok(Some((job, affected)))
}
