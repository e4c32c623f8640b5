//! Where the guard redirects native commands to. Each takes the native command's arguments,
//! and checks the caller's right to that command first: the server has checked only this one.

use super::{Access, Call, Command};
use crate::base::counters::{GUARD_PROTECTED, GUARD_REFUSED, GUARD_WARNED};
use crate::base::error::{Code, Error, Result, refuse};
use crate::base::grammar::{KeyUse, key, text};
use crate::base::settings::{self, GuardMode};
use crate::base::text::shown;
use crate::base::value::Value;
use crate::catalog::Scope;
use crate::guard::{Action, COPY_COMMAND, Hazard, IdleScan, Request, delete_in_background};
use crate::host::{Answer, Level, Passing, access, require_commands};
use crate::stream::{Stream, Walk};
use crate::teardown::{DeleteConsumer, DeleteGroup, Safeguards};
use crate::work::jobs::{Purpose, Record, Report, State, Task};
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
    if require_native_right(call, c"COPY", "COPY")? == Right::Unchecked {
        return Err(not_for_users());
    }
    Ok(Value::from(call.host.write(c"COPY", call.args.words())?.count()?).into())
}

fn not_for_users() -> Error {
    Error::new("this command is for the guard's own use; send the native one")
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Right {
    Granted,
    /// The server cannot say: on Redis 6.2, and on 7.0 for a user that another module made.
    Unchecked,
}

fn require_native_right(call: &Call, command: &CStr, description: &str) -> Result<Right> {
    require_commands(call.host, &[command])?;
    match call.caller.may_run(command, call.args.words()) {
        Some(true) => Ok(Right::Granted),
        None => Ok(Right::Unchecked),
        Some(false) => Err(Code::NoPerm.with(format!(
            "this user has no permissions to run {description} on these keys"
        ))),
    }
}

fn run(call: &mut Call, native: &'static CStr) -> Result<Answer> {
    let words = [&[native.to_bytes()], call.args.words()].concat();
    let request = Request::parse(&words).ok_or_else(not_for_users)?;
    if call.caller.is_replicated() {
        return run_natively(call, &request, Right::Granted);
    }
    let mut right = require_native_right(call, request.command(), request.describe())?;
    let is_checked_by_the_call = call.host.checks_acls();
    if !is_checked_by_the_call && access::is_unrestricted(call.host, &call.caller.user()) {
        right = Right::Granted;
    }
    let hazards = match settings::guard_mode() {
        GuardMode::Off => Vec::new(),
        _ => Hazard::of_each_key(call.host, &call.runtime.guard, &request),
    };
    let Some(hazard) = hazards.iter().flatten().next() else {
        if right == Right::Unchecked && !is_checked_by_the_call {
            return Err(cannot_check(&request, request.keys()[0]));
        }
        return run_natively(call, &request, right);
    };
    let outcome = match (settings::guard_mode(), right) {
        (GuardMode::Warn, _) if right == Right::Granted || is_checked_by_the_call => None,
        (_, Right::Unchecked) => Some(Err(cannot_check(&request, &hazard.key))),
        (GuardMode::Protect, _) => protect(call, &request, &hazards)
            .transpose()
            .map(|outcome| outcome.map_err(|cause| hazard.refusal(&request, cause.message()))),
        _ => Some(Err(hazard.refusal(&request, "the guard is set to refuse"))),
    };
    let (counter, action) = match &outcome {
        None => (&GUARD_WARNED, "let through"),
        Some(Ok(_)) => (&GUARD_PROTECTED, "took over"),
        Some(Err(_)) => (&GUARD_REFUSED, "refused"),
    };
    let what = format!(
        "{action} {} on key {} db {} from {}: {}",
        request.describe(),
        shown(&hazard.key),
        hazard.db,
        call.caller.describe(),
        hazard.size()
    );
    let warn = |line: &str| call.host.log(Level::Warning, line);
    call.runtime.guard.report(counter, &what, warn);
    outcome.unwrap_or_else(|| run_natively(call, &request, right))
}

fn cannot_check(request: &Request, key: &[u8]) -> Error {
    Code::NoPerm.with(format!(
        "safestream guards this {}, and on this server cannot check a restricted user's right to \
         it. Use {}",
        request.describe(),
        request.safe_command(key)
    ))
}

fn run_natively(call: &Call, request: &Request, right: Right) -> Result<Answer> {
    let passing = Passing {
        is_write: request.is_write(),
        checks_rights: right == Right::Unchecked,
    };
    match call
        .caller
        .pass_on(request.command(), call.args.words(), passing)
    {
        // In a migrating slot a module cannot name a missing key, where a transaction can.
        Err(error)
            if error.is(Code::TryAgain)
                && right == Right::Granted
                && matches!(request.scope(), Scope::Key) =>
        {
            Ok(Value::from(delete_in_background(call.host, request, &[])?).into())
        }
        outcome => outcome,
    }
}

/// `None` where the command has to run as it always did.
fn protect(
    call: &mut Call,
    request: &Request,
    hazards: &[Option<Hazard>],
) -> Result<Option<Answer>> {
    let (stream, no_conditions) = (
        Stream::new(call.host, request.keys()[0]),
        Safeguards::default(),
    );
    let (task, report): (Box<dyn Task>, Report) = match &request.action {
        Action::Del | Action::Unlink => {
            return Ok(Some(
                Value::from(delete_in_background(call.host, request, hazards)?).into(),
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
                .pending_range(group.require_size()?)?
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
