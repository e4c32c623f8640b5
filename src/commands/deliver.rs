//! `STREAM.RECEIVE`, `STREAM.EXTEND`, `STREAM.NACK`, and the stand-in for `XREADGROUP`.

use super::options::{COUNT, IDS, MAX_COUNT, REASON, counted_ids, ids, reason};
use super::{Access, Call, Command};
use crate::base::error::{Code, Result, refuse};
use crate::base::grammar::{Arg, KeyUse, flag, integer, key, one_of, text};
use crate::base::text::{argument, shown};
use crate::delivery::{Nack, Outcome, READ_COMMAND, Read, extend, publish_breaker, serve_or_block};
use crate::host::Answer;
use crate::host::access::Right;
use crate::lease::{GroupState, recreate};
use crate::native::{ReadOptions, ReadSyntax};
use crate::rules::{DeliveryRules, LONGEST_WAIT_MS};

use crate::stored;
use crate::stream::Group;
use std::rc::Rc;

const KEY: Arg = key("key", KeyUse::ReadWrite);

/// These come with every message, so they are found first and do the least around their work.
pub static OF_WORKERS: [&Command; 4] = [&READ, &NACK, &RECEIVE, &EXTEND];

pub static READ: Command = Command {
    name: READ_COMMAND,
    summary: "Internal: runs an XREADGROUP on a group whose policy has RETRY, a limit or a pause.",
    complexity: "As XREADGROUP",
    access: Access::Write,
    acl_categories: "stream slow blocking",
    // The first key takes the place of the word `GROUP`. The handler checks the right to all keys.
    args: &[key("key", KeyUse::Route), text("argument").multiple()],
    run: read,
};

fn read(call: &mut Call) -> Result<Answer> {
    let native = [&[&b"XREADGROUP"[..], b"GROUP"], &call.args.words()[1..]].concat();
    let (args, words) = (&native[1..], (native[0], &native[1..]));
    let is_for_key = |syntax: &ReadSyntax| native[syntax.keys.start] == call.args.words()[0];
    let Some(syntax) = ReadSyntax::parse(&words).filter(|syntax| {
        syntax.has_usual_ids(&words) && is_for_key(syntax) && call.runtime.group_states.can_serve
    }) else {
        refuse!("this command is for the module's own use; send XREADGROUP");
    };
    if !has_every_right(call) && call.caller.may_run(c"XREADGROUP", args) == Some(false) {
        return Err(
            Code::NoPerm.with("this user has no permissions to run XREADGROUP on these keys")
        );
    }
    if let Some(answer) =
        call.runtime
            .with_stand_in(call.host, call.caller, READ_COMMAND, |stand_in| {
                stand_in.meet_deletions(&native)
            })?
    {
        return Ok(answer);
    }
    let read = Read::native(&syntax, args, call.caller);
    serve_or_block(
        call.host,
        call.caller,
        &call.runtime.deliveries.readers,
        &read,
    )
}

fn has_every_right(call: &Call) -> bool {
    call.runtime
        .guard
        .users
        .surely_allow_everything(call.caller)
}

fn require_rights(call: &Call, group: Group, rights: &[Right]) -> Result<()> {
    if has_every_right(call) {
        return Ok(());
    }
    call.require(&Vec::from_iter(
        rights.iter().map(|right| right.on(group.stream.key)),
    ))
}

fn require_retry_rule(call: &Call, group: Group) -> Result<(Rc<GroupState>, Rc<DeliveryRules>)> {
    if let Some(found) = call
        .rules_of(group)
        .filter(|(state, rules)| rules.retry.is_some() && !state.is_handing_out())
    {
        return Ok(found);
    }
    group.require_exists()?;
    refuse!(
        "this needs a RETRY rule on the group, from Redis 7.0 and on a primary. With any rules that \
         the group has already, send: STREAM.POLICY SET {} {} RETRY 30000",
        argument(group.stream.key),
        argument(group.name)
    )
}

fn consumer<'a>(call: &Call<'a>) -> Result<&'a [u8]> {
    let name = call.args.bytes("consumer")?;
    if name.starts_with(stored::PREFIX.as_bytes()) {
        refuse!(
            "the consumer name {} is reserved for the module",
            shown(name)
        );
    }
    Ok(name)
}

pub static RECEIVE: Command = Command {
    name: "stream.receive",
    summary: "Reads due and new entries, each with the number of its attempt.",
    complexity: "O(N) in COUNT",
    args: &[
        KEY,
        text("group"),
        text("consumer"),
        COUNT,
        integer("ms").after("BLOCK").optional(),
    ],
    run: receive,
    ..READ
};

fn receive(call: &mut Call) -> Result<Answer> {
    let (group, consumer) = (call.group()?, consumer(call)?);
    let options = ReadOptions {
        count: call
            .args
            .optional_number("COUNT", 1..=MAX_COUNT)?
            .or(Some(1)),
        block_ms: call.args.optional_number("BLOCK", 0..=LONGEST_WAIT_MS)?,
        ..ReadOptions::default()
    };
    require_rights(call, group, &[Right::ReadAsGroup])?;
    recreate(&call.runtime.group_states, group);
    require_retry_rule(call, group)?;
    (call.runtime.catalog.read_times).note(
        group.stream.key,
        group.name,
        consumer,
        options.count,
        options.block_ms,
    );
    let read = Read::receive(
        call.args.all("key"),
        group.name,
        consumer,
        call.caller.connection(),
        options,
    );
    serve_or_block(
        call.host,
        call.caller,
        &call.runtime.deliveries.readers,
        &read,
    )
}

pub static EXTEND: Command = Command {
    name: "stream.extend",
    summary: "Starts the leases of a consumer's entries again.",
    complexity: "O(N) in the IDs",
    acl_categories: "stream fast",
    args: &[KEY, text("group"), text("consumer"), text("id").multiple()],
    run: |call| {
        let (group, consumer, ids) = (
            call.group()?,
            consumer(call)?,
            ids("id", call.args.all("id"))?,
        );
        require_rights(call, group, &[Right::Claim])?;
        if let Some((state, _)) = call.rules_of(group) {
            state.see(consumer, call.caller.connection());
        }
        extend(&call.runtime.group_states, group, consumer, &ids).map(Answer::Now)
    },
    ..READ
};

pub static NACK: Command = Command {
    name: "stream.nack",
    summary: "Gives entries up, to be delivered again later or dead-lettered now.",
    args: &[
        KEY,
        text("group"),
        text("consumer"),
        integer("ms").after("DELAY").optional(),
        one_of("outcome", &[flag("SILENT"), flag("FATAL")]).optional(),
        REASON.optional(),
        IDS,
    ],
    run: nack,
    ..EXTEND
};

fn nack(call: &mut Call) -> Result<Answer> {
    let (args, group) = (&call.args, call.group()?);
    if args.has("FATAL") && args.has("DELAY") {
        refuse!("FATAL and DELAY cannot be combined");
    }
    let (reason, ids) = (reason(args, "REASON"), counted_ids(args)?);
    let nack = Nack {
        group,
        consumer: consumer(call)?,
        outcome: match (args.has("SILENT"), args.has("FATAL")) {
            (true, _) => Outcome::NotTried,
            (_, true) => Outcome::Fatal,
            _ => Outcome::Failed,
        },
        delay_ms: args.optional_number("DELAY", 0..=LONGEST_WAIT_MS)?,
        reason: reason.as_deref(),
    };
    require_rights(call, group, &[Right::Claim, Right::Acknowledge])?;
    let (state, rules) = require_retry_rule(call, group)?;
    state.see(nack.consumer, call.caller.connection());
    // The server sees only the consumer that takes the entries over.
    let read_times = &call.runtime.catalog.read_times;
    read_times.note(group.stream.key, group.name, nack.consumer, Some(0), None);
    let overdraft = &mut call.runtime.gate.overdraft;
    let outcome = nack.run(&state, &rules, overdraft, &ids);
    overdraft.end_write(call.host);
    publish_breaker(&call.runtime.group_states, &state, group);
    // The entries have been given up, whatever becomes of their notes.
    let _ = call
        .runtime
        .policies
        .borrow_mut()
        .mark_if_noted(group, &state);
    outcome.map(Answer::Now)
}
