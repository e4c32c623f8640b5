//! `REAP`: deletes the consumers that hold nothing and have not been seen for a while.

use super::Activity;
use crate::base::error::{Result, refuse};
use crate::base::settings::MAX_CONSUMERS;
use crate::base::text::count;
use crate::lease::PARKING_CONSUMER;
use crate::policy::duty::{Duty, DutyTurn, Next};
use crate::stream::cost;
use crate::work::Effect;
use crate::work::fence::is_fence_label;
use std::time::Duration;

pub struct ReapDuty {
    pub unseen_ms: u64,
}

impl Duty for ReapDuty {
    /// Lists and deletes in one tick, so a consumer cannot read in between.
    fn work(&mut self, turn: &mut DutyTurn, activity: &mut Activity) -> Result<Next> {
        // An empty poll is neither replicated nor saved. So after a restart or a failover a live
        // consumer can look idle, and reaping waits the `REAP` time first.
        if turn.serving_for < Duration::from_millis(self.unseen_ms) {
            return Ok(Next::AfterNextReview);
        }
        let (group, started) = (turn.group(), turn.host.now());
        let consumers = group.require()?.consumers;
        if consumers > MAX_CONSUMERS.get() {
            refuse!(
                "reaping would have to list {} consumers in one step of about {} ms; raise \
                 max-consumers for a while to accept that",
                count(consumers),
                cost::list_consumers_ms(consumers)
            );
        }
        let mut unseen = group.consumers()?;
        unseen.retain(|consumer| {
            consumer.pending == 0
                && consumer.idle_ms >= self.unseen_ms
                && !is_fence_label(&consumer.name)
                && consumer.name != PARKING_CONSUMER
        });
        if !unseen.is_empty() {
            turn.require_writable(Effect::Remove)?;
        }

        let deadline = turn.deadline.at_least(turn.host.clock().since(started));
        for consumer in &unseen {
            group.manage("DELCONSUMER", &[&consumer.name])?;
            activity.reaped += 1;
            if deadline.is_due() {
                return Ok(Next::AT_ONCE);
            }
        }
        Ok(Next::AfterNextReview)
    }
}
