//! Deleting by rebuilding, beside the native commands and the paced teardown.

use testkit::report::{bytes, figure, time};

use super::Section;
use crate::data::Fixtures;
use crate::operations::Operation;
use crate::operations::delete::*;
use crate::report::{Report, finding};

pub const SECTION: Section = Section {
    name: "rebuild",
    about: "LAZYFREE on a group, its pending list and its consumers",
    operations: &[
        &UNLINK,
        &DESTROY,
        &SAFEDEL_GROUP,
        &REBUILD_GROUP,
        &REBUILD_CAPPED,
        &GUARDED_DESTROY,
        &PURGE,
        &REBUILD_PURGE,
        &DESTROY_CROWD,
        &REBUILD_REAP,
    ],
    judge,
};

fn judge(_: &Fixtures, report: &mut Report) {
    for (ours, paced) in [
        (&REBUILD_GROUP, &SAFEDEL_GROUP),
        (&GUARDED_DESTROY, &SAFEDEL_GROUP),
        (&REBUILD_PURGE, &PURGE),
    ] {
        judge_rebuild(report, ours, paced);
    }
    report.stalls_less(&REBUILD_CAPPED, &DESTROY, 50.0);
    report.stalls_less(&REBUILD_REAP, &DESTROY_CROWD, 50.0);
}

fn judge_rebuild(report: &mut Report, ours: &Operation, paced: &Operation) {
    let name = ours.name;
    report.target(
        format!("{name}: answers in under 1/100 of XGROUP DESTROY's time"),
        |report| {
            let (ours, native) = (report.row(ours)?.answered, report.row(&DESTROY)?.answered);
            let ratio = native.div_duration_f64(ours);
            finding(
                ratio > 100.0,
                ratio,
                format!(
                    "1/{} ({} against {})",
                    figure(ratio),
                    time(ours),
                    time(native)
                ),
            )
        },
    );
    report.target(
        format!("{name}: the memory is back within 1.5 times UNLINK's time"),
        |report| {
            let (ours, native) = (report.row(ours)?.wall, report.row(&UNLINK)?.wall);
            let ratio = ours.div_duration_f64(native);
            finding(
                ratio <= 1.5,
                ratio,
                format!(
                    "{} times ({} against {})",
                    figure(ratio),
                    time(ours),
                    time(native)
                ),
            )
        },
    );
    report.target(
        format!("{name}: under 1/1,000 of the paced way's replication"),
        |report| {
            let (ours, paced) = (
                report.row(ours)?.replicated_bytes,
                report.row(paced)?.replicated_bytes,
            );
            let ratio = paced as f64 / ours as f64;
            finding(
                ratio > 1000.0,
                ratio,
                format!(
                    "1/{} ({} against {})",
                    figure(ratio),
                    bytes(ours),
                    bytes(paced)
                ),
            )
        },
    );
}
