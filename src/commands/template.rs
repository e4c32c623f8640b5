//! `STREAM.TEMPLATE`.

use super::policy::{require_primary, require_users_served};
use super::{ADMINISTRATIVE, Access, Call, Command};
use crate::base::error::{Result, refuse};
use crate::base::grammar::{flag, text};
use crate::base::text::shown;
use crate::base::value::Value;
use crate::host::{Answer, Level, pattern_access, require_commands};
use crate::policy::{BacklogChoice, Rehearsal, TEMPLATE_ARGS, parse_template, require_support};
use crate::rules::{Template, TemplateSet};
use crate::stored;
use crate::work::require_memory;

pub static SET: Command = Command {
    name: "stream.template set",
    summary: "Gives rules to every matching group of this database, present and future; answers the old template.",
    complexity: "O(N) in the templates; with DRYRUN, in the keys and in what the matching streams hold, in slices",
    access: Access::Grow,
    // Not in `@stream`, because one template changes the rules of every application.
    acl_categories: ADMINISTRATIVE,
    args: TEMPLATE_ARGS,
    run: set,
};

pub static DEL: Command = Command {
    name: "stream.template del",
    summary: "Deletes a template.",
    complexity: "O(N) in the templates",
    access: Access::Write,
    args: &[text("name"), flag("DRYRUN").optional()],
    run: delete,
    ..SET
};

pub static LIST: Command = Command {
    name: "stream.template list",
    summary: "Answers the templates of this database, in the order of their precedence.",
    access: Access::Read,
    acl_categories: "stream slow",
    args: &[],
    run: |call| {
        let (template_set, user) = (template_set(call)?, call.caller.user());
        let shown = template_set
            .templates()
            .iter()
            .filter(|template| pattern_access::shows_all(call.host, &user, &template.needs()));
        Ok(Value::array(shown.map(|template| describe(call, template))).into())
    },
    ..DEL
};

pub(super) fn template_set(call: &Call) -> Result<TemplateSet> {
    call.visibility_for_scan()?;
    // From Redis 7.4, a transaction or script that has named a key would look in that key's slot.
    if call.host.status().cluster && !call.caller.can_wait() {
        refuse!(
            "in a cluster, STREAM.TEMPLATE cannot be used in MULTI or a script; send it by itself, to each primary"
        );
    }
    call.runtime
        .policies
        .borrow_mut()
        .template_store()
        .require(call.host)
}

fn describe(call: &Call, template: &Template) -> Value {
    template.describe(
        call.runtime
            .policies
            .borrow_mut()
            .template_store()
            .is_stored(call.host),
    )
}

fn require_rights(call: &Call, template: &Template) -> Result<()> {
    pattern_access::require(call.host, &call.caller.user(), &template.needs())
}

/// `change` is for the log.
pub(super) fn store(
    call: &Call,
    template_set: TemplateSet,
    name: &[u8],
    change: &str,
) -> Result<()> {
    require_commands(call.host, stored::COMMANDS)?;
    call.runtime
        .policies
        .borrow_mut()
        .template_store()
        .put(call.host, template_set)?;
    let (name, db, by) = (shown(name), call.host.db(), call.caller.describe());
    call.host.log(
        Level::Notice,
        &format!("template {name} db {db} {change} by {by}"),
    );
    Ok(())
}

fn set(call: &mut Call) -> Result<Answer> {
    let (mut template, choice) = (
        parse_template(&call.args)?,
        BacklogChoice::parse(&call.args)?,
    );
    require_rights(call, &template)?;
    require_primary(call)?;
    require_support(call.host, &template.rules.delivery)?;
    let keys = |user: &[u8]| pattern_access::likely_keys(call.host, user, &template.key_pattern);
    require_users_served(call, &template.rules.delivery, keys)?;
    let template_set = template_set(call)?;
    let previous = template_set
        .named(&template.name)
        .map(|previous| &**previous);
    match previous {
        // Replacing a template stops it, which takes the rights that setting it took.
        Some(previous) => require_rights(call, previous)?,
        None if call.runtime.group_states.templates.count() >= TemplateSet::MOST_TEMPLATES => {
            refuse!(
                "this server has {} templates, which is the limit; delete some first",
                TemplateSet::MOST_TEMPLATES
            )
        }
        None => {}
    }
    // A template cannot ask, so it skips unless told otherwise.
    if choice != Some(BacklogChoice::Replay) {
        template.skip_backlog(previous, call.host.now_ms());
    }
    if call.args.has("DRYRUN") {
        let policies = call.runtime.policies.borrow().own_policies();
        return call.run_query(
            Rehearsal::new(&template_set, policies, template, call.key_scan()),
            None,
        );
    }
    require_memory(call.host)?;
    let (answer, name) = (
        previous.map(|previous| describe(call, previous)),
        template.name.clone(),
    );
    store(call, template_set.with(template), &name, "set")?;
    Ok(Value::from(answer).into())
}

fn delete(call: &mut Call) -> Result<Answer> {
    require_primary(call)?;
    let (template_set, name) = (template_set(call)?, call.args.bytes("name")?);
    let Some(template) = template_set.named(name) else {
        return Ok(Value::from(false).into());
    };
    require_rights(call, template)?;
    if template.is_configured {
        refuse!(
            "template {} is among the module's arguments; take it out of the configuration and restart, \
             or set another of that name in its place",
            shown(name)
        );
    }
    if !call.args.has("DRYRUN") {
        store(call, template_set.without(name), name, "deleted")?;
    }
    Ok(Value::from(true).into())
}
