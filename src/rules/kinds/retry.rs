//! `RETRY lease-ms`: delivers an entry again once its lease and its backoff have run out.

use super::rule::{Rule, option};
use crate::base::args::{Args, parse_bounded};
use crate::base::backoff::Backoff;
use crate::base::error::{Result, refuse};
use crate::base::grammar::{Arg, block, flag, integer, one_of};
use crate::base::value::Value;
use crate::host::access::{Need, Right};
use crate::rules::versions::WITH_DELIVERY;
use crate::rules::{LONGEST_WAIT_MS, Retry, Rules};
use crate::stored::Fields;

pub const SYNTAX: Arg = block(
    "retry",
    &[
        integer("lease-ms").after("RETRY"),
        block("backoff", &[integer("first-ms"), integer("max-ms")])
            .after("BACKOFF")
            .optional(),
        one_of("backlog", &[flag("REPLAY"), flag("SKIP")])
            .after("BACKLOG")
            .optional(),
    ],
)
.optional();

pub struct RetryKind;

impl Rule for RetryKind {
    fn parse(&self, args: &Args, rules: &mut Rules) -> Result<()> {
        let (lease_ms, backoff) = (
            args.optional_number("RETRY", 1..=LONGEST_WAIT_MS)?,
            backoff(args)?,
        );
        rules.delivery.retry = lease_ms.map(|lease_ms| Retry {
            lease_ms,
            backoff,
            backlog_until_ms: None,
        });
        Ok(())
    }

    fn words(&self, rules: &Rules) -> Vec<String> {
        let Some(retry) = rules.delivery.retry else {
            return Vec::new();
        };
        let mut words = option("RETRY", Some(retry.lease_ms));
        words.extend(
            retry
                .backoff
                .map(|it| format!("BACKOFF {} {}", it.first_ms, it.max_ms)),
        );
        words
    }

    fn store(&self, rules: &Rules, fields: &mut Fields) {
        if let Some(retry) = rules.delivery.retry {
            fields.put_number("retry", retry.lease_ms);
            fields.put_number("backoff-first", retry.backoff.map(|it| it.first_ms));
            fields.put_number("backoff-max", retry.backoff.map(|it| it.max_ms));
            fields.put_number("backlog-until", retry.backlog_until_ms);
            fields.require_version(WITH_DELIVERY);
        }
    }

    fn load(&self, fields: &Fields, rules: &mut Rules) -> Result<()> {
        if fields.stored_version()? < WITH_DELIVERY {
            return Ok(());
        }
        let wait = |name| fields.bounded(name, 0..=LONGEST_WAIT_MS);
        let backoff = match (wait("backoff-first")?, wait("backoff-max")?) {
            (None, None) => None,
            (Some(first_ms), Some(max_ms)) => Some(Backoff { first_ms, max_ms }),
            _ => refuse!("it has only one of the fields backoff-first and backoff-max"),
        };
        let backlog_until_ms = fields.optional_number("backlog-until")?;
        let lease_ms = fields.bounded("retry", 1..=LONGEST_WAIT_MS)?;
        rules.delivery.retry = lease_ms.map(|lease_ms| Retry {
            lease_ms,
            backoff,
            backlog_until_ms,
        });
        Ok(())
    }

    fn fields(&self, rules: &Rules) -> Vec<(&'static str, Value)> {
        let retry = rules.delivery.retry;
        let backoff = retry.and_then(|retry| retry.backoff);
        vec![
            ("retry-ms", retry.map(|it| it.lease_ms).into()),
            ("backoff-first-ms", backoff.map(|it| it.first_ms).into()),
            ("backoff-max-ms", backoff.map(|it| it.max_ms).into()),
            (
                "backlog-until-ms",
                retry.and_then(|it| it.backlog_until_ms).into(),
            ),
        ]
    }

    fn needs(&self, rules: &Rules, key: &[u8], _: &[&[u8]]) -> Vec<Need> {
        Vec::from_iter(rules.delivery.retry.map(|_| Right::Claim.on(key)))
    }
}

fn backoff(args: &Args) -> Result<Option<Backoff>> {
    let [first, max] = args.all("BACKOFF") else {
        return Ok(None);
    };
    let first_ms = parse_bounded("BACKOFF first-ms", first, 1..=LONGEST_WAIT_MS)?;
    let max_ms = parse_bounded("BACKOFF max-ms", max, first_ms..=LONGEST_WAIT_MS)?;
    Ok(Some(Backoff { first_ms, max_ms }))
}
