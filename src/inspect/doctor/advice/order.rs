//! Advice on entries that wait for their turn, and on scheduled messages that cannot be added.

use super::{Advice, Case};
use crate::base::text::{count, shown};
use crate::rules::{OrderRule, Rules};

impl Case<'_> {
    pub(super) fn hot_key(&self) -> Advice {
        const TITLE: &str = "One key holds up the others";
        let stats = self.stats;
        let Some((hot, order)) = stats.hot_key.as_ref().zip(stats.rules.order.as_ref()) else {
            return Advice::new(TITLE, String::new());
        };
        let evidence = format!(
            "{} entries wait for their turn, and at the HOLD of {} the group reads no further ahead. Of the oldest {}, \
             {} have {} as their {}. Such entries go out one at a time, so more workers do not help. Either the first of \
             them is failing, or they arrive faster than one worker handles them.",
            count(stats.held().unwrap_or(0)),
            count(order.hold),
            count(hot.examined),
            count(hot.entries),
            shown(&hot.value),
            shown(&order.field),
        );
        let larger = |mut rules: Rules| {
            (rules.delivery.order.iter_mut())
                .for_each(|order| order.hold = (order.hold * 10).min(OrderRule::MOST_HELD));
            rules.words()
        };
        let raise = self.set_policy("To let the other keys get past a burst", larger);
        Advice::new(TITLE, evidence)
            .step(
                "To see the entries whose turn it is",
                self.scan("MINDELIVERIES 1"),
            )
            .steps(raise.filter(|_| order.hold < OrderRule::MOST_HELD))
    }

    pub(super) fn schedule_waiting(&self) -> Advice {
        let evidence = self.stats.schedule_wait.clone().unwrap_or_default();
        Advice::new("Scheduled messages cannot be added", evidence).step(
            "To see them",
            format!("STREAM.SCHEDULED {} COUNT 10", self.key),
        )
    }
}
