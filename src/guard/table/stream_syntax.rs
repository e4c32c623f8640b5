//! What a stream command handles. Only what every server accepts is understood.

use super::key_syntax::{Targets, is, one};
use crate::base::text::parse_integer;
use crate::catalog::Scope;
use crate::guard::request::{Arguments, Target};
use crate::native::ReadSyntax;
use crate::stream::cost::Handling;
use crate::stream::{Id, Span};

/// `XAUTOCLAIM` reserves memory by its `COUNT`, so a larger one fails on any machine.
const MOST_CLAIMED: u64 = 1 << 43;
const DEFAULT_CLAIMED: u64 = 100;
/// What `XINFO STREAM … FULL` shows of each list without `COUNT`.
const DEFAULT_SHOWN: u64 = 10;

fn positive(text: &[u8]) -> Option<u64> {
    u64::try_from(parse_integer(text)?)
        .ok()
        .filter(|&number| number > 0)
}

fn span(start: &[u8], end: &[u8]) -> Option<Span> {
    Some(Span {
        first: Id::parse_start(start)?,
        last: Id::parse_end(end)?,
    })
    .filter(|ids| ids.first < ids.last)
}

pub fn destroy(args: Arguments) -> Targets {
    match args {
        [verb, _, group] if is(verb, "DESTROY") => one(args, 1, Scope::Group(group)),
        _ => None,
    }
}

pub fn delconsumer(args: Arguments) -> Targets {
    match args {
        [verb, _, group, consumer] if is(verb, "DELCONSUMER") => {
            one(args, 1, Scope::Consumer { group, consumer })
        }
        _ => None,
    }
}

/// `key group [IDLE ms] start end count [consumer]`
pub struct PendingArgs<'a> {
    pub idle_ms: u64,
    pub ids: Span,
    pub count: u64,
    pub consumer: Option<&'a [u8]>,
}

impl<'a> PendingArgs<'a> {
    pub fn parse(args: Arguments<'a>) -> Option<Self> {
        let (idle_ms, range) = match args.get(2..)? {
            [option, idle, range @ ..] if is(option, "IDLE") => {
                (parse_integer(idle)?.try_into().ok()?, range)
            }
            range => (0, range),
        };
        match range {
            [start, end, count, consumer @ ..] if consumer.len() <= 1 => Some(Self {
                idle_ms,
                ids: span(start, end)?,
                count: positive(count)?,
                consumer: consumer.first().copied(),
            }),
            _ => None,
        }
    }
}

/// With `IDLE`, the count bounds the reply but not the walk.
pub fn pending_search(args: Arguments) -> Targets {
    let PendingArgs { ids, consumer, .. } =
        PendingArgs::parse(args).filter(|parsed| parsed.idle_ms > 0)?;
    one(
        args,
        0,
        Scope::Pending {
            group: args[1],
            consumer,
            ids,
            count: u64::MAX,
            handling: Handling::Search,
        },
    )
}

pub fn pending_list(args: Arguments) -> Targets {
    let PendingArgs {
        ids,
        consumer,
        count,
        ..
    } = PendingArgs::parse(args).filter(|parsed| parsed.idle_ms == 0)?;
    one(
        args,
        0,
        Scope::Pending {
            group: args[1],
            consumer,
            ids,
            count,
            handling: Handling::List,
        },
    )
}

pub fn pending_summary(args: Arguments) -> Targets {
    match args {
        [_, group] => one(args, 0, Scope::Consumers(group)),
        _ => None,
    }
}

pub fn consumers(args: Arguments) -> Targets {
    match args {
        [verb, _, group] if is(verb, "CONSUMERS") => one(args, 1, Scope::Consumers(group)),
        _ => None,
    }
}

pub fn full(args: Arguments) -> Targets {
    let count = match args {
        [verb, _, full, ..] if !is(verb, "STREAM") || !is(full, "FULL") => return None,
        [_, _, _] => DEFAULT_SHOWN,
        [_, _, _, option, b"0"] if is(option, "COUNT") => u64::MAX,
        [_, _, _, option, count] if is(option, "COUNT") => positive(count)?,
        _ => return None,
    };
    one(
        args,
        1,
        Scope::Everything {
            count,
            handling: Handling::List,
        },
    )
}

/// The `COUNT` of `XRANGE` or `XREVRANGE`.
fn range_count(args: Arguments) -> Option<u64> {
    match args.get(3..)? {
        [] => Some(u64::MAX),
        [option, count] if is(option, "COUNT") => positive(count),
        _ => None,
    }
}

pub fn range(args: Arguments) -> Targets {
    let (count, ids) = (range_count(args)?, span(args[1], args[2])?);
    one(args, 0, Scope::Entries { ids, count })
}

pub fn reverse_range(args: Arguments) -> Targets {
    let (count, ids) = (range_count(args)?, span(args[2], args[1])?);
    one(args, 0, Scope::Entries { ids, count })
}

/// The seek can be slow even where the range is empty, as in the slip `XREVRANGE key - +`.
pub fn backward_seek(args: Arguments) -> Targets {
    range_count(args)?;
    one(args, 0, Scope::SeekBack(Id::parse_end(args[1])?))
}

/// A target for each stream of a read. `scope` gets that stream's ID.
fn each_stream<'a>(
    args: Arguments<'a>,
    read: &ReadSyntax,
    scope: impl Fn(&[u8]) -> Option<Scope<'a>>,
) -> Targets<'a> {
    // The places of `ReadSyntax` count the command's name.
    let target = |(key, id): (usize, usize)| Target::at(args, key - 1, scope(args[id - 1])?);
    read.keys.clone().zip(read.ids()).map(target).collect()
}

/// A read with `BLOCK` is a worker's.
pub fn read<const BLOCKS: bool>(args: Arguments) -> Targets {
    let read = ReadSyntax::parse_xread(&(&b""[..], args))
        .filter(|read| read.options.block_ms.is_some() == BLOCKS)?;
    each_stream(args, &read, |id| {
        let first = match id {
            b"$" | b"+" => Id::MAX,
            id => Id::parse(id)?.next()?,
        };
        Some(Scope::Entries {
            ids: Span {
                first,
                last: Id::MAX,
            },
            count: read.options.count.unwrap_or(u64::MAX),
        })
    })
}

pub fn group_read(args: Arguments) -> Targets {
    let read = ReadSyntax::parse(&(&b""[..], args))?;
    let (group, consumer) = (args[read.group - 1], args[read.group]);
    let count = read.options.count.unwrap_or(u64::MAX);
    each_stream(args, &read, |id| {
        Some(match id {
            b">" => Scope::Unread { group, count },
            id => Scope::Pending {
                group,
                consumer: Some(consumer),
                ids: span(id, b"+")?,
                count,
                handling: Handling::Claim,
            },
        })
    })
}

pub fn autoclaim(args: Arguments) -> Targets {
    let [_, group, _, idle, start, options @ ..] = args else {
        return None;
    };
    let (mut count, mut options) = (DEFAULT_CLAIMED, options.iter());
    while let Some(word) = options.next() {
        if is(word, "COUNT") {
            count = positive(options.next()?).filter(|&count| count <= MOST_CLAIMED)?;
        } else if !is(word, "JUSTID") {
            return None;
        }
    }
    parse_integer(idle)?;
    one(
        args,
        0,
        Scope::Pending {
            group,
            consumer: None,
            ids: span(start, b"+")?,
            count,
            handling: Handling::Claim,
        },
    )
}

/// The scope of `key MAXLEN|MINID [=|~] threshold`, whether it is exact, and the words after it.
fn trim(args: Arguments, handling: Handling) -> Option<(Scope, bool, Arguments)> {
    let (strategy, is_exact, threshold, options) = match args {
        [
            _,
            strategy,
            operator @ (b"=" | b"~"),
            threshold,
            options @ ..,
        ] => (strategy, *operator == b"=", threshold, options),
        [_, strategy, threshold, options @ ..] => (strategy, true, threshold, options),
        _ => return None,
    };
    let (ids, kept) = match &strategy.to_ascii_uppercase()[..] {
        b"MAXLEN" => (Span::ALL, parse_integer(threshold)?.try_into().ok()?),
        b"MINID" => (
            Span {
                first: Id::MIN,
                last: Id::parse(threshold)?.previous()?,
            },
            0,
        ),
        _ => return None,
    };
    Some((
        Scope::Trimmed {
            ids,
            kept,
            handling,
        },
        is_exact,
        options,
    ))
}

/// With `~` the server bounds the work by itself, unless it is given `LIMIT 0`.
pub fn unbounded_trim(args: Arguments) -> Targets {
    let has = |keyword| args.iter().skip(3).any(|word| is(word, keyword));
    let handling = if has("ACKED") || has("DELREF") {
        Handling::FreeOneByOne
    } else {
        Handling::Free
    };
    let (scope, is_exact, options) = trim(args, handling)?;
    let is_unlimited = options
        .windows(2)
        .any(|pair| is(pair[0], "LIMIT") && pair[1] == b"0");
    one(args, 0, scope).filter(|_| is_exact || is_unlimited)
}
