//! What a stand-in does. It first checks the caller's right to the native command, because the
//! server has checked only the right to the stand-in.

use super::Call;
use super::stand_ins::native_name;
use crate::base::counters::{GUARD_PROTECTED, GUARD_REFUSED, GUARD_WARNED};
use crate::base::error::{Code, Error, Result, refuse};
use crate::base::settings::{self, GuardMode};
use crate::base::text::shown;
use crate::base::value::Value;
use crate::guard::flush::{self, Flushing};
use crate::guard::{Hazard, Remedy, Request, cannot_wait, freeing, sorts_by_pattern};
use crate::host::{Answer, Level, Passing, ServerFault, User, access, require_commands};
use crate::work::jobs::{Purpose, Report};
use crate::work::{Query, Subject};
use std::ffi::CStr;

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
    let right = match call.caller.may_run(command, call.args.words()) {
        Some(true) => Right::Granted,
        None => Right::Unchecked,
        Some(false) => {
            return Err(Code::NoPerm.with(format!(
                "this user has no permissions to run {description} on these keys"
            )));
        }
    };
    if command == c"SORT" && call.host.checks_acls() && sorts_by_pattern(call.args.words()) {
        require_right_to_patterns(call)?;
    }
    Ok(right)
}

/// The server checks the right to the keys that a `SORT` reads by pattern only as it parses the options.
/// So the command is tried as the caller, with one more word that makes it fail in any case.
fn require_right_to_patterns(call: &Call) -> Result<()> {
    let User::Named(user) = call.caller.user() else {
        return Ok(());
    };
    match call.caller.error_of(
        c"SORT",
        &[call.args.words(), &[b"safestream:probe"]].concat(),
    ) {
        Some(error) if !error.message().contains("ACL") => Ok(()),
        Some(denial) => Err(denial),
        None if access::has_every_command(call.host, &user)
            && access::has_every_key(call.host, &user) =>
        {
            Ok(())
        }
        None => Err(Code::NoPerm.with(
            "this server cannot check a restricted user's right to the patterns of a guarded SORT",
        )),
    }
}

pub fn run(call: &mut Call) -> Result<Answer> {
    let native = native_name(call.command);
    let words = [&[native.as_bytes()], call.args.words()].concat();
    let Some(request) = Request::parse(&words) else {
        // On Valkey, any `COPY` with `DB` comes here.
        if native != "copy" || require_native_right(call, c"COPY", "COPY")? == Right::Unchecked {
            return Err(not_for_users());
        }
        return Ok(Value::from(call.host.write(c"COPY", call.args.words())?.count()?).into());
    };
    if call.caller.is_replicated() {
        return run_natively(call, &request, Right::Granted);
    }
    let mut right = require_native_right(call, request.command.native, request.command.title)?;
    if !call.host.checks_acls() && access::is_unrestricted(call.host, &call.caller.user()) {
        right = Right::Granted;
    }
    let (host, guard) = (call.host, call.runtime.guard.clone());
    guard
        .expiries
        .around(host, &request, call.caller.can_wait(), || {
            judge_and_run(call, &request, right)
        })
}

enum Outcome {
    Protected(Result<Answer>),
    LetThrough,
    Refused(Error),
}

fn judge_and_run(call: &mut Call, request: &Request, right: Right) -> Result<Answer> {
    let (mode, is_checked) = (settings::guard_mode(), right == Right::Granted);
    if !is_checked && !call.host.checks_acls() && !request.command.is_insistent {
        return Err(cannot_check(request, None));
    }
    let narrowed = call.runtime.guard.narrow_backward_read(call.host, request);
    let request = narrowed.as_ref().unwrap_or(request);
    // Without the right, the command may not even be rehearsed.
    let may_rehearse = is_checked
        || !request.command.is_write
        || !matches!(request.command.remedy, Remedy::FreeFirst);
    let hazard = (mode != GuardMode::Off && may_rehearse)
        .then(|| Hazard::of(call.host, &call.runtime.guard, request));
    let may_run_natively = is_checked || call.host.checks_acls();
    let Some(hazard) = hazard.flatten() else {
        return match request.command.remedy {
            _ if !may_run_natively => Err(cannot_check(request, None)),
            Remedy::Flush { .. }
                if is_checked
                    && mode == GuardMode::Protect
                    && flush::is_unsure(&call.runtime.guard) =>
            {
                flush(call, request)
            }
            _ => run_natively(call, request, right),
        };
    };
    let outcome = match mode {
        GuardMode::Warn if may_run_natively => Outcome::LetThrough,
        GuardMode::Protect
            if !is_checked && !request.command.is_insistent && hazard.stall.is_bearable() =>
        {
            Outcome::LetThrough
        }
        _ if !is_checked => Outcome::Refused(cannot_check(request, Some(&hazard))),
        GuardMode::Protect => protect(call, request, &hazard),
        _ if matches!(request.command.remedy, Remedy::AnswerEmpty) => {
            protect(call, request, &hazard)
        }
        _ => Outcome::Refused(hazard.refusal(request, "the guard is set to refuse")),
    };
    let (counter, action) = match &outcome {
        Outcome::LetThrough => (&GUARD_WARNED, "let through"),
        Outcome::Protected(_) => (&GUARD_PROTECTED, "took over"),
        Outcome::Refused(_) => (&GUARD_REFUSED, "refused"),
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
    match outcome {
        Outcome::Protected(answer) => answer,
        Outcome::LetThrough => run_natively(call, request, right),
        Outcome::Refused(error) => Err(error),
    }
}

fn cannot_check(request: &Request, hazard: Option<&Hazard>) -> Error {
    let advice = match (hazard, request.targets.last()) {
        (Some(hazard), _) => hazard.advice.clone(),
        (None, Some(target)) => request.advice(target),
        (None, None) => "ASYNC".into(),
    };
    Code::NoPerm.with(format!(
        "safestream guards this {}, and on this server cannot check a restricted user's right to \
         it. Use {advice}",
        request.command.title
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
            remedy(call.host, request, None).map(Answer::Now)
        }
        (outcome, _) => outcome,
    }
}

fn protect(call: &mut Call, request: &Request, hazard: &Hazard) -> Outcome {
    match apply_remedy(call, request, hazard) {
        Ok(outcome) => outcome,
        // This remedy may have done a part of the work.
        Err(cause) if matches!(request.command.remedy, Remedy::AtOnce(_)) => {
            Outcome::Refused(hazard.refusal(request, cause.message()))
        }
        Err(_) if hazard.stall.is_bearable() => Outcome::LetThrough,
        Err(cause) => {
            let why = format!("that is over guard-refuse-ms, and {}", cause.message());
            Outcome::Refused(hazard.refusal(request, &why))
        }
    }
}

/// An error says why the command cannot be made safe.
fn apply_remedy(call: &mut Call, request: &Request, hazard: &Hazard) -> Result<Outcome> {
    let answer = match (&request.command.remedy, request.targets.first()) {
        (Remedy::AtOnce(remedy), _) => remedy(call.host, request, Some(hazard))?.into(),
        (Remedy::Flush { .. }, _) => flush(call, request)?,
        (Remedy::AnswerEmpty, _) => answer_empty(call, request),
        (Remedy::FreeFirst, _) => {
            return Ok(match freeing::free_first(call.host, request, hazard)? {
                true => Outcome::Protected(run_natively(call, request, Right::Granted)),
                false => Outcome::LetThrough,
            });
        }
        (Remedy::Query(start), Some(first)) => {
            let can_wait = call.can_wait_for_query() && call.require_can_wait().is_ok();
            // A write that cannot wait would do only a part of its work.
            let prefers_native = (request.command.is_write && !can_wait)
                || (may_hang_pipeline(call) && !request.command.is_insistent);
            // A tracking client would be told of a change before it has the reply, and then keep that reply.
            let would_go_stale = !request.command.is_write && call.caller.is_tracking();
            if (would_go_stale && !request.command.is_insistent)
                || (prefers_native && hazard.stall.is_bearable())
                || (call.can_wait_for_query() && !can_wait)
            {
                return Err(cannot_wait());
            }
            let subject = Subject {
                key: &hazard.key,
                group: first.scope.group(),
            };
            call.run_boxed_query(start(call.host, request, can_wait)?, Some(subject))?
        }
        (&Remedy::Job { task, reply }, Some(target)) => {
            let can_wait = call.caller.can_wait();
            let Some(task) = task(target, can_wait) else {
                refuse!("it would have to wait, which it cannot in MULTI or a script")
            };
            let answer = call.run_job(task, Purpose::StandIn, can_wait, Report::Native(reply))?;
            answer.unwrap_or(Value::Integer(0).into())
        }
        (Remedy::Query(_) | Remedy::Job { .. }, None) => return Err(not_for_users()),
    };
    Ok(Outcome::Protected(Ok(answer)))
}

fn answer_empty(call: &Call, request: &Request) -> Answer {
    // This only counts as a use of the key, as the native read does.
    let _ = call.host.read(c"XLEN", &request.args[..1]);
    Value::Array(Vec::new()).into()
}

fn may_hang_pipeline(call: &Call) -> bool {
    call.host.has_fault(ServerFault::PipelineHangsBehindBlock)
}

fn flush(call: &mut Call, request: &Request) -> Result<Answer> {
    let mut flushing = Flushing::start(call.host, request)?;
    match call.require_can_wait() {
        Ok(()) if !may_hang_pipeline(call) => call.run_query(flushing, None),
        _ => flushing.unfinished(call.host).map(Answer::Now),
    }
}
