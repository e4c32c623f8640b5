//! Carries out `DISCONNECT`. It writes nothing: the classifier counts a departed consumer's leases as over, and
//! this has its entries looked at.

use crate::base::counters::CONSUMERS_DEPARTED;
use crate::base::text::argument;
use crate::lease::{GroupState, PendingIndex};
use crate::stream::{Group, Id};
use crate::work::events::announce;
use std::rc::Rc;

/// Deals with one consumer whose grace has run out, and asks for a turn for the next.
pub fn end_leases(state: &Rc<GroupState>, group: Group) {
    let (Some(grace_ms), now) = (
        state.rules().and_then(|rules| rules.disconnect_ms),
        state.now(),
    ) else {
        return;
    };
    let departed = state
        .presence()
        .and_then(|mut presence| presence.take_departed(grace_ms, now));
    if let Some(consumer) = departed {
        let ids = group.peek(
            Id::MIN..=Id::MAX,
            PendingIndex::PAGE,
            Some(&consumer),
            |rows| Vec::from_iter(rows.iter().map(|row| row.id)),
        );
        match ids.as_deref() {
            Ok(ids @ [.., last]) => {
                ids.iter().for_each(|&id| state.expect(id..=id, 0, 0));
                if ids.len() == PendingIndex::PAGE {
                    state.expect(*last..=Id::MAX, 0, 0);
                }
                CONSUMERS_DEPARTED.add(1);
                state.totals.departures.update(|total| total + 1);
                announce(
                    group,
                    "consumer-disconnected",
                    &format!("consumer={}", argument(&consumer)),
                );
            }
            _ => state
                .presence()
                .iter_mut()
                .for_each(|presence| presence.forget(&consumer)),
        }
    }
    let next = state
        .presence()
        .and_then(|presence| presence.next_departure(grace_ms));
    next.into_iter().for_each(|at| state.wake_at(at.max(now)));
}
