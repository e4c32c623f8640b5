//! `ALERT`: announces when the pending count crosses a limit.

use super::{Activity, Maintenance, Next, Turn};
use crate::base::error::Result;

use crate::work::events::announce;

pub struct PendingAlert {
    pub limit: u64,
}

impl Maintenance for PendingAlert {
    fn work(&mut self, turn: &mut Turn, activity: &mut Activity) -> Result<Next> {
        let (pending, limit) = (turn.group().require_size()?.pending, self.limit);
        let is_above = pending > limit;
        if std::mem::replace(&mut activity.is_alerting, is_above) != is_above {
            let event = if is_above {
                "pending-above"
            } else {
                "pending-below"
            };
            announce(
                turn.group(),
                event,
                &format!("pending={pending} limit={limit}"),
            );
        }
        Ok(Next::AfterNextReview)
    }
}
