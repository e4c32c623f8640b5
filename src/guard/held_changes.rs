//! The clients that may have a change of the users yet to run. The filter sees a command before a
//! transaction queues it or a pause holds it, and nothing tells when it runs.

use crate::host::{Host, ListedClient};
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

/// The tick that looks for an unknown sender comes well within this time.
const LATELY_SECONDS: u64 = 10;

#[derive(Default)]
pub struct HeldChanges {
    senders: RefCell<BTreeSet<u64>>,
    /// Any client that has been idle for at most so many seconds may be one too.
    most_idle_seconds: Cell<Option<u64>>,
}

fn may_hold_change(client: &ListedClient) -> bool {
    let (flags, command) = (client.field("flags"), client.field("cmd"));
    // A command that a pause has just let go is flagged as unblocked.
    let is_paused = flags.contains(&b'b') || flags.contains(&b'u');
    client.number("multi") > 0
        || is_paused && (command.starts_with(b"acl") || command.starts_with(b"module"))
}

impl HeldChanges {
    /// `sender` is known from Redis 7.2.
    pub fn expect_from(&self, sender: Option<u64>) {
        match sender {
            Some(id) => _ = self.senders.borrow_mut().insert(id),
            None => (self.most_idle_seconds).update(|most| most.max(Some(LATELY_SECONDS))),
        }
    }

    pub fn expect_from_anyone(&self) {
        self.most_idle_seconds.set(Some(u64::MAX));
    }

    pub fn may_remain(&self) -> bool {
        self.most_idle_seconds.get().is_some() || !self.senders.borrow().is_empty()
    }

    /// Asks the server which still do. True if the last has just gone.
    pub fn follow(&self, host: &dyn Host, may_have_open_transaction: bool) -> bool {
        if !self.may_remain() {
            return false;
        }
        let (senders, most_idle) = (self.senders.borrow().clone(), self.most_idle_seconds.get());
        let ids = Vec::from_iter(senders.iter().map(u64::to_string));
        let mut args = vec![&b"LIST"[..]];
        if most_idle.is_none() {
            args.push(b"ID");
            args.extend(ids.iter().map(String::as_bytes));
        }
        let is_sender = |client: &ListedClient| {
            Some(client.number("idle")) <= most_idle || senders.contains(&client.number("id"))
        };
        let left = match host.read(c"CLIENT", &args) {
            Ok(reply) => (ListedClient::all(&reply).filter(may_hold_change))
                .filter(is_sender)
                .map(|client| client.number("id"))
                .collect(),
            // `CLIENT` is renamed away.
            Err(_) if may_have_open_transaction || host.status().paused => return false,
            Err(_) => BTreeSet::new(),
        };
        self.senders.replace(left);
        self.most_idle_seconds.set(None);
        !self.may_remain()
    }
}
