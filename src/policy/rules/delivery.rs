//! `RETRY`, `MAXPENDING` and `DLQ` as `STREAM.POLICY SET` takes them.

use crate::base::args::{ANY, Args, POSITIVE, parse_bounded};
use crate::base::backoff::Backoff;
use crate::base::error::{Result, refuse};
use crate::base::grammar::{Arg, block, flag, integer, one_of};
use crate::base::text::shown;
use crate::host::{Host, require_commands};
use crate::lease::{DeadLetterRule, LONGEST_WAIT_MS, Pause, Retry, Terms};

pub const RETRY: Arg = block(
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

pub fn parse(args: &Args) -> Result<Terms> {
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
    Ok(Terms {
        retry: lease_ms.map(|lease_ms| Retry {
            lease_ms,
            backoff,
            backlog_until_ms: None,
        }),
        dead_letters: args.optional("DLQ").map(dead_letters).transpose()?,
        max_pending: args.optional_number("MAXPENDING", POSITIVE)?,
        pause: Pause::None,
    })
}

/// Refuses terms that this server cannot apply.
pub fn require_support(host: &dyn Host, terms: &Terms) -> Result<()> {
    if !terms.serve_reads() {
        return Ok(());
    }
    // The same release brought what a module needs to answer a read as the server would.
    if !host.checks_acls() {
        refuse!("RETRY, MAXPENDING and PAUSE with DELIVERY need Redis 7.0 or later");
    }
    require_commands(
        host,
        &[
            c"XREADGROUP",
            c"XPENDING",
            c"XCLAIM",
            c"XACK",
            c"HMGET",
            c"HDEL",
            c"HSCAN",
        ],
    )
}
