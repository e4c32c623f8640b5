//! The part of a group's report about its policy.

use super::Report;
use crate::base::text::{argument, count, duration, entries, shown};
use crate::catalog::LATELY_MS;
use crate::inspect::Stats;
use crate::inspect::dead_letters::DeadLetters;
use crate::rules::{Activity, Pause, Policy, Progress};
use crate::stream::GroupName;

fn totals(policy: &Policy, activity: &Activity) -> Vec<String> {
    let (rules, delivery) = (&policy.rules, &policy.rules.delivery);
    let totals = [
        (
            delivery.retry.is_some(),
            activity.redelivered,
            "delivered again",
        ),
        (
            delivery.dead_letters.is_some(),
            activity.dead_lettered,
            "dead-lettered",
        ),
        (
            activity.orphans_dropped > 0,
            activity.orphans_dropped,
            "orphans dropped",
        ),
        (
            delivery.disconnect_ms.is_some(),
            activity.departures,
            "consumers disconnected with entries in hand",
        ),
        (
            delivery.bound_backlog(),
            activity.refused,
            "new entries refused",
        ),
        (
            rules.reap_ms.is_some(),
            activity.reaped,
            "consumers removed",
        ),
        (rules.trim.is_some(), activity.trimmed, "trimmed"),
    ];
    let wanted = totals.into_iter().filter(|(has_rule, ..)| *has_rule);
    wanted
        .map(|(_, total, what)| format!("{} {what}", count(total)))
        .collect()
}

fn queue_in_words(letters: &DeadLetters) -> String {
    let lately = match letters.recent {
        0 => String::new(),
        recent => format!(
            " {}{} came from this group in the last {}, the latest {} ago.",
            if letters.is_all { "" } else { "At least " },
            count(recent),
            duration(LATELY_MS),
            duration(letters.newest_age_ms)
        ),
    };
    format!(
        "The dead-letter queue {} holds {}.{lately}",
        shown(&letters.queue),
        entries(letters.queue_length)
    )
}

impl Report<'_> {
    pub(super) fn stranded_policies(&mut self) {
        for (index, (GroupName { key, group }, cause)) in self.briefing.stranded.iter().enumerate()
        {
            if index == 0 {
                self.heading("Policies whose group is missing [held-up]");
            }
            self.paragraph(2, &format!("{cause}. With RECREATE in the policy, a consumer's read would make it again. If the group is gone for good:"));
            self.command(&format!(
                "STREAM.POLICY DEL {} {}",
                argument(key),
                argument(group)
            ));
        }
    }

    pub(super) fn pause(&mut self, stats: &Stats) {
        let readers = match stats.rules.pause {
            Pause::None => return,
            Pause::Policy => "",
            Pause::Delivery => " Readers get no new messages either.",
        };
        let text = format!(
            "This group's policy is paused, so nothing is retried or dead-lettered. {} ends that.{readers}",
            stats
                .shared_resume()
                .unwrap_or("STREAM.POLICY RESUME".into())
        );
        self.paragraph(0, &text);
    }

    /// The rules name the queue, and their findings quote it.
    pub(super) fn may_see_policy(&self, stats: &Stats) -> bool {
        stats.dead_letters.as_ref().is_none_or(|letters| {
            self.briefing
                .visibility
                .as_ref()
                .is_some_and(|visibility| visibility.shows(self.host, &letters.queue))
        })
    }

    pub(super) fn policy(&mut self, stats: &Stats) {
        let policy = match &*stats.policy {
            Ok(None) => return,
            Ok(Some(policy)) => policy,
            Err(cause) => {
                self.heading("Policy");
                return self.paragraph(2, &format!("It cannot be read here: {}.", cause.message()));
            }
        };
        let template = policy
            .template()
            .map(|template| format!(", from the template {}", shown(&template.name)));
        self.heading(format!("Policy{}", template.unwrap_or_default()));
        if !self.may_see_policy(stats) {
            return self.paragraph(
                2,
                "It is not shown, because this user may not read its dead-letter queue.",
            );
        }
        self.line(format!("  {}", policy.rules.words()));
        if let Some(ms) = stats.rules.gives_up_after_ms() {
            let in_outage = match stats.rules.breaker {
                Some(_) => "The breaker stops that clock in an outage.",
                None => "So are good ones in a longer outage, unless you add BREAKER.",
            };
            self.paragraph(
                2,
                &format!(
                    "A message that always fails is given up on after about {}. {in_outage}",
                    duration(ms)
                ),
            );
        }
        if let Some(letters) = &stats.dead_letters {
            self.paragraph(2, &queue_in_words(letters));
        }
        let Some(Progress {
            activity, held_up, ..
        }) = (self.briefing.sources.progress_of)(self.host, policy)
        else {
            return self.paragraph(2, "Policies run on the primary only.");
        };
        let totals = totals(policy, &activity);
        if !totals.is_empty() {
            self.paragraph(
                2,
                &format!("Since this server took it up: {}.", totals.join(", ")),
            );
        }
        if activity.is_alerting {
            self.paragraph(2, "More entries are pending than ALERT allows.");
        }
        if let Some(group) = activity.trim_blocked_by.filter(|_| stats.length > 0) {
            self.paragraph(
                2,
                &format!(
                    "TRIM waits for group {}, which needs the oldest entry.",
                    shown(&group)
                ),
            );
        }
        if let Some(cause) = held_up {
            self.paragraph(2, &format!("Held up: {cause}."));
        }
    }
}
