//! An `XACK` or `XACKDEL` that a rule has to be sure of. The filter sees them all, but knows neither their
//! database nor whether they succeed.

use super::outage::publish_breaker;
use crate::base::error::Result;
use crate::host::{Answer, Caller};
use crate::lease::{GroupState, GroupStates};
use crate::native::acknowledged_ids;
use crate::recovery::DeadLetters;
use crate::rules::DeadLetterRule;
use crate::stream::Group;
use crate::work::events::announce;
use std::ffi::CStr;
use std::rc::Rc;

pub fn acknowledge(
    group_states: &GroupStates,
    state: &Rc<GroupState>,
    group: Group,
    caller: &dyn Caller,
    native: &CStr,
    args: &[&[u8]],
) -> Result<Answer> {
    let words = (native.to_bytes(), args);
    let (mut settles_any, mut letters) = (false, Vec::new());
    for id in acknowledged_ids(&words) {
        let leaving = group.peek(id..=id, 1, None, |rows| {
            settles_any |= !rows.is_empty();
            let found = state.late().letters_of(group, id).into_iter();
            letters.extend(found.map(|letter| (id, letter, !rows.is_empty())));
            let is_leaving = |owner: &&[u8]| {
                state
                    .presence()
                    .is_some_and(|presence| presence.is_leaving(owner))
            };
            rows.first()?.owner().filter(is_leaving).map(<[u8]>::to_vec)
        });
        // Only this shows that a worker is alive, if it acknowledges on another connection than it read on.
        if let Ok(Some(owner)) = leaving {
            state.see(&owner, caller.connection());
        }
    }
    let mut has_run = false;
    caller.relay(native, args, &mut |reply| {
        has_run = reply.error().is_none();
        true
    })?;
    if has_run && settles_any && state.breaker(group.stream.host).is_some() {
        state.close_breaker();
        publish_breaker(group_states, state, group);
    }
    let rule = state.rules().and_then(|rules| rules.dead_letters.clone());
    for (id, letter, was_pending) in letters.into_iter().filter(|_| has_run) {
        // The worker has its reply, whatever fails here.
        let withdraw = |rule: &DeadLetterRule| {
            DeadLetters::new(group, &rule.queue).withdraw(letter.record, id) == Ok(true)
        };
        if was_pending || rule.as_ref().is_some_and(withdraw) {
            state
                .late()
                .end_letter(group, id, letter, !was_pending, state.now());
            state.note_lateness();
        }
    }
    Ok(Answer::Given)
}

pub(super) fn announce_lateness(state: &GroupState, group: Group) {
    let lease_ms = || Some(state.rules()?.retry?.lease_ms);
    if state.upkeep.has_lateness_to_announce.take()
        && let Some(lease_ms) = lease_ms()
        && let Some(late) = state.late().take_news(group, lease_ms, state.now())
    {
        announce(
            group,
            "lease-too-short",
            &format!("lease-ms={lease_ms} took-ms={}", late.longest_ms),
        );
    }
}
