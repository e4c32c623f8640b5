//! `STREAM.PENDINGSTATS`, `STREAM.PENDINGSCAN`, `STREAM.DOCTOR` and `STREAM.AUDIT`.

use super::options::{COUNT, FILTER, MATCH, PAGE, filter, key_pattern, page_count};
use super::{Access, Call, Command};
use crate::base::args::ANY;
use crate::base::error::{Result, refuse};
use crate::base::grammar::{KeyUse, flag, integer, key, one_of, text};
use crate::host::Answer;
use crate::host::access::Visibility;
use crate::inspect::{
    self, Audit, Briefing, EveryGroup, ExactStats, Form, KeySurvey, Options, Order, Request,
};
use crate::jobs::Record;
use crate::rules::Policy;
use crate::stream::Stream;
use crate::work::{Query, Subject};

const MAX_CONSUMERS_LISTED: u64 = 10_000;
const DEFAULT_TOP: u64 = 20;
const MAX_TOP: u64 = 1000;

const GROUPS_IN_REPORT: usize = 5;

pub static PENDINGSTATS: Command = Command {
    name: "stream.pendingstats",
    summary: "Describes what a group has pending and undelivered, and what looks wrong.",
    complexity: "O(1) for each group; with EXACT, O(N) in the pending entries, in slices",
    access: Access::Read,
    acl_categories: "stream slow",
    args: &[
        key("key", KeyUse::Read),
        text("group").optional(),
        flag("EXACT").optional(),
        integer("ms").after("IDLE").optional(),
        integer("n").after("CONSUMERS").optional(),
    ],
    run: pendingstats,
};

fn pendingstats(call: &mut Call) -> Result<Answer> {
    if !call.args.has("group") {
        return survey_key(call, Form::Records);
    }
    let (group, default) = (call.group()?, Options::DEFAULT);
    let options = Options {
        stuck_after_ms: call
            .args
            .optional_number("IDLE", ANY)?
            .unwrap_or(default.stuck_after_ms),
        consumers: call
            .args
            .optional_number("CONSUMERS", 0..=MAX_CONSUMERS_LISTED)?
            .map_or(default.consumers, |n| n as usize),
    };
    let sources = &call.runtime.sources.clone();
    if call.args.has("EXACT") {
        return call.run_query(
            ExactStats::new(group, sources, options)?,
            Some(group.into()),
        );
    }
    Ok(inspect::survey_group(group, sources, options)?
        .to_value()
        .into())
}

fn survey_key(call: &mut Call, form: Form) -> Result<Answer> {
    let stream = call.stream("key")?;
    let mut survey = KeySurvey::new(stream, &call.runtime.sources, form)?;
    if survey.is_short() {
        return survey.unfinished(call.host).map(Answer::Now);
    }
    call.run_query(survey, Some(Subject::key(stream.key)))
}

pub static PENDINGSCAN: Command = Command {
    name: "stream.pendingscan",
    summary: "Pages through the pending entries that match, with bounded work for each call.",
    complexity: "O(N) in COUNT",
    args: &[
        key("key", KeyUse::Read),
        text("group"),
        text("cursor"),
        FILTER.optional(),
        COUNT,
    ],
    run: |call| {
        let args = &call.args;
        inspect::scan_page(
            call.group()?,
            args.cursor("cursor")?,
            &filter(args)?,
            page_count(args)?,
        )
        .map(Answer::Now)
    },
    ..PENDINGSTATS
};

pub static DOCTOR: Command = Command {
    name: "stream.doctor",
    summary: "Explains in plain words what is wrong with a stream, or with the worst ones.",
    complexity: "O(1) for each group; without a key, O(N) in the keys, in slices",
    args: &[key("key", KeyUse::Read).optional()],
    run: doctor,
    ..PENDINGSTATS
};

fn doctor(call: &mut Call) -> Result<Answer> {
    let key = call.args.optional("key");
    let visibility = Visibility::of(call.host, &call.caller.user()).ok();
    let is_relevant = |job: &&Record| {
        job.db == call.host.db()
            && key.is_none_or(|key| job.key == key)
            && visibility
                .as_ref()
                .is_some_and(|sees| sees.shows_all(call.host, &job.needs))
    };
    let jobs = call.runtime.jobs.active().filter(is_relevant);
    let is_shown = |policy: &Policy| {
        key.is_none_or(|key| *policy.target.key == *key)
            && visibility
                .as_ref()
                .is_some_and(|sees| sees.shows_all(call.host, &policy.needs()))
    };
    let stranded = call
        .runtime
        .policies
        .borrow()
        .stranded(call.host, is_shown, GROUPS_IN_REPORT);
    let mistakes = visibility
        .as_ref()
        .map(|sees| call.runtime.mistakes.visible(call.host, key, sees));
    let mut unguarded = call.runtime.sources.unprotected.notes();
    unguarded.retain(|note| {
        key.is_none_or(|key| note.key == key)
            && (visibility.as_ref()).is_some_and(|sees| sees.shows(call.host, &note.key))
    });
    let may_see = |other: &[u8]| match key {
        Some(key) => key == other,
        None => (visibility.as_ref()).is_some_and(|sees| sees.shows(call.host, other)),
    };
    let briefing = Briefing {
        waiting_schedules: (call.runtime.schedules).waiting_in(
            call.host.db(),
            may_see,
            GROUPS_IN_REPORT,
        ),
        unguarded,
        only_user: call.only_visible_user(),
        jobs: jobs.cloned().collect(),
        mistakes: mistakes.unwrap_or_default(),
        visibility,
        sources: call.runtime.sources.clone(),
        stranded,
    };
    let lacks_stream = |key| Stream::new(call.host, key).require().is_err();
    match key {
        Some(key) if !briefing.waiting_schedules.is_empty() && lacks_stream(key) => {
            Ok(inspect::report_without_stream(call.host, &briefing).into())
        }
        Some(_) => survey_key(call, Form::Report(briefing)),
        None => audit(call, Form::Report(briefing), GROUPS_IN_REPORT),
    }
}

pub static AUDIT: Command = Command {
    name: "stream.audit",
    summary: "Lists the groups of this database, most dangerous first or by another figure.",
    complexity: "O(N) in the keys, in slices",
    args: &[
        MATCH,
        integer("n").after("TOP").optional(),
        one_of(
            "order",
            &[
                flag("STALL"),
                flag("PENDING"),
                flag("UNDELIVERED"),
                flag("AGE"),
                flag("DEAD-LETTERS"),
                flag("MEMORY"),
            ],
        )
        .after("BY")
        .optional(),
        PAGE,
    ],
    run: |call| {
        let top = call
            .args
            .optional_number("TOP", 1..=MAX_TOP)?
            .unwrap_or(DEFAULT_TOP);
        audit(call, Form::Records, top as usize)
    },
    ..PENDINGSTATS
};

fn audit(call: &mut Call, form: Form, top: usize) -> Result<Answer> {
    let request = Request {
        form,
        top,
        pattern: key_pattern(&call.args)?.map(Into::into),
        order: call.args.optional("BY").map(Order::parse).transpose()?,
        visibility: call.visibility_for_scan()?,
    };
    let sources = call.runtime.sources.clone();
    if !call.args.has("CURSOR") {
        return call.run_query(Audit::new(request, call.key_scan(), sources), None);
    }
    if call.args.has("TOP") || call.args.has("BY") {
        refuse!(
            "CURSOR pages through every group in no order, so it cannot be combined with TOP or BY"
        );
    }
    call.run_page(EveryGroup { request, sources })
}
