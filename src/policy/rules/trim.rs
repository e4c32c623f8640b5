//! `TRIM`: removes the entries that every group has read and acknowledged.

use super::Activity;
use crate::base::error::Result;
use crate::policy::duty::{Duty, DutyTurn, Next};
use crate::teardown::Trimmer;
use crate::work::Effect;

#[derive(Default)]
pub struct TrimDuty {
    unfinished: Option<Trimmer>,
}

impl Duty for TrimDuty {
    fn work(&mut self, turn: &mut DutyTurn, activity: &mut Activity) -> Result<Next> {
        let (stream, deadline) = (turn.group().stream, turn.deadline);
        // The trimmer is taken out, so that after any failure the next trim starts afresh.
        let mut trimmer = self
            .unfinished
            .take()
            .unwrap_or_else(|| Trimmer::new(stream));
        let may_remove = || turn.require_writable(Effect::Remove).map(|()| true);
        if trimmer.page(stream, deadline, &mut activity.trimmed, may_remove)? {
            return Ok(Next::AfterNextReview);
        }
        self.unfinished = Some(trimmer);
        Ok(Next::AT_ONCE)
    }
}
