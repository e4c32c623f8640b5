//! One run: its rows, and a verdict on each target.

use std::fmt;
use std::time::Duration;

use testkit::report::{figure, time};

use crate::data::Fixtures;
use crate::measure::Row;
use crate::operations::Operation;
use crate::summary::operations_table;
use crate::{attempt, duel};

/// Whether a target was met, and the figures that say so.
pub struct Finding {
    pub met: bool,
    /// The figure by which several runs are put in order.
    pub measure: f64,
    pub figures: String,
}

pub trait Measure {
    fn number(self) -> f64;
}

impl Measure for f64 {
    fn number(self) -> f64 {
        self
    }
}

impl Measure for u64 {
    fn number(self) -> f64 {
        self as f64
    }
}

impl Measure for Duration {
    fn number(self) -> f64 {
        self.as_secs_f64()
    }
}

pub fn highest(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().fold(f64::MIN, f64::max)
}

/// `None` where the measurement failed.
pub fn finding(met: bool, measure: impl Measure, figures: String) -> Option<Finding> {
    Some(Finding {
        met,
        measure: measure.number(),
        figures,
    })
}

/// Judges two costs in nanoseconds for each entry.
pub fn cpu_within(share: f64, [ours, peer]: [f64; 2]) -> Option<Finding> {
    let ratio = figure(ours / peer);
    finding(
        ours <= share * peer,
        ours / peer,
        format!("{ratio} times ({ours:.0} ns against {peer:.0} ns)"),
    )
}

pub struct Verdict {
    pub section: &'static str,
    pub target: String,
    pub finding: Option<Finding>,
}

pub struct Report {
    title: String,
    pub rows: Vec<Row>,
    /// Further tables that sections measured.
    pub details: Vec<String>,
    section: &'static str,
    pub verdicts: Vec<Verdict>,
    left_out: Vec<String>,
}

impl Report {
    pub fn new(title: String) -> Self {
        Self {
            title,
            rows: Vec::new(),
            details: Vec::new(),
            section: "",
            verdicts: Vec::new(),
            left_out: Vec::new(),
        }
    }

    pub fn title(&self) -> &str {
        &self.title
    }

    pub fn begin(&mut self, section: &'static str) {
        self.section = section;
    }

    pub fn row(&self, operation: &Operation) -> Option<&Row> {
        self.rows.iter().find(|row| row.operation == operation)
    }

    pub fn verdicts_on<'a>(&'a self, target: &'a str) -> impl Iterator<Item = &'a Verdict> {
        self.verdicts
            .iter()
            .filter(move |verdict| verdict.target == target)
    }

    pub fn target(
        &mut self,
        target: impl Into<String>,
        judge: impl FnOnce(&Self) -> Option<Finding>,
    ) {
        let finding = judge(self);
        self.verdicts.push(Verdict {
            section: self.section,
            target: target.into(),
            finding,
        });
    }

    pub fn not_run(&mut self, section: &str, about: &str) {
        self.left_out.push(format!("not run  {section:13}{about}"));
    }

    pub fn stalls_less(&mut self, ours: &Operation, peer: &Operation, times: f64) {
        let target = format!(
            "{}: worst PING {times} times shorter than under {}",
            ours.name, peer.name
        );
        self.target(target, |report| {
            let (ours, peer) = (
                report.row(ours)?.seen.worst(),
                report.row(peer)?.seen.worst(),
            );
            let ratio = peer.div_duration_f64(ours);
            finding(
                ratio >= times,
                ratio,
                format!(
                    "{} times ({} against {})",
                    figure(ratio),
                    time(ours),
                    time(peer)
                ),
            )
        });
    }

    pub fn keeps_p99(&mut self, ours: &Operation) {
        self.target(
            format!("{}: p99 within 1 ms of the idle server's", ours.name),
            |report| {
                let row = report.row(ours)?;
                let (busy, idle) = (row.seen.p99(), row.idle.p99());
                finding(
                    busy <= idle + Duration::from_millis(1),
                    busy.saturating_sub(idle),
                    format!("{} against {}", time(busy), time(idle)),
                )
            },
        );
    }

    pub fn costs_at_most(
        &mut self,
        fixtures: &Fixtures,
        share: f64,
        ours: &Operation,
        peer: &Operation,
    ) {
        let target = format!(
            "{}: CPU an entry at most {share} times that of {}",
            ours.name, peer.name
        );
        self.target(target, |report| {
            let rows = [report.row(ours)?, report.row(peer)?];
            let sides = rows.map(|row| (row.operation, row.wall.as_secs_f64()));
            cpu_within(share, attempt(|| duel::cpu_ns_per_entry(fixtures, sides))?)
        });
    }

    fn met(&self) -> usize {
        let findings = self
            .verdicts
            .iter()
            .filter_map(|verdict| verdict.finding.as_ref());
        findings.filter(|finding| finding.met).count()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "\n{}\n", self.title)?;
        if !self.rows.is_empty() {
            writeln!(out, "{}", operations_table(std::slice::from_ref(self)))?;
        }
        self.details
            .iter()
            .try_for_each(|detail| writeln!(out, "{detail}"))?;
        for Verdict {
            section,
            target,
            finding,
        } in &self.verdicts
        {
            let (word, figures) = match finding {
                Some(Finding {
                    met: true, figures, ..
                }) => ("met", figures.as_str()),
                Some(Finding {
                    met: false,
                    figures,
                    ..
                }) => ("MISSED", figures.as_str()),
                None => ("FAILED", "not measured, see the errors above"),
            };
            writeln!(out, "{word:9}{section:13}{target}: {figures}")?;
        }
        self.left_out
            .iter()
            .try_for_each(|line| writeln!(out, "{line}"))?;
        write!(
            out,
            "\n{} of {} targets met.",
            self.met(),
            self.verdicts.len()
        )
    }
}

/// Aligns the first column to the left and the others to the right. Lines may be short.
pub fn table(lines: &[Vec<String>]) -> String {
    let width = |column: usize| {
        let cells = lines.iter().filter_map(|line| line.get(column));
        cells.map(|cell| cell.chars().count()).max().unwrap_or(0)
    };
    let mut text = String::new();
    for line in lines {
        let cells = line.iter().enumerate().map(|(column, cell)| match column {
            0 => format!("{cell:<0$}", width(column)),
            _ => format!("  {cell:>0$}", width(column)),
        });
        text += cells.collect::<String>().trim_end();
        text += "\n";
    }
    text
}

pub fn percent(share: f64) -> String {
    format!("{}%", figure(share * 100.0))
}
