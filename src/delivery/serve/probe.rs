//! The one entry that a read gets after a cooldown of an open breaker.

use super::Serving;
use super::compose::LAST_BUT_ONE_ID;
use crate::base::error::Result;
use crate::delivery::claims::undo_attempts;
use crate::delivery::due::Picked;
use crate::lease::Origin;
use crate::rules::Pause;

impl Serving<'_> {
    /// A new entry if there is one, as no poison can then keep the breaker open. Otherwise the due ones
    /// take turns. Answers whether it has found any.
    pub(super) fn probe(&mut self, number: usize) -> Result<bool> {
        let (part, read) = (&self.parts[number], self.read);
        let (group, Some((state, rules))) = (part.group, part.rules.clone()) else {
            return Ok(false);
        };
        let Some(opening) = state.known_breaker().and_then(|breaker| breaker.opening) else {
            return Ok(false);
        };
        // The cap may be full of poison, which only an entry beyond it can show.
        let passes_cap =
            opening.has_gone_round && rules.cap_for_load().is_some() && rules.pause == Pause::None;
        // So may the lines that fill `HOLD`.
        let passes_hold =
            opening.has_gone_round && part.room_to_hold() == Some(0) && rules.pause == Pause::None;
        let new = match passes_cap || passes_hold || part.allowed(read, Some(1))? != Some(0) {
            true => self.read_new_past_hold(number, Some(1), passes_hold)?,
            false => self.read_natively(number, &LAST_BUT_ONE_ID, Some(1))?,
        };
        let is_new = new.first().is_some_and(|entry| !entry.is_claimed());
        if !new.is_empty() {
            self.hand(
                number,
                Origin::New,
                new.into_iter().map(|entry| (entry, 1)).collect(),
            );
        } else if part.is_plain(read) && rules.redeliver() {
            state.pending_index.borrow_mut().next_to_deliver = opening.next_pending;
            self.parts[number].due = Picked::from(&state, group, &rules, 1, read.consumer.len());
            self.hand_due(number, 1);
        }
        let Some((.., handed)) = self.handed.last().filter(|(part, ..)| *part == number) else {
            return Ok(false);
        };
        let lease_end = (state.now()).after(rules.retry.map_or(0, |retry| retry.lease_ms));
        if let Some(opening) = state
            .known_breaker()
            .as_mut()
            .and_then(|breaker| breaker.opening.as_mut())
        {
            opening.begin_probe(handed.last, is_new, lease_end);
        }
        // The other readers that are blocked have to learn when the next one is.
        state.call_readers();
        undo_attempts(group, read.consumer, vec![handed.last]).map(|()| true)
    }
}
