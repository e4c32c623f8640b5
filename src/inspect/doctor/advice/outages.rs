//! Advice on the rules for outages and flow: when they act, and when they would help.

use super::{Advice, Case};
use crate::base::text::{count, duration};
use crate::inspect::Finding;
use crate::rules::{BreakerRule, LONGEST_WAIT_MS, Pause, Rules};

const SUGGESTED_BREAKER: BreakerRule = BreakerRule {
    failures: 5,
    cooldown_ms: 5000,
};
/// In a stream that a cap keeps shorter than this, the suggested `MAXBACKLOG` is this.
const LEAST_BACKLOG: u64 = 1000;

type Step = Option<(String, String)>;

impl Case<'_> {
    pub(super) fn breaker_open(&self) -> Advice {
        let stats = self.stats;
        let risk = match stats.cap.is_some() && !stats.rules.bound_backlog() {
            true => {
                "But producers cap this stream, and the cap takes the messages that wait too long."
            }
            false => "No message is lost meanwhile.",
        };
        let evidence = format!(
            "It opened {} ago, because one message after another failed. Readers wait, and no attempt is used up. \
             One message goes out as a probe after each rest of {}, and the first acknowledgement closes the breaker. \
             Read the consumers' logs, and repair what they depend on. {risk}",
            duration(
                stats
                    .taken_ms
                    .saturating_sub(stats.breaker_opened_ms.unwrap_or(0))
            ),
            duration(stats.rules.breaker.map_or(0, |rule| rule.cooldown_ms)),
        );
        let resume = (stats.rules.pause == Pause::None).then(|| {
            (
                "Only if the fault is in the messages themselves, close it now".into(),
                self.command("STREAM.POLICY RESUME", ""),
            )
        });
        Advice::new("The breaker has stopped deliveries", evidence)
            .step(
                "To see the failed messages",
                self.command("STREAM.PENDINGSCAN", "0 COUNT 10"),
            )
            .steps(self.max_backlog_step().filter(|_| stats.cap.is_some()))
            .steps(resume)
    }

    pub(super) fn backlog_full(&self) -> Advice {
        let stats = self.stats;
        let remedy = if stats.rules.pause == Pause::Delivery {
            "End the pause"
        } else if stats.has(Finding::BreakerOpen) {
            "End the outage that has opened the breaker"
        } else if stats.stuck * 2 > stats.pending + stats.undelivered.count {
            "Most of them are stuck, so have those retried or dead-lettered"
        } else {
            "Start or add consumers, or have the producers add less"
        };
        let most = stats.rules.max_backlog.unwrap_or(0);
        let evidence = format!(
            "MAXBACKLOG is {}, and the group has {} pending and {} undelivered entries. XADD answers BACKLOGFULL \
             while there is no room, and producers have to try again. {remedy}.",
            count(most),
            count(stats.pending),
            stats.undelivered.in_words()
        );
        let doubled = |mut rules: Rules| {
            rules.delivery.max_backlog = Some(most.saturating_mul(2).min(i64::MAX as u64));
            rules.words()
        };
        Advice::new("The stream refuses new messages", evidence)
            .step(
                "To watch \"refused\"",
                self.command("STREAM.POLICY GET", ""),
            )
            .steps(self.set_policy("To double the limit, if the server has the memory", doubled))
    }

    pub(super) fn lease_too_short(&self) -> Advice {
        const TITLE: &str = "Messages take longer than their lease";
        let Some((late, retry)) = self.stats.lateness.zip(self.stats.rules.retry) else {
            return Advice::new(TITLE, String::new());
        };
        let (shortest, longest) = (duration(late.shortest_ms), duration(late.longest_ms));
        let evidence = format!(
            "Entries that were acknowledged after they had been delivered again or dead-lettered: at least {}. \
             Their workers took {}, and the lease is {}. Such messages run twice. If only a few are that slow, their \
             workers can send STREAM.EXTEND instead of all having a longer lease.",
            count(late.entries),
            if shortest == longest {
                longest
            } else {
                format!("from {shortest} to {longest}")
            },
            duration(retry.lease_ms),
        );
        let longer = |mut rules: Rules| {
            (rules.delivery.retry.iter_mut())
                .for_each(|retry| retry.lease_ms = late.suggested_lease_ms().min(LONGEST_WAIT_MS));
            rules.words()
        };
        Advice::new(TITLE, evidence)
            .step(
                "To see how long the entries in hand have been out",
                self.command("STREAM.PENDINGSTATS", ""),
            )
            .steps(self.set_policy("To make the lease twice the longest time seen", longer))
    }

    pub(super) fn breaker_step(&self) -> Step {
        let rules = &self.stats.rules;
        rules.retry.filter(|_| rules.breaker.is_none())?;
        self.set_policy(
            "To have deliveries stop by themselves while every message fails",
            |mut rules| {
                rules.delivery.breaker = Some(SUGGESTED_BREAKER);
                rules.words()
            },
        )
    }

    pub(super) fn max_backlog_step(&self) -> Step {
        if !self.stats.can_retry || self.stats.rules.bound_backlog() {
            return None;
        }
        let purpose = "If the producers can handle an error, have XADD refuse new messages in place of dropping old ones";
        self.set_policy(purpose, |mut rules| {
            rules.delivery.max_backlog = Some((2 * self.stats.length).max(LEAST_BACKLOG));
            rules.words()
        })
    }
}
