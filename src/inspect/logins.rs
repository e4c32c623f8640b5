//! The users who have logged in. Only they can be the sender of a command, so a user that merely exists
//! takes no rule away from the others.

use crate::base::value::Bytes;
use crate::host::{Host, ListedClient, access};
use crate::native::Words;
use std::cell::RefCell;
use std::collections::BTreeSet;

/// The user of a connection that has not logged in.
pub const DEFAULT_USER: &[u8] = b"default";

/// It errs towards too many: the filter sees an `AUTH` before the server has checked its password.
#[derive(Default)]
pub struct Logins(RefCell<BTreeSet<Bytes>>);

impl Logins {
    /// The user that an `AUTH` or a `HELLO` names.
    pub fn user_named(words: &impl Words) -> Option<&[u8]> {
        match (words.is(0, "AUTH"), words.count()) {
            (true, 2) => Some(DEFAULT_USER),
            (true, _) => Some(words.word(1)),
            (false, count) => (2..count)
                .rfind(|&place| words.is(place, "AUTH") && place + 2 < count)
                .map(|place| words.word(place + 1)),
        }
    }

    pub fn has(&self, user: &[u8]) -> bool {
        self.0.borrow().contains(user)
    }

    pub fn add(&self, user: &[u8]) {
        self.0.borrow_mut().insert(user.to_vec());
    }

    pub fn users(&self) -> Vec<Bytes> {
        self.0.borrow().iter().cloned().collect()
    }

    /// Starts again from the connections that there are. Where logins cannot be seen, every user counts.
    pub fn list(&self, host: &dyn Host) {
        let can_see = [c"AUTH", c"HELLO"]
            .iter()
            .all(|command| host.has_command(command));
        let users = match host.read(c"CLIENT", &[b"LIST"]) {
            Ok(reply) if can_see => ListedClient::all(&reply)
                .map(|client| client.field("user").to_vec())
                .collect(),
            _ => BTreeSet::from_iter(access::users(host).unwrap_or_default()),
        };
        self.0.replace(users);
        self.add(DEFAULT_USER);
    }
}
