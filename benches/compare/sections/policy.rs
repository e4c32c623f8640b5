//! What policies and the monitor cost, and how soon a policy acts.

use std::ops::Range;
use std::time::{Duration, Instant};

use testkit::report::{count, time};
use testkit::{Client, Command, call, cmd, eventually, fixture};

use super::Section;
use crate::data::{
    CONSUMER, Data, Fixtures, GROUP, HEALTHY_STREAMS, KEY, MAX_DELIVERIES, healthy_key, server_from,
};
use crate::in_parallel;
use crate::measure::{idle_cpu_shares, time_in_server, wait_until_quiet};
use crate::report::{Report, finding, percent};

pub const SECTION: Section = Section {
    name: "policy",
    about: "the cost of policies, the monitor and STREAM.METRICS",
    operations: &[],
    judge,
};

const DAY_MS: u64 = 86_400_000;
const CPU_PERCENT: f64 = 30.0;
const PROMPT: Duration = Duration::from_secs(2);

fn judge(fixtures: &Fixtures, report: &mut Report) {
    let with_incident = fixtures
        .write(Data::Keyspace)
        .stream(KEY, &fixture::incident(fixtures.pending));
    let setups = [
        fixtures.server(Data::Strings).without_module(),
        fixtures.server(Data::Strings),
        server_from(&with_incident.finish()).module_args(&format!("cpu-percent {CPU_PERCENT}")),
    ];
    let servers = in_parallel(&setups, |setup| setup.start());
    servers
        .iter()
        .for_each(|server| wait_until_quiet(&mut server.client()));
    let keys = count(fixtures.size(Data::Strings));
    let mut client = servers[2].client();
    client.pipeline((0..HEALTHY_STREAMS).map(|index| policy(&healthy_key(index))));

    let [plain, no_streams, policies] = idle_cpu_shares([&servers[0], &servers[1], &servers[2]]);
    let beyond_plain = |share: f64| {
        format!(
            "{} more than the {} without the module",
            percent(share - plain),
            percent(plain)
        )
    };
    report.target(
        format!("{keys} keys and no stream cost under 0.1% of a core"),
        |_| {
            finding(
                no_streams - plain < 0.001,
                no_streams - plain,
                beyond_plain(no_streams),
            )
        },
    );
    report.target(
        format!("1,000 policies among {keys} keys cost under 1% of a core"),
        |_| {
            finding(
                policies - plain < 0.01,
                policies - plain,
                beyond_plain(policies),
            )
        },
    );

    let metrics = time_in_server(&mut client, "STREAM.METRICS");
    let values = client.run("STREAM.METRICS").pairs().len() as u64;
    report.target("STREAM.METRICS for 1,000 groups takes under 5 ms", |_| {
        let figures = format!("{} for {} values", time(metrics), count(values));
        finding(
            metrics < Duration::from_millis(5) && values > HEALTHY_STREAMS,
            metrics,
            figures,
        )
    });

    let delay = worst_delay(&mut client, 0..5);
    report.target("among them, an entry is dead-lettered within 2 s", |_| {
        finding(delay <= PROMPT, delay, time(delay))
    });
    judge_large_group(&mut client, report);
}

fn judge_large_group(client: &mut Client, report: &mut Report) {
    let busy = |client: &mut Client| {
        Duration::from_micros(client.info("safestream").int("safestream_busy_us") as u64)
    };
    client.run(policy(KEY));
    let (start, busy_before, cpu_before) = (Instant::now(), busy(client), client.cpu());
    let delay = worst_delay(client, 5..10);
    let (busy, cpu) = (
        busy(client) - busy_before,
        (client.cpu() - cpu_before).main_thread,
    );
    let [busy, cpu] = [busy, cpu].map(|used| used.div_duration_f64(start.elapsed()));
    report.target(
        "a policy on the incident's group stays inside cpu-percent and starves no other",
        |_| {
            let figures = format!(
                "{} of the time in slices, {} CPU in all, others served within {}",
                percent(busy),
                percent(cpu),
                time(delay)
            );
            finding(
                busy * 100.0 <= CPU_PERCENT && delay <= PROMPT,
                busy,
                figures,
            )
        },
    );
}

/// Every kind of rule, none of which a healthy stream sets off.
fn policy(key: &str) -> Command {
    cmd!(
        "STREAM.POLICY",
        "SET",
        key,
        GROUP,
        "DLQ",
        dlq_of(key),
        "MAXDELIVERIES",
        MAX_DELIVERIES,
        "IDLE",
        DAY_MS
    )
    .arg(cmd!("REAP", DAY_MS, "TRIM", "ALERT", 100_000))
}

fn dlq_of(key: &str) -> String {
    format!("{{{key}}}:dlq")
}

/// Makes an entry qualify on one stream after another, and answers the longest wait for its record.
fn worst_delay(client: &mut Client, trials: Range<u64>) -> Duration {
    let delays = trials.map(|trial| {
        let key = healthy_key(trial * 397 % HEALTHY_STREAMS);
        let rows = call!(client, "XPENDING", key, GROUP, "-", "+", 1);
        call!(
            client,
            "XCLAIM",
            key,
            GROUP,
            CONSUMER,
            0,
            rows[0][0],
            "IDLE",
            2 * DAY_MS,
            "RETRYCOUNT",
            MAX_DELIVERIES
        );
        let start = Instant::now();
        eventually("the entry is dead-lettered", || {
            call!(client, "XLEN", dlq_of(&key)) == 1
        });
        start.elapsed()
    });
    delays.max().unwrap_or_default()
}
