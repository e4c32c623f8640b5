//! A duty is the background work for one rule of one policy.

use super::rules::{Activity, Policy};
use crate::base::error::{Code, Result, refuse};
use crate::base::pace::Deadline;

use crate::host::Host;
use crate::stream::Group;
use crate::work::fence::has_deletion_job;
use crate::work::{Effect, Gate, Place};
use std::time::Duration;

pub trait Duty {
    /// One page of work. An error shows as the policy's `held-up`. The duty is then tried again
    /// soon if the error is `TRYAGAIN`, and otherwise after the policy's next review, which comes
    /// about once a second.
    fn work(&mut self, turn: &mut DutyTurn, activity: &mut Activity) -> Result<Next>;

    /// Why the duty is behind, although nothing has failed.
    fn limited_by(&self) -> Option<&'static str> {
        None
    }
}

/// When a duty wants its next turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    After(Duration),
    AfterNextReview,
}

impl Next {
    pub const AT_ONCE: Self = Self::After(Duration::ZERO);
}

/// What a duty works with during one call. The policy's database is selected.
pub struct DutyTurn<'a> {
    pub host: &'a dyn Host,
    pub gate: &'a mut Gate,
    pub deadline: Deadline,
    pub policy: &'a Policy,
    /// Where the policy is stored.
    pub place: &'a Place,
    /// How long this server has been the one that the group's consumers talk to.
    pub serving_for: Duration,
}

impl<'a> DutyTurn<'a> {
    pub fn group(&self) -> Group<'a> {
        self.policy.target.on(self.host)
    }

    /// Call this before writing, in the same tick. It checks the gate, and that the stored policy
    /// and its group are still there.
    pub fn require_writable(&mut self, effect: Effect) -> Result<()> {
        if let Some(hold) = self.gate.hold(self.host, effect) {
            return Err(Code::TryAgain.with(format!("waiting for: {hold}")));
        }
        if Policy::load(self.host, &self.place.key)?.as_ref() != Some(self.policy) {
            refuse!("the stored policy has changed");
        }
        self.group().require_exists()?;
        if has_deletion_job(self.group()) {
            refuse!("the group is being deleted");
        }
        Ok(())
    }
}
