//! `TRIM`: removes the entries that every group has read and acknowledged, as far as they are beyond
//! the bounds.

use super::{Activity, Duty, DutyTurn, Next};
use crate::base::error::Result;
use crate::rules::Retention;
use crate::stream::{Id, Stream};
use crate::teardown::Trimmer;
use crate::work::Effect;
use crate::work::jobs::Counts;

pub struct TrimDuty {
    retention: Retention,
    unfinished: Option<Trimmer>,
}

impl TrimDuty {
    pub fn new(retention: Retention) -> Self {
        Self {
            retention,
            unfinished: None,
        }
    }
}

/// The milliseconds until the oldest entry is past `MAXAGE`.
pub fn until_too_old(stream: Stream, retention: Retention) -> Option<u64> {
    let (max_age_ms, first) = (retention.max_age_ms?, stream.first_in(Id::MIN..=Id::MAX)?);
    Some(
        first
            .ms
            .saturating_add(max_age_ms + 1)
            .saturating_sub(stream.host.now_ms()),
    )
}

impl Duty for TrimDuty {
    fn work(&mut self, turn: &mut DutyTurn, activity: &mut Activity) -> Result<Next> {
        let (stream, deadline, mut counts) =
            (turn.group().stream, turn.deadline, Counts::default());
        // The trimmer is taken out, so that after any failure the next trim starts afresh.
        let mut trimmer = self
            .unfinished
            .take()
            .unwrap_or_else(|| Trimmer::new(stream, self.retention));
        let may_remove = || turn.require_writable(Effect::Remove).map(|()| true);
        let is_done = trimmer.page(stream, deadline, &mut counts, may_remove)?;
        activity.trimmed += counts.affected;
        if !is_done {
            self.unfinished = Some(trimmer);
            return Ok(Next::AT_ONCE);
        }
        activity.trim_blocked_by = counts.blocked_by;
        // Only a command can move a group on.
        let wait_ms =
            until_too_old(stream, self.retention).filter(|_| activity.trim_blocked_by.is_none());
        Ok(Next::after_review_or_ms(wait_ms))
    }
}
