//! What rules need: of the user who sets them, and of the server.

use crate::base::error::{Result, refuse};
use crate::base::text::in_words;
use crate::host::access::{Need, Right};
use crate::host::{Host, require_commands};
use crate::recovery::{self, DeadLetters};
use crate::rules::{DeliveryRules, Policy, Rules, Template, limits};
use crate::work::events;

/// `queues` stand for the dead-letter queue, if there is one.
fn needs(rules: &Rules, key: &[u8], queues: &[&[u8]]) -> Vec<Need> {
    // Every field is named, so that a new rule cannot be left without its rights.
    let Rules {
        delivery:
            DeliveryRules {
                retry,
                dead_letters: _,
                limits: _,
                pause: _,
            },
        reap_ms,
        trim,
        alert,
    } = rules;
    let mut needs = vec![Right::Acknowledge.on(key)];
    needs.extend(queues.iter().flat_map(|queue| recovery::needs(key, queue)));
    needs.extend(retry.map(|_| Right::Claim.on(key)));
    needs.extend(reap_ms.map(|_| Right::DeleteConsumer.on(key)));
    needs.extend(trim.map(|_| Right::Trim.on(key)));
    needs.extend(alert.map(|_| Right::Publish.on(events::CHANNEL)));
    needs
}

impl Policy {
    pub fn needs(&self) -> Vec<Need> {
        let queue = self
            .rules
            .delivery
            .dead_letters
            .as_ref()
            .map(|rule| &rule.queue[..]);
        needs(&self.rules, &self.target.key, queue.as_slice())
    }
}

impl Template {
    /// Their subjects are patterns.
    pub fn needs(&self) -> Vec<Need> {
        let queues = self.queue_patterns();
        needs(
            &self.rules,
            &self.key_pattern,
            &queues.iter().map(Vec::as_slice).collect::<Vec<_>>(),
        )
    }
}

/// Refuses rules that this server cannot apply.
pub fn require_support(host: &dyn Host, delivery: &DeliveryRules) -> Result<()> {
    if !delivery.serve_reads() {
        return Ok(());
    }
    // The same release brought what a module needs to answer a read as the server would.
    if !host.checks_acls() {
        let all = ["RETRY"].into_iter().chain(limits::keywords());
        refuse!(
            "{} need Redis 7.0 or later",
            in_words(all.chain(["PAUSE with DELIVERY"]))
        );
    }
    require_commands(
        host,
        &[
            c"XREADGROUP",
            c"XPENDING",
            c"XCLAIM",
            c"XACK",
            c"HMGET",
            c"HDEL",
            c"HSCAN",
        ],
    )
}

/// Refuses a policy that could not work with the keys as they are now.
pub fn require_usable(host: &dyn Host, policy: &Policy) -> Result<()> {
    let (group, delivery) = (policy.target.on(host), &policy.rules.delivery);
    require_support(host, delivery)?;
    group.require_exists()?;
    (delivery.dead_letters.iter())
        .try_for_each(|rule| DeadLetters::new(group, &rule.queue).require_queue())
}
