//! `STREAM.SAFEDEL`, `STREAM.PURGE`, `STREAM.REAP` and `STREAM.TRIM`.

use super::options::{DRYRUN, FILTER, WAIT, filter};
use super::{Access, Call, Command};
use crate::base::args::{ANY, Args};
use crate::base::error::{Result, refuse};
use crate::base::grammar::{Arg, KeyUse, block, flag, integer, key, one_of, text};
use crate::host::Answer;
use crate::jobs::Rebuilding;
use crate::lease::HOLDING_CONSUMER;
use crate::rules::Retention;
use crate::stream::{GroupName, Stream};
use crate::teardown::{DeleteConsumer, DeleteGroup, DeleteKey, Purge, Reap, Safeguards, Trim};

const LAZYFREE: Arg = flag("LAZYFREE");
const CONSUMER_SCOPE: Arg = block(
    "consumer-scope",
    &[
        text("name").after("CONSUMER"),
        text("other").after("HANDOVER").optional(),
    ],
);
const GROUP_SCOPE: Arg = block(
    "group-scope",
    &[text("group").after("GROUP"), CONSUMER_SCOPE.optional()],
);

pub static SAFEDEL: Command = Command {
    name: "stream.safedel",
    summary: "Deletes a stream, a group or a consumer without stalling the server.",
    complexity: "O(N) in the pending entries, in slices",
    access: Access::Write,
    acl_categories: "stream slow",
    args: &[
        key("key", KeyUse::Remove),
        GROUP_SCOPE.optional(),
        LAZYFREE.optional(),
        integer("ms").after("IFIDLE").optional(),
        flag("FORCE").optional(),
        DRYRUN,
        WAIT,
    ],
    run: safedel,
};

fn rebuilding(args: &Args) -> Rebuilding {
    if args.has("LAZYFREE") {
        Rebuilding::IfQuicker
    } else {
        Rebuilding::Never
    }
}

fn safedel(call: &mut Call) -> Result<Answer> {
    let args = &call.args;
    let key = args.bytes("key")?;
    let safeguards = Safeguards {
        if_idle_ms: args.optional_number("IFIDLE", ANY)?,
        force: args.has("FORCE"),
        read_times: Some(call.runtime.catalog.read_times.clone()),
    };
    let group = args
        .optional("GROUP")
        .map(|name| Stream::new(call.host, key).group(name).into());
    match (group, args.optional("CONSUMER")) {
        (None, _) => call.start_job(DeleteKey::new(key, safeguards, args.has("LAZYFREE"))),
        (Some(group), None) => {
            call.start_job(DeleteGroup::new(group, safeguards, rebuilding(args)))
        }
        (Some(_), Some(_)) if args.has("LAZYFREE") => {
            refuse!("CONSUMER and LAZYFREE cannot be combined")
        }
        (Some(group), Some(HOLDING_CONSUMER))
            if args.has("HANDOVER")
                && call
                    .rules_of(GroupName::on(&group, call.host))
                    .is_some_and(|(_, rules)| rules.keep_order()) =>
        {
            refuse!(
                "a handover of held entries would break the order; take ORDERBY out of the policy to let them all go"
            )
        }
        (Some(group), Some(consumer)) => call.start_job(DeleteConsumer::new(
            group,
            consumer,
            args.optional("HANDOVER"),
            safeguards,
        )),
    }
}

pub static PURGE: Command = Command {
    name: "stream.purge",
    summary: "Drops the pending entries that match; keeps the stream, the group and its position.",
    complexity: "O(N) in the pending entries, in slices",
    access: Access::Write,
    acl_categories: "stream slow",
    args: &[
        key("key", KeyUse::Remove),
        text("group"),
        one_of(
            "which",
            &[block("all", &[flag("ALL"), LAZYFREE.optional()]), FILTER],
        ),
        DRYRUN,
        WAIT,
    ],
    run: |call| {
        call.start_job(Purge::new(
            call.group()?.into(),
            filter(&call.args)?,
            rebuilding(&call.args),
        ))
    },
};

pub static REAP: Command = Command {
    name: "stream.reap",
    summary: "Removes a group's consumers that hold nothing.",
    complexity: "O(N) in the consumers; with LAZYFREE, in what the stream keeps",
    access: Access::Write,
    acl_categories: "stream slow",
    args: &[
        key("key", KeyUse::Remove),
        text("group"),
        one_of("which", &[integer("ms").after("IDLE"), LAZYFREE]),
        DRYRUN,
        WAIT,
    ],
    run: |call| {
        call.start_job(Reap::new(
            call.group()?.into(),
            call.args.optional_number("IDLE", ANY)?,
        ))
    },
};

pub static TRIM: Command = Command {
    name: "stream.trim",
    summary: "Removes the oldest entries that every group has finished, down to a length or an age if given.",
    complexity: "O(N) in the entries removed, in slices",
    access: Access::Write,
    acl_categories: "stream slow",
    args: &[
        key("key", KeyUse::Remove),
        DRYRUN,
        WAIT,
        Retention::MAXLEN,
        Retention::MAXAGE,
    ],
    run: |call| {
        call.start_job(Trim::new(
            call.args.bytes("key")?,
            Retention::parse(&call.args)?,
        ))
    },
};
