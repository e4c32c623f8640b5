//! The options that several commands share, each with what reads it.

use crate::base::args::{ANY, Args, parse_id};
use crate::base::error::{Result, refuse};
use crate::base::grammar::{Arg, block, flag, integer, pattern, text};
use crate::base::value::Bytes;
use crate::recovery::reason::within_limit;
use crate::stream::{Filter, Id};

const DEFAULT_COUNT: u64 = 100;
pub const MAX_COUNT: u64 = 10_000;
const MAX_IDS: usize = 1000;

pub const DRYRUN: Arg = flag("DRYRUN").optional();
pub const WAIT: Arg = flag("WAIT").optional();
pub const RANGE: Arg = block("range", &[text("start"), text("end")])
    .after("RANGE")
    .optional();

pub const FILTER: Arg = block(
    "filter",
    &[
        text("name").after("CONSUMER").optional(),
        integer("ms").after("IDLE").optional(),
        integer("n").after("MINDELIVERIES").optional(),
        RANGE,
        flag("ORPHANS").optional(),
    ],
);

pub fn filter(args: &Args) -> Result<Filter> {
    Ok(Filter {
        consumer: args.optional("CONSUMER").map(<[u8]>::to_vec),
        idle_ms: args.optional_number("IDLE", ANY)?,
        min_deliveries: args.optional_number("MINDELIVERIES", ANY)?,
        range: args.range("RANGE")?,
        orphans: args.has("ORPHANS"),
    })
}

pub const COUNT: Arg = integer("n").after("COUNT").optional();

/// The `COUNT` of a command that answers one page.
pub fn page_count(args: &Args) -> Result<usize> {
    Ok(args
        .optional_number("COUNT", 1..=MAX_COUNT)?
        .unwrap_or(DEFAULT_COUNT) as usize)
}

pub const REASON: Arg = text("text").after("REASON");

pub fn reason(args: &Args, label: &str) -> Option<Bytes> {
    args.optional(label).map(within_limit)
}

pub const IDS: Arg = block("ids", &[integer("n"), text("id").multiple()]).after("IDS");

pub fn counted_ids(args: &Args) -> Result<Vec<Id>> {
    ids("IDS", args.all("IDS").get(1..).unwrap_or_default())
}

pub fn ids(label: &str, words: &[&[u8]]) -> Result<Vec<Id>> {
    if words.len() > MAX_IDS {
        refuse!(
            "{} IDs are given, and the limit for one call is {MAX_IDS}",
            words.len()
        );
    }
    words.iter().map(|word| parse_id(label, word)).collect()
}

pub const PAGE: Arg = block("page", &[text("cursor").after("CURSOR"), COUNT]).optional();
pub const MATCH: Arg = pattern("pattern").after("MATCH").optional();
const MAX_PATTERN_BYTES: usize = 1024;

pub fn key_pattern<'a>(args: &Args<'a>) -> Result<Option<&'a [u8]>> {
    let pattern = args.optional("MATCH");
    if pattern.is_some_and(|pattern| pattern.len() > MAX_PATTERN_BYTES) {
        refuse!("the MATCH pattern is longer than the limit of {MAX_PATTERN_BYTES} bytes");
    }
    Ok(pattern)
}
