//! `safestream jobs`, and what the commands that start jobs share.

mod change;
mod follow;
mod job;
mod local;

pub use change::{Change, Manner};
pub use follow::progress_bar;
pub use job::Job;

use anyhow::Result;

use crate::Outcome;
use crate::connect::{Dialer, Problem, Request, Site};
use crate::output::Column::{Number, Text};
use crate::output::{Output, note};
use crate::units::{age, count};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// The jobs under way on every node, then the latest ended ones (the default)
    List,
    /// Show a job's progress until it ends
    Watch { id: String },
    /// Hold a job where it is
    Pause { id: String },
    /// Let a paused job go on
    Resume { id: String },
    /// End a job. What it has done stays done, and a stream that it was deleting is freed all the same
    Cancel { id: String },
}

impl Arguments {
    pub fn run(self, dialer: &Dialer, output: Output) -> Result<Outcome> {
        let site = Site::discover(dialer)?;
        let (mut jobs, problems) = every_job(&site);
        problems
            .iter()
            .for_each(|problem| note(format!("UNAVAILABLE: {problem}")));
        let doubt = if problems.is_empty() {
            Outcome::Fine
        } else {
            Outcome::Failed
        };
        let (id, verb) = match self.command.unwrap_or(Command::List) {
            Command::List => {
                jobs.retain(|job| dialer.db.is_none() || job.record().number("db") == dialer.db);
                if output.is_json || problems.is_empty() || !jobs.is_empty() {
                    print(&jobs, output)?;
                }
                return Ok(Outcome::Fine.max(doubt));
            }
            Command::Watch { id } => (id, None),
            Command::Pause { id } => (id, Some("PAUSE")),
            Command::Resume { id } => (id, Some("RESUME")),
            Command::Cancel { id } => (id, Some("CANCEL")),
        };
        let Some(job) = jobs.into_iter().find(|job| job.id() == id) else {
            note(format!("No node that answered knows a job {id:?}."));
            return Ok(Outcome::Trouble.max(doubt));
        };
        let mut node = site.open(&job.node)?;
        match verb {
            Some(verb) => job
                .send(&mut node, verb)?
                .report(output)
                .map(|_| Outcome::Fine),
            None => follow::watch(&mut node, job)?.report(output),
        }
    }
}

/// Those under way come first. A job that has moved with its slot has a failed record on its old node too.
fn every_job(site: &Site) -> (Vec<Job>, Vec<Problem>) {
    let (mut jobs, mut problems) = (Vec::new(), Vec::new());
    let answers =
        site.ask_each(|mut node| Ok((node.ask(&Request::new("STREAM.JOB LIST"))?, node.address)));
    for answer in answers {
        match answer {
            Ok((list, node)) => jobs.extend(list.items().iter().map(|reply| Job {
                node: node.clone(),
                reply: reply.clone(),
            })),
            Err(problem) => problems.push(problem),
        }
    }
    jobs.sort_by_key(|job| (job.has_ended(), job.state() == "failed"));
    (jobs, problems)
}

fn print(jobs: &[Job], output: Output) -> Result<()> {
    if output.is_json {
        return output.json(&jobs);
    }
    if jobs.is_empty() {
        return output.text("No jobs.");
    }
    let columns = [
        Text("NODE"),
        Text("ID"),
        Text("KIND"),
        Text("STATE"),
        Number("DB"),
        Text("TARGET"),
        Number("EXAMINED"),
        Number("TOTAL"),
        Number("AFFECTED"),
        Number("TIME"),
        Text("NOTE"),
    ];
    let cells = |job: &Job| {
        let record = job.record();
        let kind = record.text("kind").unwrap_or_default()
            + if record.flag("dry-run") {
                " (dry run)"
            } else {
                ""
            };
        let remarks = [job.time_left()]
            .into_iter()
            .chain(job.remarks())
            .filter(|text| !text.is_empty());
        let texts = [
            job.node.to_string(),
            job.id(),
            kind,
            job.state(),
            count(record.number("db")),
            job.target(),
            count(record.number("examined")),
            count(record.number("total")),
            count(record.number("affected")),
            age(record.number("elapsed-ms")),
            remarks.collect::<Vec<_>>().join("; "),
        ];
        texts.map(|text| output.cell(text)).into()
    };
    output.table(&columns, jobs.iter().map(cells))
}
