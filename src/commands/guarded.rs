//! The stand-ins: the commands that the guard redirects native ones to.
//!
//! Each takes the native command's arguments. It first checks the caller's right to that command,
//! because the server has checked only the right to the stand-in.

use super::{Access, Call, Command};
use crate::base::counters::{GUARD_PROTECTED, GUARD_REFUSED, GUARD_WARNED};
use crate::base::error::{Code, Error, Result, refuse};
use crate::base::grammar::{KeyUse, key, text};
use crate::base::settings::{self, GuardMode};
use crate::base::text::shown;
use crate::base::value::Value;
use crate::catalog::Scope;
use crate::guard::{COPY_COMMAND, Hazard, Remedy, Request};
use crate::host::{Answer, Level, Passing, access, require_commands};
use crate::work::Subject;
use crate::work::jobs::{Purpose, Report};
use std::ffi::CStr;

pub static STAND_INS: &[&Command] = &[&DEL, &UNLINK, &XGROUP, &XPENDING, &COPY];

static DEL: Command = Command {
    name: "stream.guard.del",
    summary: "Internal: runs a DEL that the guard has caught.",
    complexity: "O(N) in the keys",
    access: Access::Write,
    acl_categories: "keyspace slow",
    args: &[key("key", KeyUse::Remove).multiple()],
    run: |call| run(call, c"DEL"),
};

static UNLINK: Command = Command {
    name: "stream.guard.unlink",
    summary: "Internal: runs an UNLINK that the guard has caught.",
    acl_categories: "keyspace fast",
    run: |call| run(call, c"UNLINK"),
    ..DEL
};

static XGROUP: Command = Command {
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

static XPENDING: Command = Command {
    name: "stream.guard.xpending",
    summary: "Internal: runs an XPENDING with IDLE that the guard has caught.",
    access: Access::Read,
    args: &[key("key", KeyUse::Read), text("argument").multiple()],
    run: |call| run(call, c"XPENDING"),
    ..XGROUP
};

static COPY: Command = Command {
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
    let mut right = require_native_right(call, request.command.native, request.command.title)?;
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
            return Err(cannot_check(&request, request.target.keys[0]));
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
        request.command.title,
        shown(&hazard.key),
        hazard.db,
        call.caller.describe(),
        hazard.stall
    );
    let warn = |line: &str| call.host.log(Level::Warning, line);
    call.runtime.guard.report(counter, &what, warn);
    outcome.unwrap_or_else(|| run_natively(call, &request, right))
}

fn cannot_check(request: &Request, key: &[u8]) -> Error {
    Code::NoPerm.with(format!(
        "safestream guards this {}, and on this server cannot check a restricted user's right to \
         it. Use {}",
        request.command.title,
        request.safe_command(key)
    ))
}

fn run_natively(call: &Call, request: &Request, right: Right) -> Result<Answer> {
    let passing = Passing {
        is_write: request.command.is_write,
        checks_rights: right == Right::Unchecked,
    };
    let outcome = call
        .caller
        .pass_on(request.command.native, request.args, passing);
    match (outcome, &request.command.remedy) {
        // In a migrating slot, a transaction may name a missing key but a module may not. The
        // remedy avoids that, as it works key by key.
        (Err(error), Remedy::AtOnce(remedy))
            if error.is(Code::TryAgain) && right == Right::Granted =>
        {
            remedy(call.host, request, &[]).map(Answer::Now)
        }
        (outcome, _) => outcome,
    }
}

/// `None` where the native command has to run.
fn protect(
    call: &mut Call,
    request: &Request,
    hazards: &[Option<Hazard>],
) -> Result<Option<Answer>> {
    let target = &request.target;
    let answer = match request.command.remedy {
        Remedy::AtOnce(remedy) => remedy(call.host, request, hazards)?.into(),
        Remedy::Query(_) if !call.can_wait_for_query() => return Ok(None),
        Remedy::Query(query) => {
            let subject = Subject {
                key: target.keys[0],
                group: (!matches!(target.scope, Scope::Key)).then(|| target.group()),
            };
            call.run_boxed_query(query(call.host, request)?, Some(subject))?
        }
        Remedy::Job { task, reply } => {
            let can_wait = call.caller.can_wait();
            let Some(task) = task(target, can_wait) else {
                refuse!("it would have to wait, which it cannot in MULTI or a script")
            };
            let answer = call.run_job(task, Purpose::StandIn, can_wait, Report::Native(reply))?;
            answer.unwrap_or(Value::Integer(0).into())
        }
    };
    Ok(Some(answer))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_guarded_command_has_a_stand_in_that_writes_if_it_does() {
        for row in crate::guard::TABLE {
            let stand_in = STAND_INS
                .iter()
                .find(|command| command.name == row.stand_in);
            let is_write = stand_in.map(|command| command.access >= Access::Write);
            assert_eq!(is_write, Some(row.is_write), "{}", row.title);
        }
    }
}
