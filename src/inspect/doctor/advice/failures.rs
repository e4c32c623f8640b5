//! Advice on the findings about messages that fail.

use super::{Advice, Case, queue_for};
use crate::base::text::{argument, count, duration, shown};
use crate::inspect::Finding;
use crate::rules::{DeadLetterRule, Pause, Retry, Rules};
use safestream_common::finding::{POISON_DELIVERIES, RETRIED_DELIVERIES};

impl Case<'_> {
    pub(super) fn not_retried(&self) -> Advice {
        let cause = match self.stats.leases {
            Some(_) => "The RETRY rule skips those that were overdue already when it was set.",
            None => {
                "Their worker failed or gave up, and the server delivers nothing again by itself."
            }
        };
        let evidence = format!(
            "Entries pending for {} or more: {}. {cause}",
            duration(self.limit_ms),
            self.about(self.stats.stuck)
        );
        Advice::new("Nobody retries the messages that failed", evidence)
            .step(
                "To list them",
                self.scan(&format!("IDLE {}", self.limit_ms)),
            )
            .steps(self.retry_step())
    }

    pub(super) fn held_up(&self) -> Advice {
        let evidence = match self.stats.held_up.as_ref().filter(|_| self.may_see_policy) {
            Some(cause) => format!("It is held up: {cause}."),
            None => {
                "The cause is shown to a user who may read the group's dead-letter queue.".into()
            }
        };
        Advice::new("The policy is not doing all that it should", evidence).step(
            "To see whether that has passed, in \"held-up\"",
            self.command("STREAM.POLICY GET", ""),
        )
    }

    pub(super) fn retry_step(&self) -> Option<(String, String)> {
        if !self.stats.can_retry {
            let owner = self.stats.consumer_summary.as_ref()?.new_owner.as_ref()?;
            let purpose = "RETRY needs Redis 7.0. Until then, have a consumer run this regularly and handle what it answers";
            let options = format!("{} {}", argument(&owner.name), self.limit_ms);
            return Some((purpose.into(), self.command("STREAM.RECLAIM", &options)));
        }
        let with_retry = |mut rules: Rules| {
            let delivery = &mut rules.delivery;
            delivery.retry.get_or_insert(Retry {
                lease_ms: self.limit_ms,
                backoff: None,
                backlog_until_ms: None,
            });
            delivery.dead_letters.get_or_insert_with(|| DeadLetterRule {
                queue: queue_for(self.key_name),
                max_deliveries: POISON_DELIVERIES,
                idle_ms: None,
                orphans: false,
                rate: None,
            });
            rules.words_replaying_backlog()
        };
        self.set_policy(
            "To have stuck entries delivered again from now on, with a RETRY time longer than any message takes",
            with_retry,
        )
    }

    pub(super) fn dead_lettering(&self) -> Advice {
        const TITLE: &str = "Many messages are being dead-lettered";
        let Some(letters) = &self.stats.dead_letters else {
            return Advice::new(TITLE, String::new());
        };
        let mut evidence = format!(
            "{} {} went to the queue in the last {}: {} a minute.",
            if letters.is_all {
                "Of this group's messages,"
            } else {
                "Of this group's messages, the latest"
            },
            count(letters.recent),
            duration(letters.oldest_age_ms.max(1000)),
            count(letters.per_minute())
        );
        if let Some(given) = letters.out_of {
            evidence += &format!(
                " That is {}% of those delivered.",
                letters.recent * 100 / given
            );
        }
        if !self.may_see_policy {
            return Advice::new(TITLE, evidence);
        }
        let reasons = letters
            .reasons
            .iter()
            .map(|(reason, times)| format!("{} ({})", shown(reason), count(*times)));
        if !letters.reasons.is_empty() {
            evidence += &format!(
                " The top reasons among the latest: {}.",
                reasons.collect::<Vec<_>>().join(", ")
            );
        }
        evidence +=
            " If the fault is downstream and not in the messages, good ones are being set aside.";
        // In a pause the backlog grows, and a cap would take it.
        let may_pause = self.stats.cap.is_none() && !self.stats.has(Finding::LostUnread);
        let has_rule = self.stats.rules.dead_letters.is_some()
            && (may_pause || self.stats.rules.pause != Pause::None);
        let resume = has_rule.then(|| {
            (
                "Once it is fixed, end the pause".into(),
                (self.stats.shared_resume())
                    .unwrap_or_else(|| self.command("STREAM.POLICY RESUME", "")),
            )
        });
        let queue = argument(&letters.queue);
        let pause = (has_rule && self.stats.rules.pause == Pause::None).then(|| {
            (
                "To stop that until the fault is fixed; failed messages then stay pending".into(),
                self.command("STREAM.POLICY PAUSE", ""),
            )
        });
        Advice::new(TITLE, evidence)
            .step(
                "To count the records by reason",
                format!("STREAM.DLQ STATS {queue}"),
            )
            .steps(self.breaker_step())
            .steps(pause)
            .steps(resume)
            .step(
                "Then send the dead letters back to this group, if the fault is fixed",
                format!(
                    "STREAM.DLQ REDRIVE {queue} {} {} ALL ONLY DRYRUN WAIT",
                    self.key, self.group
                ),
            )
    }

    pub(super) fn downstream_failing(&self) -> Advice {
        let evidence = format!(
            "Of {} pending entries, {} were delivered {RETRIED_DELIVERIES} times or more, and new \
             ones are not getting through either. Something that all consumers depend on is down. \
             Claiming or dead-lettering will not help: read the consumers' logs and fix that first.",
            count(self.stats.pending),
            self.about(self.stats.retried)
        );
        Advice::new("Nearly every message is failing", evidence)
            .step(
                "To see the retried entries",
                self.scan(&format!("MINDELIVERIES {RETRIED_DELIVERIES}")),
            )
            .steps(self.breaker_step())
    }

    pub(super) fn poison(&self) -> Advice {
        let evidence = format!(
            "Entries delivered {POISON_DELIVERIES} times or more, while others get through: {}. \
             The fault is probably in those messages.",
            self.about(self.stats.poison)
        );
        let sweep = format!(
            "STREAM.DLQ SWEEP {} {} {} MAXDELIVERIES {POISON_DELIVERIES} IDLE {} DRYRUN WAIT",
            self.key,
            argument(&queue_for(self.key_name)),
            self.group,
            self.limit_ms
        );
        Advice::new("A few messages fail again and again", evidence)
            .step(
                "To list them",
                self.scan(&format!("MINDELIVERIES {POISON_DELIVERIES}")),
            )
            .step("To set them aside in a dead-letter queue", sweep)
    }
}
