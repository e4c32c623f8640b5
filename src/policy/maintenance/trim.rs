//! `TRIM`: removes the entries that every group has read and acknowledged, as far as they are beyond
//! the bounds.

use super::{Activity, Maintenance, Next, Turn};
use crate::base::error::Result;
use crate::jobs::Counts;
use crate::rules::Retention;
use crate::teardown::Trimmer;
use crate::work::Effect;
use std::time::Instant;

pub struct StreamTrimmer {
    retention: Retention,
    unfinished: Option<(Instant, Trimmer)>,
    /// Since when it has waited for the stream to rest, or for a sibling's trim to stand for its own.
    waiting_since: Option<Instant>,
    obstacle: Option<&'static str>,
}

impl StreamTrimmer {
    pub fn new(retention: Retention) -> Self {
        Self {
            retention,
            unfinished: None,
            waiting_since: None,
            obstacle: None,
        }
    }
}

impl Maintenance for StreamTrimmer {
    fn work(&mut self, turn: &mut Turn, activity: &mut Activity) -> Result<Next> {
        let (stream, deadline, mut counts) =
            (turn.group().stream, turn.deadline, Counts::default());
        let (policies, is_by_template) = (
            turn.siblings.policies.clone(),
            turn.policy.template().is_some(),
        );
        if is_by_template && policies.is_queue(stream) {
            return Ok(Next::AfterNextReview);
        }
        self.obstacle = self.retention.obstacle(stream);
        let (now, rest) = (turn.host.now(), |activity: &Activity| {
            // Only a command can move a group on.
            Next::after_review_or_ms(
                self.retention
                    .until_too_old(stream)
                    .filter(|_| activity.trim_blocked_by.is_none()),
            )
        });
        let wanted = self.waiting_since.take().unwrap_or(now);
        match turn
            .siblings
            .last_trim(stream, self.retention)
            .filter(|_| self.unfinished.is_none())
        {
            Some(last) if last.begun >= wanted => {
                activity.trim_blocked_by = last.blocked_by;
                return Ok(rest(activity));
            }
            Some(last) if last.rests_until > now => {
                self.waiting_since = Some(wanted);
                return Ok(Next::After(last.rests_until - now));
            }
            _ => {}
        }
        // The trimmer is taken out, so that after any failure the next trim starts afresh.
        let (begun, mut trimmer) = self.unfinished.take().unwrap_or_else(|| {
            let trimmer = policies.trimmer(
                stream,
                self.retention,
                turn.siblings
                    .templates()
                    .in_db(turn.host.db())
                    .unwrap_or_default(),
            );
            (
                now,
                if is_by_template {
                    trimmer.sparing_dead_letters()
                } else {
                    trimmer
                },
            )
        });
        let may_remove = || {
            policies.require_complete()?;
            turn.require_writable(Effect::of_trim(turn.host))
                .map(|()| true)
        };
        let is_done = trimmer.page(stream, deadline, &mut counts, may_remove)?;
        activity.trimmed += counts.affected;
        if !is_done {
            self.unfinished = Some((begun, trimmer));
            return Ok(Next::AT_ONCE);
        }
        turn.siblings
            .note_trim(stream, self.retention, (begun, now), &counts.blocked_by);
        activity.trim_blocked_by = counts.blocked_by;
        Ok(rest(activity))
    }

    fn limited_by(&self) -> Option<&'static str> {
        self.obstacle
    }
}
