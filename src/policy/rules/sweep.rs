//! `DLQ`: dead-letters the entries that have failed too often.

use super::Activity;
use super::sweep_pass::SweepPass;
use crate::base::error::Result;
use crate::base::pace::Throttle;
use crate::lease::DeadLetterRule;
use crate::policy::duty::{Duty, DutyTurn, Next};
use crate::recovery::{DEFAULT_REASON, DeadLetters, Rule, Sweeper};
use crate::work::Effect;
use crate::work::events::announce;
use std::time::Duration;

const RATE_BURST: Duration = Duration::from_secs(1);

pub struct SweepDuty {
    rule: DeadLetterRule,
    pass: SweepPass,
    /// The throttle, and the rate that it was made for. The default rate is a setting, and can
    /// change.
    throttle: Option<(u64, Throttle)>,
    is_rate_limited: bool,
}

impl SweepDuty {
    pub fn new(rule: DeadLetterRule) -> Self {
        Self {
            rule,
            pass: SweepPass::new(),
            throttle: None,
            is_rate_limited: false,
        }
    }
}

impl Duty for SweepDuty {
    fn work(&mut self, turn: &mut DutyTurn, activity: &mut Activity) -> Result<Next> {
        let (host, rate) = (turn.host, self.rule.effective_rate());
        let started = host.now();
        self.throttle.take_if(|(made_for, _)| *made_for != rate);
        let (_, throttle) = self
            .throttle
            .get_or_insert_with(|| (rate, Throttle::new(rate, RATE_BURST)));
        let letters = DeadLetters::new(turn.group(), &self.rule.queue);
        let sweeper = Sweeper {
            letters,
            rule: Rule {
                max_deliveries: self.rule.max_deliveries,
                idle_ms: self.rule.idle_ms.unwrap_or(0),
                orphans: self.rule.orphans,
            },
            takes_overdue: true,
            reason: DEFAULT_REASON,
            dry_run: false,
        };
        let (before, mut is_limited) = (activity.swept.affected, false);
        let outcome = sweeper.page(
            &mut self.pass.walk,
            turn.deadline,
            &mut activity.swept,
            || {
                turn.require_writable(Effect::Add)?;
                letters.require_queue()?;
                let allowance = throttle.allowance(host.now());
                is_limited = allowance == 0;
                Ok(allowance)
            },
        );
        let moved = activity.swept.affected - before;
        throttle.spend(moved);
        outcome?;
        if is_limited || moved > 0 {
            self.pass.found_work(started);
        } else {
            self.pass.found_nothing(host.clock().since(started));
        }

        if is_limited {
            if !std::mem::replace(&mut self.is_rate_limited, true) {
                announce(
                    turn.group(),
                    "dead-letter-rate-limited",
                    &format!("rate={rate}"),
                );
            }
            return Ok(Next::After(throttle.wait()));
        }
        if !self.pass.walk.is_over() {
            return Ok(Next::AT_ONCE);
        }
        self.is_rate_limited = false;
        Ok(Next::After(self.pass.restart()))
    }

    fn limited_by(&self) -> Option<&'static str> {
        self.is_rate_limited
            .then_some("dead-lettering is at its rate limit")
    }
}
