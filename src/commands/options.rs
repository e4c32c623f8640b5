//! The options that several commands share, each with what reads it.

use crate::base::args::{ANY, Args};
use crate::base::error::Result;
use crate::base::grammar::{Arg, block, flag, integer, text};
use crate::stream::Filter;

const DEFAULT_COUNT: u64 = 100;
const MAX_COUNT: u64 = 10_000;

pub const DRYRUN: Arg = flag("DRYRUN").optional();
pub const WAIT: Arg = flag("WAIT").optional();
pub const FILTER: Arg = block(
    "filter",
    &[
        text("name").after("CONSUMER").optional(),
        integer("ms").after("IDLE").optional(),
        integer("n").after("MINDELIVERIES").optional(),
        block("range", &[text("start"), text("end")])
            .after("RANGE")
            .optional(),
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
