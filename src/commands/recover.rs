//! `STREAM.RECLAIM` and `STREAM.DLQ`.

use super::options::{
    COUNT, DRYRUN, IDS, RANGE, REASON, WAIT, counted_ids, ids, page_count, reason,
};
use super::{Access, Call, Command};
use crate::base::args::{ANY, Args, POSITIVE};
use crate::base::error::{Result, refuse};
use crate::base::grammar::{Arg, KeyUse, block, flag, integer, key, one_of, pattern, text};
use crate::base::text::shown;
use crate::host::access::Right;
use crate::host::{Answer, Direction};
use crate::lease::Classifier;
use crate::recovery::reason::MAX_PATTERN_BYTES;
use crate::recovery::{
    self, DEFAULT_REASON, DeadLetters, Delivery, Discard, Listing, QueueStats, Quota, Reclaim,
    Redrive, RedriveOrder, Rule, Selection, Sweep, Which,
};
use crate::rules::kinds::dead_letters::{self, IDLE, MAX_DELIVERIES, ORPHANS, QUEUE, RATE};
use crate::stream::{Id, Stream};
use crate::work::Subject;

const SOURCE: Arg = key("key", KeyUse::ReadWrite);
const CURSOR: Arg = text("id").after("CURSOR").optional();
const LIKE: Arg = pattern("pattern").after("LIKE");
const WHICH: Arg = one_of("which", &[flag("ALL"), REASON, LIKE, IDS]);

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
    let ordered = call.rules_of(group).filter(|(_, rules)| rules.keep_order());
    let reclaim = Reclaim {
        order: ordered.and_then(|(state, _)| Classifier::of(&state)),
        group,
        consumer: args.bytes("consumer")?,
        min_idle_ms: args.number("min-idle-ms", ANY)?,
        from: args.optional("FROM"),
        ids: args.cursor("CURSOR")?,
        count: page_count(args)?,
        backoff_max_ms: args.optional_number("BACKOFF", ANY)?,
        dead_letters: queue.zip(args.optional_number("MAXDELIVERIES", POSITIVE)?),
        directory: &call.runtime.catalog.directory,
        log: args.optional("LOG").map(|log| Stream::new(call.host, log)),
    };
    call.require(&reclaim.needs())?;
    let answer = reclaim.run()?;
    call.runtime
        .group_states
        .note_claim(group.stream.key, group.name, reclaim.min_idle_ms);
    Ok(answer.into())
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
    run: add,
};

fn add(call: &mut Call) -> Result<Answer> {
    let letters = DeadLetters::new(call.group()?, call.args.bytes("dlq")?);
    let (reason, ids) = (
        reason(&call.args, "reason").unwrap_or_default(),
        ids("id", call.args.all("id"))?,
    );
    call.require(&dead_letters::needs(
        letters.source.stream.key,
        letters.queue.key,
    ))?;
    // A bare number is a valid ID too, but unless that entry is pending it is an error code.
    if let Some(id) = Id::parse(&reason)
        && (reason.contains(&b'-') || letters.source.first_pending(id..=id)?.is_some())
    {
        refuse!(
            "the reason {} is an entry ID; give a reason before the IDs",
            shown(&reason)
        );
    }
    let records = recovery::add(letters, &call.runtime.catalog.directory, &ids, &reason)?;
    if let Some(state) = call.runtime.group_states.find(letters.source) {
        ids.iter().for_each(|&id| state.acknowledge(id));
    }
    Ok(records.into())
}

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
        let reason = reason(args, "REASON");
        call.start_job(Sweep::new(
            call.group()?.into(),
            args.bytes("dlq")?,
            Rule::parse(args)?,
            reason.as_deref().unwrap_or(DEFAULT_REASON),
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
        LIKE.optional(),
        RANGE,
        flag("REV").optional(),
    ],
    run: list,
};

fn list(call: &mut Call) -> Result<Answer> {
    let (args, queue) = (&call.args, call.stream("dlq")?);
    call.require(&[Right::ReadEntries.on(queue.key)])?;
    let (first, last) = args
        .range("RANGE")?
        .unwrap_or(Id::MIN..=Id::MAX)
        .into_inner();
    // XREVRANGE takes the end first, and an empty page would hide that mistake.
    if args.has("REV") && last.next().is_some_and(|after_last| first > after_last) {
        refuse!("RANGE takes its start first, also with REV");
    }
    let (ids, direction) = match (args.has("REV"), *args.cursor("CURSOR")?.start()) {
        (false, cursor) => (first.max(cursor)..=last, Direction::OldestFirst),
        (true, Id::MIN) => (first..=last, Direction::NewestFirst),
        (true, cursor) => (first..=last.min(cursor), Direction::NewestFirst),
    };
    let reason = reason(args, "REASON");
    let listing = Listing {
        ids,
        direction,
        reason: reason.as_deref(),
        pattern: like(args)?,
        group: args.optional("GROUP"),
        count: page_count(args)?,
    };
    listing.page(queue).map(Answer::Now)
}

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
        WHICH,
        RANGE,
        one_of(
            "delivery",
            &[text("consumer").after("TO"), flag("FANOUT"), flag("ONLY")],
        )
        .optional(),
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
        selection: selection(args)?,
        delivery: match args.optional("TO") {
            Some(consumer) => Delivery::To(consumer.to_vec()),
            None if args.has("FANOUT") => Delivery::Fanout,
            None if args.has("ONLY") => Delivery::Only,
            None => Delivery::Append,
        },
        keep: args.has("KEEP"),
    };
    call.start_job(Redrive::new(order, quota(args)?, args.has("FORCE")))
}

pub static DISCARD: Command = Command {
    name: "stream.dlq discard",
    summary: "Removes records from a dead-letter queue for good.",
    access: Access::Write,
    args: &[key("dlq", KeyUse::ReadWrite), WHICH, RANGE, DRYRUN, WAIT],
    run: |call| {
        call.start_job(Discard::new(
            call.args.bytes("dlq")?,
            selection(&call.args)?,
        ))
    },
    ..REDRIVE
};

fn quota(args: &Args) -> Result<Quota> {
    Ok(Quota::new(
        args.optional_number("COUNT", POSITIVE)?,
        args.optional_number("RATE", POSITIVE)?,
    ))
}

fn like<'a>(args: &Args<'a>) -> Result<Option<&'a [u8]>> {
    let pattern = args.optional("LIKE");
    if pattern.is_some_and(|pattern| pattern.len() > MAX_PATTERN_BYTES) {
        refuse!("the LIKE pattern is longer than the limit of {MAX_PATTERN_BYTES} bytes");
    }
    Ok(pattern)
}

fn selection(args: &Args) -> Result<Selection> {
    let which = match (reason(args, "REASON"), like(args)?) {
        (Some(reason), _) => Which::Reason(reason),
        (_, Some(pattern)) => Which::Like(pattern.to_vec()),
        _ if args.has("IDS") => Which::ids(counted_ids(args)?),
        _ => Which::All,
    };
    Ok(Selection {
        which,
        range: args.range("RANGE")?,
    })
}
