//! What rules need: of the user who sets them, and of the server.

use crate::base::error::{Result, refuse};
use crate::base::text::in_words;
use crate::host::access::Need;
use crate::host::{Host, require_commands};
use crate::recovery::DeadLetters;
use crate::rules::{DeliveryRules, Policy, Template};

impl Policy {
    pub fn needs(&self) -> Vec<Need> {
        let queue = self
            .rules
            .delivery
            .dead_letters
            .as_ref()
            .map(|rule| &rule.queue[..]);
        self.rules.needs(&self.target.key, queue.as_slice())
    }
}

impl Template {
    /// Their subjects are patterns.
    pub fn needs(&self) -> Vec<Need> {
        let queues = self.queue_patterns();
        self.rules.needs(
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
        let all = DeliveryRules::keywords();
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
