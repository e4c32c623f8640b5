//! `DLQ`: dead-letters the entries that have failed too often.

use super::sweep_pass::SweepPass;
use super::{Activity, Maintenance, Next, Turn};
use crate::base::error::Result;
use crate::base::pace::Throttle;
use crate::rules::DeadLetterRule;

use crate::host::WorkLimit;
use crate::jobs::Counts;
use crate::recovery::{DEFAULT_REASON, DeadLetters, Rule, Sweeper};
use crate::stream::{Group, Id, Row, rows_within};
use crate::work::events::announce;
use std::time::Duration;

const SHORT_LIST: usize = 64;
const RATE_BURST: Duration = Duration::from_secs(1);

pub struct DeadLetterSweeper {
    rule: DeadLetterRule,
    pass: SweepPass,
    /// The throttle, and the rate that it was made for. The default rate is a setting, and can
    /// change.
    throttle: Option<(u64, Throttle)>,
    is_rate_limited: bool,
}

impl DeadLetterSweeper {
    pub fn new(rule: DeadLetterRule) -> Self {
        Self {
            rule,
            pass: SweepPass::new(),
            throttle: None,
            is_rate_limited: false,
        }
    }
}

/// A short list shows when its next entry can qualify, so it need not be searched again and again.
fn next_for_short_list(group: Group, rule: Rule) -> Result<Option<Next>> {
    let longest_name = group
        .stream
        .host
        .known_shape(group.stream.key)
        .map_or(0, |shape| shape.longest_name);
    let limit = SHORT_LIST.min(rows_within(WorkLimit::PAGE, longest_name));
    group.peek(Id::MIN..=Id::MAX, limit, None, |rows| {
        let orphaned = group
            .stream
            .orphaned(rows.iter().map(|row| row.id), group.stream.page_limit());
        let will_qualify = |(row, is_orphan): &(&Row, &bool)| match is_orphan {
            true => rule.orphans,
            false => row.deliveries >= rule.max_deliveries,
        };
        let wait_ms = |row: &Row| {
            row.idle_ms
                .map_or(0, |idle_ms| rule.idle_ms.saturating_sub(idle_ms))
        };
        let waits = rows
            .iter()
            .zip(&orphaned)
            .filter(will_qualify)
            .map(|(row, _)| wait_ms(row));
        (rows.len() < limit && orphaned.len() == rows.len())
            .then(|| Next::after_review_or_ms(waits.min()))
    })
}

impl Maintenance for DeadLetterSweeper {
    fn work(&mut self, turn: &mut Turn, activity: &mut Activity) -> Result<Next> {
        let (host, rate) = (turn.host, self.rule.effective_rate());
        let started = host.now();
        self.throttle.take_if(|(made_for, _)| *made_for != rate);
        let (_, throttle) = self
            .throttle
            .get_or_insert_with(|| (rate, Throttle::new(rate, RATE_BURST)));
        let directory = turn.siblings.policies.group_states.directory.clone();
        let letters = DeadLetters::new(turn.group(), &self.rule.queue);
        let sweeper = Sweeper {
            letters,
            directory: &directory,
            rule: Rule::from(&self.rule),
            takes_overdue: true,
            reason: DEFAULT_REASON,
            dry_run: false,
        };
        let (mut counts, mut is_limited) = (Counts::default(), false);
        let outcome = sweeper.page(&mut self.pass.walk, turn.deadline, &mut counts, || {
            let holds_readers = match turn.policy.rules.delivery.max_pending() {
                Some(cap) => letters.source.require_size()?.pending >= cap,
                None => false,
            };
            let effect = letters.effect(turn.gate, turn.siblings.templates(), holds_readers);
            turn.require_writable(effect)?;
            letters.require_queue()?;
            let allowance = throttle.allowance(host.now());
            is_limited = allowance == 0;
            Ok(allowance)
        });
        turn.gate.overdraft.end_write(host);
        let moved = counts.affected;
        activity.dead_lettered += moved;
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
        let rest = self.pass.restart();
        Ok(next_for_short_list(letters.source, sweeper.rule)?.unwrap_or(Next::After(rest)))
    }

    fn limited_by(&self) -> Option<&'static str> {
        self.is_rate_limited
            .then_some("dead-lettering is at its rate limit")
    }
}
