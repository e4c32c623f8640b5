//! `status`, `doctor`, `pending` and `top`.

use std::collections::BTreeSet;
use std::process::Command;

use super::*;
use crate::support::exporter::{EXPORTER, Exporter, values};
use crate::support::terminal::Terminal;
use crate::support::{HOSTILE, PROGRAM};

/// 3,000 entries from two hours ago, of which group `g` has read `read`. `owners` are the ages of its
/// consumers. `held` gives an entry's owner, idle time and deliveries, if it is pending.
fn scene(
    read: u64,
    trimmed: u64,
    owners: &[u64],
    held: impl Fn(u64) -> Option<(usize, u64, u64)>,
) -> Stream {
    let now = now_ms();
    // What is recent lies ahead, so that it stays recent on a slow machine.
    let ago = |ms: u64| if ms < 1000 { now + HOUR_MS } else { now - ms };
    let id = move |index: u64| Id::new(now - 2 * HOUR_MS + 10 * index, 0);
    let rows = (0..read).filter_map(|index| {
        let (owner, idle_ms, deliveries) = held(index)?;
        Some(Pending {
            id: id(index),
            owner,
            delivered_ms: ago(idle_ms),
            deliveries,
        })
    });
    let group = Group::new("g")
        .last_delivered(id(read - 1))
        .pending_list(rows.collect());
    let group = (0..).zip(owners).fold(group, |group, (number, age)| {
        group.consumer(format!("c{number}"), ago(*age))
    });
    Stream::new()
        .entries(3000 - trimmed, move |index| {
            Entry::new(id(index + trimmed), [("f", "v")])
        })
        .group(group)
}

fn scenes() -> Vec<(&'static str, Stream)> {
    let leaked = [vec![0], vec![2 * HOUR_MS; 200]].concat();
    vec![
        (
            "",
            scene(3000, 0, &[0], |index| (index > 2990).then_some((0, 5, 1))),
        ),
        (
            "never-acked orphans",
            scene(3000, 2800, &[0], |_| Some((0, 2 * HOUR_MS, 1))),
        ),
        (
            "dead-consumer",
            scene(3000, 0, &[0, HOUR_MS], |index| {
                (index < 40).then_some((1, HOUR_MS, 1))
            }),
        ),
        (
            "downstream-failing",
            scene(3000, 0, &[0], |index| (index >= 2950).then_some((0, 5, 4))),
        ),
        (
            "poison",
            scene(3000, 0, &[0], |index| (index == 7).then_some((0, 5, 9))),
        ),
        ("abandoned-group", scene(2500, 0, &[HOUR_MS], |_| None)),
        ("consumer-leak", scene(3000, 0, &leaked, |_| None)),
        ("falling-behind", scene(2500, 0, &[0], |_| None)),
        (
            "not-retried",
            scene(3000, 0, &[0], |index| {
                (index < 3).then_some((0, HOUR_MS, 1))
            }),
        ),
        (
            "never-acked orphans del-would-stall",
            fixture::incident(100_000),
        ),
        (
            "never-acked orphans del-would-stall unlink-would-stall",
            fixture::incident(100_000)
                .group(Group::new("audit").last_delivered(Id::new(u64::MAX, 0))),
        ),
    ]
}

fn show(server: &Server, key: &str, stream: &Stream, code: i32) -> Value {
    stream.restore(&mut server.client(), key);
    on(server, "status --json --match")
        .word(key)
        .exits(code)
        .json()[0]
        .clone()
}

#[test]
fn each_finding_and_figure_is_the_modules() {
    let (ours, reference) = (plain(), Server::start());
    for (number, (findings, stream)) in scenes().iter().enumerate() {
        let [found, expected] = [&ours, &reference]
            .map(|server| show(server, &format!("s{number}"), stream, (number > 0).into()));
        assert_eq!(
            found["findings"],
            json!(Vec::from_iter(findings.split_whitespace())),
            "{found}"
        );
        for field in [
            "findings",
            "length",
            "pending",
            "undelivered",
            "consumers",
            "del-stall-estimate-ms",
        ] {
            assert_eq!(found[field], expected[field], "{field} of {findings}");
        }
        assert_eq!(
            (&found["dead-letters"], &found["module"]),
            (&Value::Null, &json!(false))
        );
    }
}

#[test]
fn every_command_in_the_advice_works_there_and_the_first_removes_nothing() {
    let server = plain();
    let mut client = server.client();
    client.run("SELECT 3");
    let (key, mut verbs) = ([b"-'$(x) ", HOSTILE].concat(), BTreeSet::new());
    for (findings, stream) in scenes() {
        stream.replace(&mut client, &key[..]);
        let report = on(&server, "doctor").exits(0).out;
        assert!(!report.contains("STREAM."), "{report}");
        findings
            .split_whitespace()
            .for_each(|code| assert!(report.contains(&format!("{code}:")), "{report}"));
        let commands = report
            .lines()
            .filter_map(|line| line.trim().strip_prefix("safestream "));
        for (place, command) in commands.enumerate() {
            stream.replace(&mut client, &key[..]);
            let before = writes(&server);
            let line = format!("echo y | {PROGRAM} -t 60 -p {} {command}", server.port());
            let ended = Command::new("bash")
                .args(["-c", &line])
                .output()
                .expect("a shell");
            assert!(ended.status.success(), "{command}: {ended:?}");
            let is_harmless = command.contains("--dry-run") || command.contains(" pending ");
            assert_eq!(writes(&server) == before, is_harmless, "{command}");
            assert!(is_harmless || place > 0, "{report}");
            verbs.extend(command.split(' ').nth(3).map(String::from));
        }
    }
    assert_eq!(
        Vec::from_iter(verbs),
        ["delete", "pending", "purge", "reap"]
    );
}

#[test]
fn what_is_too_large_to_list_is_not_asked_for() {
    let server = plain();
    let mut client = server.client();
    let leaking = Group::new("g").consumers("c", 10_002, 1);
    Stream::new().group(leaking).restore(&mut client, "leaking");
    let wide = (0..5001).fold(Stream::new(), |stream, number| {
        stream.group(Group::new(format!("{number:04}")))
    });
    wide.restore(&mut client, "wide");
    client.run("CONFIG SET slowlog-log-slower-than 0");
    on(&server, "status")
        .exits(1)
        .says(&["consumer-leak", "too-many-groups"]);
    on(&server, "doctor leaking")
        .exits(0)
        .says(&["reap leaking g --idle 1h --force"]);
    for line in ["reap leaking g --idle 1h", "delete leaking --group g"] {
        on(&server, &format!("{line} --yes"))
            .exits(2)
            .says(&["10,002 consumers", "--force"]);
    }
    on(&server, "trim wide --yes")
        .exits(2)
        .says(&["5,001 groups"]);
    on(&server, "delete wide")
        .answering("y\n")
        .exits(0)
        .says(&["all pending entries"]);
    let log = client.run("SLOWLOG GET 128");
    assert!(log.items().len() < 128);
    for command in log.items().iter().map(|row| row[3].texts().join(" ")) {
        assert!(
            !command.starts_with("XINFO CONSUMERS") && command != "XINFO GROUPS wide",
            "{command}"
        );
    }
    assert_eq!(
        on(&server, "reap leaking g --idle 1h --force --yes --json")
            .exits(0)
            .json()["affected"],
        10_002
    );
}

#[test]
fn a_long_backlog_that_the_server_cannot_count_is_unknown() {
    let server = plain();
    let mut client = server.client();
    scene(10, 0, &[0], |_| None).restore(&mut client, "s");
    let newest = client.run("XREVRANGE s + - COUNT 2");
    call!(client, "XDEL", "s", newest[1][0]);
    let row = &on(&server, "status --json").exits(1).json()[0];
    assert_eq!(
        (&row["undelivered"], &row["findings"]),
        (&Value::Null, &json!(["falling-behind"]))
    );
    on(&server, "doctor s")
        .exits(0)
        .says(&["at least 1,000 undelivered"]);
}

#[test]
fn pending_lists_what_the_modules_scan_does() {
    let server = Server::start();
    let mut client = server.client();
    let held = |index: u64| Some((index as usize % 2, index % 3 * HOUR_MS, index % 7));
    scene(900, 100, &[0, 0], held).restore(&mut client, "s");
    let ids = Vec::from_iter(
        client
            .run("XRANGE s - + COUNT 300")
            .items()
            .iter()
            .map(|entry| entry[0].text()),
    );
    call!(client, "XDEL", "s", ids[50], ids[290]);
    for (options, filter) in [
        (String::new(), String::new()),
        ("--orphans".into(), "ORPHANS".into()),
        (
            "--consumer c1 --idle 90m".into(),
            "CONSUMER c1 IDLE 5400000".into(),
        ),
        (
            format!("--min-deliveries 6 --range ({} {}", ids[3], ids[200]),
            format!("MINDELIVERIES 6 RANGE ({} {}", ids[3], ids[200]),
        ),
    ] {
        let (mut expected, mut cursor) = (Vec::new(), "0-0".to_owned());
        loop {
            let page = client.run(format!("STREAM.PENDINGSCAN s g {cursor} {filter}").trim());
            expected.extend(
                page[1]
                    .items()
                    .iter()
                    .map(|row| json!([row[0].text(), row[1].text(), row[3].int()])),
            );
            cursor = page[0].text();
            if cursor == "0-0" {
                break;
            }
        }
        let rows = on(
            &server,
            &format!("pending s g --json --count 1000 {options}"),
        )
        .exits(0)
        .json();
        let found = rows
            .as_array()
            .expect("rows")
            .iter()
            .map(|row| json!([row["id"], row["consumer"], row["deliveries"]]));
        assert!(
            !expected.is_empty() && Vec::from_iter(found) == expected,
            "{options}"
        );
    }
    on(&server, "pending s g --count 2")
        .exits(0)
        .says(&["CONSUMER", "c1", "--range '("]);
    on(&server, "pending s typo")
        .exits(1)
        .says(&["no group typo"]);
    on(&server, "pending s g --range 5 x")
        .exits(2)
        .says(&["--range takes"]);
}

#[test]
fn top_keeps_the_backlog_at_80_by_24_and_opens_a_group() {
    let server = plain();
    scene(2500, 0, &[0], |index| (index == 7).then_some((0, 5, 9)))
        .restore(&mut server.client(), "orders");
    let mut terminal = Terminal::start(
        &[PROGRAM, "-t", "60", "-p", &server.port().to_string(), "top"],
        [24, 80],
    );
    terminal.shows(&["UNREAD", "500", "poison", "retried -/s", "no module"]);
    terminal.press("\r");
    terminal.shows(&["LAST SEEN", "c0", "Stream orders has 3,000 entries"]);
}

#[test]
fn large_entries_between_small_ones_are_not_read_by_the_hundred() {
    let server = plain();
    let mut client = server.client();
    let entry = |index| {
        Entry::new(
            Id::new(index + 1, 0),
            [(
                "f",
                "x".repeat(if (2..302).contains(&index) {
                    100_000
                } else {
                    1
                }),
            )],
        )
    };
    Stream::new()
        .entries(303, entry)
        .group(Group::new("g").last_delivered(Id::new(1, 0)))
        .restore(&mut client, "s");
    let mut sent = || client.info("stats").int("total_net_output_bytes");
    let before = sent();
    on(&server, "doctor s").exits(0).says(&["undelivered"]);
    assert!(sent() - before < 1_000_000);
}

#[test]
fn a_gap_that_the_server_does_not_know_of_makes_an_orphan_too() {
    let server = plain();
    // The fixture has the format of Redis 6.2.
    let entries = [1, 3].map(|ms| Entry::new(Id::new(ms, 0), [("f", "v")]));
    let held = Pending {
        id: Id::new(2, 0),
        owner: 0,
        delivered_ms: now_ms(),
        deliveries: 1,
    };
    let group = Group::new("g")
        .last_delivered(Id::new(3, 0))
        .consumers("c", 1, now_ms())
        .pending_list(vec![held]);
    Stream::new()
        .entry_list(entries.into())
        .group(group)
        .restore(&mut server.client(), "s");
    on(&server, "status").exits(1).says(&["orphans"]);
    on(&server, "pending s g --orphans").exits(0).says(&["2-0"]);
}

#[test]
fn a_slow_restart_is_found_only_on_a_server_that_sorts_its_pending_lists_as_it_loads() {
    const PENDING: u64 = 200_000;
    let hour_ago = now_ms() - HOUR_MS;
    let id = move |index| Id::new(hour_ago + index, 0);
    let group = Group::new("g")
        .consumer("c", hour_ago)
        .last_delivered(id(PENDING));
    let stream = Stream::new().entries(PENDING, move |index| Entry::new(id(index), [("f", "v")]));
    let stream = stream.group(group.pending(PENDING, move |index| Pending {
        id: id(index),
        owner: 0,
        delivered_ms: hour_ago + index,
        deliveries: 1,
    }));
    let monitored = Server::builder().module_args("monitor-interval-ms 100");
    for server in [plain(), monitored.start()] {
        let mut client = server.client();
        let is_found = |record: Value| record["findings"].to_string().contains("slow-restart");
        assert!(!is_found(show(&server, "s", &stream, 1)));
        client.run("XAUTOCLAIM s g c 0 0 COUNT 60000 JUSTID");
        let sorts = client.is_at_least(8, 6) && !client.is_valkey();
        let record = on(&server, "status --json").exits(1).json()[0].clone();
        assert_eq!(is_found(record), sorts);
        let report = on(&server, "doctor s").exits(0);
        assert_eq!(report.out.contains("slow-restart"), sorts);
        Exporter::start(on(&server, EXPORTER)).page("the metric agrees", |page| {
            values(page, "group_pending", "") == [PENDING as f64]
                && (values(page, "group_slow_restart", "") == [1.0]) == sorts
        });
    }
}
