//! `STREAM.POLICY`.

use super::options::{MATCH, PAGE, key_pattern};
use super::{Access, Call, Command};
use crate::base::error::{Code, Result, refuse};
use crate::base::grammar::{KeyUse, flag, key, text};
use crate::base::text::shown;
use crate::base::value::{Bytes, Value};
use crate::delivery::publish_breaker;
use crate::host::access::{Right, Visibility};
use crate::host::{Answer, require_commands};
use crate::policy::{
    BacklogChoice, Change, Intent, Listing, SET_ARGS, Selection, log_change, parse_policy,
    require_support, require_usable,
};
use crate::rules::{DeliveryRules, Pause};
use crate::rules::{Policy, Stored};
use crate::stored;
use crate::stream::Group;
use crate::work::require_memory;

pub static SET: Command = Command {
    name: "stream.policy set",
    summary: "Has the server retry, cap, dead-letter, reap, trim or alert for a group; answers the old policy.",
    complexity: "O(1); for a first RETRY without BACKLOG, O(N) in the pending entries, in slices",
    access: Access::Grow,
    acl_categories: "stream slow",
    args: SET_ARGS,
    run: set,
};

pub static GET: Command = Command {
    name: "stream.policy get",
    summary: "Answers a group's policy, what it has done, and why it is held up if it is.",
    complexity: "O(1)",
    access: Access::Read,
    args: &[key("key", KeyUse::Read), text("group")],
    run: |call| {
        let policy = stored_policy(call, call.group()?)?;
        Ok(describe(call, policy.as_ref()).into())
    },
    ..SET
};

pub static DEL: Command = Command {
    name: "stream.policy del",
    summary: "Deletes a group's policy.",
    access: Access::Write,
    args: &[
        key("key", KeyUse::Remove),
        text("group"),
        flag("DRYRUN").optional(),
    ],
    run: delete,
    ..GET
};

pub static PAUSE: Command = Command {
    name: "stream.policy pause",
    summary: "Stops what a policy writes and redelivers; with DELIVERY, new entries too.",
    args: &[
        key("key", KeyUse::Remove),
        text("group"),
        flag("DELIVERY").optional(),
    ],
    run: |call| {
        pause(
            call,
            if call.args.has("DELIVERY") {
                Pause::Delivery
            } else {
                Pause::Policy
            },
        )
    },
    ..DEL
};

pub static RESUME: Command = Command {
    name: "stream.policy resume",
    summary: "Ends a policy's pause, and closes its breaker.",
    args: &[key("key", KeyUse::Remove), text("group")],
    run: |call| pause(call, Pause::None),
    ..DEL
};

pub static LIST: Command = Command {
    name: "stream.policy list",
    summary: "Answers the policies of this database, with those that templates give.",
    complexity: "O(N) in the policies; with templates or CURSOR, in the keys; in slices",
    args: &[MATCH, PAGE],
    run: list,
    ..GET
};

fn list(call: &mut Call) -> Result<Answer> {
    let selection = Selection {
        policies: call.runtime.policies.clone(),
        pattern: key_pattern(&call.args)?.map(<[u8]>::to_vec),
        visibility: call.visibility_for_scan()?,
    };
    selection
        .policies
        .borrow_mut()
        .template_store()
        .look_up(call.host)?;
    if call.args.has("CURSOR") {
        return call.run_page(selection);
    }
    let mut keys = call.key_scan();
    if call
        .runtime
        .group_states
        .templates
        .in_db(call.host.db())
        .is_none()
    {
        call.runtime
            .catalog
            .shorten_policy_scan(call.host, &mut keys);
    }
    call.run_query(Listing::new(selection, keys), None)
}

/// A policy names its dead-letter queue, so it is shown only to those who may see that key.
fn stored_policy(call: &Call, group: Group) -> Result<Option<Policy>> {
    let policy = call
        .runtime
        .policies
        .borrow_mut()
        .get(call.host, group.stream.key, group.name)?;
    if let Some(policy) = policy.as_ref().filter(|_| call.host.checks_acls())
        && call.require(&policy.needs()).is_err()
        && !Visibility::of(call.host, &call.caller.user())?.shows_all(call.host, &policy.needs())
    {
        return Err(Code::NoPerm.with("this group's policy uses a key that this user may not read"));
    }
    Ok(policy)
}

fn describe(call: &Call, policy: Option<&Policy>) -> Value {
    policy
        .map(|policy| call.runtime.policies.borrow().describe(call.host, policy))
        .into()
}

fn set(call: &mut Call) -> Result<Answer> {
    let group = call.group()?;
    let policy = parse_policy(group, &call.args)?;
    let choice = BacklogChoice::parse(&call.args)?;
    call.require(&policy.needs())?;
    require_primary(call)?;
    stored::refuse_reserved(group.stream.key)?;
    require_commands(call.host, stored::COMMANDS)?;
    require_usable(call.host, &policy)?;
    require_users_served(call, &policy.rules.delivery, |_| {
        vec![group.stream.key.to_vec()]
    })?;
    require_memory(call.host)?;

    let previous = stored_policy(call, group)?;
    // Replacing a policy stops it, which takes the rights that setting it took.
    call.require(&previous.as_ref().map(Policy::needs).unwrap_or_default())?;
    let policies = call.runtime.policies.clone();
    let intent = match call.args.has("DRYRUN") {
        true => Intent::Check,
        false => Intent::Store {
            by: call.caller.describe(),
        },
    };
    let change = Change::new(
        call.host,
        policies,
        policy,
        previous.as_ref(),
        choice,
        intent,
    )?;
    call.run_query(change, Some(group.into()))
}

/// Refuses rules that some user would get past. `keys` gives the streams to ask about for a user.
pub(super) fn require_users_served(
    call: &Call,
    rules: &DeliveryRules,
    keys: impl Fn(&[u8]) -> Vec<Bytes>,
) -> Result<()> {
    let Some(gap) = call.runtime.sources.unprotected.user_past(
        call.host,
        rules,
        &call.runtime.group_states.caps,
        keys,
    ) else {
        return Ok(());
    };
    if call
        .only_visible_user()
        .is_some_and(|only| only != gap.user)
    {
        refuse!(
            "another user's commands would get past these rules; a user who may run ACL USERS is told how to mend that"
        );
    }
    refuse!(
        "the commands of user {} would get past these rules; first send: {}",
        shown(&gap.user),
        gap.acl_line()
    )
}

pub(super) fn require_primary(call: &Call) -> Result<()> {
    if call.host.status().replica {
        refuse!("policies run on the primary only; send this command there");
    }
    Ok(())
}

fn pause(call: &mut Call, pause: Pause) -> Result<Answer> {
    let group = call.group()?;
    require_primary(call)?;
    let Some(mut policy) = stored_policy(call, group)? else {
        refuse!(
            "group {} of {} has no policy; STREAM.POLICY SET gives it one",
            shown(group.name),
            shown(group.stream.key)
        );
    };
    call.require(&policy.needs())?;
    if let Some(pattern) = policy.paused_by().filter(|_| pause == Pause::None) {
        refuse!(
            "this group is paused with every other of the keys {}; STREAM.TEMPLATE RESUME ends that",
            shown(pattern)
        );
    }
    policy.set_own_pause(pause);
    require_support(call.host, &policy.rules.delivery)?;
    call.runtime
        .policies
        .borrow_mut()
        .set(call.host, policy.clone())?;
    if let Some((state, _)) = call.rules_of(group).filter(|_| pause == Pause::None)
        && state.breaker(call.host).is_some()
    {
        state.close_breaker();
        publish_breaker(&call.runtime.group_states, &state, group);
    }
    let change = match pause {
        Pause::None => "resumed",
        Pause::Policy => "paused",
        Pause::Delivery => "paused with its deliveries",
    };
    log_change(group, change, &call.caller.describe());
    Ok(describe(call, Some(&policy)).into())
}

fn delete(call: &mut Call) -> Result<Answer> {
    let group = call.group()?;
    let needs = match stored_policy(call, group) {
        Ok(Some(policy)) => policy.needs(),
        Err(error) if error.is(Code::NoPerm) => return Err(error),
        // An unreadable policy can still be deleted.
        Ok(None) | Err(_) => vec![Right::Acknowledge.on(group.stream.key)],
    };
    call.require(&needs)?;
    if call.args.has("DRYRUN") {
        let own = Stored::read(
            call.host,
            &Policy::state_key_for(group.stream.key, group.name),
        );
        return Ok(Value::from(matches!(own, Ok(Some(Stored::Own(_))) | Err(_))).into());
    }
    let existed = call.runtime.policies.borrow_mut().delete(group)?;
    if existed {
        log_change(group, "deleted", &call.caller.describe());
    }
    Ok(Value::from(existed).into())
}
