//! Fills in the receipts that redrives are waiting for, from the clients' commands.

use super::Receipts;
use crate::native::{Bound, Request, Words, acknowledged_ids, asks_for_new};
use std::cell::RefCell;
use std::rc::{Rc, Weak};

#[derive(Default)]
pub struct ReceiptCollector(RefCell<Vec<Weak<Receipts>>>);

impl ReceiptCollector {
    pub fn add(&self, receipts: &Rc<Receipts>) {
        self.0.borrow_mut().push(Rc::downgrade(receipts));
    }

    #[inline(always)]
    pub fn is_wanted(&self) -> bool {
        !self.0.borrow().is_empty()
    }

    pub(super) fn drop_unheld(&self) {
        self.0.borrow_mut().retain(|held| held.strong_count() > 0);
    }

    /// An `XADD`, or a client's `XTRIM`, before it runs.
    pub fn observe_change(
        &self,
        key: &[u8],
        adds: bool,
        bound: Option<Bound>,
        may_be_queued: bool,
    ) {
        let all = self.0.borrow();
        let of_stream = all
            .iter()
            .filter_map(Weak::upgrade)
            .filter(|receipts| receipts.key == key);
        of_stream.for_each(|receipts| receipts.note_change(adds, bound, may_be_queued));
    }

    /// Any other command of a client's, before it runs.
    pub fn observe(&self, request: &Request, words: &impl Words) {
        let visit = |key: usize, group: usize, act: &dyn Fn(&Receipts)| {
            for receipts in self.0.borrow().iter().filter_map(Weak::upgrade) {
                if receipts.key == words.word(key) && receipts.group == words.word(group) {
                    act(&receipts);
                }
            }
        };
        match request {
            Request::Acknowledge { .. } => visit(1, 2, &|receipts| {
                acknowledged_ids(words).for_each(|id| receipts.note_acknowledgement(id))
            }),
            // A claim hands out orphans on Redis 6.2, and later lists their IDs.
            Request::Claim(_) | Request::AutoClaim => visit(1, 2, &Receipts::note_reread),
            Request::Read(read) => {
                for (key, id) in read.keys.clone().zip(read.ids()) {
                    if !asks_for_new(words.word(id)) {
                        visit(key, read.group, &Receipts::note_reread);
                    }
                }
            }
            _ => {}
        }
    }
}
