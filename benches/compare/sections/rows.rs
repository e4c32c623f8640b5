//! The targets that can be read off the table.

use testkit::Server;
use testkit::report::{bytes, count, time};

use super::Section;
use crate::duel;
use crate::measure::Row;
use crate::operations::delete::*;
use crate::operations::inspect::*;
use crate::operations::recover::*;
use crate::report::{Report, cpu_within, finding, table};

pub const DELETE: Section = Section {
    name: "delete",
    about: "deleting, purging and trimming",
    operations: &[
        &DEL,
        &UNLINK,
        &LUA_LOOP,
        &CLIENT_LOOP,
        &SAFEDEL,
        &SAFEDEL_FIXED,
        &SAFEDEL_FLAT_OUT,
        &LAZYFREE,
        &DESTROY,
        &SAFEDEL_GROUP,
        &DELCONSUMER,
        &SAFEDEL_CONSUMER,
        &PURGE,
        &XTRIM,
        &TRIM,
    ],
    judge: |fixtures, report| {
        for (ours, native) in [
            (&SAFEDEL, &DEL),
            (&SAFEDEL_GROUP, &DESTROY),
            (&SAFEDEL_CONSUMER, &DELCONSUMER),
        ] {
            report.stalls_less(ours, native, 50.0);
            report.keeps_p99(ours);
        }
        report.keeps_p99(&PURGE);
        for teardown in [&SAFEDEL, &SAFEDEL_GROUP, &PURGE] {
            report.costs_at_most(fixtures, 0.7, teardown, &LUA_LOOP);
        }
        report.target("the module's own memory under 1 MiB a job", |report| {
            let jobs = [&SAFEDEL, &SAFEDEL_GROUP, &SAFEDEL_CONSUMER, &PURGE];
            let peak = jobs.iter().try_fold(0, |peak, job| {
                Some(report.row(job)?.module_peak_memory.max(peak))
            })?;
            finding(
                (1..1 << 20).contains(&peak),
                peak,
                format!("{} at its peak", bytes(peak)),
            )
        });
        if Server::builder()
            .without_module()
            .start()
            .client()
            .is_at_least(7, 0)
        {
            outruns_lua(report);
        }
    },
};

fn outruns_lua(report: &mut Report) {
    report.target(
        "with cpu-percent 90, done sooner than the Lua loop and with a lower p99",
        |report| {
            let (ours, lua) = (report.row(&SAFEDEL_FLAT_OUT)?, report.row(&LUA_LOOP)?);
            let (our_p99, lua_p99) = (ours.seen.p99(), lua.seen.p99());
            let figures = format!(
                "{} against {}, p99 {} against {}",
                time(ours.wall),
                time(lua.wall),
                time(our_p99),
                time(lua_p99)
            );
            finding(
                ours.wall < lua.wall && our_p99 < lua_p99,
                ours.wall,
                figures,
            )
        },
    );
}

pub const GUARD: Section = Section {
    name: "guard",
    about: "native commands with and without the guard",
    operations: &[
        &DEL,
        &GUARDED_DEL,
        &UNLINK_TRAP,
        &GUARDED_UNLINK,
        &DESTROY,
        &GUARDED_DESTROY,
        &DELCONSUMER,
        &GUARDED_DELCONSUMER,
        &XPENDING_IDLE,
        &GUARDED_XPENDING_IDLE,
    ],
    judge: |_, report| {
        report.stalls_less(&GUARDED_DEL, &DEL, 50.0);
        report.stalls_less(&GUARDED_UNLINK, &UNLINK_TRAP, 50.0);
        report.stalls_less(&GUARDED_DESTROY, &DESTROY, 50.0);
        report.stalls_less(&GUARDED_DELCONSUMER, &DELCONSUMER, 50.0);
        report.stalls_less(&GUARDED_XPENDING_IDLE, &XPENDING_IDLE, 20.0);
    },
};

pub const INSPECT: Section = Section {
    name: "inspect",
    about: "statistics, searches and the audit",
    operations: &[
        &LUA_STATISTICS,
        &SAMPLED,
        &EXACT,
        &XPENDING_IDLE,
        &PENDINGSCAN,
        &CLIENT_AUDIT,
        &AUDIT,
    ],
    judge: |fixtures, report| {
        report.costs_at_most(fixtures, 0.7, &EXACT, &LUA_STATISTICS);
        for ours in [&EXACT, &PENDINGSCAN, &AUDIT] {
            report.keeps_p99(ours);
        }
    },
};

pub const RECOVER: Section = Section {
    name: "recover",
    about: "dead-lettering, redriving and claiming",
    operations: &[
        &LUA_SWEEP,
        &CLIENT_SWEEP,
        &SWEEP,
        &LUA_REDRIVE,
        &CLIENT_REDRIVE,
        &REDRIVE,
        &XCLAIM,
        &XAUTOCLAIM,
        &RECLAIM,
    ],
    judge: |fixtures, report| {
        for (ours, lua) in [(&SWEEP, &LUA_SWEEP), (&REDRIVE, &LUA_REDRIVE)] {
            report.costs_at_most(fixtures, 0.7, ours, lua);
            report.keeps_p99(ours);
        }
        report.costs_at_most(fixtures, 1.5, &RECLAIM, &XCLAIM);
    },
};

pub const SLICES: Section = Section {
    name: "slices",
    about: "the longest slice in any row of the run",
    operations: &[&SAFEDEL],
    judge: |_, report| {
        report.details.push(slices_table(&report.rows));
        report.target("no slice over 1 ms of thread CPU time", |report| {
            let row = report.rows.iter().max_by_key(|row| row.longest_slice_cpu)?;
            let longest = Some(row.longest_slice_cpu).filter(|longest| !longest.is_zero())?;
            let over: u64 = report.rows.iter().map(|row| row.long_slices).sum();
            let all: u64 = report.rows.iter().map(|row| row.slices).sum();
            finding(
                over == 0,
                longest,
                format!(
                    "{} at worst ({}), {over} of {all} slices over",
                    time(longest),
                    row.operation.name
                ),
            )
        });
    },
};

fn slices_table(rows: &[Row]) -> String {
    let header = ["Slices, in thread CPU time", "all", "over 1 ms", "longest"];
    let lines = rows.iter().filter(|row| row.slices > 0).map(|row| {
        vec![
            format!("  {}", row.operation.name),
            count(row.slices),
            count(row.long_slices),
            time(row.longest_slice_cpu),
        ]
    });
    let header = header.map(String::from).to_vec();
    table(&[header].into_iter().chain(lines).collect::<Vec<_>>())
}

pub const SCALE: Section = Section {
    name: "scale",
    about: "a teardown's cost at ten times the size (make bench SECTIONS=scale)",
    operations: &[],
    judge: |fixtures, report| {
        let costs = duel::cpu_ns_per_entry(fixtures, [(&SAFEDEL_TENFOLD, 10.0), (&SAFEDEL, 1.0)]);
        report.target(
            "CPU an entry at ten times the size within 1.25 times",
            |_| cpu_within(1.25, costs),
        );
    },
};
