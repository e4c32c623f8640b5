//! What a redirect does to its sender's rights. The server checks ACLs after the filter has run. So
//! it checks the right to the stand-in, not the right to the native command.

use crate::base::value::Bytes;
use crate::catalog::Words;
use crate::host::{Host, Status, access};
use foldhash::HashSet;
use std::cell::{Cell, RefCell};

/// The most restricted users that are tracked. When the sender is unknown, the filter checks each
/// of them.
const MOST_RESTRICTED_USERS: usize = 16;
/// The most users whose rules are read, since all are read in one step.
const MOST_USERS: usize = 256;

/// Who sent the command that is being filtered.
pub enum Sender {
    /// From Redis 7.2: a connection or its script, with its user.
    User(Bytes),
    /// Anyone before Redis 7.2, and a script that may have been held by a pause.
    Unknown,
    /// Another module, whose user may be one that only it knows.
    Module,
}

/// All that the filter may ask of the server. None of it touches a key.
pub trait FilterContext {
    fn status(&self) -> Status;
    fn now_ms(&self) -> u64;
    /// For a command with keys: whether it has a number of words that this server accepts.
    fn has_valid_arity(&self, words: &[&[u8]]) -> bool;
    /// False on Redis 6.2, where a stand-in can only answer in RESP2.
    fn knows_resp3(&self) -> bool;
    fn sender(&self) -> Sender;
    fn describe_sender(&self) -> String;
    /// `None` for a user that `ACL USERS` does not list, and on Redis 6.2.
    fn user_may_run(&self, user: &[u8], command: &[&[u8]]) -> Option<bool>;
    /// Before Redis 7.2, the users of the connections that may have sent `words`. It visits every
    /// client, and is empty if that would be slow.
    fn possible_senders(&self, words: &[&[u8]]) -> Vec<Bytes>;
    fn warn(&self, message: &str);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Redirection {
    /// The sender has both rights.
    Harmless,
    /// The sender may have neither right. Its error would then name the stand-in.
    MayRewordDenial,
    /// The sender may have the stand-in's right without the native one.
    MayHideDenial,
    /// The sender may have the native right without the stand-in's.
    MayFail,
    /// The server will deny the native command by itself.
    DeniedAnyway,
}

#[derive(Default)]
pub struct Users {
    /// The users who lack some command. `None` if they are too many, cannot be listed, or may have
    /// changed.
    restricted: RefCell<Option<Vec<Bytes>>>,
    /// The users with every command and every key, who need no check on each read.
    unrestricted: RefCell<HashSet<Bytes>>,
    is_due: Cell<bool>,
}

impl Users {
    pub fn read(&self, host: &dyn Host) {
        let users = access::users(host).filter(|users| users.len() <= MOST_USERS);
        let is_listed = users.is_some();
        let (mut others, restricted): (Vec<_>, Vec<_>) =
            (users.into_iter().flatten()).partition(|user| access::has_every_command(host, user));
        others.retain(|user| access::has_every_key(host, user));
        self.unrestricted.replace(others.into_iter().collect());
        self.restricted.replace(
            (is_listed && restricted.len() <= MOST_RESTRICTED_USERS).then_some(restricted),
        );
        self.is_due.set(false);
    }

    /// For an `ACL` command. True if the users need reading again.
    pub fn observe(&self, words: &impl Words) -> bool {
        let is_change = ["SETUSER", "DELUSER", "LOAD"]
            .iter()
            .any(|verb| words.is(1, verb));
        if is_change {
            self.restricted.take();
            self.unrestricted.take();
            self.read_again();
        }
        is_change
    }

    pub fn any_may_be_restricted(&self) -> bool {
        self.restricted
            .borrow()
            .as_ref()
            .is_none_or(|users| !users.is_empty())
    }

    pub fn has_every_right(&self, user: &[u8]) -> bool {
        self.unrestricted.borrow().contains(user)
    }

    /// Whether a redirect is harmless whatever the command. This is far cheaper than
    /// [`Users::redirection`].
    pub fn may_run_anything(&self, sender: &Sender) -> bool {
        match sender {
            Sender::User(user) => self.has_every_right(user),
            Sender::Unknown => !self.any_may_be_restricted(),
            Sender::Module => false,
        }
    }

    pub fn read_again(&self) {
        self.is_due.set(true);
    }

    /// Reads the users again after an `ACL` command. While a transaction is open that command may
    /// still be queued, so reading waits until none is open.
    pub fn read_if_due(&self, host: &dyn Host, may_have_open_transaction: bool) {
        if self.is_due.get() && !may_have_open_transaction {
            self.read(host);
        }
    }

    pub fn redirection(
        &self,
        filtering: &dyn FilterContext,
        words: &[&[u8]],
        stand_in: &str,
    ) -> Redirection {
        let redirected = [&[stand_in.as_bytes()], &words[1..]].concat();
        let rights = |user: &[u8]| {
            let may_run = |command| filtering.user_may_run(user, command);
            may_run(words).zip(may_run(&redirected))
        };
        let of_anyone = |user: &Bytes| match rights(user) {
            Some((true, false)) | None => Redirection::MayFail,
            Some((false, true)) => Redirection::MayHideDenial,
            Some((false, false)) => Redirection::MayRewordDenial,
            Some((true, true)) => Redirection::Harmless,
        };
        match (filtering.sender(), &*self.restricted.borrow()) {
            (Sender::User(user), _) => match rights(&user) {
                Some((true, true)) => Redirection::Harmless,
                Some((false, _)) => Redirection::DeniedAnyway,
                Some((true, false)) | None => Redirection::MayFail,
            },
            (Sender::Unknown, Some(restricted)) => {
                (restricted.iter().map(of_anyone).max()).unwrap_or(Redirection::Harmless)
            }
            (Sender::Unknown | Sender::Module, _) => Redirection::MayFail,
        }
    }
}

/// Before Redis 7.2 the sender can be told only from the list of clients.
pub fn is_surely_denied(filtering: &dyn FilterContext, words: &[&[u8]]) -> bool {
    let users = filtering.possible_senders(words);
    let is_denied = |user: &Bytes| filtering.user_may_run(user, words) == Some(false);
    !users.is_empty() && users.iter().all(is_denied)
}
