//! Carries out `RECREATE`.

use super::GroupStates;
use crate::base::counters::GROUPS_RECREATED;
use crate::base::error::{Code, Result};
use crate::base::glob;
use crate::rules::DeliveryRules;
use crate::stored;
use crate::stream::{Group, Stream};
use crate::work::events::announce;
use crate::work::require_memory;

/// Answers whether the group was missing, and has been made.
pub fn recreate(group_states: &GroupStates, group: Group) -> bool {
    let host = group.stream.host;
    let create = || -> Result<bool> {
        let is_missing = group
            .require_exists()
            .is_err_and(|error| error.is(Code::NoGroup));
        if !is_missing
            || host.status().replica
            || !DeliveryRules::declare(group, &group_states.templates)?
        {
            return Ok(false);
        }
        stored::refuse_reserved(group.stream.key)?;
        // A pattern can match any number of names.
        require_memory(host)?;
        group.manage("CREATE", &[b"0", b"MKSTREAM"]).map(|_| true)
    };
    let is_made = group_states.may_recreate(group.stream.key, group.name) && create() == Ok(true);
    if is_made {
        GROUPS_RECREATED.add(1);
        announce(group, "group-recreated", "");
    }
    is_made
}

/// Makes the missing groups whose `MAXBACKLOG` must hold before their first read, as far as their names are known.
pub fn recreate_bounded(group_states: &GroupStates, stream: Stream) {
    let is_meant = |rules: &DeliveryRules| rules.recreate && rules.bound_backlog();
    let mut names = Vec::new();
    group_states.visit(stream.key, None, |state| {
        names.extend(state.has_rules(is_meant).then(|| state.name.group.clone()))
    });
    let template_set = group_states.templates.in_db(stream.host.db());
    for template in template_set.iter().flat_map(|set| set.templates()) {
        if is_meant(&template.rules.delivery)
            && template.matches_key(stream.key)
            && !glob::has_wildcard(&template.group_pattern)
        {
            names.push(glob::literals(&template.group_pattern));
        }
    }
    names
        .iter()
        .for_each(|name| _ = recreate(group_states, stream.group(name)));
}
