//! The part of a group's state that `ORDERBY` keeps.

use super::GroupState;
use crate::lease::Lines;
use crate::rules::{DeliveryRules, LONGEST_WAIT_MS, Retry};
use crate::stream::Id;
use std::cell::RefMut;
use std::rc::Rc;

/// Hints are left to the next read, because a timer that is set slows every command. A tick takes over past this many.
const MOST_UNCHECKED: usize = 1024;
/// Under this rule only the entries of the module's own consumers are due.
const HANDING_OUT: Retry = Retry {
    lease_ms: LONGEST_WAIT_MS,
    backoff: None,
    backlog_until_ms: Some(u64::MAX),
};

/// Whether the group may have held entries, which no native read would ever get.
#[derive(Default)]
pub(super) enum Holding {
    #[default]
    Nothing,
    UnderRetry,
    /// `RETRY` has been taken away. These rules follow once the held entries have gone out.
    HandingOut(Option<Box<DeliveryRules>>),
}

impl GroupState {
    /// `None` without `ORDERBY`. The borrow must end before the next call to the server.
    #[inline]
    pub fn lines(&self) -> Option<RefMut<'_, Lines>> {
        RefMut::filter_map(self.lines.borrow_mut(), Option::as_deref_mut).ok()
    }

    pub fn forget_lines(&self) {
        (self.lines).replace(self.has_rules(DeliveryRules::keep_order).then(Box::default));
    }

    #[inline]
    pub fn held(&self) -> u64 {
        self.lines().map_or(0, |lines| lines.held())
    }

    #[inline]
    pub fn is_order_unknown(&self) -> bool {
        self.lines().is_some_and(|lines| !lines.are_known())
    }

    /// A command is about to settle `ids`, unless it fails or is meant for another database.
    pub fn note_settling(self: &Rc<Self>, ids: impl Iterator<Item = Id>) {
        if let Some(mut lines) = self.lines() {
            for id in ids {
                if lines.knows(id) {
                    lines.maybe_settled.push(id);
                }
            }
        }
    }

    /// Has what was noted as settling checked, at once if a reader may be waiting for that.
    pub fn check_settlements(self: &Rc<Self>) {
        let Some(mut lines) = self.lines() else {
            return;
        };
        lines.may_settle_more = true;
        if lines.held() > 0 || !lines.are_known() {
            self.call_readers();
        }
        if lines.maybe_settled.len() > MOST_UNCHECKED || !lines.not_yet_settled.is_empty() {
            self.wake_at(self.now());
        }
    }

    /// `ids` are no longer pending, or no longer the rule's concern.
    pub fn leave_lines(self: &Rc<Self>, ids: impl IntoIterator<Item = Id>) {
        let Some(mut lines) = self.lines() else {
            return;
        };
        let before = (lines.held(), lines.are_known());
        for next in ids.into_iter().filter_map(|id| lines.leave(id)) {
            self.pending_index.borrow_mut().due.add(next..=next);
        }
        if before != (lines.held(), lines.are_known()) {
            self.call_readers();
        }
    }

    /// The rules to go by, in place of those `asked` for.
    pub(super) fn keeping_held_entries(
        &self,
        asked: Option<DeliveryRules>,
    ) -> Option<DeliveryRules> {
        let mut holding = self.holding.borrow_mut();
        let asks = |is_set: fn(&DeliveryRules) -> bool| asked.as_ref().is_some_and(is_set);
        if matches!(*holding, Holding::Nothing) && !asks(DeliveryRules::keep_order) {
            return asked;
        }
        if asks(|rules| rules.retry.is_some()) {
            *holding = Holding::UnderRetry;
            return asked;
        }
        *holding = Holding::HandingOut(asked.clone().map(Box::new));
        Some(DeliveryRules {
            retry: Some(HANDING_OUT),
            dead_letters: None,
            ..asked.unwrap_or_default()
        })
    }

    pub fn was_given(&self, rules: &DeliveryRules) -> bool {
        match &*self.holding.borrow() {
            Holding::HandingOut(asked) => asked.as_deref() == Some(rules),
            _ => self.has_rules(|old| old == rules),
        }
    }

    pub fn is_handing_out(&self) -> bool {
        matches!(*self.holding.borrow(), Holding::HandingOut(_))
    }

    pub fn end_handing_out(self: &Rc<Self>) {
        if let Holding::HandingOut(asked) = self.holding.take() {
            self.set_rules(asked.map(|rules| *rules), None);
        }
    }
}
