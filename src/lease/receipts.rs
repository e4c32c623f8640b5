//! Fills in the receipts that redrives are waiting for, from the clients' commands.

use super::{ReadSyntax, asks_for_new};
use crate::catalog::{Native, Words};
use crate::host::{Bound, Receipts};
use crate::stream::Id;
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
    pub fn observe(&self, native: Native, words: &impl Words) {
        let visit = |key: usize, group: usize, act: &dyn Fn(&Receipts)| {
            for receipts in self.0.borrow().iter().filter_map(Weak::upgrade) {
                if receipts.key == words.word(key) && receipts.group == words.word(group) {
                    act(&receipts);
                }
            }
        };
        match native {
            Native::Acknowledge => visit(1, 2, &|receipts| {
                acknowledged_ids(words).for_each(|id| receipts.note_acknowledgement(id))
            }),
            // A claim hands out orphans on Redis 6.2, and later lists their IDs.
            Native::Claim | Native::AutoClaim => visit(1, 2, &Receipts::note_reread),
            Native::Read => {
                let Some(ReadSyntax { group, keys, .. }) = ReadSyntax::parse(words) else {
                    return;
                };
                for key in keys
                    .clone()
                    .filter(|key| !asks_for_new(words.word(key + keys.len())))
                {
                    visit(key, group, &Receipts::note_reread);
                }
            }
            _ => {}
        }
    }
}

/// Of an `XACK`, or an `XACKDEL`, which has options and a count before them.
#[inline]
pub(super) fn acknowledged_ids(words: &impl Words) -> impl Iterator<Item = Id> {
    let count = (3..words.count().min(6)).find(|&place| words.is(place, "IDS"));
    let places = count.map_or(3, |place| place + 2)..words.count();
    places.filter_map(|place| Id::parse(words.word(place)))
}
