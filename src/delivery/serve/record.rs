//! Tells the group states of the leases that a reply has begun.

use super::Serving;
use crate::lease::{Origin, ReplyPart};
use crate::stream::Id;

impl Serving<'_> {
    pub(super) fn record(mut self) {
        if self.group_states.dirty_streams.is_wanted() {
            for (number, ..) in self.handed.iter().filter(|(.., handed)| handed.count > 0) {
                self.group_states
                    .dirty_streams
                    .note_traffic(self.parts[*number].key);
            }
        }
        self.handed.retain(|(_, origin, handed)| {
            handed.count > 0
                && !(self.read.options.no_ack
                    && *origin == Origin::New
                    && handed.claimed.is_empty())
        });
        self.handed.sort_by_key(|(number, ..)| *number);
        let mut has_leases = false;
        for (number, origin, handed) in &mut self.handed {
            let part = &self.parts[*number];
            let Some((state, retry)) = part
                .rules
                .as_ref()
                .and_then(|(state, rules)| Some((state, rules.retry?)))
            else {
                continue;
            };
            has_leases = true;
            match origin {
                // With `CLAIM`, older entries come first and in any order.
                Origin::New if !part.is_plain(self.read) => {
                    state.expect(Id::MAX..=Id::MAX, handed.count, retry.lease_ms);
                    handed
                        .ids
                        .iter()
                        .for_each(|&id| state.expect(id..=id, 0, retry.lease_ms));
                }
                Origin::New => {
                    state.expect(handed.ids[0]..=handed.last, handed.count, retry.lease_ms)
                }
                Origin::Pending if part.is_for_new() => handed.ids.iter().for_each(|&id| {
                    state.forget_delivery(id);
                    state.expect(id..=id, 0, retry.lease_ms);
                }),
                // A re-read may have taken an entry past its delivery limit.
                Origin::Pending => handed
                    .ids
                    .iter()
                    .for_each(|&id| state.expect(id..=id, 0, 0)),
            }
        }
        if has_leases {
            self.record_attempts();
        }
        if has_leases
            && self
                .handed
                .iter()
                .map(|(.., handed)| handed.count)
                .sum::<usize>()
                > 1
        {
            let in_order = self
                .handed
                .into_iter()
                .filter(|(.., handed)| handed.ids.is_sorted());
            let parts = in_order.map(|(number, origin, handed)| {
                let part = &self.parts[number];
                let state = part.rules.as_ref().map_or_else(
                    || self.group_states.find_or_add(part.group),
                    |rules| rules.0.clone(),
                );
                // A run of IDs takes less memory, but must hold no entry of another reply.
                let has_gaps = !self.read.is_plain() || state.held() > 0;
                let is_run = (origin == Origin::New && !has_gaps) || !handed.has_every_id();
                ReplyPart {
                    state,
                    origin: if is_run { Origin::New } else { Origin::Pending },
                    handed,
                }
            });
            self.group_states
                .record_reply(self.read.consumer, parts.collect());
        }
    }
}
