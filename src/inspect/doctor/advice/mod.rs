//! For each finding: what it means, the evidence, and what to type next. The first step only
//! looks, and whatever removes or moves something is suggested with `DRYRUN`.

mod failures;
mod stalls;
mod trimming;

pub use stalls::on_eviction;
pub use trimming::on_groupless;

use super::{Briefing, NOT_REDELIVERED, with_uncertainty};
use crate::base::settings::GUARD_THRESHOLD;
use crate::base::text::{argument, count, duration, entries, shown};
use crate::inspect::stats::ConsumerSummary;
use crate::inspect::{Finding, Stats};
use crate::rules::{Pause, Rules};
use crate::stream::slot;

pub struct Advice {
    pub title: &'static str,
    pub evidence: String,
    /// Each step's purpose, and its command.
    pub steps: Vec<(String, String)>,
}

impl Advice {
    fn new(title: &'static str, evidence: String) -> Self {
        Self {
            title,
            evidence,
            steps: Vec::new(),
        }
    }

    fn step(self, purpose: &str, command: String) -> Self {
        self.steps(Some((purpose.into(), command)))
    }

    fn steps(mut self, step: Option<(String, String)>) -> Self {
        self.steps.extend(step);
        self
    }
}

/// A name for the stream's dead-letter queue that is in its cluster slot.
fn queue_for(key: &[u8]) -> Vec<u8> {
    let tagged = |tag: &[u8], rest: &[u8]| [b"{", tag, b"}", rest, b":dlq"].concat();
    let in_slot = [tagged(key, b""), [key, b":dlq"].concat()]
        .into_iter()
        .find(|name| slot::of(name) == slot::of(key));
    in_slot.unwrap_or_else(|| tagged(slot::tag_for(key).to_string().as_bytes(), key))
}

pub fn on(
    finding: Finding,
    key_name: &[u8],
    stats: &Stats,
    may_see_policy: bool,
    briefing: &Briefing,
) -> Advice {
    let case = Case {
        stats,
        may_see_policy,
        key_name,
        key: argument(key_name),
        group: argument(&stats.group),
        limit_ms: stats.stuck_after_ms,
    };
    let mut advice = match finding {
        Finding::LostUnread => case.lost_unread(),
        Finding::HeldUp => case.held_up(),
        Finding::NeverAcked => case.never_acked(),
        Finding::DeadConsumer => case.dead_consumer(),
        Finding::DownstreamFailing => case.downstream_failing(),
        Finding::Poison => case.poison(),
        Finding::Orphans => case.orphans(),
        Finding::AbandonedGroup => case.abandoned_group(),
        Finding::ConsumerLeak => case.consumer_leak(),
        Finding::FallingBehind => case.falling_behind(),
        Finding::CapFull => case.cap_full(),
        Finding::CompetingReclaimer => case.competing_reclaimer(),
        Finding::DelWouldStall => case.del_would_stall(),
        Finding::UnlinkWouldStall => case.unlink_would_stall(),
        Finding::ExpiryWouldStall => case.expiry_would_stall(),
        Finding::EvictionWouldStall => case.eviction_would_stall(),
        Finding::NotRetried => case.not_retried(),
        Finding::DeadLettering => case.dead_lettering(),
        Finding::TrimBlocked => case.trim_blocked(),
        Finding::Untrimmed => case.untrimmed(),
        Finding::UnprotectedUser => case.unprotected_user(briefing),
        Finding::SampleUnreliable => case.sample_unreliable(),
    };
    // What a paused group has pending is waiting for the pause to end.
    if stats.rules.pause != Pause::None {
        advice
            .steps
            .retain(|(_, command)| !command.starts_with("STREAM.PURGE"));
    }
    advice
}

struct Case<'a> {
    stats: &'a Stats,
    may_see_policy: bool,
    key_name: &'a [u8],
    /// These two are quoted for a command.
    key: String,
    group: String,
    /// The idle time that makes an entry stuck.
    limit_ms: u64,
}

impl Case<'_> {
    /// A count that may have been scaled up from a sample.
    fn about(&self, number: u64) -> String {
        with_uncertainty("about ", self.stats.exact, number)
    }

    /// Whether a rebuild is worth what clients may notice of it.
    fn is_large(&self) -> bool {
        self.stats.pending >= GUARD_THRESHOLD.get()
    }

    /// A command on this group.
    fn command(&self, name: &str, options: &str) -> String {
        let command = format!("{name} {} {} {options}", self.key, self.group);
        command.trim_end().to_owned()
    }

    fn scan(&self, filter: &str) -> String {
        self.command("STREAM.PENDINGSCAN", &format!("0 {filter} COUNT 10"))
    }

    fn purge(&self, filter: &str) -> String {
        self.command("STREAM.PURGE", &format!("{filter} DRYRUN WAIT"))
    }

    /// The command that deletes the group, or the consumer that `scope` names, only if it has been
    /// idle.
    fn delete_if_idle(&self, scope: &str) -> String {
        let (key, group, limit_ms) = (&self.key, &self.group, self.limit_ms);
        format!("STREAM.SAFEDEL {key} GROUP {group} {scope}IFIDLE {limit_ms} DRYRUN WAIT")
    }

    /// A step that sets the group's policy. That replaces every rule, so `words` gets the present ones to add to.
    fn set_policy(
        &self,
        purpose: &str,
        words: impl FnOnce(Rules) -> String,
    ) -> Option<(String, String)> {
        let policy = (*self.stats.policy)
            .as_ref()
            .ok()
            .filter(|_| self.may_see_policy)?
            .as_ref();
        let aside = match policy.and_then(|policy| policy.template()) {
            Some(template) => format!(
                ". This takes the group out of the template {}; or change that instead",
                shown(&template.name)
            ),
            None => String::new(),
        };
        let rules = policy
            .map(|policy| policy.rules.clone())
            .unwrap_or_default();
        Some((
            format!("{purpose}{aside}"),
            self.command("STREAM.POLICY SET", &words(rules)),
        ))
    }

    fn never_acked(&self) -> Advice {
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

    fn dead_consumer(&self) -> Advice {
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

    fn orphans(&self) -> Advice {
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

    fn abandoned_group(&self) -> Advice {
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

    fn consumer_leak(&self) -> Advice {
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

    fn falling_behind(&self) -> Advice {
        let remedy = if self.stats.rules.pause == Pause::Delivery {
            "end the pause with STREAM.POLICY RESUME"
        } else if self.stats.has(Finding::DownstreamFailing) {
            "first stop the failures"
        } else if self.stats.is_throttled {
            "the policy's THROTTLE holds them back, so raise it or have the producers add less"
        } else {
            "add consumers or make them faster"
        };
        let evidence = format!(
            "Entries that no consumer has been handed yet: {}. The oldest has waited {}. They are not \
             stuck, and claiming will not help: {remedy}.",
            self.stats.undelivered.in_words(),
            duration(self.stats.oldest_undelivered_age_ms().unwrap_or(0))
        );
        Advice::new("Consumers do not keep up", evidence).step(
            "To watch \"undelivered\" fall",
            self.command("STREAM.PENDINGSTATS", ""),
        )
    }

    fn cap_full(&self) -> Advice {
        let evidence = format!(
            "{} entries are pending and MAXPENDING is {}, so {} new ones wait. If that lasts, the \
             consumers have died or are too slow for this cap, or the pending entries are never settled.",
            count(self.stats.pending),
            count(self.stats.rules.max_pending().unwrap_or(0)),
            self.stats.undelivered.in_words()
        );
        Advice::new("The cap holds new messages back", evidence)
            .step(
                "To see what fills it",
                self.command("STREAM.PENDINGSCAN", "0 COUNT 10"),
            )
            .step(
                "To see the rules, before you raise the cap or add RETRY with STREAM.POLICY SET",
                self.command("STREAM.POLICY GET", ""),
            )
    }

    fn competing_reclaimer(&self) -> Advice {
        let evidence = "Within the last ten minutes, a client has repeatedly claimed entries that the RETRY \
            rule would still leave alone. That runs messages twice, cuts their delays short and uses up \
            their attempts. Turn the application's claim loop off, or make its idle time longer than \
            the lease and the longest backoff together.";
        Advice::new("A claim loop fights the RETRY rule", evidence.into()).step(
            "To see the lease and the backoff",
            self.command("STREAM.POLICY GET", ""),
        )
    }

    fn sample_unreliable(&self) -> Advice {
        let evidence = "The entries came in bursts that the sample could not account for. \
                        The pending count is exact all the same.";
        Advice::new("The sampled figures may be wrong", evidence.into()).step(
            "To read every entry, without stalling the server",
            self.command("STREAM.PENDINGSTATS", "EXACT"),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_suggested_queue_is_in_the_streams_slot() {
        assert_eq!(queue_for(b"orders"), b"{orders}:dlq");
        assert_eq!(queue_for(b"{eu}orders"), b"{eu}orders:dlq");
        for key in ["", "a}b", "{}x", "{"] {
            assert_eq!(
                slot::of(&queue_for(key.as_bytes())),
                slot::of(key.as_bytes())
            );
        }
    }
}
