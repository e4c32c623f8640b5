//! Medians and ranges over the runs of `RUNS=n`.

use std::time::Duration;

use testkit::Latencies;
use testkit::report::{bytes, count, figure, time};

use crate::measure::Row;
use crate::report::{Finding, Report, table};

/// Of an even number, the higher of the middle two.
fn median<T: PartialOrd + Copy>(values: impl Iterator<Item = T>) -> T {
    let mut sorted: Vec<T> = values.collect();
    sorted.sort_by(|one, other| one.partial_cmp(other).expect("a number"));
    sorted[sorted.len() / 2]
}

fn latency_cells(seen: &[&Latencies]) -> [String; 3] {
    let of = |figure: fn(&Latencies) -> Duration| time(median(seen.iter().copied().map(figure)));
    let rate = median(seen.iter().map(|seen| seen.throughput()));
    [of(Latencies::worst), of(Latencies::p99), count(rate as u64)]
}

fn operation_line(rows: &[&Row]) -> Vec<String> {
    let each = || rows.iter().copied();
    let first = [
        format!("  {}", rows[0].operation.name),
        count(rows[0].entries),
    ];
    let last = [
        time(median(each().map(|row| row.wall))),
        format!("{} ns", figure(median(each().map(Row::cpu_ns_per_entry)))),
        bytes(median(each().map(|row| row.replicated_bytes))),
        bytes(median(each().map(|row| row.extra_memory))),
    ];
    let seen: Vec<_> = each().map(|row| &row.seen).collect();
    [&first[..], &latency_cells(&seen), &last].concat()
}

/// Each cell is the median of the runs.
pub fn operations_table(runs: &[Report]) -> String {
    let header = [
        "",
        "entries",
        "worst PING",
        "p99",
        "PINGs/s",
        "wall",
        "CPU/entry",
        "replicated",
        "extra memory",
    ];
    let mut lines = vec![header.map(String::from).to_vec()];
    let quietest = runs.iter().filter_map(|run| {
        run.rows
            .iter()
            .map(|row| &row.idle)
            .min_by_key(|idle| idle.p99())
    });
    let idle = latency_cells(&quietest.collect::<Vec<_>>());
    lines.push([&["The idle server".into(), String::new()][..], &idle].concat());
    for family in runs[0]
        .rows
        .chunk_by(|one, next| one.operation.family == next.operation.family)
    {
        lines.push(vec![family[0].operation.family.title().into()]);
        for row in family {
            let in_each_run: Vec<_> = runs
                .iter()
                .filter_map(|run| run.row(row.operation))
                .collect();
            lines.push(operation_line(&in_each_run));
        }
    }
    table(&lines)
}

/// One target in every run, from the lowest figure to the highest. `None` if some run failed to measure it.
fn ordered(runs: &[Report], index: usize) -> Option<Vec<&Finding>> {
    let target = &runs[0].verdicts[index].target;
    // The same words can name a target twice, so the same occurrence is taken from each run.
    let earlier = runs[0].verdicts[..index]
        .iter()
        .filter(|verdict| verdict.target == *target)
        .count();
    let in_run = |run| {
        Report::verdicts_on(run, target)
            .nth(earlier)?
            .finding
            .as_ref()
    };
    let mut findings: Vec<_> = runs.iter().map(in_run).collect::<Option<_>>()?;
    findings.sort_by(|one, other| one.measure.total_cmp(&other.measure));
    Some(findings)
}

/// A target is met if most runs met it.
fn is_met(findings: &[&Finding]) -> bool {
    2 * findings.iter().filter(|finding| finding.met).count() > findings.len()
}

pub fn all_met(runs: &[Report]) -> bool {
    (0..runs[0].verdicts.len())
        .all(|index| ordered(runs, index).is_some_and(|findings| is_met(&findings)))
}

pub fn summary(runs: &[Report]) -> String {
    let mut lines = vec![format!(
        "\n{}: the median of {} runs\n",
        runs[0].title(),
        runs.len()
    )];
    lines.extend((!runs[0].rows.is_empty()).then(|| operations_table(runs)));
    let mut met = 0;
    for (index, verdict) in runs[0].verdicts.iter().enumerate() {
        let (section, target) = (verdict.section, &verdict.target);
        let Some(findings) = ordered(runs, index) else {
            lines.push(format!(
                "FAILED   {section:13}{target}: not measured in every run"
            ));
            continue;
        };
        met += usize::from(is_met(&findings));
        let word = if is_met(&findings) { "met" } else { "MISSED" };
        let times = findings.iter().filter(|finding| finding.met).count();
        lines.push(format!(
            "{word:9}{section:13}{target}: met in {times} of {}",
            runs.len()
        ));
        for (label, place) in [
            ("lowest", 0),
            ("median", runs.len() / 2),
            ("highest", runs.len() - 1),
        ] {
            lines.push(format!("{label:>20}  {}", findings[place].figures));
        }
    }
    lines.push(format!(
        "\n{met} of {} targets met.",
        runs[0].verdicts.len()
    ));
    lines.join("\n")
}
