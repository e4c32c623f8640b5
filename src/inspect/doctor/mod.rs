//! `STREAM.DOCTOR`: the statistics as a report for someone who has never heard of a pending list.

mod advice;
mod figures;
mod groupless;
mod policy;

use super::audit_row::{Figures, Found};
use super::key_facts::KeyFacts;
use super::mistakes::Mistake;
use super::unprotected::Note;
use super::{Finding, Groupless, Sources, Stats};
use crate::base::text::{argument, count, duration, shown};
use crate::base::value::{Bytes, Value};
use crate::host::Host;
use crate::host::access::Visibility;
use crate::jobs::Record;
use crate::rules::Pause;
use crate::stream::{GroupName, Stream};
use std::cmp::Reverse;
use std::rc::Rc;

const WIDTH: usize = 78;
const GROUPS_SHOWN: usize = 10;
const JOBS_SHOWN: usize = 10;

const FENCED: &str = "This group gets no new messages: its position is the largest ID, which is \
    how STREAM.SAFEDEL holds a group that it is deleting. STREAM.JOB LIST on the primary shows \
    that job, and cancelling it gives the position back. If there is none, set one with XGROUP SETID.";
const NOT_REDELIVERED: &str = "The RETRY rule has not delivered the stuck entries again: the \
    readers are behind or absent, the policy is paused or held up, or they are skipped backlog.";
const ABOUT_DRY_RUNS: &str = "A command with DRYRUN changes nothing: \"affected\" in its answer \
    is what it would do. Leave DRYRUN out to do it.";

/// A count, with `hedge` before it if it is an estimate.
fn with_uncertainty(hedge: &str, is_exact: bool, number: u64) -> String {
    let hedge = if is_exact || number == 0 { "" } else { hedge };
    format!("{hedge}{}", count(number))
}

/// What a report tells beyond the statistics.
pub struct Briefing {
    pub jobs: Vec<Record>,
    pub mistakes: Vec<Mistake>,
    /// `None` if the user may see no other key than the one named.
    pub visibility: Option<Visibility>,
    pub sources: Rc<Sources>,
    /// The policies that are held up and have no group to show that on, each with the cause.
    pub stranded: Vec<(GroupName, String)>,
    /// The streams whose scheduled messages cannot be added, each with the cause.
    pub waiting_schedules: Vec<(Bytes, String)>,
    pub unguarded: Vec<Note>,
    /// The one user who may be named, if the caller may not list them all.
    pub only_user: Option<Bytes>,
}

impl Briefing {
    fn shows_user(&self, user: &[u8]) -> bool {
        self.only_user.as_ref().is_none_or(|only| only == user)
    }
}

struct Report<'a> {
    host: &'a dyn Host,
    briefing: &'a Briefing,
    text: String,
}

impl<'a> Report<'a> {
    /// In RESP2 `redis-cli` prints line breaks only for the commands that it knows.
    fn new(host: &'a dyn Host, briefing: &'a Briefing) -> Self {
        let text = "(All on one line? Type HELLO 3 first, or use redis-cli --raw.)\n".into();
        let mut report = Self {
            host,
            briefing,
            text,
        };
        report.jobs(&briefing.jobs);
        report.mistakes(&briefing.mistakes);
        report.unguarded();
        report.stranded_policies();
        report.waiting_schedules();
        report
    }

    fn line(&mut self, line: impl AsRef<str>) {
        self.text.push_str(line.as_ref().trim_end());
        self.text.push('\n');
    }

    fn command(&mut self, command: &str) {
        self.line(format!("       {command}"));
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

    fn mistakes(&mut self, mistakes: &[Mistake]) {
        if !mistakes.is_empty() {
            self.heading("Commands that succeeded but look mistyped [likely-mistake]");
        }
        for mistake in mistakes.iter().take(JOBS_SHOWN) {
            let ago = duration(self.host.clock().since(mistake.last).as_millis() as u64);
            let times = match mistake.times {
                1 => String::new(),
                times => format!(", the last of {}", count(times)),
            };
            self.paragraph(2, &format!("{ago} ago{times}: {}.", mistake.text));
        }
    }

    fn waiting_schedules(&mut self) {
        for (index, (key, cause)) in self.briefing.waiting_schedules.iter().enumerate() {
            if index == 0 {
                self.heading("Scheduled messages that cannot be added [schedule-waiting]");
            }
            self.paragraph(2, &format!("{cause} To see them:"));
            self.command(&format!("STREAM.SCHEDULED {} COUNT 10", argument(key)));
        }
    }

    fn unguarded(&mut self) {
        let briefing = self.briefing;
        let notes = briefing
            .unguarded
            .iter()
            .filter(|note| briefing.shows_user(&note.gap.user));
        for (index, Note { key, gap }) in notes.enumerate() {
            if index == 0 {
                self.heading("Commands that ran unguarded [unprotected-user]");
            }
            let (command, user, key) = (gap.commands(), shown(&gap.user), shown(key));
            self.paragraph(
                2,
                &format!("{command} of user {user}, first on key {key}. To mend that:"),
            );
            self.command(&gap.acl_line());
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
        self.pause(stats);
        self.backlog(stats);
        self.histograms(stats);
        self.consumers(stats);
        self.policy(stats);
        self.findings(key, stats, key_findings);
    }

    fn findings(&mut self, key: &[u8], stats: &Stats, key_findings: bool) {
        self.heading("Findings");
        let findings: Vec<_> = stats
            .findings
            .iter()
            .filter(|finding| key_findings || !finding.is_about_key())
            .collect();
        if findings.is_empty() && stats.stuck > 0 {
            self.paragraph(2, &format!("{NOT_REDELIVERED} To see them:"));
            let (key, group) = (argument(key), argument(&stats.group));
            self.command(&format!(
                "STREAM.PENDINGSCAN {key} {group} 0 IDLE {} COUNT 10",
                stats.stuck_after_ms
            ));
        } else if findings.is_empty() && stats.rules.pause != Pause::None {
            self.line("  None, but the policy is not at work: see above.");
        } else if findings.is_empty() && !self.briefing.mistakes.is_empty() {
            self.line("  None, but see the commands at the top.");
        } else if findings.is_empty() {
            self.line("  None: this group looks healthy.");
        }
        let may_see_policy = self.may_see_policy(stats);
        for (index, &&finding) in findings.iter().enumerate() {
            if index > 0 {
                self.line("");
            }
            self.advice(
                index + 1,
                finding,
                advice::on(finding, key, stats, may_see_policy, self.briefing),
            );
        }
    }

    fn advice(&mut self, number: usize, finding: Finding, advice: advice::Advice) {
        self.line(format!("  {number}. {} [{}]", advice.title, finding.code()));
        self.paragraph(5, &advice.evidence);
        for (purpose, command) in advice.steps {
            self.paragraph(5, &format!("{purpose}:"));
            self.command(&command);
        }
    }

    fn finish(mut self) -> Value {
        if self.text.contains(" DRYRUN") {
            self.line("");
            self.paragraph(0, ABOUT_DRY_RUNS);
        }
        Value::Report(self.text)
    }
}

/// For a key that is missing or of another type.
pub fn report_without_stream(host: &dyn Host, briefing: &Briefing) -> Value {
    Report::new(host, briefing).finish()
}

pub fn report_on_key(
    stream: Stream,
    facts: &KeyFacts,
    groups: &mut [Stats],
    briefing: &Briefing,
) -> Value {
    let (mut report, key) = (Report::new(stream.host, briefing), stream.key);
    groups.sort_by_key(|stats| Reverse(stats.severity()));
    for (index, stats) in groups.iter().take(GROUPS_SHOWN).enumerate() {
        report.group(key, stats, index == 0);
    }
    if groups.is_empty() {
        report.groupless(stream, &Groupless::of(stream, facts));
    } else if groups.len() > GROUPS_SHOWN {
        report.heading(format!(
            "These are the worst {GROUPS_SHOWN} of {} groups. For all of them:",
            groups.len()
        ));
        report.line(format!("  STREAM.PENDINGSTATS {}", argument(key)));
    }
    report.finish()
}

pub(super) fn report_on_database(host: &dyn Host, found: &Found, briefing: &Briefing) -> Value {
    let mut report = Report::new(host, briefing);
    let troubled: Vec<_> = found.worst.iter().filter(|row| row.needs_a_look).collect();
    report.heading(format!(
        "Consumer groups checked in database {}: {}.",
        host.db(),
        count(found.groups_seen)
    ));
    for (key, &groups) in &found.too_many_groups {
        report.line(format!(
            "Not checked: {} has {} groups, more than the max-groups setting.",
            argument(key),
            count(groups)
        ));
    }
    match (troubled.len(), found.worst.first()) {
        (_, None) if !found.too_many_groups.is_empty() => {}
        (_, None) => report.line("There is no stream with a consumer group here."),
        (0, Some(_)) if !briefing.stranded.is_empty() => {
            report.line("They have no findings, but see the policies above.")
        }
        (0, Some(row)) => {
            report.line("No findings: they look healthy. For a closer look at the busiest:");
            report.line(format!("  STREAM.DOCTOR {}", argument(&row.key)));
        }
        _ => report
            .line("The worst follow. STREAM.AUDIT lists more; STREAM.DOCTOR <key> looks closer."),
    }
    for (index, row) in troubled.iter().enumerate() {
        let is_first_of_key = troubled[..index]
            .iter()
            .all(|earlier| earlier.key != row.key);
        match &row.figures {
            Figures::Group(stats) => report.group(&row.key, stats, is_first_of_key),
            Figures::Groupless(figures) => report.groupless(Stream::new(host, &row.key), figures),
        }
    }
    report.finish()
}
