//! What a stand-in does. It first checks the caller's right to the native command, because the
//! server has checked only the right to the stand-in. Whatever it cannot make quick runs natively.

use super::stand_ins::native_name;
use super::{Call, ruled};
use crate::base::error::{Code, Result, refuse};
use crate::base::pace::Deadline;
use crate::base::settings::{self, GuardMode};
use crate::base::text::shown;
use crate::base::value::{Bytes, Value};
use crate::guard::freeing::{self, UntilFreed};
use crate::guard::unfinished::{Look, MISSING_GROUP, Meeting};
use crate::guard::{
    Action, Hazard, Progress, Remedy, Request, Search, Target, WaitingCommand, flush, migration,
    pad_if_expiring, reserved, sorts_by_pattern,
};
use crate::host::{Answer, Level, Passing, User, access, require_commands};
use crate::runtime::Runtime;
use crate::stream::Stream;
use crate::work::fence::{deletion_key, has_deletion_job};
use crate::work::jobs::{Purpose, Rebuilding, Report};
use crate::work::require_memory;
use std::ffi::{CStr, CString};

pub fn run(call: &mut Call) -> Result<Answer> {
    let name = native_name(call.command).to_ascii_uppercase();
    let native = CString::new(name).unwrap_or_default();
    let (args, is_write) = (
        call.args.words(),
        call.command.access >= super::Access::Write,
    );
    if call.caller.is_replicated() {
        return call.caller.pass_on(&native, args, Passing::new(is_write));
    }
    require_native_right(call, &native)?;
    let mut words = [&[native.to_bytes()], args].concat();
    let companions = with_companions(call, &words);
    if let Some(longer) = &companions {
        words = longer.iter().map(Vec::as_slice).collect();
    }
    if let Some(answer) = meet_deletions(call, &words)? {
        return Ok(answer);
    }
    match Request::with_remedy(&words) {
        Some(request) => judge(call, &request),
        None => ruled::run_natively(call, &native, &words[1..], is_write),
    }
}

/// For a `MIGRATE` that should take more keys than it names, if its sender may move those.
fn with_companions(call: &Call, words: &[&[u8]]) -> Option<Vec<Bytes>> {
    let longer =
        (words[0] == b"MIGRATE").then(|| migration::with_companions(call.host, words))??;
    let args: Vec<_> = longer[1..].iter().map(Vec::as_slice).collect();
    let may_move = call.caller.may_run(c"MIGRATE", &args) != Some(false)
        && reserved::may_read_every_key(call.host, &call.caller.user());
    may_move.then_some(longer)
}

/// The filter redirects only those who pass this, so it stops only a stand-in that is sent by name.
fn require_native_right(call: &Call, native: &CStr) -> Result<()> {
    let (host, args) = (call.host, call.args.words());
    // A capped `XADD` can come this way every time, so the usual user is spared the checks.
    if native == c"XADD"
        && matches!(call.caller.user(), User::Named(name) if call.runtime.guard.users.has_every_right(&name))
    {
        return Ok(());
    }
    require_commands(host, &[native])?;
    let is_unrestricted = || match call.caller.user() {
        User::Named(name) if host.checks_acls() => {
            access::has_every_command(host, &name) && access::has_every_key(host, &name)
        }
        user => access::is_unrestricted(host, &user),
    };
    // The server checks the keys that a `SORT` reads by pattern only as that runs.
    let is_allowed = match call.caller.may_run(native, args) {
        Some(true) if native == c"SORT" && sorts_by_pattern(args) => is_unrestricted(),
        verdict => verdict.unwrap_or_else(is_unrestricted),
    };
    is_allowed.then_some(()).ok_or_else(|| {
        Code::NoPerm.with(format!(
            "this user has no permissions to run {} on these keys",
            native.to_string_lossy()
        ))
    })
}

fn require_can_wait(call: &mut Call) -> Result<()> {
    if !call.caller.can_wait_unnoticed() || !call.can_wait_for_query() {
        refuse!("it would have to wait, which it cannot here");
    }
    call.require_can_wait()
}

/// `None` if no slow deletion is in the way of the native command `words`, or no longer is.
pub fn meet_deletions(call: &mut Call, words: &[&[u8]]) -> Result<Option<Answer>> {
    let has_deletions = call.runtime.jobs.native_deletions().next().is_some();
    let Some(look) = (has_deletions || words[0] == b"XGROUP")
        .then(|| Look::parse(words))
        .flatten()
    else {
        return Ok(None);
    };
    if look.adds_to_group() && !call.caller.is_in_exec() {
        require_memory(call.host)?;
    }
    if let Some((key, group)) = look.created_group().filter(|_| !call.host.status().replica) {
        // After a restart or a failover, the scan may not have reached the group's deletion yet.
        let group = Stream::new(call.host, key).group(group);
        if has_deletion_job(group) {
            let _ = call.runtime.jobs.adopt(call.host, &deletion_key(group));
        }
    }
    match look.meet(call.host, &call.runtime.jobs) {
        None => Ok(None),
        Some(Meeting::Answer(answer)) => answer.map(|value| Some(value.into())),
        Some(Meeting::GroupIsGone { args, group }) => {
            let passing = Passing {
                is_write: look.is_write,
                alias: Some((MISSING_GROUP, group)),
            };
            call.caller.pass_on(look.native, &args, passing).map(Some)
        }
        Some(Meeting::After(_)) if look.may_wait && require_can_wait(call).is_ok() => {
            let command = WaitingCommand::new(call.host.db(), words, call.caller.wait()?);
            call.runtime.waiting_commands.add(command);
            Ok(Some(Answer::Later))
        }
        Some(Meeting::After(ids)) => {
            let Runtime { jobs, gate, .. } = &mut *call.runtime;
            jobs.finish_now(call.host, gate, &ids);
            Ok(None)
        }
    }
}

fn run_natively(call: &Call, request: &Request) -> Result<Answer> {
    let (row, host) = (request.command, call.host);
    match (
        ruled::run_natively(call, row.native, request.args, row.is_write),
        &row.remedy,
    ) {
        // In a migrating slot, a transaction may name a missing key but a module may not.
        (Err(error), Remedy::Unlink) if error.is(Code::TryAgain) => {
            freeing::delete_in_background(host, request, None).map(Answer::Now)
        }
        (outcome, _) => outcome,
    }
}

fn judge(call: &mut Call, request: &Request) -> Result<Answer> {
    let (host, mode, remedy) = (call.host, settings::guard_mode(), &request.command.remedy);
    let hazard = (mode != GuardMode::Off).then(|| Hazard::of(host, &call.runtime.guard, request));
    let is_short = || matches!(remedy, Remedy::Search) && Search::is_short(host, request);
    let Some(hazard) = hazard.flatten().filter(|_| !is_short()) else {
        return run_harmless(call, request, mode);
    };
    // The commands after it in a transaction would run all the same.
    let may_refuse = !call.caller.is_in_exec();
    let refusal = |why: &str| (Action::Refused, Err(hazard.refusal(request, why)));
    let mut why = String::new();
    let (action, answer) = match mode {
        GuardMode::Warn => (Action::LetThrough, run_natively(call, request)),
        GuardMode::Refuse if may_refuse => refusal("the guard is set to refuse"),
        _ => match apply_remedy(call, request, &hazard) {
            Ok(answer) => (Action::TookOver, answer),
            Err(cause) if may_refuse && hazard.stall.is_over_limit() => refusal(&format!(
                "that is over guard-refuse-ms, and {}",
                cause.message()
            )),
            Err(cause) => {
                why = format!(", and {}", cause.message());
                (Action::LetThrough, run_natively(call, request))
            }
        },
    };
    let what = || {
        let (title, key, db) = (request.command.title, shown(&hazard.key), hazard.db);
        let (sender, stall) = (call.caller.describe(), hazard.stall);
        let advice =
            (action == Action::LetThrough).then(|| format!("{why}. Use {}", hazard.advice));
        format!(
            "{title} on key {key} db {db} from {sender}: {stall}{}",
            advice.unwrap_or_default()
        )
    };
    (call.runtime.guard.log.count(action, what)).inspect(|line| host.log(Level::Warning, line));
    answer
}

fn run_harmless(call: &mut Call, request: &Request, mode: GuardMode) -> Result<Answer> {
    let is_flush = matches!(request.command.remedy, Remedy::Flush { .. });
    if is_flush && mode == GuardMode::Protect && flush::is_unsure(&call.runtime.guard) {
        return flush(call, request);
    }
    let answer = run_natively(call, request);
    // It may have given the stream too short a life for a tick to get there first.
    if let ([target], true) = (
        &request.targets[..],
        request.command.title.contains("EXPIRE"),
    ) {
        pad_if_expiring(&call.runtime.guard, Stream::new(call.host, target.key));
    }
    answer
}

/// The outer error says why the command cannot be made quick. Nothing has then been changed.
fn apply_remedy(call: &mut Call, request: &Request, hazard: &Hazard) -> Result<Result<Answer>> {
    let host = call.host;
    Ok(match (&request.command.remedy, request.targets.first()) {
        (Remedy::Unlink, _) => {
            // Natively the next write finds the memory free.
            let is_short_of_memory = host.status().over_memory_limit;
            let deleted = freeing::delete_in_background(host, request, Some(hazard))?;
            match is_short_of_memory {
                true => answer_once_freed(call, deleted),
                false => Ok(deleted.into()),
            }
        }
        (Remedy::Flush { .. }, _) => flush(call, request),
        (Remedy::FreeFirst, _) => {
            freeing::free_first(host, request, hazard)?;
            run_natively(call, request)
        }
        (Remedy::Search, _) => Ok(search(call, request)?),
        (&Remedy::Job { task, reply }, Some(target)) => {
            let waiting = require_can_wait(call).and_then(|()| require_all_served(call, target));
            let task = task(
                target,
                rebuilding(call, target, waiting.is_ok()),
                waiting.is_ok(),
            );
            let Some(task) = task else {
                return waiting.and_then(|()| refuse!("it cannot be done in one step"));
            };
            let answer = call.run_job(
                task,
                Purpose::StandIn,
                waiting.is_ok(),
                Report::Native(reply),
            )?;
            Ok(answer.unwrap_or(Value::Integer(0).into()))
        }
        (Remedy::Job { .. } | Remedy::None { .. }, _) => refuse!("it has no remedy"),
    })
}

/// A command that does not pass through the guard would act on a group that is half deleted.
fn require_all_served(call: &Call, target: &Target) -> Result<()> {
    match call
        .runtime
        .sources
        .unprotected
        .could_disturb(call.host, target.key)
    {
        true => refuse!("some user lacks the guard's stand-ins; STREAM.DOCTOR tells more"),
        false => Ok(()),
    }
}

/// A rebuild starts the other groups' idle times again, and trips a `WATCH`.
fn rebuilding(call: &Call, target: &Target, can_wait: bool) -> Rebuilding {
    let groups = Stream::new(call.host, target.key).groups();
    let goes_unnoticed = !call.runtime.catalog.sizes.may_be_watched(target.key)
        && groups.is_ok_and(|groups| {
            (groups.iter()).all(|info| info.name == target.group() || info.weight() == 0)
        });
    match (goes_unnoticed, can_wait) {
        (false, _) => Rebuilding::Never,
        (true, true) => Rebuilding::IfBrief,
        (true, false) => Rebuilding::AtOnceOrRefuse,
    }
}

fn search(call: &mut Call, request: &Request) -> Result<Answer> {
    require_can_wait(call)?;
    // A tracking client would be told of a change before it has the reply, and then keep that reply.
    let search = (!call.caller.is_tracking())
        .then(|| Search::start(call.host, &call.runtime.guard.searches, request));
    let Some(mut search) = search.flatten() else {
        refuse!("it cannot be read in slices now");
    };
    match search.run_until(
        call.host,
        Deadline::after(call.host.clock(), settings::slice()),
    ) {
        Progress::Answer(rows) => Ok(rows.into()),
        Progress::GaveUp => refuse!("it cannot be read in slices"),
        Progress::More => {
            search.watch(call.host, &call.runtime.watchlist);
            let words = [&[request.command.native.to_bytes()], request.args].concat();
            let mut command = WaitingCommand::new(call.host.db(), &words, call.caller.wait()?);
            command.search = Some(search);
            call.runtime.waiting_commands.add(command);
            Ok(Answer::Later)
        }
    }
}

fn flush(call: &mut Call, request: &Request) -> Result<Answer> {
    call.host.write(request.command.native, &[b"ASYNC"])?;
    answer_once_freed(call, Value::Status("OK".into()))
}

fn answer_once_freed(call: &mut Call, answer: Value) -> Result<Answer> {
    match require_can_wait(call) {
        Ok(()) => call.run_query(UntilFreed::new(call.host, answer), None),
        Err(_) => Ok(answer.into()),
    }
}
