//! `REAP`: deletes the consumers that hold nothing and have not been seen for a while.

use super::{Activity, Maintenance, Next, Turn};
use crate::base::error::Result;

use crate::teardown::{is_leaked, reapable_consumers};
use crate::work::Effect;
use std::time::Instant;

/// On a busy stream, looks are this fraction of the `REAP` time apart, up to this long.
const SPACING: (u64, u64) = (100, 10_000);

pub struct ConsumerReaper {
    unseen_ms: u64,
    looked: Option<Instant>,
}

impl ConsumerReaper {
    pub fn new(unseen_ms: u64) -> Self {
        Self {
            unseen_ms,
            looked: None,
        }
    }
}

impl Maintenance for ConsumerReaper {
    /// Lists and deletes in one tick, so a consumer cannot read in between.
    fn work(&mut self, turn: &mut Turn, activity: &mut Activity) -> Result<Next> {
        // An empty poll is neither replicated nor saved. So after a restart or a failover a live
        // consumer can look idle, and reaping waits the `REAP` time first.
        let serving_ms = turn.serving_for.as_millis() as u64;
        if serving_ms < self.unseen_ms {
            return Ok(Next::after_review_or_ms(Some(self.unseen_ms - serving_ms)));
        }
        let (group, started) = (turn.group(), turn.host.now());
        let spacing_ms = (self.unseen_ms / SPACING.0).min(SPACING.1);
        if let Some(since_ms) = self
            .looked
            .map(|at| (started - at).as_millis() as u64)
            .filter(|&ms| ms < spacing_ms)
        {
            return Ok(Next::after_review_or_ms(Some(spacing_ms - since_ms)));
        }
        let empty = reapable_consumers(group, turn.siblings.consumer_count(group)?)?
            .into_iter()
            .filter(|consumer| is_leaked(consumer, 0));
        let (unseen, seen): (Vec<_>, Vec<_>) =
            empty.partition(|consumer| consumer.idle_ms >= self.unseen_ms);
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
        self.looked = Some(started);
        let waits = seen
            .iter()
            .map(|consumer| self.unseen_ms - consumer.idle_ms);
        Ok(Next::after_review_or_ms(waits.min()))
    }
}
