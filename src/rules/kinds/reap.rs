//! `REAP ms`: deletes the consumers that hold nothing and have not been seen for that long.

use super::rule::{Rule, option};
use crate::base::args::{Args, POSITIVE};
use crate::base::error::Result;
use crate::base::grammar::{Arg, integer};
use crate::base::value::Value;
use crate::host::access::{Need, Right};
use crate::rules::Rules;
use crate::stored::Fields;

pub const SYNTAX: Arg = integer("ms").after("REAP").optional();

pub struct ReapKind;

impl Rule for ReapKind {
    fn parse(&self, args: &Args, rules: &mut Rules) -> Result<()> {
        rules.reap_ms = args.optional_number("REAP", POSITIVE)?;
        Ok(())
    }

    fn words(&self, rules: &Rules) -> Vec<String> {
        option("REAP", rules.reap_ms)
    }

    fn store(&self, rules: &Rules, fields: &mut Fields) {
        fields.put_number("reap", rules.reap_ms);
    }

    fn load(&self, fields: &Fields, rules: &mut Rules) -> Result<()> {
        rules.reap_ms = fields.optional_positive("reap")?;
        Ok(())
    }

    fn fields(&self, rules: &Rules) -> Vec<(&'static str, Value)> {
        vec![("reap-ms", rules.reap_ms.into())]
    }

    fn needs(&self, rules: &Rules, key: &[u8], _: &[&[u8]]) -> Vec<Need> {
        Vec::from_iter(rules.reap_ms.map(|_| Right::DeleteConsumer.on(key)))
    }
}
