//! What a stand-in does. It first checks the caller's right to the native command, because the
//! server has checked only the right to the stand-in. Whatever it cannot make quick runs natively.

use super::freeing::{self, UntilFreed};
use super::hazard::Hazard;
use super::report::Action;
use super::request::{Remedy, Request, Target};
use super::search::{Progress, Search};
use super::table::{self, sorts_by_pattern};
use super::unfinished::{Look, MISSING_GROUP, Meeting};
use super::waiting::{WaitingCommand, WaitingCommands};
use super::{Guard, flush, migration, pad_if_expiring, reserved};
use crate::base::error::{Code, Result, refuse};
use crate::base::pace::Deadline;
use crate::base::settings::{self, GuardMode};
use crate::base::text::shown;
use crate::base::value::{Bytes, Value};
use crate::delivery::RuledCommands;
use crate::host::{Answer, Caller, Host, Level, Passing, User, access, require_commands};
use crate::inspect::{Mistakes, Unprotected};
use crate::jobs::fence::{deletion_key, has_deletion_job};
use crate::jobs::{JobOrder, Purpose, Rebuilding, Report, Starter};
use crate::stream::Stream;
use crate::work::require_memory;
use std::ffi::CStr;

/// One native command that the filter has sent to its stand-in, and all that it may need.
pub struct StandIn<'a> {
    /// Of the stand-in.
    pub name: &'static str,
    pub host: &'a dyn Host,
    pub caller: &'a dyn Caller,
    pub guard: &'a Guard,
    pub starter: Starter<'a>,
    pub waiting: &'a mut WaitingCommands,
    pub unprotected: &'a Unprotected,
    pub mistakes: &'a mut Mistakes,
    pub ruled: RuledCommands<'a>,
}

impl StandIn<'_> {
    pub fn run(&mut self, native: &CStr, args: &[&[u8]], is_write: bool) -> Result<Answer> {
        if self.caller.is_replicated() {
            return self.caller.pass_on(native, args, Passing::new(is_write));
        }
        self.require_native_right(native, args)?;
        let mut words = [&[native.to_bytes()], args].concat();
        let companions = self.with_companions(&words);
        if let Some(longer) = &companions {
            words = longer.iter().map(Vec::as_slice).collect();
        }
        if let Some(answer) = self.meet_deletions(&words)? {
            return Ok(answer);
        }
        match table::request_with_remedy(&words) {
            Some(request) => self.judge(&request),
            None => self.ruled.run(native, &words[1..], is_write),
        }
    }

    /// For a `MIGRATE` that should take more keys than it names, if its sender may move those.
    fn with_companions(&self, words: &[&[u8]]) -> Option<Vec<Bytes>> {
        let longer = (words[0] == b"MIGRATE").then(|| {
            migration::with_companions(self.host, &self.ruled.group_states.templates, words)
        })??;
        let args: Vec<_> = longer[1..].iter().map(Vec::as_slice).collect();
        let may_move = self.caller.may_run(c"MIGRATE", &args) != Some(false)
            && reserved::may_read_every_key(self.host, &self.caller.user());
        may_move.then_some(longer)
    }

    /// The filter redirects only those who pass this, so it stops only a stand-in that is sent by name.
    fn require_native_right(&self, native: &CStr, args: &[&[u8]]) -> Result<()> {
        let host = self.host;
        // A capped `XADD` can come this way every time, so the usual user is spared the checks.
        if native == c"XADD" && self.guard.users.surely_allow_everything(self.caller) {
            return Ok(());
        }
        require_commands(host, &[native])?;
        let is_unrestricted = || match self.caller.user() {
            User::Named(name) if host.checks_acls() => {
                access::has_every_command(host, &name) && access::has_every_key(host, &name)
            }
            user => access::is_unrestricted(host, &user),
        };
        // The server checks the keys that a `SORT` reads by pattern only as that runs.
        let is_allowed = match self.caller.may_run(native, args) {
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

    fn require_can_wait(&mut self) -> Result<()> {
        if !self.caller.can_wait_unnoticed() || !self.starter.can_wait_for_query() {
            refuse!("it would have to wait, which it cannot here");
        }
        self.starter.require_can_wait(self.waiting.count_wanted())
    }

    /// `None` if no slow deletion is in the way of the native command `words`, or no longer is.
    pub fn meet_deletions(&mut self, words: &[&[u8]]) -> Result<Option<Answer>> {
        let has_deletions = self.starter.jobs.native_deletions().next().is_some();
        let Some(look) = (has_deletions || words[0] == b"XGROUP")
            .then(|| Look::parse(words))
            .flatten()
        else {
            return Ok(None);
        };
        if look.adds_to_group() && !self.caller.is_in_exec() {
            require_memory(self.host)?;
        }
        if let Some((key, group)) = look.created_group().filter(|_| !self.host.status().replica) {
            // After a restart or a failover, the scan may not have reached the group's deletion yet.
            let group = Stream::new(self.host, key).group(group);
            if has_deletion_job(group) {
                let _ = self.starter.jobs.adopt(self.host, &deletion_key(group));
            }
        }
        match look.meet(self.host, self.starter.jobs) {
            None => Ok(None),
            Some(Meeting::Answer(answer)) => answer.map(|value| Some(value.into())),
            Some(Meeting::GroupIsGone { args, group }) => {
                let passing = Passing {
                    is_write: look.is_write,
                    alias: Some((MISSING_GROUP, group)),
                };
                self.caller.pass_on(look.native, &args, passing).map(Some)
            }
            Some(Meeting::After(_)) if look.may_wait && self.require_can_wait().is_ok() => {
                let command = WaitingCommand::new(self.host.db(), words, self.caller.wait()?);
                self.waiting.add(command);
                Ok(Some(Answer::Later))
            }
            Some(Meeting::After(ids)) => {
                let Starter { jobs, gate, .. } = &mut self.starter;
                jobs.finish_now(self.host, gate, &ids);
                Ok(None)
            }
        }
    }

    fn run_natively(&self, request: &Request) -> Result<Answer> {
        let (row, host) = (request.command, self.host);
        match (
            self.ruled.run(row.native, request.args, row.is_write),
            &row.remedy,
        ) {
            // In a migrating slot, a transaction may name a missing key but a module may not.
            (Err(error), Remedy::Unlink) if error.is(Code::TryAgain) => {
                freeing::delete_in_background(host, request, None).map(Answer::Now)
            }
            (outcome, _) => outcome,
        }
    }

    fn judge(&mut self, request: &Request) -> Result<Answer> {
        let (host, mode, remedy) = (self.host, settings::guard_mode(), &request.command.remedy);
        let hazard = (mode != GuardMode::Off).then(|| Hazard::of(host, self.guard, request));
        let is_short = || matches!(remedy, Remedy::Search) && Search::is_short(host, request);
        let Some(hazard) = hazard.flatten().filter(|_| !is_short()) else {
            return self.run_harmless(request, mode);
        };
        // The commands after it in a transaction would run all the same.
        let may_refuse = !self.caller.is_in_exec();
        let refusal = |why: &str| (Action::Refused, Err(hazard.refusal(request, why)));
        let mut why = String::new();
        let (action, answer) = match mode {
            GuardMode::Warn => (Action::LetThrough, self.run_natively(request)),
            GuardMode::Refuse if may_refuse => refusal("the guard is set to refuse"),
            _ => match self.apply_remedy(request, &hazard) {
                Ok(answer) => (Action::TookOver, answer),
                Err(cause) if may_refuse && hazard.stall.is_over_limit() => refusal(&format!(
                    "that is over guard-refuse-ms, and {}",
                    cause.message()
                )),
                Err(cause) => {
                    why = format!(", and {}", cause.message());
                    (Action::LetThrough, self.run_natively(request))
                }
            },
        };
        let what = || {
            let (title, key, db) = (request.command.title, shown(&hazard.key), hazard.db);
            let (sender, stall) = (self.caller.describe(), hazard.stall);
            let advice =
                (action == Action::LetThrough).then(|| format!("{why}. Use {}", hazard.advice));
            format!(
                "{title} on key {key} db {db} from {sender}: {stall}{}",
                advice.unwrap_or_default()
            )
        };
        (self.guard.log.count(action, what)).inspect(|line| host.log(Level::Warning, line));
        answer
    }

    fn run_harmless(&mut self, request: &Request, mode: GuardMode) -> Result<Answer> {
        let is_flush = matches!(request.command.remedy, Remedy::Flush { .. });
        if is_flush && mode == GuardMode::Protect && flush::is_unsure(self.guard) {
            return self.flush(request);
        }
        let answer = self.run_natively(request);
        // It may have given the stream too short a life for a tick to get there first.
        if let ([target], true) = (
            &request.targets[..],
            request.command.title.contains("EXPIRE"),
        ) {
            pad_if_expiring(self.guard, Stream::new(self.host, target.key));
        }
        answer
    }

    /// The outer error says why the command cannot be made quick. Nothing has then been changed.
    fn apply_remedy(&mut self, request: &Request, hazard: &Hazard) -> Result<Result<Answer>> {
        let host = self.host;
        Ok(match (&request.command.remedy, request.targets.first()) {
            (Remedy::Unlink, _) => {
                // Natively the next write finds the memory free.
                let is_short_of_memory = host.status().over_memory_limit;
                let deleted = freeing::delete_in_background(host, request, Some(hazard))?;
                match is_short_of_memory {
                    true => self.answer_once_freed(deleted),
                    false => Ok(deleted.into()),
                }
            }
            (Remedy::Flush { .. }, _) => self.flush(request),
            (Remedy::FreeFirst, _) => {
                freeing::free_first(host, request, hazard)?;
                self.run_natively(request)
            }
            (Remedy::Search, _) => Ok(self.search(request)?),
            (&Remedy::Job { task, reply }, Some(target)) => {
                let waiting = self
                    .require_can_wait()
                    .and_then(|()| self.require_all_served(target));
                let task = task(
                    target,
                    self.rebuilding(target, waiting.is_ok()),
                    waiting.is_ok(),
                );
                let Some(task) = task else {
                    return waiting.and_then(|()| refuse!("it cannot be done in one step"));
                };
                let order = JobOrder {
                    purpose: Purpose::StandIn,
                    wait: waiting.is_ok(),
                    report: Report::Native(reply),
                };
                let Some((answer, job)) = self.starter.run_job(task, order)? else {
                    return Ok(Ok(Value::Integer(0).into()));
                };
                self.mistakes.note_job(host, self.caller, self.name, &job);
                Ok(answer)
            }
            (Remedy::Job { .. } | Remedy::None { .. }, _) => refuse!("it has no remedy"),
        })
    }

    /// A command that does not pass through the guard would act on a group that is half deleted.
    fn require_all_served(&self, target: &Target) -> Result<()> {
        match self.unprotected.could_disturb(self.host, target.key) {
            true => refuse!("some user lacks the guard's stand-ins; STREAM.DOCTOR tells more"),
            false => Ok(()),
        }
    }

    /// A rebuild starts the other groups' idle times again, and trips a `WATCH`.
    fn rebuilding(&self, target: &Target, can_wait: bool) -> Rebuilding {
        let groups = Stream::new(self.host, target.key).groups();
        let goes_unnoticed = !self.guard.sizes.may_be_watched(target.key)
            && groups.is_ok_and(|groups| {
                (groups.iter()).all(|info| info.name == target.group() || info.weight() == 0)
            });
        match (goes_unnoticed, can_wait) {
            (false, _) => Rebuilding::Never,
            (true, true) => Rebuilding::IfBrief,
            (true, false) => Rebuilding::AtOnceOrRefuse,
        }
    }

    fn search(&mut self, request: &Request) -> Result<Answer> {
        self.require_can_wait()?;
        // A tracking client would be told of a change before it has the reply, and then keep that reply.
        let search = (!self.caller.is_tracking())
            .then(|| Search::start(self.host, &self.guard.searches, request));
        let Some(mut search) = search.flatten() else {
            refuse!("it cannot be read in slices now");
        };
        match search.run_until(
            self.host,
            Deadline::after(self.host.clock(), settings::slice()),
        ) {
            Progress::Answer(rows) => Ok(rows.into()),
            Progress::GaveUp => refuse!("it cannot be read in slices"),
            Progress::More => {
                search.watch(self.host, self.starter.watchlist);
                let words = [&[request.command.native.to_bytes()], request.args].concat();
                let mut command = WaitingCommand::new(self.host.db(), &words, self.caller.wait()?);
                command.search = Some(search);
                self.waiting.add(command);
                Ok(Answer::Later)
            }
        }
    }

    fn flush(&mut self, request: &Request) -> Result<Answer> {
        self.host.write(request.command.native, &[b"ASYNC"])?;
        self.answer_once_freed(Value::Status("OK".into()))
    }

    fn answer_once_freed(&mut self, answer: Value) -> Result<Answer> {
        match self.require_can_wait() {
            Ok(()) => self.starter.run_query(
                UntilFreed::new(self.host, answer),
                None,
                self.waiting.count(),
            ),
            Err(_) => Ok(answer.into()),
        }
    }
}
