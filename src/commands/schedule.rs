//! `STREAM.SCHEDULE`, `STREAM.UNSCHEDULE` and `STREAM.SCHEDULED`.

use super::options::{COUNT, page_count};
use super::{Access, Call, Command};
use crate::base::args::ANY;
use crate::base::error::{Result, refuse};
use crate::base::grammar::{KeyUse, block, integer, key, one_of, text};
use crate::base::text::shown;
use crate::base::value::Value;
use crate::host::Answer;
use crate::host::access::Right;
use crate::schedule::{Position, Schedule, Timing};
use crate::stored;
use crate::stream::Stream;

const MAX_NAMES: usize = 1000;

fn stream_with<'a>(call: &Call<'a>, right: Right) -> Result<Stream<'a>> {
    let stream = call.stream("key")?;
    stored::refuse_reserved(stream.key)?;
    call.require(&[right.on(stream.key)]).map(|()| stream)
}

pub static SCHEDULE: Command = Command {
    name: "stream.schedule",
    summary: "Has a message added to a stream at a later time.",
    complexity: "O(log N) in the waiting messages",
    access: Access::Grow,
    acl_categories: "stream fast",
    args: &[
        key("key", KeyUse::Append),
        one_of(
            "when",
            &[integer("ms").after("DELAY"), integer("unix-ms").after("AT")],
        ),
        text("name").after("NAME").optional(),
        block("fields", &[text("field"), text("value")])
            .multiple()
            .after("FIELDS"),
    ],
    run: schedule,
};

fn schedule(call: &mut Call) -> Result<Answer> {
    let (args, fields) = (&call.args, call.args.all("FIELDS"));
    let timing = match args.optional_number("DELAY", ANY)? {
        Some(ms) => Timing::Delay(ms),
        None => Timing::At(args.number("AT", ANY)?),
    };
    let stream = stream_with(call, Right::Append)?;
    let name = (call.runtime.schedules).add(stream, args.optional("NAME"), timing, fields)?;
    Ok(Value::Bytes(name).into())
}

pub static UNSCHEDULE: Command = Command {
    name: "stream.unschedule",
    summary: "Removes scheduled messages that are still waiting.",
    complexity: "O(log N) in the waiting messages, for each name",
    access: Access::Write,
    args: &[key("key", KeyUse::Append), text("name").multiple()],
    run: |call| {
        let names = call.args.all("name");
        if names.len() > MAX_NAMES {
            refuse!(
                "{} names are given, and the limit for one call is {MAX_NAMES}",
                names.len()
            );
        }
        let schedule = Schedule::of(stream_with(call, Right::Append)?);
        Ok(Value::from(schedule.cancel(names)?).into())
    },
    ..SCHEDULE
};

pub static SCHEDULED: Command = Command {
    name: "stream.scheduled",
    summary: "Pages through a stream's scheduled messages, soonest first.",
    complexity: "O(N) in COUNT",
    access: Access::Read,
    acl_categories: "stream slow",
    args: &[
        key("key", KeyUse::Read),
        text("cursor").after("CURSOR").optional(),
        COUNT,
    ],
    run: |call| {
        let cursor = call.args.optional("CURSOR").unwrap_or(b"0");
        let Some(position) = Position::from_cursor(cursor) else {
            refuse!(
                "the cursor {} is neither 0 nor one that STREAM.SCHEDULED answered",
                shown(cursor)
            );
        };
        let schedule = Schedule::of(stream_with(call, Right::ReadEntries)?);
        schedule
            .page(position, page_count(&call.args)?)
            .map(Answer::Now)
    },
};
