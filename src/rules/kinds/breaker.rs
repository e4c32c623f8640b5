//! `BREAKER n cooldown-ms`: stops deliveries while every message fails, and probes until one gets through.

use super::rule::{Rule, require_retry};
use crate::base::args::{Args, parse_bounded};
use crate::base::error::Result;
use crate::base::grammar::{Arg, block, integer};
use crate::base::value::Value;
use crate::host::access::Need;
use crate::rules::versions::WITH_FLOW;
use crate::rules::{BreakerRule, LONGEST_WAIT_MS, Rules};
use crate::stored::Fields;
use std::ops::RangeInclusive;

pub const SYNTAX: Arg = block("breaker", &[integer("n"), integer("cooldown-ms")])
    .after("BREAKER")
    .optional();

/// The ID of each failure is kept until there are enough.
const FAILURES: RangeInclusive<u64> = 1..=10_000;
const COOLDOWN_MS: RangeInclusive<u64> = 1..=LONGEST_WAIT_MS;

pub struct BreakerKind;

impl Rule for BreakerKind {
    fn parse(&self, args: &Args, rules: &mut Rules) -> Result<()> {
        if let [failures, cooldown] = args.all("BREAKER") {
            require_retry(rules, "BREAKER")?;
            rules.delivery.breaker = Some(BreakerRule {
                failures: parse_bounded("BREAKER n", failures, FAILURES)?,
                cooldown_ms: parse_bounded("BREAKER cooldown-ms", cooldown, COOLDOWN_MS)?,
            });
        }
        Ok(())
    }

    fn words(&self, rules: &Rules) -> Vec<String> {
        let words = |rule: BreakerRule| format!("BREAKER {} {}", rule.failures, rule.cooldown_ms);
        Vec::from_iter(rules.delivery.breaker.map(words))
    }

    fn store(&self, rules: &Rules, fields: &mut Fields) {
        if let Some(rule) = rules.delivery.breaker {
            fields.put_number("breaker-failures", rule.failures);
            fields.put_number("breaker-cooldown", rule.cooldown_ms);
            fields.require_version(WITH_FLOW);
        }
    }

    fn load(&self, fields: &Fields, rules: &mut Rules) -> Result<()> {
        if let Some(failures) = fields.bounded("breaker-failures", FAILURES)? {
            require_retry(rules, "BREAKER")?;
            rules.delivery.breaker = Some(BreakerRule {
                failures,
                cooldown_ms: fields.required("breaker-cooldown", COOLDOWN_MS)?,
            });
        }
        Ok(())
    }

    fn fields(&self, rules: &Rules) -> Vec<(&'static str, Value)> {
        let rule = rules.delivery.breaker;
        vec![
            ("breaker-failures", rule.map(|it| it.failures).into()),
            ("breaker-cooldown-ms", rule.map(|it| it.cooldown_ms).into()),
        ]
    }

    fn needs(&self, _: &Rules, _: &[u8], _: &[&[u8]]) -> Vec<Need> {
        Vec::new()
    }
}
