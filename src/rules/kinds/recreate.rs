//! `RECREATE`: a read of new entries makes the group, and its stream, where they are missing.

use super::rule::Rule;
use crate::base::args::Args;
use crate::base::error::Result;
use crate::base::grammar::{Arg, flag};
use crate::base::value::Value;
use crate::host::access::{Need, Right};
use crate::rules::Rules;
use crate::rules::versions::WITH_FLOW;
use crate::stored::Fields;

pub const SYNTAX: Arg = flag("RECREATE").optional();

pub struct RecreateKind;

impl Rule for RecreateKind {
    fn parse(&self, args: &Args, rules: &mut Rules) -> Result<()> {
        rules.delivery.recreate = args.has("RECREATE");
        Ok(())
    }

    fn words(&self, rules: &Rules) -> Vec<String> {
        Vec::from_iter(rules.delivery.recreate.then(|| "RECREATE".into()))
    }

    fn store(&self, rules: &Rules, fields: &mut Fields) {
        if rules.delivery.recreate {
            fields.put_flag("recreate", true);
            fields.require_version(WITH_FLOW);
        }
    }

    fn load(&self, fields: &Fields, rules: &mut Rules) -> Result<()> {
        rules.delivery.recreate = fields.bounded("recreate", 0..=1)? == Some(1);
        Ok(())
    }

    fn fields(&self, rules: &Rules) -> Vec<(&'static str, Value)> {
        vec![("recreate", rules.delivery.recreate.into())]
    }

    fn needs(&self, rules: &Rules, key: &[u8], _: &[&[u8]]) -> Vec<Need> {
        Vec::from_iter(rules.delivery.recreate.then(|| Right::CreateGroup.on(key)))
    }
}
