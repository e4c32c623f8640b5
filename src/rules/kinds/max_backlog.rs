//! `MAXBACKLOG n`: refuses producers while the group has `n` entries undelivered or pending.

use super::rule::{Rule, option};
use crate::base::args::{Args, POSITIVE};
use crate::base::error::Result;
use crate::base::grammar::{Arg, integer};
use crate::base::value::Value;
use crate::host::access::{Need, Right};
use crate::rules::Rules;
use crate::rules::versions::WITH_FLOW;
use crate::stored::Fields;

pub const SYNTAX: Arg = integer("n").after("MAXBACKLOG").optional();

pub struct MaxBacklogKind;

impl Rule for MaxBacklogKind {
    fn parse(&self, args: &Args, rules: &mut Rules) -> Result<()> {
        rules.delivery.max_backlog = args.optional_number("MAXBACKLOG", POSITIVE)?;
        Ok(())
    }

    fn words(&self, rules: &Rules) -> Vec<String> {
        option("MAXBACKLOG", rules.delivery.max_backlog)
    }

    fn store(&self, rules: &Rules, fields: &mut Fields) {
        if let Some(most) = rules.delivery.max_backlog {
            fields.put_number("max-backlog", most);
            fields.require_version(WITH_FLOW);
        }
    }

    fn load(&self, fields: &Fields, rules: &mut Rules) -> Result<()> {
        rules.delivery.max_backlog = fields.optional_positive("max-backlog")?;
        Ok(())
    }

    fn fields(&self, rules: &Rules) -> Vec<(&'static str, Value)> {
        vec![("max-backlog", rules.delivery.max_backlog.into())]
    }

    /// It decides over the stream's producers, and so over what its other groups get.
    fn needs(&self, rules: &Rules, key: &[u8], _: &[&[u8]]) -> Vec<Need> {
        Vec::from_iter(rules.delivery.max_backlog.map(|_| Right::Append.on(key)))
    }
}
