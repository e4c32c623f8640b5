//! Advice on the findings about consumers that hold entries, or that have gone.

use super::{Advice, Case};
use crate::base::text::{argument, count, duration, entries, shown};
use crate::inspect::Finding;
use crate::inspect::doctor::NOT_REDELIVERED;
use safestream_common::diagnosis::ConsumerSummary;

impl Case<'_> {
    pub(super) fn never_acked(&self) -> Advice {
        let evidence = format!(
            "Of {} pending entries, {} were delivered once and never heard of again, and {} have \
             waited {} or more. Make the consumers call XACK once a message is handled (or read \
             with NOACK), or the list will grow until memory runs out.",
            count(self.stats.pending),
            self.about(self.stats.delivered_once()),
            self.about(self.stats.stuck),
            duration(self.limit_ms)
        );
        let purpose = if self.stats.has(Finding::Poison) {
            "First set the failing messages aside (see below), or this drops them too. \
             If the rest were in fact handled, drop them"
        } else {
            "If those messages were in fact handled, drop them"
        };
        let advice = Advice::new("Consumers do not acknowledge what they read", evidence)
            .step(
                "To see the oldest of them",
                self.command("STREAM.PENDINGSCAN", "0 COUNT 10"),
            )
            .step(purpose, self.purge(&format!("IDLE {}", self.limit_ms)));
        if !self.is_large() || self.stats.has(Finding::Poison) {
            return advice;
        }
        advice.step(
            "Or drop all that are pending, those in flight too, which is far quicker",
            self.purge("ALL LAZYFREE"),
        )
    }

    pub(super) fn dead_consumer(&self) -> Advice {
        const TITLE: &str = "A consumer has stopped while others work";
        let Some(ConsumerSummary {
            largest_dead: Some(dead),
            new_owner: Some(new_owner),
            dead: silent,
            ..
        }) = &self.stats.consumer_summary
        else {
            return Advice::new(TITLE, String::new());
        };
        let evidence = format!(
            "{} holds {} and was last seen {} ago. Nobody else gets them until they are \
             claimed. Silent consumers that hold entries: {}. Check that it is really gone: a \
             message that it is still working on would run twice. A handover drops the entries \
             whose message is gone, and counts them.",
            shown(&dead.name),
            entries(dead.pending),
            duration(dead.idle_ms),
            count(*silent)
        );
        if self.stats.leases.is_some() {
            let evidence = format!(
                "{} holds {} and was last seen {} ago. {NOT_REDELIVERED}",
                shown(&dead.name),
                entries(dead.pending),
                duration(dead.idle_ms)
            );
            return Advice::new(TITLE, evidence)
                .step("To see the policy", self.command("STREAM.POLICY GET", ""));
        }
        let (name, new_owner) = (argument(&dead.name), argument(&new_owner.name));
        Advice::new(TITLE, evidence)
            .step(
                "To see what it holds",
                self.scan(&format!("CONSUMER {name}")),
            )
            .step(
                "To give that to a live consumer, which must then read its own pending entries",
                self.delete_if_idle(&format!("CONSUMER {name} HANDOVER {new_owner} ")),
            )
    }

    pub(super) fn orphans(&self) -> Advice {
        let evidence = format!(
            "The messages of {} pending entries were trimmed or deleted before they were \
             acknowledged. If the consumers do acknowledge, those messages were never processed: \
             the stream's cap is too tight. Nobody can process them now.",
            self.about(self.stats.orphans)
        );
        Advice::new("Pending entries have lost their message", evidence)
            .step("To list their IDs", self.scan("ORPHANS"))
            .step("To drop them", self.purge("ORPHANS"))
    }

    pub(super) fn abandoned_group(&self) -> Advice {
        let last_seen_ms = self
            .stats
            .consumer_summary
            .as_ref()
            .and_then(|summary| summary.shortest_idle_ms);
        let silence = match last_seen_ms {
            Some(ms) => format!("No consumer was seen in the last {}", duration(ms)),
            None => "The group has no consumer".into(),
        };
        let is_quiet = self.stats.undelivered.count == 0 && last_seen_ms.is_some();
        let doubt = match is_quiet {
            true => {
                "They may be running all the same: a consumer that is blocked waiting for new messages does not \
                     count as seen, nor before Redis 7.2 one that polls and gets nothing."
            }
            false => "Check whether the consumers are running and can reach this server.",
        };
        let evidence = format!(
            "{silence}, and work is waiting: {} stuck and {} undelivered entries. {doubt}",
            self.about(self.stats.stuck),
            self.stats.undelivered.in_words()
        );
        let advice = Advice::new("Nobody reads this group", evidence)
            .step(
                "Start the consumers if they have stopped, and watch the figures",
                self.command("STREAM.PENDINGSTATS", ""),
            )
            .steps(
                (is_quiet && self.stats.leases.is_none())
                    .then(|| self.retry_step())
                    .flatten(),
            );
        if last_seen_ms.is_some_and(|ms| ms < self.limit_ms) {
            return advice;
        }
        advice.step(
            "Only if the group is no longer needed, delete it",
            self.delete_if_idle(if self.is_large() { "LAZYFREE " } else { "" }),
        )
    }

    pub(super) fn consumer_leak(&self) -> Advice {
        let leaked = self
            .stats
            .consumer_summary
            .as_ref()
            .map(|consumer_summary| {
                format!(
                    ", and {} of them hold nothing and are silent",
                    count(consumer_summary.leaked)
                )
            });
        let evidence = format!(
            "The group has {} consumers{}. Usually each restart picks a new name, and the server \
             never forgets one. Give the consumers stable names.",
            count(self.stats.consumer_count),
            leaked.unwrap_or_default()
        );
        let (purpose, which) = match self.stats.consumer_summary {
            Some(_) => (
                "To remove the silent ones that hold nothing",
                format!("IDLE {}", self.limit_ms),
            ),
            None => (
                "To remove all that hold nothing; live ones come back with their next read",
                "LAZYFREE".into(),
            ),
        };
        Advice::new("Consumer names pile up", evidence)
            .step(
                "To see the consumers that hold the most",
                self.command("STREAM.PENDINGSTATS", "CONSUMERS 20"),
            )
            .step(
                purpose,
                self.command("STREAM.REAP", &format!("{which} DRYRUN WAIT")),
            )
            .step(
                "To have empty ones removed after a day, see what policy the group has, then add \
         REAP 86400000 with STREAM.POLICY SET",
                self.command("STREAM.POLICY GET", ""),
            )
    }
}
