//! Pastes the commands of docs/runbook.md into `redis-cli`, each section on the trouble that it is for.

use crate::support::callers::login;
use std::fs;

use testkit::fixture::{Entry, Group, Stream};
use testkit::{Client, Id, Server, eventually, paths};

use crate::support::checks::{assert_mentions, let_ticks_pass};
use crate::support::jobs::JobControl;
use crate::support::queue::HOUR_MS;
use crate::support::scene::{READ, Scene, findings};
use testkit::redis_cli::paste;

struct Section {
    heading: String,
    commands: Vec<String>,
}

fn runbook() -> String {
    fs::read_to_string(paths::repository().join("docs/runbook.md")).expect("the runbook")
}

fn sections() -> Vec<Section> {
    let (mut sections, mut in_block) = (Vec::<Section>::new(), false);
    for line in runbook().lines().map(str::trim) {
        if line.starts_with("```") {
            assert_eq!(line, if in_block { "```" } else { "```redis" });
            in_block = !in_block;
        } else if in_block {
            let section = sections.last_mut().expect("a heading");
            section.commands.push(line.into());
        } else if line.starts_with('#') {
            sections.push(Section {
                heading: line.trim_start_matches(['#', ' ']).into(),
                commands: Vec::new(),
            });
        }
    }
    sections
}

/// A server with the trouble, and one section's commands.
struct Drill {
    server: Server,
    client: Client,
    commands: Vec<String>,
}

impl Drill {
    fn given(&mut self, stream: Stream) {
        stream.restore(&mut self.client, "orders");
    }

    fn given_group(&mut self, scene: Scene, expected_findings: &str) {
        self.given(scene.stream("billing"));
        assert_eq!(self.findings(), expected_findings);
    }

    fn findings(&mut self) -> String {
        findings(&self.client.run("STREAM.PENDINGSTATS orders billing"))
    }

    fn pending(&mut self) -> i64 {
        self.client.pending("orders", "billing")
    }

    fn follow(&self) -> String {
        paste(&self.server, &self.commands.join("\n"))
    }
}

fn incident() -> Scene {
    let old = Scene::busy().holding(0..READ - 30, HOUR_MS, 1);
    old.trimmed(READ - 241)
}

fn diagnose(drill: &mut Drill) {
    drill.given_group(incident(), "never-acked orphans");
    assert_mentions(&drill.follow(), &["never-acked", "orphans"]);
    assert_eq!(drill.pending(), READ as i64);
}

fn purge(drill: &mut Drill) {
    drill.given_group(incident(), "never-acked orphans");
    drill.follow();
    assert_eq!((drill.pending(), &*drill.findings()), (30, ""));
}

fn backlog(drill: &mut Drill) {
    drill.given_group(Scene::busy().undelivered(5000, HOUR_MS), "falling-behind");
    drill.follow();
    assert_eq!(drill.client.run("XLEN orders"), 5030);
    assert_eq!(drill.findings(), "falling-behind");
}

fn poison(drill: &mut Drill) {
    drill.given_group(Scene::busy().holding(5..8, HOUR_MS, 9), "poison");
    drill.follow();
    assert_eq!(drill.client.run("XLEN {orders}:dlq"), 3);
    assert_eq!(drill.findings(), "");
}

fn dead_consumer(drill: &mut Drill) {
    let scene = Scene::busy().stopped("worker-4", 0..40, HOUR_MS);
    drill.given_group(scene, "dead-consumer");
    drill.follow();
    let own = (drill.client).run("XREADGROUP GROUP billing worker-1 STREAMS orders 0");
    assert_eq!(own[0][1].items().len(), 50);
    assert_eq!((drill.pending(), &*drill.findings()), (70, ""));
}

fn leaked_consumers(drill: &mut Drill) {
    drill.given_group(
        Scene::busy().consumers("pod-", 150, 48 * HOUR_MS),
        "consumer-leak",
    );
    drill.follow();
    assert_eq!((drill.pending(), &*drill.findings()), (30, ""));
}

/// The worker holds two entries, and a third waits. Redis 6.2 refuses the rules.
fn under_rules(drill: &mut Drill, rules: &str, then: &[&str], expected: &[&str]) {
    drill.client.pipeline([
        "XGROUP CREATE orders billing $ MKSTREAM",
        "XADD orders 1 order 1001",
        "XADD orders 2 order 1002",
        "XADD orders 3 order 1003",
        "XREADGROUP GROUP billing worker-1 COUNT 2 STREAMS orders >",
    ]);
    if drill.client.is_at_least(7, 0) {
        drill
            .client
            .run(format!("STREAM.POLICY SET orders billing {rules}"));
        drill.client.pipeline(then);
        assert_mentions(&drill.follow(), expected);
    }
}

fn paused_retries(drill: &mut Drill) {
    let fields = [
        "paused",
        "held-up",
        "due",
        "redelivered",
        "backlog-until-ms",
    ];
    under_rules(
        drill,
        "RETRY 3600000",
        &["STREAM.POLICY PAUSE orders billing"],
        &fields,
    );
}

fn claim_loop(drill: &mut Drill) {
    under_rules(
        drill,
        "RETRY 3600000",
        &[],
        &["retry-ms", "3600000", "backoff-max-ms"],
    );
}

fn full_cap(drill: &mut Drill) {
    under_rules(
        drill,
        "RETRY 3600000 MAXPENDING 2",
        &[],
        &["cap-full", "leased", "worker-1"],
    );
}

const RETRIED_ONCE: [&str; 2] = [
    "XCLAIM orders billing worker-1 0 1 IDLE 5400000 JUSTID",
    "XREADGROUP GROUP billing worker-2 COUNT 1 STREAMS orders >",
];

fn short_lease(drill: &mut Drill) {
    let then = [RETRIED_ONCE, ["XACK orders billing 1"; 2]].concat();
    under_rules(
        drill,
        "RETRY 3600000",
        &then,
        &[
            "[lease-too-short]",
            "STREAM.POLICY SET orders billing RETRY 108",
        ],
    );
}

fn disconnecting(drill: &mut Drill) {
    under_rules(
        drill,
        "RETRY 3600000 DISCONNECT 1000",
        &RETRIED_ONCE,
        &["worker-2"],
    );
}

fn open_breaker(drill: &mut Drill) {
    let then = ["STREAM.NACK orders billing worker-1 IDS 2 1 2"];
    under_rules(
        drill,
        "RETRY 3600000 BREAKER 2 3600000",
        &then,
        &["[breaker-open]", "closed"],
    );
}

fn full_backlog(drill: &mut Drill) {
    under_rules(
        drill,
        "MAXBACKLOG 3",
        &[],
        &[
            "[backlog-full]",
            "STREAM.POLICY SET orders billing MAXBACKLOG 6",
        ],
    );
}

fn hot_key(drill: &mut Drill) {
    let then = [
        "XADD orders 4 order 1003",
        "XREADGROUP GROUP billing worker-2 STREAMS orders >",
    ];
    under_rules(
        drill,
        "RETRY 3600000 ORDERBY order HOLD 1",
        &then,
        &["[hot-key]", "1003", "HOLD 10"],
    );
}

fn late_schedule(drill: &mut Drill) {
    (drill.client).atomically([
        "STREAM.SCHEDULE orders DELAY 0 FIELDS order 1001",
        "SET orders x",
    ]);
    drill.server.wait_for_log("schedule-waiting");
    assert_mentions(
        &drill.follow(),
        &["[schedule-waiting]", "another type", "1001"],
    );
}

fn missing_group(drill: &mut Drill) {
    if drill.client.is_at_least(7, 0) {
        drill.follow();
        drill
            .client
            .run("XREADGROUP GROUP billing worker-1 STREAMS orders >");
    }
}

fn dead_letters(drill: &mut Drill) {
    drill.given(Scene::working().holding(0..25, 0, 1).stream("billing"));
    let sweep = "STREAM.DLQ SWEEP orders {orders}:dlq billing MAXDELIVERIES 1 IDLE 0";
    drill.client.complete(sweep);
    drill.follow();
    assert_eq!(drill.client.run("XLEN {orders}:dlq"), 0);
    assert_eq!(drill.client.run("XLEN orders"), READ as i64 + 25);
}

fn delete(drill: &mut Drill) {
    let silent = Scene::default().stopped("worker-1", 0..READ, HOUR_MS);
    drill.given(silent.stream("billing").group(Group::new("audit")));
    drill.client.run("EXPIRE orders 9999");
    assert_mentions(&drill.follow(), &["expiry-would-stall"]);
    eventually("nothing is left", || drill.client.run("DBSIZE") == 0);
}

fn eviction(drill: &mut Drill) {
    drill.given(
        Scene::default()
            .stopped("worker-1", 0..READ, HOUR_MS)
            .stream("billing"),
    );
    drill.client.pipeline([
        "CONFIG SET maxmemory 4gb",
        "CONFIG SET maxmemory-policy allkeys-lru",
        "CONFIG SET lazyfree-lazy-eviction no",
    ]);
    assert_mentions(&drill.follow(), &["eviction-would-stall"]);
    assert!(!drill.findings().contains("eviction"));
}

fn slow_command(drill: &mut Drill) {
    drill.given(incident().stream("billing"));
    drill.client.pipeline([
        "CONFIG SET slowlog-log-slower-than 0",
        "XPENDING orders billing IDLE 999999999 - + 1",
    ]);
    let expected = [
        "XPENDING",
        "safestream_longest_slice_cpu_us",
        "del-would-stall",
    ];
    assert_mentions(&drill.follow(), &expected);
}

fn threshold(drill: &mut Drill) {
    drill.given_group(Scene::busy(), "");
    assert_mentions(&drill.follow(), &["idle-ms", "stuck"]);
}

fn not_retried(drill: &mut Drill) {
    drill.given_group(Scene::busy().holding([5], HOUR_MS, 1), "not-retried");
    if drill.client.is_at_least(7, 0) {
        drill.follow();
        let again = drill
            .client
            .run("XREADGROUP GROUP billing worker-1 BLOCK 0 STREAMS orders >");
        assert_eq!((again[0][1].items().len(), &*drill.findings()), (1, ""));
    }
}

fn stopped(drill: &mut Drill) {
    drill.given_group(
        Scene::default()
            .consumer("worker-1", 45_000)
            .undelivered(21_450, 45_000),
        "abandoned-group",
    );
    assert_mentions(&drill.follow(), &["abandoned-group", "worker-1"]);
}

fn outage(drill: &mut Drill) {
    drill.given(
        Scene::working()
            .holding(0..150, HOUR_MS, 9)
            .stream("billing"),
    );
    drill
        .client
        .run("STREAM.POLICY SET orders billing DLQ {orders}:dlq MAXDELIVERIES 5 IDLE 60000");
    eventually("all are dead", || drill.pending() == 0);
    assert_eq!(drill.findings(), "dead-lettering");
    drill.follow();
    assert_eq!(
        (
            drill.client.run("XLEN {orders}:dlq").int(),
            &*drill.findings()
        ),
        (0, "")
    );
}

/// 40 MiB, which the group `billing` has finished.
fn bulky() -> Stream {
    let entry = |n| Entry::new(Id::new(n + 1, 0), [("body", "x".repeat(1 << 20))]);
    Stream::new()
        .entries(40, entry)
        .group(Group::new("billing").last_delivered(Id::new(40, 0)))
}

fn untrimmed(drill: &mut Drill) {
    drill.given(bulky());
    drill.client.run("XADD log:eu 1700000000000 n 1");
    assert_mentions(&drill.findings(), &["untrimmed"]);
    drill.follow();
    eventually("both are trimmed", || {
        drill
            .client
            .pipeline(["XLEN orders", "XLEN log:eu"])
            .iter()
            .all(|length| *length == 0)
    });
}

fn trim_blocked(drill: &mut Drill) {
    drill.given(bulky().group(Group::new("audit")));
    assert_mentions(&drill.follow(), &["trim-blocked"]);
    assert_eq!(drill.client.run("XLEN orders"), 0);
}

fn mistyped(drill: &mut Drill) {
    drill.given(
        Scene::busy()
            .stopped("worker-4", 0..40, HOUR_MS)
            .stream("billing"),
    );
    drill
        .client
        .complete("STREAM.SAFEDEL orders GROUP billing CONSUMER worker-4 HANDOVER wroker-2");
    assert_mentions(&drill.follow(), &["likely-mistake", "wroker-2"]);
    assert_eq!(
        drill
            .client
            .run("XPENDING orders billing - + 99 worker-2")
            .items()
            .len(),
        50
    );
}

fn unprotected(drill: &mut Drill) {
    // Redis 6.2 has no RETRY.
    if drill.client.has_acl_checks() {
        drill.client.pipeline([
            "XGROUP CREATE orders billing 0 MKSTREAM",
            "STREAM.POLICY SET orders billing RETRY 1000",
        ]);
        login(&drill.server, "worker", "~orders +xreadgroup");
        let_ticks_pass(&mut drill.client);
        assert_mentions(
            &drill.follow(),
            &["ACL SETUSER worker +stream.guard.xreadgroup"],
        );
    }
}

fn lost_unread(drill: &mut Drill) {
    drill.client.pipeline([
        "XGROUP CREATE orders billing 0 MKSTREAM",
        "XADD orders * n 1",
        "XREADGROUP GROUP billing w NOACK STREAMS orders >",
    ]);
    drill
        .client
        .pipeline((0..9).map(|_| "XADD orders MAXLEN 2 * n 2"));
    let shown = drill.follow();
    // Redis 6.2 cannot tell.
    assert_eq!(
        shown.contains("[lost-unread]"),
        drill.client.is_at_least(7, 0)
    );
    assert_eq!(
        drill.client.run("STREAM.POLICY GET orders billing")["trim"],
        1
    );
}

fn held_up(drill: &mut Drill) {
    drill.client.pipeline([
        "XGROUP CREATE orders billing 0 MKSTREAM",
        "STREAM.POLICY SET orders billing TRIM",
        "DEL orders",
    ]);
    eventually("it is held up", || {
        drill.client.stat("policies_held_up") == 1
    });
    assert_mentions(
        &drill.follow(),
        &["[held-up]", "STREAM.POLICY DEL orders billing"],
    );
}

fn roll_back(drill: &mut Drill) {
    drill.client.pipeline([
        "XGROUP CREATE orders billing $ MKSTREAM",
        "XADD orders 1700000000000-0 order 1001",
        "XADD orders 1700000000000-1 order 1002",
        "XREADGROUP GROUP billing worker-1 STREAMS orders >",
        "XCLAIM orders billing worker-1 0 1700000000000-0 1700000000000-1 IDLE 90000 JUSTID",
        "STREAM.RECLAIM orders billing worker-2 60000 FROM worker-1 LOG {orders}:claims",
    ]);
    drill.follow();
    assert_eq!(drill.client.run("XLEN {orders}:claims"), 2);
    let rows = drill.client.run("XPENDING orders billing - + 9 worker-1");
    assert!(rows.items().iter().map(|row| row[3].int()).eq([2, 2]));
}

#[test]
fn every_sections_commands_run_and_cure_its_trouble() {
    let setup = Server::builder().module_args("stall-warning-ms 1");
    let setup = setup.config("lazyfree-lazy-expire no");
    for Section { heading, commands } in sections() {
        let scenario: fn(&mut Drill) = match &*heading {
            "Start here" | "Pending entries are piling up" => diagnose,
            "Consumers never acknowledge" => purge,
            "An ordinary backlog" => backlog,
            "A few messages keep failing" => poison,
            "A consumer has died" => dead_consumer,
            "Consumer names pile up" => leaked_consumers,
            "Retries are not being delivered" => paused_retries,
            "A claim loop fights the rule" => claim_loop,
            "The cap is full" => full_cap,
            "The lease is too short" => short_lease,
            "Workers keep disconnecting" => disconnecting,
            "The breaker is open" => open_breaker,
            "The backlog is full" => full_backlog,
            "One key holds up the others" => hot_key,
            "Scheduled messages are late" => late_schedule,
            "A group was missing" => missing_group,
            "Dead letters are arriving" => dead_letters,
            "A key would stall the server" => delete,
            "Eviction would stall the server" => eviction,
            "A slow command was logged" => slow_command,
            "Choosing an idle threshold" => threshold,
            "Rolling a takeover back" => roll_back,
            "Failed messages are not retried" => not_retried,
            "Nobody reads a group" => stopped,
            "An outage fills the queue" => outage,
            "A stream is never trimmed" => untrimmed,
            "A group keeps a stream from being trimmed" => trim_blocked,
            "A command looks mistyped" => mistyped,
            "A user is not protected" => unprotected,
            "A cap removes unread messages" => lost_unread,
            "A policy is held up" => held_up,
            _ if commands.is_empty() => continue,
            _ => panic!("no scenario runs the commands under {heading:?}"),
        };
        println!("{heading}");
        // A small key stands in for one that would stall.
        let server = match heading.contains("stall") || heading.contains("slow") {
            true => setup.start(),
            false => Server::start(),
        };
        scenario(&mut Drill {
            client: server.client(),
            server,
            commands,
        });
    }
}

#[test]
fn the_headings_that_alerts_link_to_are_there() {
    let sections = sections();
    for linked in [
        "Pending entries are piling up",
        "A consumer has died",
        "Retries are not being delivered",
        "A claim loop fights the rule",
        "Eviction would stall the server",
        "The cap is full",
        "Dead letters are arriving",
        "A key would stall the server",
        "A slow command was logged",
    ] {
        let is_it = |section: &Section| section.heading == linked && !section.commands.is_empty();
        assert!(sections.iter().any(is_it), "{linked}");
    }
}

#[test]
fn no_block_holds_a_dry_run_and_the_real_command() {
    let text = runbook();
    let blocks = text.split("```").skip(1).step_by(2);
    let with_dry_run: Vec<_> = blocks.filter(|block| block.contains("DRYRUN")).collect();
    assert!(!with_dry_run.is_empty());
    for block in with_dry_run {
        assert!(block.trim_end().ends_with("DRYRUN WAIT"), "{block}");
    }
}
