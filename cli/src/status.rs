//! `safestream status`.

use crate::rules_at_work::{Lack, held_up_policies, lacking_templates};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use serde::Serialize;

use crate::Outcome;
use crate::bytes::Bytes;
use crate::connect::{Address, Dialer, Node, Problem, Record, Request, Site};
use crate::findings::Findings;
use crate::native;
use crate::output::Column::{Number, Text};
use crate::output::{NAME_BYTES, Output, note};
use crate::units::{age, count, counted};

/// Small enough for a page to come within the timeout from a busy server.
const GROUPS_PER_PAGE: u64 = 100;

#[derive(clap::Args)]
pub struct Arguments {
    /// Only streams whose names match this glob
    #[arg(long = "match", value_name = "PATTERN")]
    pattern: Option<Bytes>,
    /// Only groups with findings
    #[arg(long)]
    troubled: bool,
}

/// A group, or with `error` a node that could not be asked.
#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct Row {
    node: Address,
    #[serde(flatten)]
    figures: Figures,
    findings: Findings,
    error: Option<String>,
    /// The cause of a finding that belongs to no group.
    detail: Option<String>,
    /// Whether the figures are the module's. `None` where there are none.
    module: Option<bool>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "kebab-case")]
struct Figures {
    db: Option<u64>,
    key: Option<Bytes>,
    group: Option<Bytes>,
    length: Option<u64>,
    pending: Option<u64>,
    undelivered: Option<u64>,
    oldest_age_ms: Option<u64>,
    consumers: Option<u64>,
    dead_letters: Option<u64>,
    dlq: Option<Bytes>,
    del_stall_estimate_ms: Option<u64>,
}

impl Row {
    fn of_group(node: &Address, db: u64, has_module: bool, record: Record) -> Self {
        let figures = Figures {
            db: Some(db),
            key: record.bytes("key"),
            group: record.bytes("group"),
            length: record.number("length"),
            pending: record.number("pending"),
            undelivered: record.number("undelivered"),
            oldest_age_ms: record.number("oldest-age-ms"),
            consumers: record.number("consumer-count"),
            dead_letters: record.number("dead-letters"),
            dlq: record.bytes("dlq"),
            del_stall_estimate_ms: record.number("del-stall-estimate-ms"),
        };
        Self {
            node: node.clone(),
            figures,
            findings: Findings::of(&record),
            error: None,
            detail: record.text("detail"),
            module: Some(has_module),
        }
    }

    /// It has a finding, so that a script that looks only at those cannot take it for healthy.
    fn of_problem(problem: Problem) -> Self {
        let findings = Findings(vec!["node-unavailable".into()]);
        Self {
            node: problem.node,
            figures: Figures::default(),
            findings,
            error: Some(problem.cause),
            module: None,
            detail: None,
        }
    }

    fn of_finding(node: Address, figures: Figures, code: &str, detail: String) -> Self {
        Self {
            node,
            figures,
            findings: Findings(vec![code.into()]),
            error: None,
            detail: Some(detail),
            module: None,
        }
    }

    fn of_lacking_shard(lack: Lack) -> Self {
        let names: Vec<_> = lack.templates.iter().map(Bytes::to_string).collect();
        let figures = Figures {
            db: Some(lack.db),
            ..Figures::default()
        };
        Self::of_finding(
            lack.node,
            figures,
            "missing-templates",
            format!("other shards have {}", names.join(", ")),
        )
    }

    fn outcome(&self) -> Outcome {
        if self.error.is_some() || self.findings.0 == ["not-examined"] {
            Outcome::Failed
        } else if self.findings.is_trouble() {
            Outcome::Trouble
        } else {
            Outcome::Fine
        }
    }
}

/// Gives `take` the row of `STREAM.AUDIT` for each group of the selected database, some perhaps twice.
pub fn each_group(
    node: &mut Node,
    pattern: Option<&Bytes>,
    mut take: impl FnMut(Record),
) -> Result<(), Problem> {
    if !node.has_module() {
        let keys = native::streams(node, pattern)?;
        return native::survey_each(node, &keys, |stream| {
            stream.rows().iter().for_each(|row| take(row.record()))
        });
    }
    let request = Request::new("STREAM.AUDIT")
        .option("MATCH", pattern)
        .option("COUNT", Some(GROUPS_PER_PAGE));
    node.page_through(&request, "0", |item| {
        take(item.record());
        Ok(true)
    })
}

impl Arguments {
    pub fn run(self, dialer: &Dialer, output: Output) -> Result<Outcome> {
        let mut rows = Vec::new();
        match Site::discover(dialer) {
            Ok(site) => {
                let with_module = AtomicBool::new(false);
                let answers = site.ask_each(|node| {
                    with_module.fetch_or(node.has_module(), Relaxed);
                    self.groups_of(node, dialer.db)
                });
                for answer in answers.into_iter().chain(site.gap().map(Err)) {
                    rows.extend(answer.unwrap_or_else(|problem| vec![Row::of_problem(problem)]));
                }
                rows.extend(
                    lacking_templates(&site)
                        .into_iter()
                        .map(Row::of_lacking_shard),
                );
                for problem in site.unfit_standbys(with_module.into_inner()) {
                    note(format!("warning: standby {problem}"));
                }
            }
            Err(problem) => rows.push(Row::of_problem(problem)),
        }
        if rows.is_empty() && dialer.has_user() {
            note("warning: this user sees no group. It sees only the keys that it may read.");
        }
        rows.sort_by_cached_key(|row| {
            let Figures {
                del_stall_estimate_ms,
                pending,
                undelivered,
                ..
            } = row.figures;
            Reverse((
                row.outcome(),
                row.findings
                    .severity(del_stall_estimate_ms, pending, undelivered),
            ))
        });
        let (outcome, summary) = (rows.iter().map(Row::outcome).max(), summary(&rows));
        rows.retain(|row| !self.troubled || row.outcome() != Outcome::Fine);
        if output.is_json {
            output.json(&rows)?;
        } else {
            print(&rows, output)?;
            output.text(summary)?;
        }
        Ok(outcome.unwrap_or(Outcome::Fine))
    }

    fn groups_of(&self, mut node: Node, db: Option<u64>) -> Result<Vec<Row>, Problem> {
        let has_module = node.has_module();
        if !has_module {
            note(format!(
                "{} has no module, so {} are unknown there.",
                node.address,
                native::UNKNOWN
            ));
        }
        // A scan may meet a group twice.
        let (address, mut rows) = (node.address.clone(), BTreeMap::new());
        for db in node.databases(db)? {
            node.select(db)?;
            each_group(&mut node, self.pattern.as_ref(), |record| {
                let row = Row::of_group(&address, db, has_module, record);
                rows.insert(
                    (db, row.figures.key.clone(), row.figures.group.clone()),
                    row,
                );
            })?;
            // A policy whose group is missing has no row so far.
            for (key, group, cause) in held_up_policies(&mut node, self.pattern.as_ref())? {
                let (key, group) = (Some(key), Some(group));
                let figures = Figures {
                    db: Some(db),
                    key: key.clone(),
                    group: group.clone(),
                    ..Figures::default()
                };
                (rows.entry((db, key, group)))
                    .or_insert_with(|| Row::of_finding(address.clone(), figures, "held-up", cause));
            }
        }
        let stale = node
            .has_lost_its_primary()
            .then(|| Problem::new(&address, "is a replica that has lost its primary"));
        Ok(rows
            .into_values()
            .chain(stale.map(Row::of_problem))
            .collect())
    }
}

fn summary(rows: &[Row]) -> String {
    let number = |holds: fn(&Row) -> bool| rows.iter().filter(|row| holds(row)).count() as u64;
    let groups = counted(number(|row| row.figures.group.is_some()), "group", "groups");
    let troubled = count(number(|row| row.outcome() == Outcome::Trouble));
    match number(|row| row.outcome() == Outcome::Failed) {
        0 => format!("{groups}, {troubled} with findings."),
        _ => format!(
            "INCOMPLETE: not everything could be asked. The rest has {groups}, {troubled} with findings."
        ),
    }
}

fn print(rows: &[Row], output: Output) -> Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    let columns = [
        Text("NODE"),
        Number("DB"),
        Text("STREAM"),
        Text("GROUP"),
        Number("PENDING"),
        Number("UNDELIVERED"),
        Number("OLDEST"),
        Number("CONSUMERS"),
        Number("DEAD"),
        Text("FINDINGS"),
    ];
    let name = |name: &Option<Bytes>| {
        name.as_ref()
            .map_or("-".into(), |name| name.cut(NAME_BYTES))
    };
    let cells = |Row {
                     node,
                     figures,
                     findings,
                     error,
                     detail,
                     ..
                 }: &Row| {
        let plain = [
            node.to_string(),
            count(figures.db),
            name(&figures.key),
            name(&figures.group),
            count(figures.pending),
            count(figures.undelivered),
            age(figures.oldest_age_ms),
            count(figures.consumers),
            count(figures.dead_letters),
        ];
        let verdict = match (error, detail) {
            (Some(cause), _) => output.alarming_cell(format!("UNAVAILABLE: {cause}")),
            (None, Some(detail)) => output.alarming_cell(format!("{}: {detail}", findings.list())),
            (None, None) if findings.is_trouble() => output.alarming_cell(findings.list()),
            (None, None) => output.cell(findings.list()),
        };
        plain
            .into_iter()
            .map(|text| output.cell(text))
            .chain([verdict])
            .collect()
    };
    output.table(&columns, rows.iter().map(cells))
}
