//! Maintenance is the background work for one rule of one policy.

use super::Siblings;
use crate::base::error::{Result, refuse};
use crate::base::pace::Deadline;
use crate::rules::{Activity, LONGEST_WAIT_MS, Policy};
use crate::stored;

use crate::host::Host;
use crate::jobs::fence::has_deletion_job;
use crate::stream::Group;
use crate::work::{Effect, Gate, Place};
use std::time::Duration;

/// Entries that come of age one after another are dealt with together.
const SHORTEST_WAIT_MS: u64 = 500;

pub trait Maintenance {
    /// One page of work. An error shows as the policy's `held-up`. The task is then tried again
    /// soon if the error is `TRYAGAIN`, and otherwise after the policy's next review.
    fn work(&mut self, turn: &mut Turn, activity: &mut Activity) -> Result<Next>;

    /// Why the task is behind, although nothing has failed.
    fn limited_by(&self) -> Option<&'static str> {
        None
    }
}

/// When a task wants its next turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    After(Duration),
    /// Only a command can give it more to do.
    AfterNextReview,
    /// The same, but for something that time alone will bring.
    AfterNextReviewOr(Duration),
}

impl Next {
    pub const AT_ONCE: Self = Self::After(Duration::ZERO);

    pub fn after_review_or_ms(wait_ms: Option<u64>) -> Self {
        let wait = |ms: u64| Duration::from_millis(ms.clamp(SHORTEST_WAIT_MS, LONGEST_WAIT_MS));
        wait_ms.map_or(Self::AfterNextReview, |ms| {
            Self::AfterNextReviewOr(wait(ms))
        })
    }
}

/// What a task works with during one call. The policy's database is selected.
pub struct Turn<'a> {
    pub host: &'a dyn Host,
    pub gate: &'a mut Gate,
    pub siblings: &'a mut Siblings,
    pub deadline: Deadline,
    pub policy: &'a Policy,
    /// The group's policy key, which need not exist under a template.
    pub place: &'a Place,
    /// How long this server has been the one that the group's consumers talk to.
    pub serving_for: Duration,
}

impl<'a> Turn<'a> {
    pub fn group(&self) -> Group<'a> {
        self.policy.target.on(self.host)
    }

    /// Call this before writing, in the same tick. It checks the gate, and that the stored policy
    /// and its group are still there.
    pub fn require_writable(&mut self, effect: Effect) -> Result<()> {
        self.gate.require_open(self.host, effect)?;
        // The group's own policy may have migrated ahead of its stream, which this call reports.
        if self.policy.template().is_some() && self.host.status().cluster {
            stored::exists(self.host, &self.place.key)?;
        }
        if Policy::with_state_key(self.group(), &self.place.key, self.siblings.templates())?
            .as_ref()
            != Some(self.policy)
        {
            refuse!("the stored policy has changed");
        }
        self.group().require_exists()?;
        if has_deletion_job(self.group()) {
            refuse!("the group is being deleted");
        }
        Ok(())
    }
}
