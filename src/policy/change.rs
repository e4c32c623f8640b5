//! `STREAM.POLICY SET`, which first has to look for a backlog when it brings a `RETRY` rule.

use super::{BacklogChoice, Policies, log_change};
use crate::base::error::{Code, Result};
use crate::base::pace::Deadline;
use crate::base::value::Value;
use crate::delivery::Backlog;
use crate::host::Host;
use crate::rules::Policy;
use crate::stream::Id;
use crate::work::Query;
use std::cell::RefCell;
use std::rc::Rc;

pub enum Intent {
    /// `DRYRUN`: the same answer or refusal, and no write.
    Check,
    Store {
        by: String,
    },
}

pub struct Change {
    policies: Rc<RefCell<Policies>>,
    policy: Policy,
    choice: Option<BacklogChoice>,
    /// The search for a backlog, if the command has to be refused for one.
    backlog: Option<Backlog>,
    intent: Intent,
}

impl Change {
    pub fn new(
        host: &dyn Host,
        policies: Rc<RefCell<Policies>>,
        policy: Policy,
        previous: Option<&Policy>,
        choice: Option<BacklogChoice>,
        intent: Intent,
    ) -> Result<Self> {
        let is_first = previous.is_none_or(|previous| previous.rules.delivery.retry.is_none());
        let retry = policy
            .rules
            .delivery
            .retry
            .filter(|_| is_first && choice.is_none());
        let backlog = retry
            .map(|retry| Backlog::new(policy.target.on(host), retry.lease_ms))
            .transpose()?;
        Ok(Self {
            policies,
            policy,
            choice,
            backlog,
            intent,
        })
    }

    /// Stores the policy, and answers the record of the one before.
    fn apply(&self, host: &dyn Host) -> Result<Value> {
        let (mut policies, group) = (self.policies.borrow_mut(), self.policy.target.on(host));
        let (mut policy, previous) = (
            self.policy.clone(),
            policies.get(host, group.stream.key, group.name)?,
        );
        let before = previous
            .as_ref()
            .map(|previous| previous.rules.delivery.clone())
            .unwrap_or_default();
        // A deployment that sets its policy again must not undo an operator's pause.
        policy.rules.delivery.pause = before.pause;
        if let Some(retry) = &mut policy.rules.delivery.retry {
            retry.backlog_until_ms = match (self.choice, before.retry) {
                (Some(BacklogChoice::Replay), _) | (None, None) => None,
                // Entries that have run out under the earlier rule are due, and are no backlog.
                (_, Some(earlier)) => earlier.backlog_until_ms,
                (Some(BacklogChoice::Skip), None) => group
                    .first_pending(Id::MIN..=Id::MAX)?
                    .map(|_| host.now_ms().saturating_sub(retry.lease_ms)),
            };
        }
        let answer = previous.map(|previous| policies.describe(host, &previous));
        match &self.intent {
            Intent::Check => policies.require_room_for(host, &policy)?,
            Intent::Store { by } => {
                policies.set(host, policy)?;
                log_change(group, "set", by);
            }
        }
        Ok(answer.into())
    }
}

impl Query for Change {
    fn step(&mut self, host: &dyn Host, deadline: Deadline) -> Result<Option<Value>> {
        if let Some(backlog) = &mut self.backlog {
            if !backlog.step(self.policy.target.on(host), deadline)? {
                return Ok(None);
            }
            if host.write_ban().require_lifted().is_err() {
                return Err(Code::TryAgain
                    .with("writes were paused while the pending list was checked; try again"));
            }
        }
        self.apply(host).map(Some)
    }

    fn unfinished(&mut self, host: &dyn Host) -> Result<Value> {
        self.backlog
            .as_ref()
            .map_or_else(|| self.apply(host), |backlog| Err(backlog.refusal()))
    }
}
