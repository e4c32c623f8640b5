//! `STREAM.DOCTOR`: the statistics as a report for someone who has never heard of a pending list.

mod advice;

use super::key_facts::KeyFacts;
use super::tally::{BUCKETS, Distribution};
use super::{Finding, Stats};
use crate::base::text::{argument, count, duration, entries, shown, size};
use crate::base::value::{Bytes, Value};
use crate::host::Db;
use crate::lease::Pause;
use crate::work::jobs::Record;
use std::cmp::Reverse;
use std::collections::BTreeMap;

const WIDTH: usize = 78;
const BAR_WIDTH: f64 = 30.0;
const GROUPS_SHOWN: usize = 10;
const JOBS_SHOWN: usize = 10;
const CONSUMERS_SHOWN: usize = 5;
const IDLE_LABELS: [&str; BUCKETS] = [
    "up to 1 s",
    "1 to 10 s",
    "10 s to 1 min",
    "1 to 10 min",
    "10 min to 1 h",
    "1 h to 1 day",
    "over 1 day",
];
const DELIVERY_LABELS: [&str; BUCKETS] = [
    "once",
    "twice",
    "3 times",
    "4 or 5 times",
    "6 to 10 times",
    "11 to 100",
    "over 100",
];

const FENCED: &str = "This group gets no new messages: its position is the largest ID, which is \
    how STREAM.SAFEDEL holds a group that it is deleting. STREAM.JOB LIST on the primary shows \
    that job, and cancelling it gives the position back. If there is none, set one with XGROUP SETID.";
const STUCK_WITHOUT_PATTERN: &str = "No known pattern, but some entries are stuck. Nothing \
    delivers a pending entry again by itself: give the group a RETRY rule with \
    STREAM.POLICY SET, or have a consumer take it over with STREAM.RECLAIM. To see them:";
const NOT_REDELIVERED: &str = "The RETRY rule has not delivered the stuck entries again: the \
    readers are behind or absent, the policy is paused or held up, or they are skipped backlog.";
const PAUSED: &str = "This group's policy is paused, so nothing is retried or dead-lettered. \
    STREAM.POLICY RESUME ends that.";
const ABOUT_DRY_RUNS: &str = "A command with DRYRUN changes nothing: \"affected\" in its answer \
    is what it would do. Leave DRYRUN out to do it.";

/// A count, with `hedge` before it if it is an estimate.
fn with_uncertainty(hedge: &str, is_exact: bool, number: u64) -> String {
    let hedge = if is_exact || number == 0 { "" } else { hedge };
    format!("{hedge}{}", count(number))
}

struct Report(String);

impl Report {
    /// In RESP2 `redis-cli` prints line breaks only for the commands that it knows.
    fn new(jobs: &[Record]) -> Self {
        let mut report =
            Self("(All on one line? Type HELLO 3 first, or use redis-cli --raw.)\n".into());
        report.jobs(jobs);
        report
    }

    fn line(&mut self, line: impl AsRef<str>) {
        self.0.push_str(line.as_ref().trim_end());
        self.0.push('\n');
    }

    fn heading(&mut self, heading: impl AsRef<str>) {
        self.line("");
        self.line(heading);
    }

    fn paragraph(&mut self, indent: usize, text: &str) {
        let mut line = String::new();
        for word in text.split(' ') {
            if !line.is_empty() && indent + line.len() + word.len() > WIDTH {
                self.line(format!("{:indent$}{}", "", std::mem::take(&mut line)));
            }
            line.push_str(word);
            line.push(' ');
        }
        self.line(format!("{:indent$}{line}", ""));
    }

    /// Lists the jobs under way. A forgotten paused job would keep its memory, or its group's
    /// fence, for ever.
    fn jobs(&mut self, jobs: &[Record]) {
        if jobs.is_empty() {
            return;
        }
        self.heading(format!(
            "Jobs under way: {} (see STREAM.JOB LIST)",
            jobs.len()
        ));
        for job in jobs.iter().take(JOBS_SHOWN) {
            let group = job
                .group
                .as_deref()
                .map(|name| format!(", group {}", shown(name)));
            let cause = job
                .waiting_for
                .map(|cause| format!(", waiting for {cause}"));
            let line = format!(
                "{} {} on {}{}: {}{}",
                job.origin.id,
                job.kind(),
                shown(&job.key),
                group.unwrap_or_default(),
                job.state.word(),
                cause.unwrap_or_default()
            );
            self.paragraph(2, &line);
        }
    }

    /// `key_findings` is false where another group of the stream has shown them already.
    fn group(&mut self, key: &[u8], stats: &Stats, key_findings: bool) {
        self.heading(format!(
            "== Stream {}, group {} ==",
            shown(key),
            shown(&stats.group)
        ));
        if stats.is_fenced {
            self.paragraph(0, FENCED);
        }
        match stats.terms.pause {
            Pause::None => {}
            Pause::Policy => self.paragraph(0, PAUSED),
            Pause::Delivery => {
                self.paragraph(0, &format!("{PAUSED} Readers get no new messages either."))
            }
        }
        self.backlog(stats);
        if stats.pending > 0 {
            let basis = if stats.exact {
                String::new()
            } else {
                format!(" (from a sample of {})", count(stats.examined))
            };
            self.histogram(
                &format!("Pending entries by time since their last delivery{basis}"),
                &stats.idle,
                IDLE_LABELS,
            );
            self.histogram(
                "Pending entries by how often they were delivered",
                &stats.deliveries,
                DELIVERY_LABELS,
            );
        }
        self.consumers(stats);
        self.findings(key, stats, key_findings);
    }

    fn backlog(&mut self, stats: &Stats) {
        let about = |is_exact, number| with_uncertainty("~", is_exact, number);
        self.heading(format!(
            "Backlog (the stream itself holds {})",
            entries(stats.length)
        ));
        let stuck = format!("pending for {} or more", duration(stats.stuck_after_ms));
        for (name, figure, meaning) in [
            (
                "undelivered",
                about(stats.undelivered.exact, stats.undelivered.estimate),
                "added, but not yet handed to a consumer",
            ),
            (
                "pending",
                count(stats.pending),
                "handed out, but not acknowledged with XACK",
            ),
            ("  stuck", about(stats.exact, stats.stuck), &stuck),
            (
                "  orphans",
                about(stats.exact, stats.orphans),
                "pending, but the message itself is gone",
            ),
        ] {
            self.line(format!("  {name:<12}{figure:>13}  {meaning}"));
        }
        for (name, figure, meaning) in stats.leases.iter().flat_map(|leases| {
            [
                ("  leased", leases.leased, "a consumer is working on them"),
                (
                    "  delayed",
                    leases.delayed,
                    "waiting for their backoff or delay",
                ),
                (
                    "  due",
                    leases.due,
                    "waiting for a reader, or to be dead-lettered",
                ),
            ]
        }) {
            self.line(format!(
                "  {name:<12}{:>13}  {meaning}",
                about(stats.exact, figure)
            ));
        }
        if let Some(age_ms) = stats.oldest_age_ms() {
            let (memory, age) = (size(stats.memory_estimate), duration(age_ms));
            let cost = format!(
                "The server remembers each pending entry until it is acknowledged. \
                 These take about {memory}, and the oldest was added {age} ago."
            );
            self.paragraph(2, &cost);
        }
    }

    fn histogram(&mut self, title: &str, distribution: &Distribution, labels: [&str; BUCKETS]) {
        let counts = distribution.buckets.map(|(_, count)| count);
        let (Some(first), Some(last)) = (
            counts.iter().position(|&n| n > 0),
            counts.iter().rposition(|&n| n > 0),
        ) else {
            return;
        };
        self.heading(title);
        let total: u64 = counts.iter().sum();
        for (label, &within) in labels.iter().zip(&counts).take(last + 1).skip(first) {
            let bar = "#".repeat((within as f64 * BAR_WIDTH / total as f64).ceil() as usize);
            self.line(format!("  {label:<13}{:>12}  {bar}", count(within)));
        }
    }

    fn consumers(&mut self, stats: &Stats) {
        self.heading(format!("Consumers: {}", count(stats.consumer_count)));
        if let Some(why) = stats.why_no_consumers() {
            self.paragraph(2, &format!("Not listed: {why}."));
        }
        for consumer in stats
            .consumers
            .iter()
            .flatten()
            .take(CONSUMERS_SHOWN)
            .map(|consumer| &consumer.info)
        {
            let (name, pending, idle) = (
                shown(&consumer.name),
                count(consumer.pending),
                duration(consumer.idle_ms),
            );
            self.line(format!(
                "  {name:<13}{pending:>12}  pending, last seen {idle} ago"
            ));
        }
    }

    fn findings(&mut self, key: &[u8], stats: &Stats, key_findings: bool) {
        self.heading("Findings");
        let is_about_key = |finding| {
            matches!(
                finding,
                Finding::DelWouldStall
                    | Finding::UnlinkWouldStall
                    | Finding::ExpiryWouldStall
                    | Finding::EvictionWouldStall
            )
        };
        let findings: Vec<_> = stats
            .findings
            .iter()
            .filter(|&&finding| key_findings || !is_about_key(finding))
            .collect();
        if findings.is_empty() && stats.stuck > 0 {
            match stats.leases {
                Some(_) => self.paragraph(2, &format!("{NOT_REDELIVERED} To see them:")),
                None => self.paragraph(2, STUCK_WITHOUT_PATTERN),
            }
            let (key, group) = (argument(key), argument(&stats.group));
            self.line(format!(
                "       STREAM.PENDINGSCAN {key} {group} 0 IDLE {} COUNT 10",
                stats.stuck_after_ms
            ));
        } else if findings.is_empty() {
            self.line("  None: this group looks healthy.");
        }
        for (index, &&finding) in findings.iter().enumerate() {
            if index > 0 {
                self.line("");
            }
            self.advice(index + 1, finding, advice::on(finding, key, stats));
        }
    }

    fn advice(&mut self, number: usize, finding: Finding, advice: advice::Advice) {
        self.line(format!("  {number}. {} [{}]", advice.title, finding.code()));
        self.paragraph(5, &advice.evidence);
        for (purpose, command) in advice.steps {
            self.paragraph(5, &format!("{purpose}:"));
            self.line(format!("       {command}"));
        }
    }

    fn finish(mut self) -> Value {
        if self.0.contains(" DRYRUN") {
            self.line("");
            self.paragraph(0, ABOUT_DRY_RUNS);
        }
        Value::Report(self.0)
    }
}

pub fn report_on_key(key: &[u8], facts: &KeyFacts, groups: &mut [Stats], jobs: &[Record]) -> Value {
    let mut report = Report::new(jobs);
    groups.sort_by_key(|stats| Reverse(stats.severity()));
    for (index, stats) in groups.iter().take(GROUPS_SHOWN).enumerate() {
        report.group(key, stats, index == 0);
    }
    if groups.is_empty() {
        report.heading(format!("== Stream {} ==", shown(key)));
        let (length, stall) = (entries(facts.length), duration(facts.del_stall_ms));
        let verdict = format!(
            "It holds {length} and has no consumer groups, so nothing is pending. \
             DEL would take about {stall}."
        );
        report.paragraph(0, &verdict);
    } else if groups.len() > GROUPS_SHOWN {
        report.heading(format!(
            "These are the worst {GROUPS_SHOWN} of {} groups. For all of them:",
            groups.len()
        ));
        report.line(format!("  STREAM.PENDINGSTATS {}", argument(key)));
    }
    report.finish()
}

/// `worst` is most dangerous first.
pub fn report_on_database(
    db: Db,
    groups_seen: u64,
    worst: &[(Bytes, Stats)],
    too_many_groups: &BTreeMap<Bytes, u64>,
    jobs: &[Record],
) -> Value {
    let mut report = Report::new(jobs);
    let troubled: Vec<_> = worst
        .iter()
        .filter(|(_, stats)| stats.is_troubled() || stats.stuck > 0)
        .collect();
    report.heading(format!(
        "Consumer groups checked in database {db}: {}.",
        count(groups_seen)
    ));
    for (key, &groups) in too_many_groups {
        report.line(format!(
            "Not checked: {} has {} groups, more than the max-groups setting.",
            argument(key),
            count(groups)
        ));
    }
    match (troubled.len(), worst.first()) {
        (_, None) if !too_many_groups.is_empty() => {}
        (_, None) => report.line("There is no stream with a consumer group here."),
        (0, Some((key, _))) => {
            report.line("No findings: they look healthy. For a closer look at the busiest:");
            report.line(format!("  STREAM.DOCTOR {}", argument(key)));
        }
        _ => report
            .line("The worst follow. STREAM.AUDIT lists more; STREAM.DOCTOR <key> looks closer."),
    }
    for (index, (key, stats)) in troubled.iter().enumerate() {
        report.group(
            key,
            stats,
            troubled[..index].iter().all(|(earlier, _)| earlier != key),
        );
    }
    report.finish()
}
