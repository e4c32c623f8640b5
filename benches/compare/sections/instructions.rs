//! What the guard adds to ordinary commands, in instructions counted by callgrind.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::{fs, process};

use testkit::fixture::{self, Group, Rdb, Stream};
use testkit::{Client, Command, Server, ServerBuilder, call, cmd, eventually_within, paths};

use super::Section;
use crate::data::{Fixtures, PATIENCE, server_from, with_healthy_streams};
use crate::in_parallel;
use crate::measure::wait_until_quiet;
use crate::report::{Report, finding, table};

pub const SECTION: Section = Section {
    name: "instructions",
    about: "what the guard adds to ordinary commands (needs valgrind)",
    operations: &[],
    judge,
};

/// A server's random hash seed and its cron can each add a few percent, so the least of several starts counts.
const STARTS: usize = 3;
const BATCHES: usize = 6;
/// Few enough to reach the server in one read, which keeps the counts repeatable.
const BATCH: usize = 100;

type Workload = (&'static str, fn(usize) -> Command);
type Counts = [f64; WORKLOADS.len()];

/// In this order each finds what the one before it made.
const WORKLOADS: [Workload; 7] = [
    ("SET", |index| cmd!("SET", format!("key:{index}"), "value")),
    ("GET", |index| cmd!("GET", format!("key:{index}"))),
    ("EXPIRE", |index| {
        cmd!("EXPIRE", format!("key:{index}"), 9999)
    }),
    ("DEL", |index| cmd!("DEL", format!("key:{index}"))),
    ("XADD", |index| {
        cmd!("XADD", "events", index + 1, "field", "value")
    }),
    ("XREADGROUP", |_| {
        "XREADGROUP GROUP readers reader COUNT 1 STREAMS events >".into()
    }),
    ("XACK", |index| cmd!("XACK", "events", "readers", index + 1)),
];

/// The percent that the guard may add to `SET` and `GET`, over an empty filter.
const ALLOWED: f64 = 3.0;

struct Setup {
    server: ServerBuilder,
    prepare: fn(&mut Client),
}

fn judge(_: &Fixtures, report: &mut Report) {
    // The stream is in the file, because creating a group would set the module scanning during the counts.
    let events = || Rdb::builder().stream("events", &Stream::new().group(Group::new("readers")));
    // Both key counts leave room in the server's hash table for the workloads' keys: a resize would blur the counts.
    let strings = server_from(&events().strings("other:", 1100).finish());
    let streams = server_from(&with_healthy_streams(events(), 10_000).finish());
    let empty_filter = build_empty_filter();
    // The monitor works by the clock, which callgrind slows.
    let ours = |server: &ServerBuilder| server.clone().module_args("monitor-interval-ms 0");
    let setup = |server| Setup {
        server,
        prepare: |_| (),
    };
    let setups = [
        setup(strings.clone().module_at(&empty_filter)),
        setup(ours(&strings)),
        setup(streams.clone().module_at(&empty_filter)),
        setup(ours(&streams)),
        setup(strings.clone().without_module()),
        Setup {
            server: ours(&strings),
            prepare: run_a_job,
        },
    ];
    let counts: Vec<Counts> = setups
        .chunks(2)
        .flat_map(|pair| in_parallel(pair, least_counts))
        .collect();
    let [empty, guard, empty_among, guard_among, plain, after_job] = counts[..] else {
        unreachable!("each setup has its counts");
    };

    let rows = [
        ("The guard", rises(&guard, &empty)),
        (
            "The guard among 10,000 streams",
            rises(&guard_among, &empty_among),
        ),
        ("The guard after a job", rises(&after_job, &empty)),
        (
            "The empty filter itself, over no module",
            rises(&empty, &plain),
        ),
    ];
    for (name, [set, get, ..]) in &rows[..2] {
        let (worst, figures) = (set.max(*get), format!("SET {set:+.1}%, GET {get:+.1}%"));
        let target = format!("{name} adds at most {ALLOWED}% to SET and GET, over an empty filter");
        report.target(target, |_| finding(worst <= ALLOWED, worst, figures));
    }
    let header = [
        &["Instructions added"][..],
        &WORKLOADS.map(|(name, _)| name),
    ]
    .concat();
    let lines = rows.map(|(name, rises)| {
        [&[name.into()][..], &rises.map(|rise| format!("{rise:.1}%"))].concat()
    });
    report.details.push(table(&header, lines));
}

/// In percent.
fn rises(ours: &Counts, base: &Counts) -> Counts {
    std::array::from_fn(|index| (ours[index] / base[index] - 1.0) * 100.0)
}

fn least_counts(setup: &Setup) -> Counts {
    let starts = [setup; STARTS].map(count);
    std::array::from_fn(|index| {
        starts
            .iter()
            .map(|counts| counts[index])
            .fold(f64::MAX, f64::min)
    })
}

fn count(setup: &Setup) -> Counts {
    // LASTSAVE does nothing else of note, so it marks where callgrind ends one part and begins the next.
    let callgrind = [
        "valgrind",
        "--tool=callgrind",
        "--callgrind-out-file=counts",
        "--dump-before=lastsaveCommand",
    ];
    let server = setup
        .server
        .clone()
        .under(&callgrind)
        .config("hz 1\ndynamic-hz no")
        .start();
    let mut client = server.client().timeout(PATIENCE);
    // Under callgrind the first scan of 10,000 streams takes seconds, and its rests look like its end.
    eventually_within(PATIENCE, "the scan has ended", || {
        let info = client.info("safestream");
        (info.get("safestream_discovery_complete") != Some("0")).then_some(())
    });
    (setup.prepare)(&mut client);
    // Each lookup moves on the rehashing that loading left unfinished.
    call!(client, "EXISTS", vec!["missing"; 10_000]);
    // A first batch of each takes the costs that are paid once.
    WORKLOADS
        .iter()
        .for_each(|workload| send(&mut client, workload, 0..1));
    wait_until_quiet(&mut client);
    // Redis 6.2 refuses this, and there a slow cron has to do.
    client.ask("DEBUG PAUSE-CRON 1");
    // Under callgrind, work that is under way rests for longer than the wait above.
    std::thread::sleep(std::time::Duration::from_secs(3));
    wait_until_quiet(&mut client);
    client.run("LASTSAVE");
    std::array::from_fn(|index| {
        send(&mut client, &WORKLOADS[index], 1..1 + BATCHES);
        client.run("LASTSAVE");
        instructions_in_dump(&server, index + 2) / (BATCHES * BATCH) as f64
    })
}

fn run_a_job(client: &mut Client) {
    // Under callgrind a slice takes only a few entries.
    fixture::incident(500).restore(client, "doomed");
    let job = call!(client, "STREAM.SAFEDEL", "doomed");
    assert_ne!(job["state"], "done", "the job outlives its command");
    assert_eq!(
        call!(client, "STREAM.JOB", "WAIT", job["id"])["state"],
        "done"
    );
}

fn send(client: &mut Client, (_, command): &Workload, batches: Range<usize>) {
    for batch in batches {
        let replies = client.pipeline((batch * BATCH..).take(BATCH).map(command));
        assert!(
            replies.iter().all(|reply| !reply.is_nil() && *reply != 0),
            "every command finds its data"
        );
    }
}

fn instructions_in_dump(server: &Server, dump: usize) -> f64 {
    let text = fs::read_to_string(server.dir().join(format!("counts.{dump}")));
    let text = text.expect("callgrind found lastsaveCommand among the server's symbols");
    let total = text
        .lines()
        .find_map(|line| line.strip_prefix("totals: ")?.trim().parse().ok());
    total.expect("callgrind gives a total")
}

fn build_empty_filter() -> PathBuf {
    let library = Path::new(env!("CARGO_TARGET_TMPDIR")).join("empty_filter.so");
    let source = paths::repository().join("benches/compare/sections/empty_filter.c");
    let status = process::Command::new("cc")
        .args(["-O2", "-shared", "-fPIC", "-o"])
        .args([&library, &source])
        .status();
    assert!(
        status.is_ok_and(|status| status.success()),
        "cc builds the empty filter"
    );
    library
}
