//! `safestream doctor`.

use anyhow::Result;
use serde::Serialize;

use crate::Outcome;
use crate::bytes::Bytes;
use crate::connect::{Address, Dialer, Node, Problem, Request, Site};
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

pub fn diagnose(node: &mut Node, key: Option<&Bytes>) -> Result<String, Problem> {
    let report = node.ask_patiently(&Request::new("STREAM.DOCTOR").words(key))?;
    Ok(report.text().unwrap_or_default().trim_end().into())
}

impl Arguments {
    pub fn run(self, dialer: &Dialer, output: Output) -> Result<Outcome> {
        let site = Site::discover(dialer)?;
        let answers = match &self.key {
            Some(key) => vec![Ok(vec![self.report(&mut site.node_for(key)?)?])],
            None => site.ask_each(|mut node| {
                let in_database =
                    |node: &mut Node, db| node.select(db).and_then(|()| self.report(node));
                node.databases(dialer.db)?
                    .into_iter()
                    .map(|db| in_database(&mut node, db))
                    .collect()
            }),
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

    fn report(&self, node: &mut Node) -> Result<Report, Problem> {
        let report = Some(diagnose(node, self.key.as_ref())?);
        Ok(Report {
            node: node.address.clone(),
            db: Some(node.db),
            report,
            error: None,
        })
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
