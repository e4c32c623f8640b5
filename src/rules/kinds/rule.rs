//! What the file of a rule provides.

use crate::base::args::Args;
use crate::base::error::{Result, refuse};
use crate::base::value::Value;
use crate::host::access::Need;
use crate::rules::Rules;
use crate::stored::Fields;

/// Each method reads or fills in the rule's own part of [`Rules`], whether the rule is set or not.
pub trait Rule {
    fn parse(&self, args: &Args, rules: &mut Rules) -> Result<()>;
    /// The options that would set it, quoted for `redis-cli`.
    fn words(&self, rules: &Rules) -> Vec<String>;

    fn store(&self, rules: &Rules, fields: &mut Fields);
    /// From any version that this release knows.
    fn load(&self, fields: &Fields, rules: &mut Rules) -> Result<()>;

    /// Its part of a policy's or a template's record.
    fn fields(&self, rules: &Rules) -> Vec<(&'static str, Value)>;
    /// The rights that setting it takes. `queues` stand for the dead-letter queue, if there is one.
    fn needs(&self, rules: &Rules, key: &[u8], queues: &[&[u8]]) -> Vec<Need>;
}

/// Empty without a value.
pub fn option(keyword: &str, value: Option<u64>) -> Vec<String> {
    Vec::from_iter(value.map(|value| format!("{keyword} {value}")))
}

pub fn require_retry(rules: &Rules, keyword: &str) -> Result<()> {
    if rules.delivery.retry.is_none() {
        refuse!("{keyword} needs a RETRY rule");
    }
    Ok(())
}
