//! `DISCONNECT grace-ms`: ends a consumer's leases once its connections have been closed for that long.

use super::rule::{Rule, option, require_retry};
use crate::base::args::Args;
use crate::base::error::Result;
use crate::base::grammar::{Arg, integer};
use crate::base::value::Value;
use crate::host::access::Need;
use crate::rules::versions::WITH_FLOW;
use crate::rules::{LONGEST_WAIT_MS, Rules};
use crate::stored::Fields;

pub const SYNTAX: Arg = integer("grace-ms").after("DISCONNECT").optional();

pub struct DisconnectKind;

fn set(rules: &mut Rules, grace_ms: Option<u64>) -> Result<()> {
    rules.delivery.disconnect_ms = grace_ms;
    grace_ms.map_or(Ok(()), |_| require_retry(rules, "DISCONNECT"))
}

impl Rule for DisconnectKind {
    fn parse(&self, args: &Args, rules: &mut Rules) -> Result<()> {
        set(
            rules,
            args.optional_number("DISCONNECT", 0..=LONGEST_WAIT_MS)?,
        )
    }

    fn words(&self, rules: &Rules) -> Vec<String> {
        option("DISCONNECT", rules.delivery.disconnect_ms)
    }

    fn store(&self, rules: &Rules, fields: &mut Fields) {
        if let Some(grace_ms) = rules.delivery.disconnect_ms {
            fields.put_number("disconnect", grace_ms);
            fields.require_version(WITH_FLOW);
        }
    }

    fn load(&self, fields: &Fields, rules: &mut Rules) -> Result<()> {
        set(rules, fields.bounded("disconnect", 0..=LONGEST_WAIT_MS)?)
    }

    fn fields(&self, rules: &Rules) -> Vec<(&'static str, Value)> {
        vec![("disconnect-ms", rules.delivery.disconnect_ms.into())]
    }

    fn needs(&self, _: &Rules, _: &[u8], _: &[&[u8]]) -> Vec<Need> {
        Vec::new()
    }
}
