//! `STREAM.TEMPLATE PAUSE`, `RESUME` and `PAUSES`: one pause for the groups of many keys, present and future.

use super::policy::require_primary;
use super::template::{self, store, template_set};
use super::{Call, Command};
use crate::base::error::{Result, refuse};
use crate::base::grammar::{flag, pattern};
use crate::base::value::{Value, record};
use crate::host::access::Right;
use crate::host::{Answer, pattern_access};
use crate::policy::{require_support, require_template_words};
use crate::rules::{DeliveryRules, Pause, TemplateSet};

pub static PAUSE: Command = Command {
    name: "stream.template pause",
    summary: "Pauses the groups of all matching keys that have their rules from a template, present and future.",
    args: &[pattern("key-pattern"), flag("DELIVERY").optional()],
    run: pause,
    ..template::DEL
};

pub static RESUME: Command = Command {
    name: "stream.template resume",
    summary: "Ends each such pause whose keys the pattern includes, and answers their number.",
    args: &[pattern("key-pattern")],
    run: resume,
    ..template::DEL
};

pub static PAUSES: Command = Command {
    name: "stream.template pauses",
    summary: "Answers the pauses that STREAM.TEMPLATE PAUSE has set in this database.",
    run: list,
    ..template::LIST
};

/// The command's pattern, if the caller may change the groups of all its keys.
fn permitted_pattern(call: &Call) -> Result<Vec<u8>> {
    require_template_words(&call.args)?;
    let pattern = call.args.bytes("key-pattern")?.to_vec();
    pattern_access::require(
        call.host,
        &call.caller.user(),
        &[Right::Acknowledge.on(&pattern)],
    )?;
    require_primary(call)?;
    Ok(pattern)
}

fn pause(call: &mut Call) -> Result<Answer> {
    let pattern = permitted_pattern(call)?;
    let (pause, change) = match call.args.has("DELIVERY") {
        true => (Pause::Delivery, "paused with its deliveries"),
        false => (Pause::Policy, "paused"),
    };
    require_support(
        call.host,
        &DeliveryRules {
            pause,
            ..DeliveryRules::default()
        },
    )?;
    let template_set = template_set(call)?;
    if !template_set.pauses().contains_key(&pattern)
        && call.runtime.group_states.templates.pause_count() >= TemplateSet::MOST_PAUSES
    {
        refuse!(
            "this server has {} paused patterns, which is the limit; resume some first",
            TemplateSet::MOST_PAUSES
        );
    }
    store(
        call,
        template_set.with_pause(&pattern, pause),
        &pattern,
        change,
    )?;
    Ok(Value::from(true).into())
}

fn resume(call: &mut Call) -> Result<Answer> {
    let pattern = permitted_pattern(call)?;
    let before = template_set(call)?;
    let after = before.without_pauses(&pattern);
    let ended = before.pauses().len() - after.pauses().len();
    if ended > 0 {
        store(call, after, &pattern, "resumed")?;
    }
    Ok(Value::from(ended as u64).into())
}

fn list(call: &mut Call) -> Result<Answer> {
    let (template_set, user) = (template_set(call)?, call.caller.user());
    let shown = template_set.pauses().iter().filter(|(pattern, _)| {
        pattern_access::shows_all(call.host, &user, &[Right::Acknowledge.on(pattern)])
    });
    let records = shown.map(|(pattern, &pause)| {
        record! {
            "key-pattern" => &pattern[..],
            "delivery-paused" => pause == Pause::Delivery,
        }
    });
    Ok(Value::array(records).into())
}
