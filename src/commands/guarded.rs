//! Where the guard redirects native commands to. Each takes the native command's arguments,
//! and checks the caller's right to that command first: the server has checked only this one.

use super::grammar::{KeyUse, key, text};
use super::{Access, Call, Command};
use crate::access;
use crate::counters::{Counter, GUARD_PROTECTED, GUARD_REFUSED, GUARD_WARNED};
use crate::error::{Code, Error, Result, refuse};
use crate::guard::{Action, COPY_COMMAND, Hazard, IdleScan, Request, delete_in_background};
use crate::host::{Answer, User, require_commands};
use crate::jobs::{Purpose, Record, Report, State, Task};
use crate::settings::{self, GuardMode};
use crate::stream::{Stream, Walk};
use crate::teardown::{DeleteConsumer, DeleteGroup, Safeguards};
use crate::text::shown;
use crate::value::Value;
use std::ffi::CStr;

pub static DEL: Command = Command {
    name: "stream.guard.del",
    summary: "Internal: runs a DEL that the guard has caught.",
    complexity: "O(N) in the keys",
    access: Access::Write,
    acl_categories: "keyspace slow",
    args: &[key("key", KeyUse::Remove).multiple()],
    run: |call| run(call, c"DEL"),
};

pub static UNLINK: Command = Command {
    name: "stream.guard.unlink",
    summary: "Internal: runs an UNLINK that the guard has caught.",
    acl_categories: "keyspace fast",
    run: |call| run(call, c"UNLINK"),
    ..DEL
};

pub static XGROUP: Command = Command {
    name: "stream.guard.xgroup",
    summary: "Internal: runs an XGROUP DESTROY or DELCONSUMER that the guard has caught.",
    complexity: "O(N) in the pending entries, in slices",
    access: Access::Write,
    acl_categories: "stream slow",
    args: &[
        text("subcommand"),
        key("key", KeyUse::Remove),
        text("argument").multiple(),
    ],
    run: |call| run(call, c"XGROUP"),
};

pub static XPENDING: Command = Command {
    name: "stream.guard.xpending",
    summary: "Internal: runs an XPENDING with IDLE that the guard has caught.",
    access: Access::Read,
    args: &[key("key", KeyUse::Read), text("argument").multiple()],
    run: |call| run(call, c"XPENDING"),
    ..XGROUP
};

pub static COPY: Command = Command {
    name: COPY_COMMAND,
    summary: "Internal: runs a COPY to another database on Valkey.",
    complexity: "As COPY",
    access: Access::Grow,
    args: &[
        key("source", KeyUse::Read),
        key("destination", KeyUse::Append),
        text("argument").multiple(),
    ],
    run: copy,
    ..DEL
};

fn copy(call: &mut Call) -> Result<Answer> {
    // Redis 6.2, which could not check the right to COPY, never needs this command.
    if !call.host.checks_acls() {
        return Err(not_for_users());
    }
    require_native_right(call, c"COPY", "COPY")?;
    if call
        .runtime
        .guard
        .suspects
        .may_contain(call.args.bytes("source")?)
    {
        call.runtime
            .guard
            .suspects
            .insert(call.args.bytes("destination")?);
    }
    Ok(Value::from(call.host.write(c"COPY", call.args.words())?.count()?).into())
}

fn not_for_users() -> Error {
    Error::new("this command is for the guard's own use; send the native one")
}

fn native_words<'a>(call: &Call<'a>, command: &'a CStr) -> Vec<&'a [u8]> {
    [&[command.to_bytes()], call.args.words()].concat()
}

/// Redis 6.2 can tell only whether the command exists.
fn require_native_right(call: &Call, command: &CStr, description: &str) -> Result<()> {
    require_commands(call.host, &[command])?;
    match call.caller.user() {
        User::Named(name)
            if call.host.checks_acls()
                && !call.host.user_may_run(&name, &native_words(call, command)) =>
        {
            Err(Code::NoPerm.with(format!(
                "user {} has no permissions to run {description} on these keys",
                shown(&name)
            )))
        }
        _ => Ok(()),
    }
}

fn run(call: &mut Call, native: &'static CStr) -> Result<Answer> {
    let words = native_words(call, native);
    let request = Request::parse(&words).ok_or_else(not_for_users)?;
    if call.caller.is_replicated() {
        return run_natively(call, &request);
    }
    require_native_right(call, request.command(), request.describe())?;
    let hazard = request
        .keys()
        .iter()
        .find_map(|key| Hazard::of(call.host, &request, key));
    let report = |call: &Call, counter: &Counter, action: &str| {
        if let Some(hazard) = &hazard {
            call.runtime.guard.report(
                call.host,
                counter,
                action,
                &request,
                hazard,
                &call.caller.describe(),
            );
        }
    };
    if !call.host.checks_acls() && !access::is_unrestricted(call.host, &call.caller.user()) {
        report(call, &GUARD_REFUSED, "refused");
        return Err(Code::NoPerm.with(format!(
            "safestream guards this {}, and on this server cannot check a restricted user's \
             right to it. Use {}",
            request.describe(),
            request.safe_command(
                hazard
                    .as_ref()
                    .map_or(request.keys()[0], |hazard| &hazard.key)
            )
        )));
    }

    let outcome = match (settings::guard_mode(), &hazard) {
        (GuardMode::Off, _) | (_, None) => return run_natively(call, &request),
        (GuardMode::Warn, _) => None,
        (GuardMode::Refuse, Some(hazard)) => {
            Some(Err(hazard.refusal(&request, "the guard is set to refuse")))
        }
        (GuardMode::Protect, Some(hazard)) => protect(call, &request)
            .transpose()
            .map(|outcome| outcome.map_err(|cause| hazard.refusal(&request, cause.message()))),
    };
    match &outcome {
        None => report(call, &GUARD_WARNED, "let through"),
        Some(Ok(_)) => report(call, &GUARD_PROTECTED, "took over"),
        Some(Err(_)) => report(call, &GUARD_REFUSED, "refused"),
    }
    outcome.unwrap_or_else(|| run_natively(call, &request))
}

fn run_natively(call: &Call, request: &Request) -> Result<Answer> {
    let (command, args) = (request.command(), call.args.words());
    let reply = if request.is_write() {
        call.host.write(command, args)
    } else {
        call.host.read(command, args)
    }?;
    Ok(Value::from(&reply.reader().any()?).into())
}

/// `None` where the command has to run as it always did.
fn protect(call: &mut Call, request: &Request) -> Result<Option<Answer>> {
    let (stream, no_conditions) = (
        Stream::new(call.host, request.keys()[0]),
        Safeguards::default(),
    );
    let (task, report): (Box<dyn Task>, Report) = match &request.action {
        Action::Del | Action::Unlink => {
            return Ok(Some(
                Value::from(delete_in_background(call.host, request)?).into(),
            ));
        }
        Action::IdleScan { .. } if !call.can_wait_for_query() => return Ok(None),
        Action::IdleScan {
            group,
            idle_ms,
            ids,
            count,
            consumer,
        } => {
            let group = stream.group(group);
            // Up to the newest entry of this moment, so that it ends under any traffic.
            let newest = group
                .pending_range(&group.require()?)?
                .map(|pending| *pending.end());
            let walk = Walk::new(
                newest.map(|newest| *ids.start()..=newest.min(*ids.end())),
                *consumer,
            );
            return call
                .run_query(
                    IdleScan::new(group, *idle_ms, *count, walk),
                    Some(group.into()),
                )
                .map(Some);
        }
        _ if !call.caller.can_wait() => {
            refuse!("it would have to wait, which it cannot in MULTI or a script")
        }
        Action::Destroy { group } => (
            Box::new(DeleteGroup::new(stream.group(group).into(), no_conditions)),
            Report::Native(|record, _| native_reply(record, 1)),
        ),
        Action::DeleteConsumer { group, consumer } => (
            Box::new(DeleteConsumer::new(
                stream.group(group).into(),
                consumer,
                None,
                no_conditions,
            )),
            Report::Native(native_reply),
        ),
    };
    Ok(Some(
        call.run_job(task, Purpose::StandIn, true, report)?
            .unwrap_or(Value::Integer(0).into()),
    ))
}

fn native_reply(record: &Record, count: u64) -> Result<Value> {
    let cause = match record.state {
        State::Done => return Ok(count.into()),
        State::Paused => "it was paused; resume or cancel it with STREAM.JOB",
        _ => record.error.as_deref().unwrap_or("it was cancelled"),
    };
    refuse!(
        "this ran as safestream job {}, which stopped after {} entries: {cause}",
        record.origin.id,
        record.counts.affected
    )
}
