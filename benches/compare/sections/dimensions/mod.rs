//! Every command and background duty, on data of a usual size and of ten times that in one dimension.

mod data;

use std::env;
use std::time::Duration;

use testkit::report::{bytes, count, time};
use testkit::{Client, cmd, eventually_within};

use super::Section;
use crate::data::{Fixtures, PATIENCE};
use crate::measure::wait_for_background;
use crate::report::{Report, finding, table};
use data::{Dimension, Scene};

pub const SECTION: Section = Section {
    name: "dimensions",
    about: "every command with ten times the usual fields, bytes, groups, consumers, databases or keys",
    operations: &[],
    judge,
};

const FACTOR: u32 = 10;
const LONGEST_HOLD: Duration = Duration::from_millis(5);
/// Ten times the data no longer fits the caches, so "no faster than the data" allows this much more.
const CACHE_ALLOWANCE: f64 = 1.5;
/// Below this, a time is mostly noise.
const WORK_FLOOR: Duration = Duration::from_millis(10);
/// A busy host lengthens a hold, and nothing shortens one, so a miss is tried again.
const ATTEMPTS: usize = 3;

const SWEEP: &str = "STREAM.DLQ SWEEP K dlq G MAXDELIVERIES 5 IDLE 1 WAIT";
const POLICY: &str =
    "STREAM.POLICY SET K G DLQ dlq MAXDELIVERIES 5 IDLE 1 RATE 1000000 TRIM REAP 60000 ALERT 10";

/// Each gets a fresh server. The first is the scan after loading and the monitor's first pass.
const DUTIES: [&[&str]; 25] = [
    &["STREAM.METRICS"],
    &["STREAM.PENDINGSTATS K G"],
    &["STREAM.PENDINGSTATS K G EXACT"],
    &["STREAM.PENDINGSTATS K"],
    &[
        "STREAM.PENDINGSCAN K G 0",
        "STREAM.PENDINGSCAN K G 0 ORPHANS",
    ],
    &["STREAM.DOCTOR K"],
    &["STREAM.DOCTOR", "STREAM.AUDIT"],
    &["STREAM.RECLAIM K G heir 1"],
    &["STREAM.RECLAIM K G heir 1 DLQ dlq MAXDELIVERIES 5"],
    &["STREAM.DLQ ADD K dlq G broken I"],
    &[SWEEP],
    &[SWEEP, "STREAM.DLQ LIST dlq", "STREAM.DLQ STATS dlq"],
    &[SWEEP, "STREAM.DLQ REDRIVE dlq K G ALL FANOUT KEEP WAIT"],
    &["STREAM.PURGE K G IDLE 1 WAIT", "STREAM.JOB LIST"],
    &["STREAM.PURGE K G ORPHANS WAIT"],
    &["STREAM.TRIM K WAIT"],
    &["STREAM.SAFEDEL K IFIDLE 1 FORCE WAIT"],
    &["STREAM.SAFEDEL K GROUP G WAIT"],
    &["STREAM.SAFEDEL K GROUP G CONSUMER C WAIT"],
    &["STREAM.SAFEDEL K GROUP G CONSUMER C HANDOVER heir WAIT"],
    &["STREAM.POLICY LIST", POLICY],
    &["DEL K"],
    &["XGROUP DESTROY K G"],
    &["XGROUP DELCONSUMER K G C"],
    &["XPENDING K G IDLE 99999999 - + 10"],
];

struct Cost {
    /// The longest slice in CPU time, or the longest command if that is longer.
    hold: Duration,
    /// All slices and commands together.
    work: Duration,
    memory: u64,
}

fn measure(scene: &Scene, duty: &[&str]) -> Cost {
    let server = scene.server.start();
    let mut client = server.client().timeout(PATIENCE);
    let stat = |client: &mut Client, name: &str| {
        client.info("safestream").int(&format!("safestream_{name}")) as u64
    };
    let is_background = duty == DUTIES[0];

    eventually_within(PATIENCE, "the data is known", || {
        let is_known = stat(&mut client, "discovery_complete") == 1;
        (is_known && (!is_background || stat(&mut client, "streams") > 0)).then_some(())
    });
    let busy_before = if is_background {
        0
    } else {
        stat(&mut client, "busy_us")
    };
    client.pipeline(["CONFIG SET slowlog-log-slower-than 200", "SLOWLOG RESET"]);
    for line in duty {
        client.run(scene.spell(line));
    }
    if duty.contains(&POLICY) {
        eventually_within(PATIENCE, "the policy has done its work", || {
            let is_empty =
                |client: &mut Client, line| client.run(scene.spell(line)).items().is_empty();
            (is_empty(&mut client, "XPENDING K G - + 1")
                && client.run(cmd!("XLEN", scene.key)).int() <= 1)
                .then_some(())
        });
    }
    wait_for_background(&mut client);
    let in_slices = stat(&mut client, "busy_us") - busy_before;
    let commands = client.run("SLOWLOG GET 128");
    let of_module = commands
        .items()
        .iter()
        .filter(|entry| entry[3][0].text().to_lowercase().starts_with("stream."));
    let in_commands: Vec<_> = of_module.map(|entry| entry[2].int() as u64).collect();
    let longest_command = in_commands.iter().copied().max().unwrap_or(0);
    Cost {
        hold: Duration::from_micros(longest_command.max(stat(&mut client, "longest_slice_cpu_us"))),
        work: Duration::from_micros(in_slices + in_commands.iter().sum::<u64>()),
        memory: stat(&mut client, "memory_peak_bytes"),
    }
}

fn least_of_attempts(scene: &Scene, duty: &[&str], limit: Duration) -> Cost {
    let mut least = measure(scene, duty);
    for _ in 1..ATTEMPTS {
        if least.hold > limit {
            least.hold = least.hold.min(measure(scene, duty).hold);
        }
    }
    least
}

fn time_without_module(scene: &Scene, line: &str) -> Duration {
    let server = scene.server.clone().without_module().start();
    let mut client = server.client();
    client.run("CONFIG SET slowlog-log-slower-than 0");
    let mut times = [(); 5]
        .map(|()| client.pipeline([scene.spell(line), "SLOWLOG GET 1".into()])[1][0][2].int());
    times.sort_unstable();
    Duration::from_micros(times[2] as u64)
}

fn judge(_: &Fixtures, report: &mut Report) {
    let only = env::var("DIMENSION").unwrap_or_default();
    for (dimension, usual) in Dimension::USUAL {
        if only.is_empty() || only.eq_ignore_ascii_case(&format!("{dimension:?}")) {
            judge_dimension(dimension, usual, report);
        }
    }
}

fn judge_dimension(dimension: Dimension, usual: u64, report: &mut Report) {
    let large = usual * u64::from(FACTOR);
    let scenes = [usual, large].map(|size| Scene::new(dimension, size));
    let limit = LONGEST_HOLD + time_without_module(&scenes[1], "XRANGE K I + COUNT 1");
    let title = format!("{dimension:?} {} and {}", count(usual), count(large));
    eprintln!("{title}");
    let mut lines = vec![
        [
            &title[..],
            "longest hold",
            "",
            "all work",
            "",
            "module memory",
            "",
        ]
        .map(String::from)
        .to_vec(),
    ];
    let (mut holds, mut growths) = (Vec::new(), Vec::new());
    for duty in DUTIES {
        let name = duty[duty.len() - 1];
        let [small, large] = scenes
            .each_ref()
            .map(|scene| least_of_attempts(scene, duty, limit));

        holds.push((small.hold.max(large.hold), name));
        let work_growth = large.work.div_duration_f64(small.work.max(WORK_FLOOR));
        growths.push((
            work_growth.max(large.memory as f64 / small.memory as f64),
            name,
        ));
        let times = [small.hold, large.hold, small.work, large.work].map(time);
        lines.push(
            [
                &[name.into()],
                &times[..],
                &[small.memory, large.memory].map(bytes),
            ]
            .concat(),
        );
    }
    for listing in ["XINFO GROUPS K", "XINFO CONSUMERS K G"] {
        let times = scenes
            .each_ref()
            .map(|scene| time(time_without_module(scene, listing)));
        lines.push([&[format!("{listing}, without the module")], &times[..]].concat());
    }
    report.details.push(table(&lines));

    let (longest, name) = holds.iter().max().expect("a duty");
    let over = holds.iter().filter(|(hold, _)| *hold > limit).count();
    report.target(
        format!("{title}: no hold over 5 ms beyond one entry's own cost"),
        |_| {
            finding(
                over == 0,
                *longest,
                format!(
                    "{over} of {} over {}; longest {} in {name}",
                    DUTIES.len(),
                    time(limit),
                    time(*longest)
                ),
            )
        },
    );
    let (growth, name) = growths
        .iter()
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .expect("a duty");
    report.target(
        format!("{title}: time and memory grow no faster than the data"),
        |_| {
            finding(
                *growth <= f64::from(FACTOR) * CACHE_ALLOWANCE,
                *growth,
                format!("at most {growth:.1} times, in {name}"),
            )
        },
    );
}
