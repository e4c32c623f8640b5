//! The native commands that the guard takes over, one row each.

mod key_syntax;
mod stream_syntax;

pub use key_syntax::sorts_by_pattern;
pub use stream_syntax::PendingArgs;

use super::freeing;
use super::request::{GuardedCommand, Remedy};
use super::sliced::{Claiming, EntryRead, PendingRead, Trimming};
use crate::base::text::argument;
use crate::base::value::Value;
use crate::teardown::{DeleteConsumer, DeleteGroup, Safeguards};
use crate::work::jobs::Rebuilding;
use key_syntax::{ANY, first};

/// A row: the command, its stand-in after `stream.guard.`, the row that it is like, and what differs.
macro_rules! row {
    ($native:literal, $stand_in:literal, like $base:ident $(, $field:ident: $value:expr)* $(,)?) => {{
        let row = GuardedCommand {
            native: $native,
            title: match $native.to_str() {
                Ok(name) => name,
                Err(_) => "",
            },
            stand_in: concat!("stream.guard.", $stand_in),
            ..$base
        };
        GuardedCommand { $($field: $value,)* ..row }
    }};
}

const OVERWRITE: GuardedCommand = GuardedCommand {
    native: c"",
    title: "",
    stand_in: "",
    is_write: true,
    has_only_first_key: true,
    is_insistent: false,
    parse: first::<2, ANY>,
    reaches: freeing::by_rehearsal,
    remedy: Remedy::FreeFirst,
    advice: |_, _, key| format!("STREAM.SAFEDEL {key} LAZYFREE first"),
};

const OVERWRITE_ELSEWHERE: GuardedCommand = GuardedCommand {
    has_only_first_key: false,
    ..OVERWRITE
};

const EXPIRE: GuardedCommand = GuardedCommand {
    reaches: freeing::by_expire,
    advice: |_, _, key| format!("STREAM.SAFEDEL {key} LAZYFREE"),
    ..OVERWRITE
};

const WRITE: GuardedCommand = GuardedCommand {
    reaches: freeing::always,
    ..OVERWRITE
};
const READ: GuardedCommand = GuardedCommand {
    is_write: false,
    ..WRITE
};

/// These are redirected only for a stream whose expiry is held.
const LIFETIME: GuardedCommand = GuardedCommand {
    parse: key_syntax::lifetime,
    ..READ
};

const DELETE: GuardedCommand = GuardedCommand {
    has_only_first_key: false,
    is_insistent: true,
    parse: key_syntax::all,
    remedy: Remedy::AtOnce(freeing::delete_in_background),
    advice: |_, _, key| format!("STREAM.SAFEDEL {key}"),
    ..WRITE
};

const FLUSH: GuardedCommand = GuardedCommand {
    has_only_first_key: false,
    parse: key_syntax::flush,
    ..WRITE
};

const WHOLE_COPY: GuardedCommand = GuardedCommand {
    has_only_first_key: false,
    advice: |_, _, key| {
        format!(
            "XRANGE {key} - + COUNT 1000 to copy it in pages, or STREAM.DOCTOR {key} to make it smaller"
        )
    },
    ..WRITE
};

const LIST_ENTRIES: GuardedCommand = GuardedCommand {
    remedy: Remedy::Query(EntryRead::start),
    advice: |_, _, _| "COUNT 1000, and read on from the last ID".into(),
    ..READ
};

const LIST_PENDING: GuardedCommand = GuardedCommand {
    remedy: Remedy::Query(PendingRead::start),
    advice: |args, target, key| {
        let idle_ms = PendingArgs::parse(args).map_or(0, |args| args.idle_ms);
        format!(
            "STREAM.PENDINGSCAN {key} {} 0 IDLE {idle_ms}",
            argument(target.group())
        )
    },
    ..READ
};

const LIST_CONSUMERS: GuardedCommand = GuardedCommand {
    advice: |_, target, key| {
        let group = argument(target.group());
        format!(
            "STREAM.PENDINGSTATS {key} {group}, or STREAM.REAP {key} {group} LAZYFREE to remove the empty consumers"
        )
    },
    ..READ
};

const TRIM: GuardedCommand = GuardedCommand {
    advice: |_, _, _| "~ and LIMIT 10000, until it answers 0".into(),
    ..WRITE
};

/// Only the stream can tell this from the table's `XREVRANGE`, so the stand-in chooses between them.
pub const FROM_BEFORE_FIRST: GuardedCommand = row!(c"XREVRANGE", "xrevrange", like READ,
    title: "XREVRANGE from before the first entry",
    parse: stream_syntax::reverse_range,
    remedy: Remedy::AnswerEmpty,
    advice: |_, _, key| format!("XRANGE {key} - + COUNT 1 to learn where to stop"),
);

/// The filter searches from the top, so the commonest commands come first.
pub const TABLE: &[GuardedCommand] = &[
    row!(c"SET", "set", like OVERWRITE),
    row!(c"EXPIRE", "expire", like EXPIRE),
    row!(c"SETEX", "setex", like OVERWRITE, parse: first::<3, 3>),
    row!(c"PEXPIRE", "pexpire", like EXPIRE),
    row!(c"TTL", "ttl", like LIFETIME),
    row!(c"PTTL", "pttl", like LIFETIME),
    row!(c"PSETEX", "psetex", like OVERWRITE, parse: first::<3, 3>),
    row!(c"EXPIREAT", "expireat", like EXPIRE),
    row!(c"PEXPIREAT", "pexpireat", like EXPIRE),
    row!(c"EXPIRETIME", "expiretime", like LIFETIME),
    row!(c"PEXPIRETIME", "pexpiretime", like LIFETIME),
    row!(c"PERSIST", "persist", like LIFETIME, is_write: true),
    row!(c"DEL", "del", like DELETE),
    row!(c"UNLINK", "unlink", like DELETE),
    row!(c"DELEX", "delex", like EXPIRE, parse: first::<1, 1>, reaches: freeing::always),
    row!(c"MSET", "mset", like OVERWRITE_ELSEWHERE, parse: key_syntax::mset, reaches: freeing::always),
    row!(c"MSETEX", "msetex", like OVERWRITE_ELSEWHERE, parse: key_syntax::msetex, reaches: freeing::by_msetex),
    row!(c"RENAME", "rename", like OVERWRITE_ELSEWHERE, parse: key_syntax::rename, reaches: freeing::by_rename),
    row!(c"RESTORE", "restore", like OVERWRITE, parse: key_syntax::restore),
    row!(c"SUNIONSTORE", "sunionstore", like OVERWRITE),
    row!(c"SINTERSTORE", "sinterstore", like OVERWRITE),
    row!(c"SDIFFSTORE", "sdiffstore", like OVERWRITE),
    row!(c"ZUNIONSTORE", "zunionstore", like OVERWRITE, parse: first::<3, ANY>),
    row!(c"ZINTERSTORE", "zinterstore", like OVERWRITE, parse: first::<3, ANY>),
    row!(c"ZDIFFSTORE", "zdiffstore", like OVERWRITE, parse: first::<3, ANY>),
    row!(c"ZRANGESTORE", "zrangestore", like OVERWRITE, parse: first::<4, ANY>),
    row!(c"GEOSEARCHSTORE", "geosearchstore", like OVERWRITE, parse: first::<7, ANY>),
    row!(c"GEORADIUS", "georadius", like OVERWRITE_ELSEWHERE, parse: key_syntax::georadius::<5>),
    row!(c"GEORADIUSBYMEMBER", "georadiusbymember", like OVERWRITE_ELSEWHERE, parse: key_syntax::georadius::<4>),
    row!(c"SORT", "sort", like OVERWRITE_ELSEWHERE, parse: key_syntax::sort),
    row!(c"BITOP", "bitop", like OVERWRITE_ELSEWHERE, parse: key_syntax::bitop),
    row!(c"FLUSHDB", "flushdb", like FLUSH, remedy: Remedy::Flush { of_all_databases: false }),
    row!(c"FLUSHALL", "flushall", like FLUSH, remedy: Remedy::Flush { of_all_databases: true }),
    row!(c"COPY", "copy", like WHOLE_COPY, parse: key_syntax::copy, reaches: freeing::by_copy),
    row!(c"DUMP", "dump", like WHOLE_COPY, parse: key_syntax::dump, is_write: false),
    row!(c"MIGRATE", "migrate", like WHOLE_COPY, parse: key_syntax::migrate),
    row!(c"XRANGE", "xrange", like LIST_ENTRIES, parse: stream_syntax::range),
    row!(c"XREVRANGE", "xrevrange", like LIST_ENTRIES,
        parse: stream_syntax::reverse_range,
        advice: |_, _, _| "COUNT 1000, and read on from the last ID, but stop at the stream's first".into(),
    ),
    row!(c"XREAD", "xread", like LIST_ENTRIES, parse: stream_syntax::read, has_only_first_key: false),
    row!(c"XPENDING", "xpending", like LIST_PENDING, title: "XPENDING with IDLE", parse: stream_syntax::pending_search, is_insistent: true),
    row!(c"XPENDING", "xpending", like LIST_PENDING, parse: stream_syntax::pending_list),
    row!(c"XPENDING", "xpending", like LIST_CONSUMERS, parse: stream_syntax::pending_summary),
    row!(c"XINFO", "xinfo", like LIST_CONSUMERS, title: "XINFO CONSUMERS", parse: stream_syntax::consumers, has_only_first_key: false),
    row!(c"XINFO", "xinfo", like READ,
        title: "XINFO STREAM FULL",
        parse: stream_syntax::full,
        has_only_first_key: false,
        advice: |_, _, key| format!("XINFO STREAM {key} and STREAM.PENDINGSTATS {key}"),
    ),
    row!(c"XAUTOCLAIM", "xautoclaim", like WRITE,
        parse: stream_syntax::autoclaim,
        remedy: Remedy::Query(Claiming::start),
        advice: |_, _, _| "COUNT 100, and go on from its cursor".into(),
    ),
    row!(c"XTRIM", "xtrim", like TRIM, parse: stream_syntax::plain_trim, remedy: Remedy::Query(Trimming::start)),
    row!(c"XTRIM", "xtrim", like TRIM, parse: stream_syntax::trim_with_options),
    row!(c"XGROUP", "xgroup", like DELETE,
        title: "XGROUP DESTROY",
        parse: stream_syntax::destroy,
        remedy: Remedy::Job {
            task: |target, can_wait| {
                let rebuilding = if can_wait { Rebuilding::IfBrief } else { Rebuilding::AtOnceOrRefuse };
                Some(Box::new(DeleteGroup::new(target.group_name(), Safeguards::default(), rebuilding)))
            },
            reply: |_| Value::Integer(1),
        },
        advice: |_, target, key| format!("STREAM.SAFEDEL {key} GROUP {} LAZYFREE", argument(target.group())),
    ),
    row!(c"XGROUP", "xgroup", like DELETE,
        title: "XGROUP DELCONSUMER",
        parse: stream_syntax::delconsumer,
        remedy: Remedy::Job {
            task: |target, can_wait| {
                let task = DeleteConsumer::new(target.group_name(), target.consumer(), None, Safeguards::default());
                can_wait.then(|| Box::new(task) as _)
            },
            reply: Value::from,
        },
        advice: |_, target, key| {
            let (group, consumer) = (argument(target.group()), argument(target.consumer()));
            format!("STREAM.SAFEDEL {key} GROUP {group} CONSUMER {consumer}")
        },
    ),
];
