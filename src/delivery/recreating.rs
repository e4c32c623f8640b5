//! Carries out `RECREATE`.

use crate::base::counters::GROUPS_RECREATED;
use crate::base::error::{Code, Result};
use crate::lease::GroupStates;
use crate::rules::DeliveryRules;
use crate::stored;
use crate::stream::Group;
use crate::work::events::announce;
use crate::work::require_memory;

/// For a read of new entries. Answers whether the group was missing, and has been made.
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
