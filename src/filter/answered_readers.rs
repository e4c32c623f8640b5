//! The readers that have their reply, and that the server counts as blocked until its event loop comes
//! round. `CLIENT UNBLOCK … ERROR` would give such a client a second reply.

use super::Command;
use crate::base::text::parse_number;
use std::cell::RefCell;
use std::collections::BTreeSet;

const NO_CLIENT: &[u8] = b"0";

#[derive(Default)]
pub struct AnsweredReaders(RefCell<BTreeSet<u64>>);

impl AnsweredReaders {
    pub fn add(&self, client_id: u64) {
        self.0.borrow_mut().insert(client_id);
    }

    pub fn remove(&self, client_id: u64) {
        self.0.borrow_mut().remove(&client_id);
    }

    /// For a `CLIENT` command. `CLIENT UNBLOCK` then answers 0, as it does for a native reader with its reply.
    pub(super) fn spare(&self, command: &mut impl Command) {
        let target = parse_number(command.word(2)).filter(|_| command.is(1, "UNBLOCK"));
        if target.is_some_and(|client_id| self.0.borrow().contains(&client_id)) {
            command.replace(2, NO_CLIENT);
        }
    }
}
