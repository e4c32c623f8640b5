//! `safestream doctor`.

use anyhow::Result;
use serde::Serialize;

use crate::Outcome;
use crate::bytes::Bytes;
use crate::connect::{Address, Dialer, Node, Problem, Reply, Request, Site};
use crate::native;
use crate::output::Output;

#[derive(clap::Args)]
pub struct Arguments {
    /// A stream [default: the worst of each database on each node]
    key: Option<Bytes>,
}

#[derive(Serialize)]
struct Report {
    node: Address,
    db: Option<u64>,
    report: Option<String>,
    error: Option<String>,
}

/// On `key`, or on the worst streams of the selected database. `ask` is how long to wait for the module.
pub fn report(
    node: &mut Node,
    key: Option<&Bytes>,
    ask: fn(&mut Node, &Request) -> Result<Reply, Problem>,
) -> Result<String, Problem> {
    match node.has_module() {
        true => Ok(text_of(&ask(
            node,
            &Request::new("STREAM.DOCTOR").words(key),
        )?)),
        false => native::report(node, key),
    }
}

/// The report without its first line, if that is the hint for `redis-cli`.
fn text_of(reply: &Reply) -> String {
    let text = reply.text().unwrap_or_default();
    let lines = text
        .trim_end()
        .lines()
        .skip_while(|line| line.is_empty() || line.contains("Type HELLO 3"));
    lines.collect::<Vec<_>>().join("\n")
}

impl Arguments {
    pub fn run(self, dialer: &Dialer, output: Output) -> Result<Outcome> {
        let site = Site::discover(dialer)?;
        let answers = match &self.key {
            Some(key) => vec![Ok(self.reports(site.node_for(key)?, dialer.db)?)],
            None => {
                let answers = site.ask_each(|node| self.reports(node, dialer.db));
                answers.into_iter().chain(site.gap().map(Err)).collect()
            }
        };
        let failed = |problem: Problem| {
            vec![Report {
                node: problem.node,
                db: None,
                report: None,
                error: Some(problem.cause),
            }]
        };
        let reports: Vec<_> = answers
            .into_iter()
            .flat_map(|answer| answer.unwrap_or_else(failed))
            .collect();
        if output.is_json {
            output.json(&reports)?;
        } else {
            output.text(
                reports
                    .iter()
                    .map(Report::text)
                    .collect::<Vec<_>>()
                    .join("\n\n"),
            )?;
        }
        Ok(match reports.iter().any(|report| report.error.is_some()) {
            true => Outcome::Failed,
            false => Outcome::Fine,
        })
    }

    /// One for each database. With a key, only for those that have it, of which there must be one.
    fn reports(&self, mut node: Node, db: Option<u64>) -> Result<Vec<Report>, Problem> {
        let (mut reports, mut absence) = (Vec::new(), None);
        for db in node.databases(db)? {
            node.select(db)?;
            match report(&mut node, self.key.as_ref(), Node::ask_patiently) {
                Ok(text) => reports.push(Report {
                    node: node.address.clone(),
                    db: Some(db),
                    report: Some(text),
                    error: None,
                }),
                Err(problem)
                    if problem.is_missing_target()
                        || problem.code.as_deref() == Some("WRONGTYPE") =>
                {
                    absence = Some(problem)
                }
                Err(problem) => return Err(problem),
            }
        }
        absence
            .filter(|_| reports.is_empty())
            .map_or(Ok(reports), Err)
    }
}

impl Report {
    fn text(&self) -> String {
        match self.db.zip(self.report.as_ref()) {
            Some((db, report)) => format!("== {}, db {db}\n{report}", self.node),
            None => format!(
                "== {}\nUNAVAILABLE: {}",
                self.node,
                self.error.as_deref().unwrap_or_default()
            ),
        }
    }
}
