//! `ORDERBY field [HOLD n]`: the entries with one value of the field go out one at a time.

use super::rule::{Rule, require_retry};
use crate::base::args::Args;
use crate::base::error::{Result, refuse};
use crate::base::grammar::{Arg, block, integer, text};
use crate::base::text::argument;
use crate::base::value::Value;
use crate::host::access::Need;
use crate::rules::versions::WITH_FLOW;
use crate::rules::{OrderRule, Rules};
use crate::stored::Fields;
use std::ops::RangeInclusive;

pub const SYNTAX: Arg = block(
    "order",
    &[
        text("field").after("ORDERBY"),
        integer("n").after("HOLD").optional(),
    ],
)
.optional();

const HOLD: RangeInclusive<u64> = 1..=OrderRule::MOST_HELD;
const DEFAULT_HOLD: u64 = 10_000;
const LONGEST_FIELD: usize = 1024;

fn set(rules: &mut Rules, field: &[u8], hold: u64) -> Result<()> {
    require_retry(rules, "ORDERBY")?;
    if !(1..=LONGEST_FIELD).contains(&field.len()) {
        refuse!("the field of ORDERBY must have from 1 to {LONGEST_FIELD} bytes");
    }
    rules.delivery.order = Some(OrderRule {
        field: field.to_vec(),
        hold,
    });
    Ok(())
}

pub struct OrderKind;

impl Rule for OrderKind {
    fn parse(&self, args: &Args, rules: &mut Rules) -> Result<()> {
        let hold = args.optional_number("HOLD", HOLD)?.unwrap_or(DEFAULT_HOLD);
        (args.optional("ORDERBY")).map_or(Ok(()), |field| set(rules, field, hold))
    }

    fn words(&self, rules: &Rules) -> Vec<String> {
        let words =
            |rule: &OrderRule| format!("ORDERBY {} HOLD {}", argument(&rule.field), rule.hold);
        Vec::from_iter(rules.delivery.order.as_ref().map(words))
    }

    fn store(&self, rules: &Rules, fields: &mut Fields) {
        if let Some(rule) = &rules.delivery.order {
            fields.put("order-by", &rule.field[..]);
            fields.put_number("hold", rule.hold);
            fields.require_version(WITH_FLOW);
        }
    }

    fn load(&self, fields: &Fields, rules: &mut Rules) -> Result<()> {
        match fields.bounded("hold", HOLD)? {
            Some(hold) => set(rules, fields.bytes("order-by")?, hold),
            None => Ok(()),
        }
    }

    fn fields(&self, rules: &Rules) -> Vec<(&'static str, Value)> {
        let rule = rules.delivery.order.as_ref();
        vec![
            ("order-by", rule.map(|it| &it.field[..]).into()),
            ("hold", rule.map(|it| it.hold).into()),
        ]
    }

    fn needs(&self, _: &Rules, _: &[u8], _: &[&[u8]]) -> Vec<Need> {
        Vec::new()
    }
}
