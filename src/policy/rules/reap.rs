//! `REAP`: deletes the consumers that hold nothing and have not been seen for a while.

use super::Activity;
use crate::base::error::Result;
use crate::policy::duty::{Duty, DutyTurn, Next};
use crate::teardown::{is_leaked, reapable_consumers};
use crate::work::Effect;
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
        let mut unseen = reapable_consumers(group)?;
        unseen.retain(|consumer| is_leaked(consumer, self.unseen_ms));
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
