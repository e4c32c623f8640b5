//! `STREAM.JOB`.

use super::{Access, Call, Command};
use crate::base::args::ANY;
use crate::base::error::{Code, Error, Result, refuse};
use crate::base::grammar::{integer, text};
use crate::base::text::shown;
use crate::base::value::Value;
use crate::host::access::Visibility;
use crate::host::{Answer, Host, User};
use crate::jobs::{Control, Record, Report, WaitingClient};
use crate::runtime::Runtime;
use std::time::Duration;

const BY_ID: Command = Command {
    name: "stream.job info",
    summary: "Answers a job's record, with its progress and the time left.",
    complexity: "O(N) in the jobs",
    access: Access::Status,
    acl_categories: "read stream slow",
    args: &[text("id")],
    run: |call| Ok(find(call)?.to_value(call.host).into()),
};
const CONTROL: Command = Command {
    access: Access::Control,
    acl_categories: "stream slow",
    ..BY_ID
};

pub static INFO: Command = BY_ID;

pub static LIST: Command = Command {
    name: "stream.job list",
    summary: "Answers the records of the jobs under way and of the latest ended ones.",
    args: &[],
    run: list,
    ..BY_ID
};

pub static WAIT: Command = Command {
    name: "stream.job wait",
    summary: "Waits until a job ends or the timeout passes, and answers its record.",
    acl_categories: "read stream slow blocking",
    args: &[text("id"), integer("ms").after("TIMEOUT").optional()],
    run: wait,
    ..BY_ID
};

pub static PAUSE: Command = Command {
    name: "stream.job pause",
    summary: "Stops a job where it is, until it is resumed.",
    run: |call| control(call, Control::Pause),
    ..CONTROL
};

pub static RESUME: Command = Command {
    name: "stream.job resume",
    summary: "Lets a paused job go on.",
    run: |call| control(call, Control::Resume),
    ..CONTROL
};

pub static CANCEL: Command = Command {
    name: "stream.job cancel",
    summary: "Ends a job early, leaving nothing half deleted.",
    run: |call| control(call, Control::Cancel),
    ..CONTROL
};

const fn for_scripts(name: &'static str, run: fn(&mut Call) -> Result<Answer>) -> Command {
    Command {
        name,
        summary: "Internal: the same without script-, flagged as a write for use in a script.",
        access: Access::Write,
        run,
        ..CONTROL
    }
}

pub static SCRIPT_PAUSE: Command = for_scripts("stream.job script-pause", |call| {
    run_for_script(call, &PAUSE)
});
pub static SCRIPT_RESUME: Command = for_scripts("stream.job script-resume", |call| {
    run_for_script(call, &RESUME)
});
pub static SCRIPT_CANCEL: Command = for_scripts("stream.job script-cancel", |call| {
    run_for_script(call, &CANCEL)
});

/// The subcommand that replaces this one in a script; `filter/jobs.rs` says why.
pub fn script_variant(subcommand: &[u8]) -> Option<&'static str> {
    let variants = [&SCRIPT_PAUSE, &SCRIPT_RESUME, &SCRIPT_CANCEL];
    let mut names = variants.iter().filter_map(|variant| variant.names().1);
    names
        .find(|name| subcommand.eq_ignore_ascii_case(name.trim_start_matches("script-").as_bytes()))
}

/// The server has checked only the right to the variant for scripts.
fn run_for_script(call: &mut Call, original: &Command) -> Result<Answer> {
    let args = [
        original.names().1.unwrap_or_default().as_bytes(),
        call.args.bytes("id")?,
    ];
    if call.caller.may_run(c"stream.job", &args) == Some(false) {
        let name = original.name.to_uppercase();
        return Err(Code::NoPerm.with(format!("this user has no permissions to run {name}")));
    }
    (original.run)(call)
}

fn list(call: &mut Call) -> Result<Answer> {
    let visibility = Visibility::of(call.host, &call.caller.user())?;
    let records = call.runtime.jobs.list().into_iter();
    let visible = records.filter(|record| {
        call.host.select(record.db) && visibility.shows_all(call.host, &record.needs)
    });
    Ok(Value::array(visible.map(|record| record.to_value(call.host))).into())
}

/// A job that the caller may not see gets the same answer as one that does not exist. It leaves
/// the job's database selected, which is where rights to the job count.
fn find(call: &Call) -> Result<Record> {
    let (id, user) = (call.args.bytes("id")?, call.caller.user());
    let may_see = |record: &&Record| {
        call.host.select(record.db);
        let is_own =
            matches!(&user, User::Named(name) if record.origin.user.as_ref() == Some(name));
        (is_own && (!call.host.checks_acls() || call.require(&record.needs).is_ok()))
            || Visibility::of(call.host, &user)
                .is_ok_and(|sees| sees.shows_all(call.host, &record.needs))
    };
    let found = call.runtime.jobs.find(id).filter(may_see).cloned();
    found.ok_or_else(|| {
        Error::new(format!(
            "no such job {}; STREAM.JOB LIST shows the jobs of this server",
            shown(id)
        ))
    })
}

fn wait(call: &mut Call) -> Result<Answer> {
    let timeout_ms = call
        .args
        .optional_number("TIMEOUT", ANY)?
        .filter(|&ms| ms > 0);
    let record = find(call)?;
    call.require_can_wait()?;
    if record.state.has_ended() {
        return Ok(record.to_value(call.host).into());
    }
    let until = timeout_ms.and_then(|ms| call.host.now().checked_add(Duration::from_millis(ms)));
    call.runtime.jobs.wait(WaitingClient {
        job: record.origin.id,
        waiter: call.caller.wait()?,
        report: Report::Record,
        affected_before: record.counts.affected,
        until,
    });
    Ok(Answer::Later)
}

fn is_failing_over(host: &dyn Host) -> bool {
    let state = host.info(c"replication").text("master_failover_state");
    state.is_some_and(|state| state != "no-failover")
}

fn control(call: &mut Call, control: Control) -> Result<Answer> {
    let record = find(call)?;
    call.require(&record.needs)?;
    if record.state.has_ended() {
        refuse!(
            "job {} has already ended as {}",
            record.origin.id,
            record.state.word()
        );
    }
    if control != Control::Resume && !record.origin.dry_run && is_failing_over(call.host) {
        return Err(Code::TryAgain.with(
            "a FAILOVER is under way, so this could not be stored and the job would carry on; \
             send it to the new primary, or again after FAILOVER ABORT",
        ));
    }
    let id = record.origin.id.as_bytes();
    let Runtime { jobs, gate, .. } = &mut *call.runtime;
    jobs.control(call.host, gate, call.caller, id, control);
    Ok(jobs.find(id).unwrap_or(&record).to_value(call.host).into())
}
