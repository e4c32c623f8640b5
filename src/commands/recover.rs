//! `STREAM.RECLAIM` and `STREAM.DLQ`.

use super::options::{COUNT, DRYRUN, WAIT, page_count};
use super::{Access, Call, Command};
use crate::base::args::{ANY, Args, POSITIVE, parse_id};
use crate::base::error::{Result, refuse};
use crate::base::grammar::{Arg, KeyUse, block, flag, integer, key, one_of, text};
use crate::host::Answer;
use crate::host::access::Right;
use crate::recovery::rule::{IDLE, MAX_DELIVERIES, ORPHANS, QUEUE, RATE};
use crate::recovery::{
    self, DEFAULT_REASON, DeadLetters, Delivery, QueueStats, Quota, Reclaim, Redrive, RedriveOrder,
    Rule, Selection, Sweep,
};
use crate::stream::{Id, Stream};
use crate::work::Subject;

const MAX_IDS: usize = 1000;
const MAX_REASON_BYTES: usize = 4096;

const SOURCE: Arg = key("key", KeyUse::ReadWrite);
const CURSOR: Arg = text("id").after("CURSOR").optional();
const REASON: Arg = text("text").after("REASON");

pub static RECLAIM: Command = Command {
    name: "stream.reclaim",
    summary: "Claims idle entries, with backoff, a delivery limit and a log.",
    complexity: "O(N) in COUNT",
    access: Access::Write,
    acl_categories: "stream slow",
    args: &[
        SOURCE,
        text("group"),
        text("consumer"),
        integer("min-idle-ms"),
        text("owner").after("FROM").optional(),
        CURSOR,
        COUNT,
        integer("max-ms").after("BACKOFF").optional(),
        block("dead-letters", &[QUEUE.after("DLQ"), MAX_DELIVERIES]).optional(),
        key("logkey", KeyUse::Append).after("LOG").optional(),
    ],
    run: reclaim,
};

fn reclaim(call: &mut Call) -> Result<Answer> {
    let (args, group) = (&call.args, call.group()?);
    let queue = args
        .optional("DLQ")
        .map(|queue| DeadLetters::new(group, queue));
    let reclaim = Reclaim {
        group,
        consumer: args.bytes("consumer")?,
        min_idle_ms: args.number("min-idle-ms", ANY)?,
        from: args.optional("FROM"),
        ids: args.cursor("CURSOR")?,
        count: page_count(args)?,
        backoff_max_ms: args.optional_number("BACKOFF", ANY)?,
        dead_letters: queue.zip(args.optional_number("MAXDELIVERIES", POSITIVE)?),
        log: args.optional("LOG").map(|log| Stream::new(call.host, log)),
    };
    call.require(&reclaim.needs())?;
    reclaim.run().map(Answer::Now)
}

pub static ADD: Command = Command {
    name: "stream.dlq add",
    summary: "Moves the given pending entries to a dead-letter queue.",
    complexity: "O(N) in the IDs",
    access: Access::Grow,
    acl_categories: "stream slow",
    args: &[
        SOURCE,
        QUEUE,
        text("group"),
        text("reason"),
        text("id").multiple(),
    ],
    run: |call| {
        let letters = DeadLetters::new(call.group()?, call.args.bytes("dlq")?);
        let (reason, ids) = (
            reason(&call.args, "reason")?,
            ids("id", call.args.all("id"))?,
        );
        call.require(&recovery::needs(
            letters.source.stream.key,
            letters.queue.key,
        ))?;
        recovery::add(letters, &ids, reason.unwrap_or_default()).map(Answer::Now)
    },
};

pub static SWEEP: Command = Command {
    name: "stream.dlq sweep",
    summary: "Moves every entry that has used up its deliveries to a dead-letter queue.",
    complexity: "O(N) in the pending entries, in slices",
    args: &[
        SOURCE,
        QUEUE,
        text("group"),
        MAX_DELIVERIES,
        IDLE,
        ORPHANS,
        REASON.optional(),
        COUNT,
        RATE,
        DRYRUN,
        WAIT,
    ],
    run: |call| {
        let args = &call.args;
        let reason = reason(args, "REASON")?.unwrap_or(DEFAULT_REASON);
        call.start_job(Sweep::new(
            call.group()?.into(),
            args.bytes("dlq")?,
            Rule::parse(args)?,
            reason,
            quota(args)?,
        ))
    },
    ..ADD
};

pub static LIST: Command = Command {
    name: "stream.dlq list",
    summary: "Pages through the records of a dead-letter queue.",
    complexity: "O(N) in COUNT",
    access: Access::Read,
    acl_categories: "stream slow",
    args: &[
        key("dlq", KeyUse::Read),
        CURSOR,
        REASON.optional(),
        text("group").after("GROUP").optional(),
        COUNT,
    ],
    run: |call| {
        let (args, queue) = (&call.args, call.stream("dlq")?);
        call.require(&[Right::ReadEntries.on(queue.key)])?;
        recovery::list(
            queue,
            args.cursor("CURSOR")?,
            reason(args, "REASON")?,
            args.optional("GROUP"),
            page_count(args)?,
        )
        .map(Answer::Now)
    },
};

pub static STATS: Command = Command {
    name: "stream.dlq stats",
    summary: "Counts a dead-letter queue's records by reason, source and group.",
    complexity: "O(N) in the records, in slices",
    args: &[key("dlq", KeyUse::Read)],
    run: |call| {
        let queue = call.stream("dlq")?;
        call.require(&[Right::ReadEntries.on(queue.key)])?;
        call.run_query(QueueStats::new(queue)?, Some(Subject::key(queue.key)))
    },
    ..LIST
};

pub static REDRIVE: Command = Command {
    name: "stream.dlq redrive",
    summary: "Sends dead letters back to the group that they came from.",
    complexity: "O(N) in the records, in slices",
    args: &[
        key("dlq", KeyUse::ReadWrite),
        key("key", KeyUse::Append),
        text("group"),
        one_of(
            "which",
            &[
                flag("ALL"),
                REASON,
                block("ids", &[integer("n"), text("id").multiple()]).after("IDS"),
            ],
        ),
        one_of("delivery", &[text("consumer").after("TO"), flag("FANOUT")]).optional(),
        flag("KEEP").optional(),
        flag("FORCE").optional(),
        COUNT,
        RATE,
        DRYRUN,
        WAIT,
    ],
    run: redrive,
    ..ADD
};

fn redrive(call: &mut Call) -> Result<Answer> {
    let args = &call.args;
    let order = RedriveOrder {
        queue: args.bytes("dlq")?.to_vec(),
        target: call.group()?.into(),
        selection: match (reason(args, "REASON")?, args.all("IDS")) {
            (Some(reason), _) => Selection::Reason(reason.to_vec()),
            (None, [_, given @ ..]) => Selection::ids(ids("IDS", given)?),
            (None, []) => Selection::All,
        },
        delivery: match args.optional("TO") {
            Some(consumer) => Delivery::To(consumer.to_vec()),
            None if args.has("FANOUT") => Delivery::Fanout,
            None => Delivery::Append,
        },
        keep: args.has("KEEP"),
    };
    call.start_job(Redrive::new(order, quota(args)?, args.has("FORCE")))
}

fn quota(args: &Args) -> Result<Quota> {
    Ok(Quota::new(
        args.optional_number("COUNT", POSITIVE)?,
        args.optional_number("RATE", POSITIVE)?,
    ))
}

fn reason<'a>(args: &Args<'a>, label: &str) -> Result<Option<&'a [u8]>> {
    match args.optional(label) {
        Some(reason) if reason.len() > MAX_REASON_BYTES => refuse!(
            "the reason has {} bytes, and the limit is {MAX_REASON_BYTES}",
            reason.len()
        ),
        reason => Ok(reason),
    }
}

fn ids(label: &str, words: &[&[u8]]) -> Result<Vec<Id>> {
    if words.len() > MAX_IDS {
        refuse!(
            "{} IDs are given, and the limit for one call is {MAX_IDS}",
            words.len()
        );
    }
    words.iter().map(|word| parse_id(label, word)).collect()
}
