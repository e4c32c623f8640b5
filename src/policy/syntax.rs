//! The rules as `STREAM.POLICY SET` and `STREAM.TEMPLATE SET` take them.

use crate::base::args::Args;
use crate::base::error::{Result, refuse};
use crate::base::glob;
use crate::base::grammar::{Arg, KeyUse, block, flag, key, pattern, text};
use crate::base::text::{in_words, shown};
use crate::rules::kinds::dead_letters::{self, QUEUE};
use crate::rules::kinds::{
    alert, breaker, disconnect, max_backlog, order, reap, recreate, retry, trim,
};
use crate::rules::{
    DeliveryRules, LONGEST_PATTERN, Policy, Retention, Rules, Source, Template, limits,
};
use crate::stream::Group;

pub const SET_ARGS: &[Arg] = &with_rules::<{ 3 + COMMON_ARGS }>(&[
    key("key", KeyUse::ReadWrite),
    text("group"),
    block("dead-letters", &dead_letters::syntax(QUEUE)).optional(),
]);

pub const TEMPLATE_ARGS: &[Arg] = &with_rules::<{ 4 + COMMON_ARGS }>(&[
    text("name"),
    pattern("key-pattern"),
    pattern("group-pattern"),
    block("dead-letters", &dead_letters::syntax(text("suffix"))).optional(),
]);

const BEFORE_LIMITS: &[Arg] = &[
    reap::SYNTAX,
    trim::SYNTAX,
    alert::SYNTAX,
    retry::SYNTAX,
    breaker::SYNTAX,
    disconnect::SYNTAX,
    max_backlog::SYNTAX,
    recreate::SYNTAX,
    order::SYNTAX,
];
const COMMON_ARGS: usize = BEFORE_LIMITS.len() + limits::KINDS.len() + 1;

/// `own`, then the rules that both commands take, then `DRYRUN`.
const fn with_rules<const LENGTH: usize>(own: &[Arg]) -> [Arg; LENGTH] {
    let mut args = [flag("DRYRUN").optional(); LENGTH];
    let (start, rest) = args.split_at_mut(own.len());
    let (middle, rest) = rest.split_at_mut(BEFORE_LIMITS.len());
    start.copy_from_slice(own);
    middle.copy_from_slice(BEFORE_LIMITS);
    let mut place = 0;
    while place < limits::KINDS.len() {
        rest[place] = limits::KINDS[place].syntax;
        place += 1;
    }
    args
}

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

/// `what` is `policy` or `template`.
fn rules(args: &Args, what: &str) -> Result<Rules> {
    let rules = Rules::parse(args)?;
    if rules == Rules::default() {
        refuse!(
            "a {what} needs at least one of DLQ, REAP, TRIM, ALERT, {}; STREAM.{} DEL removes one",
            in_words(DeliveryRules::keywords()),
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

/// Refuses a name or a pattern that a template could not store or match.
pub fn require_template_words(args: &Args) -> Result<()> {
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
    Ok(())
}

pub fn parse_template(args: &Args) -> Result<Template> {
    require_template_words(args)?;
    if args.has("UNGROUPED") && !Retention::parse(args)?.is_bounded() {
        refuse!("UNGROUPED needs MAXLEN or MAXAGE, because no group says what may go");
    }
    Ok(Template {
        trims_ungrouped: args.has("UNGROUPED"),
        name: args.bytes("name")?.to_vec(),
        key_pattern: args.bytes("key-pattern")?.to_vec(),
        group_pattern: args.bytes("group-pattern")?.to_vec(),
        rules: rules(args, "template")?,
        is_configured: false,
        earlier: Vec::new(),
    })
}
