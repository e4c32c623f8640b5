//! `DLQ queue MAXDELIVERIES n`: moves an entry that has had its attempts to a queue.

use super::rule::{Rule, option};
use crate::base::args::{ANY, Args, POSITIVE};
use crate::base::error::{Result, refuse};
use crate::base::grammar::{Arg, KeyUse, flag, integer, key};
use crate::base::text::argument;
use crate::base::value::Value;
use crate::host::access::{Need, Right};
use crate::rules::{DeadLetterRule, Rules};
use crate::stored::Fields;

pub const QUEUE: Arg = key("dlq", KeyUse::Append);
pub const MAX_DELIVERIES: Arg = integer("n").after("MAXDELIVERIES");
pub const IDLE: Arg = integer("ms").after("IDLE");
pub const ORPHANS: Arg = flag("ORPHANS").optional();
pub const RATE: Arg = integer("per-second").after("RATE").optional();

/// A policy names its `queue` by a key, and a template by a suffix.
pub const fn syntax(queue: Arg) -> [Arg; 5] {
    [
        queue.after("DLQ"),
        MAX_DELIVERIES,
        IDLE.optional(),
        ORPHANS,
        RATE,
    ]
}

/// The rights that moving entries from `key` to `queue` takes.
pub fn needs(key: &[u8], queue: &[u8]) -> Vec<Need> {
    vec![
        Right::ReadEntries.on(key),
        Right::Acknowledge.on(key),
        Right::Append.on(queue),
    ]
}

pub struct DeadLetterKind;

impl Rule for DeadLetterKind {
    fn parse(&self, args: &Args, rules: &mut Rules) -> Result<()> {
        let Some(queue) = args.optional("DLQ") else {
            return Ok(());
        };
        if !args.has("IDLE") && !args.has("RETRY") {
            refuse!("DLQ needs IDLE ms, or a RETRY rule");
        }
        rules.delivery.dead_letters = Some(DeadLetterRule {
            queue: queue.to_vec(),
            max_deliveries: args.number("MAXDELIVERIES", POSITIVE)?,
            idle_ms: args.optional_number("IDLE", ANY)?,
            orphans: args.has("ORPHANS"),
            rate: args.optional_number("RATE", POSITIVE)?,
        });
        Ok(())
    }

    fn words(&self, rules: &Rules) -> Vec<String> {
        let Some(rule) = &rules.delivery.dead_letters else {
            return Vec::new();
        };
        [
            vec![format!("DLQ {}", argument(&rule.queue))],
            option("MAXDELIVERIES", Some(rule.max_deliveries)),
            option("IDLE", rule.idle_ms),
            Vec::from_iter(rule.orphans.then(|| "ORPHANS".into())),
            option("RATE", rule.rate),
        ]
        .concat()
    }

    fn store(&self, rules: &Rules, fields: &mut Fields) {
        if let Some(rule) = &rules.delivery.dead_letters {
            fields.put("dlq", &rule.queue[..]);
            fields.put_number("max-deliveries", rule.max_deliveries);
            fields.put_number("idle", rule.idle_ms);
            fields.put_flag("orphans", rule.orphans);
            fields.put_number("rate", rule.rate);
        }
    }

    fn load(&self, fields: &Fields, rules: &mut Rules) -> Result<()> {
        let Some(queue) = fields.optional("dlq") else {
            return Ok(());
        };
        rules.delivery.dead_letters = Some(DeadLetterRule {
            queue: queue.to_vec(),
            max_deliveries: fields.positive("max-deliveries")?,
            idle_ms: match rules.delivery.retry {
                None => Some(fields.number("idle")?),
                Some(_) => fields.optional_number("idle")?,
            },
            orphans: fields.flag("orphans")?,
            rate: fields.optional_positive("rate")?,
        });
        Ok(())
    }

    fn fields(&self, rules: &Rules) -> Vec<(&'static str, Value)> {
        let rule = rules.delivery.dead_letters.as_ref();
        vec![
            ("dlq", rule.map(|it| &it.queue[..]).into()),
            ("max-deliveries", rule.map(|it| it.max_deliveries).into()),
            ("idle-ms", rule.and_then(|it| it.idle_ms).into()),
            ("orphans", rule.map(|it| it.orphans).into()),
            ("rate", rule.map(DeadLetterRule::effective_rate).into()),
            ("own-rate", rule.and_then(|it| it.rate).into()),
            (
                "gives-up-after-ms",
                rules.delivery.gives_up_after_ms().into(),
            ),
        ]
    }

    fn needs(&self, _: &Rules, key: &[u8], queues: &[&[u8]]) -> Vec<Need> {
        queues.iter().flat_map(|queue| needs(key, queue)).collect()
    }
}
