//! The rules as `STREAM.POLICY SET` and `STREAM.TEMPLATE SET` take them.

use crate::base::args::{ANY, Args, POSITIVE, parse_bounded};
use crate::base::backoff::Backoff;
use crate::base::error::{Result, refuse};
use crate::base::glob;
use crate::base::grammar::{Arg, KeyUse, block, flag, integer, key, one_of, pattern, text};
use crate::base::text::{in_words, shown};
use crate::recovery::rule::{IDLE, MAX_DELIVERIES, ORPHANS, QUEUE, RATE};
use crate::rules::limits::{self, Limits};
use crate::rules::{
    DeadLetterRule, DeliveryRules, LONGEST_PATTERN, LONGEST_WAIT_MS, Pause, Policy, Retention,
    Retry, Rules, Source, Template,
};
use crate::stream::Group;

pub const SET_ARGS: &[Arg] = &with_rules::<{ 3 + COMMON_ARGS }>(&[
    key("key", KeyUse::ReadWrite),
    text("group"),
    block("dead-letters", &dead_letters(QUEUE)).optional(),
]);

pub const TEMPLATE_ARGS: &[Arg] = &with_rules::<{ 4 + COMMON_ARGS }>(&[
    text("name"),
    pattern("key-pattern"),
    pattern("group-pattern"),
    block("dead-letters", &dead_letters(text("suffix"))).optional(),
]);

const BEFORE_LIMITS: [Arg; 4] = [REAP, TRIM, ALERT, RETRY];
const COMMON_ARGS: usize = BEFORE_LIMITS.len() + limits::KINDS.len() + 1;

/// `own`, then the rules that both commands take, then `DRYRUN`.
const fn with_rules<const LENGTH: usize>(own: &[Arg]) -> [Arg; LENGTH] {
    let mut args = [flag("DRYRUN").optional(); LENGTH];
    let (start, rest) = args.split_at_mut(own.len());
    let (middle, rest) = rest.split_at_mut(BEFORE_LIMITS.len());
    start.copy_from_slice(own);
    middle.copy_from_slice(&BEFORE_LIMITS);
    let mut place = 0;
    while place < limits::KINDS.len() {
        rest[place] = limits::KINDS[place].syntax;
        place += 1;
    }
    args
}

const fn dead_letters(queue: Arg) -> [Arg; 5] {
    [
        queue.after("DLQ"),
        MAX_DELIVERIES,
        IDLE.optional(),
        ORPHANS,
        RATE,
    ]
}

const REAP: Arg = integer("ms").after("REAP").optional();
const TRIM: Arg = block(
    "retention",
    &[
        flag("TRIM"),
        Retention::MAXLEN,
        Retention::MAXAGE,
        flag("UNGROUPED").optional(),
    ],
)
.optional();
const ALERT: Arg = integer("pending").after("ALERT").optional();
const RETRY: Arg = block(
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

/// What becomes of the entries that are already past the lease.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BacklogChoice {
    Replay,
    Skip,
}

impl BacklogChoice {
    pub fn parse(args: &Args) -> Result<Option<Self>> {
        match args.optional("BACKLOG") {
            None => Ok(None),
            Some(word) if word.eq_ignore_ascii_case(b"REPLAY") => Ok(Some(Self::Replay)),
            Some(word) if word.eq_ignore_ascii_case(b"SKIP") => Ok(Some(Self::Skip)),
            Some(word) => refuse!("BACKLOG must be REPLAY or SKIP, not {}", shown(word)),
        }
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

fn delivery(args: &Args) -> Result<DeliveryRules> {
    if args.has("DLQ") && !args.has("IDLE") && !args.has("RETRY") {
        refuse!("DLQ needs IDLE ms, or a RETRY rule");
    }
    let dead_letters = |queue: &[u8]| -> Result<_> {
        Ok(DeadLetterRule {
            queue: queue.to_vec(),
            max_deliveries: args.number("MAXDELIVERIES", POSITIVE)?,
            idle_ms: args.optional_number("IDLE", ANY)?,
            orphans: args.has("ORPHANS"),
            rate: args.optional_number("RATE", POSITIVE)?,
        })
    };
    let (lease_ms, backoff) = (
        args.optional_number("RETRY", 1..=LONGEST_WAIT_MS)?,
        backoff(args)?,
    );
    Ok(DeliveryRules {
        retry: lease_ms.map(|lease_ms| Retry {
            lease_ms,
            backoff,
            backlog_until_ms: None,
        }),
        dead_letters: args.optional("DLQ").map(dead_letters).transpose()?,
        limits: Limits::parse(args)?,
        pause: Pause::None,
    })
}

/// `what` is `policy` or `template`.
fn rules(args: &Args, what: &str) -> Result<Rules> {
    let rules = Rules {
        delivery: delivery(args)?,
        reap_ms: args.optional_number("REAP", POSITIVE)?,
        trim: args
            .has("TRIM")
            .then(|| Retention::parse(args))
            .transpose()?,
        alert: args.optional_number("ALERT", ANY)?,
    };
    if rules == Rules::default() {
        refuse!(
            "a {what} needs at least one of DLQ, REAP, TRIM, ALERT, {}; STREAM.{} DEL removes one",
            in_words(["RETRY"].into_iter().chain(limits::keywords())),
            what.to_uppercase()
        );
    }
    Ok(rules)
}

pub fn parse_policy(group: Group, args: &Args) -> Result<Policy> {
    if args.has("UNGROUPED") {
        refuse!("UNGROUPED is for STREAM.TEMPLATE SET, because a policy always has a group");
    }
    Ok(Policy {
        target: group.into(),
        rules: rules(args, "policy")?,
        source: Source::Own,
    })
}

pub fn parse_template(args: &Args) -> Result<Template> {
    for label in ["name", "key-pattern", "group-pattern", "DLQ"] {
        match args.optional(label) {
            Some(text) if text.len() > LONGEST_PATTERN => {
                refuse!("{label} is longer than the limit of {LONGEST_PATTERN} bytes")
            }
            Some(text) if label.ends_with("pattern") && !glob::is_complete(text) => {
                refuse!(
                    "{label} {} ends within a [class] or with a backslash",
                    shown(text)
                )
            }
            Some([]) if label == "DLQ" => {
                refuse!("DLQ takes a suffix such as :dlq, which cannot be empty")
            }
            _ => {}
        }
    }
    if args.has("UNGROUPED") && !Retention::parse(args)?.is_bounded() {
        refuse!("UNGROUPED needs MAXLEN or MAXAGE, because no group says what may go");
    }
    Ok(Template {
        trims_ungrouped: args.has("UNGROUPED"),
        name: args.bytes("name")?.to_vec(),
        key_pattern: args.bytes("key-pattern")?.to_vec(),
        group_pattern: args.bytes("group-pattern")?.to_vec(),
        rules: rules(args, "template")?,
        earlier: Vec::new(),
    })
}
