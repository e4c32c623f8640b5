//! How many entries a reader may have, by the group's limits, its breaker, its order and its pause.

use super::Read;
use crate::base::error::Result;
use crate::host::Host;
use crate::lease::{GroupState, Moment, PendingIndex};
use crate::rules::limits::Room;
use crate::rules::{DeliveryRules, Pause};
use crate::stream::{Group, Id};
use std::rc::Rc;

/// How many may go out now, new or due; `None` is no limit. With none, it has the readers called
/// when that changes.
pub fn for_any(state: &Rc<GroupState>, host: &dyn Host) -> Option<u64> {
    if state.is_order_unknown() {
        return Some(0);
    }
    match state.limiters().room(host)? {
        Room::For(entries) => Some(entries),
        Room::After(wait) => {
            // A moment is rounded down to the millisecond, as is the wait.
            call_readers_at(state, state.now().after(wait.as_millis() as u64 + 1));
            Some(0)
        }
    }
}

/// The same for the breaker, which while it is open lets out a probe or nothing.
pub fn for_probe(state: &Rc<GroupState>, host: &dyn Host) -> Option<u64> {
    let next_probe = state
        .breaker(host)?
        .opening?
        .next_probe(state.breaker_rule()?);
    let is_time = next_probe <= state.now();
    if !is_time {
        call_readers_at(state, next_probe);
    }
    Some(is_time.into())
}

fn call_readers_at(state: &Rc<GroupState>, at: Moment) {
    state.serving.reopens_at.set(Some(at));
    state.wake_at(at);
}

/// The `COUNT` for a read of new entries that asks for `wanted`. `None` is no limit.
pub fn for_new(
    state: &GroupState,
    group: Group,
    rules: &DeliveryRules,
    read: &Read,
    wanted: Option<u64>,
) -> Result<Option<u64>> {
    let room = match rules.pause {
        Pause::Delivery => Some(0),
        _ if (rules.order.as_ref()).is_some_and(|order| state.held() >= order.hold) => Some(0),
        _ if read.options.no_ack => None,
        _ => {
            (state.limiters()).room_for_pending(group, state.held() + state.undecided(), wanted)?
        }
    };
    let Some(room) = room else {
        return Ok(wanted);
    };
    // `CLAIM` takes idle entries first, and those add nothing to the pending list.
    let claimable = read
        .options
        .claim_ms
        .filter(|_| !rules.keep_order())
        .map_or(Ok(0), |idle_ms| claimable(group, idle_ms))?;
    let most = room.saturating_add(claimable).min(i64::MAX as u64);
    Ok(Some(wanted.map_or(most, |wanted| wanted.min(most))))
}

/// Whether a cap that was full no longer is. A reader of many streams would read them all to learn that.
pub fn has_appeared(state: &GroupState, group: Group) -> bool {
    let limiters = state.limiters();
    let measure = || limiters.room_for_pending(group, state.held() + state.undecided(), None);
    limiters.await_settling() && group.stream.without_touching(measure) != Ok(Some(0))
}

/// At least this many of the oldest entries are idle enough for `CLAIM`.
fn claimable(group: Group, idle_ms: u64) -> Result<u64> {
    group.peek(Id::MIN..=Id::MAX, PendingIndex::PAGE, None, |rows| {
        let idle = rows
            .iter()
            .filter(|row| row.is_idle_for(idle_ms))
            .map(|row| row.id);
        let orphaned = group.stream.orphaned(idle, group.stream.page_limit());
        orphaned.into_iter().filter(|is_orphan| !is_orphan).count() as u64
    })
}
