//! `ALERT pending`: announces when the group's pending count passes that figure, and when it is back.

use super::rule::{Rule, option};
use crate::base::args::{ANY, Args};
use crate::base::error::Result;
use crate::base::grammar::{Arg, integer};
use crate::base::value::Value;
use crate::host::access::{Need, Right};
use crate::rules::Rules;
use crate::stored::Fields;
use crate::work::events;

pub const SYNTAX: Arg = integer("pending").after("ALERT").optional();

pub struct AlertKind;

impl Rule for AlertKind {
    fn parse(&self, args: &Args, rules: &mut Rules) -> Result<()> {
        rules.alert = args.optional_number("ALERT", ANY)?;
        Ok(())
    }

    fn words(&self, rules: &Rules) -> Vec<String> {
        option("ALERT", rules.alert)
    }

    fn store(&self, rules: &Rules, fields: &mut Fields) {
        fields.put_number("alert", rules.alert);
    }

    fn load(&self, fields: &Fields, rules: &mut Rules) -> Result<()> {
        rules.alert = fields.optional_number("alert")?;
        Ok(())
    }

    fn fields(&self, rules: &Rules) -> Vec<(&'static str, Value)> {
        vec![("alert", rules.alert.into())]
    }

    fn needs(&self, rules: &Rules, _: &[u8], _: &[&[u8]]) -> Vec<Need> {
        Vec::from_iter(rules.alert.map(|_| Right::Publish.on(events::CHANNEL)))
    }
}
