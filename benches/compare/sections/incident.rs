//! The incident at its real size, with a plot of what another client saw.

use std::env;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use testkit::report::{figure, time};
use testkit::{Latencies, Probe, Server};

use super::Section;
use crate::data::Fixtures;
use crate::measure::Row;
use crate::operations::Operation;
use crate::operations::delete::{
    DEL, GUARDED_DEL, LAZYFREE, REBUILD_GROUP, SAFEDEL, SAFEDEL_GROUP,
};
use crate::operations::inspect::SAMPLED;
use crate::plot;
use crate::report::{Report, finding, table};

pub const SECTION: Section = Section {
    name: "incident",
    about: "the incident at its real size (make incident)",
    operations: &[
        &DEL,
        &SAFEDEL,
        &SAFEDEL_GROUP,
        &REBUILD_GROUP,
        &LAZYFREE,
        &GUARDED_DEL,
        &SAMPLED,
    ],
    judge,
};

const PLOTTED: [(&str, &Operation); 6] = [
    ("DEL without the module", &DEL),
    ("DEL with the module", &GUARDED_DEL),
    (SAFEDEL.name, &SAFEDEL),
    (SAFEDEL_GROUP.name, &SAFEDEL_GROUP),
    (LAZYFREE.name, &LAZYFREE),
    (REBUILD_GROUP.name, &REBUILD_GROUP),
];

/// A long run meets more of the machine's own hiccups, so a row is set beside an idle spell as long.
fn idle_worst(idle: &Latencies, row: &Row) -> Duration {
    let as_long = idle
        .samples
        .iter()
        .take_while(|sample| sample.at <= row.seen.elapsed);
    as_long
        .map(|sample| sample.latency)
        .max()
        .unwrap_or_default()
}

fn judge_rebuild(report: &mut Report) {
    report.target(
        "a rebuild has the group gone 1,000 times sooner than the paced teardown",
        |report| {
            let (rebuilt, paced) = (
                report.row(&REBUILD_GROUP)?.answered,
                report.row(&SAFEDEL_GROUP)?.answered,
            );
            let ratio = paced.div_duration_f64(rebuilt);
            finding(
                ratio >= 1000.0,
                ratio,
                format!(
                    "{} times ({} against {})",
                    figure(ratio),
                    time(rebuilt),
                    time(paced)
                ),
            )
        },
    );
}

fn judge_against_idle(report: &mut Report, idle: &Latencies) {
    for ours in &SECTION.operations[1..] {
        report.target(
            format!("{}: worst PING within twice the idle server's", ours.name),
            |report| {
                let row = report.row(ours)?;
                let (busy, idle) = (row.seen.worst(), idle_worst(idle, row));
                let ratio = busy.div_duration_f64(idle);
                finding(
                    ratio <= 2.0,
                    ratio,
                    format!(
                        "{} times ({} against {})",
                        figure(ratio),
                        time(busy),
                        time(idle)
                    ),
                )
            },
        );
    }
}

fn judge(_: &Fixtures, report: &mut Report) {
    for ours in &SECTION.operations[1..] {
        report.stalls_less(ours, &DEL, 1000.0);
    }
    judge_rebuild(report);
    let rows = || {
        SECTION
            .operations
            .iter()
            .filter_map(|operation| report.row(operation))
    };

    let longest = rows()
        .map(|row| row.wall)
        .max()
        .expect("an operation was measured");
    eprintln!("watching an idle server for {}", time(longest));
    let server = Server::builder().without_module().start();
    let probe = Probe::start(&server);
    sleep(longest);
    let idle = probe.finish();
    let mut lines = vec![
        [
            "",
            "wall",
            "worst PING",
            "an idle server's worst over as long",
        ]
        .map(String::from)
        .to_vec(),
    ];
    lines.extend(rows().map(|row| {
        vec![
            row.operation.name.into(),
            time(row.wall),
            time(row.seen.worst()),
            time(idle_worst(&idle, row)),
        ]
    }));

    let path = env::var("PLOT")
        .unwrap_or_else(|_| format!("{}/incident.svg", env!("CARGO_TARGET_TMPDIR")));
    let measured = PLOTTED
        .iter()
        .filter_map(|(name, operation)| Some((*name, &report.row(operation)?.seen)));
    let panels: Vec<_> = measured.chain([("An idle server", &idle)]).collect();
    plot::draw(Path::new(&path), report.title(), &panels).expect("the plot is written");
    report
        .details
        .extend([table(&lines), format!("The plot is in {path}\n")]);
    judge_against_idle(report, &idle);
}
