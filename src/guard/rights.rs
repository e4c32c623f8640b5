//! What a redirect does to its sender's rights. The server checks ACLs after the filter has run. So
//! it checks the right to the stand-in, not the right to the native command.

use super::held_changes::HeldChanges;
use crate::base::value::Bytes;
use crate::catalog::NameHash;
use crate::host::{Caller, Db, Host, ServerFault, Status, User, access};
use crate::inspect::Unprotected;
use foldhash::fast::FixedState;
use foldhash::{HashMap, HashSet};
use std::cell::{Cell, RefCell};
use std::hash::BuildHasher;
use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, Instant};

/// Past this many remembered verdicts, all are forgotten.
const MOST_VERDICTS: usize = 50_000;
/// While a user stands in the way of a rule, the connections are listed this often to see if it has left.
const LISTING_PERIOD: Duration = Duration::from_secs(2);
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

/// A connection that has, or may have, sent the command that is being filtered.
pub struct Connection {
    pub user: Bytes,
    pub address: String,
    /// A queued command or a script may select another before the command runs.
    pub db: Db,
    pub is_in_transaction: bool,
}

impl Connection {
    pub fn describe(&self) -> String {
        access::describe(&User::Named(self.user.clone()), &self.address)
    }
}

/// All that the filter may ask of the server. None of it touches a key.
pub trait FilterContext {
    fn status(&self) -> Status;
    fn now_ms(&self) -> u64;
    fn has_fault(&self, fault: ServerFault) -> bool;
    /// False on Redis 6.2, where a stand-in can only answer in RESP2.
    fn knows_resp3(&self) -> bool;
    /// The places of a command's keys, as far as the server tells: for `MSETEX` it does not. `None` if
    /// there is no such command, or if it has the wrong number of words.
    fn key_places(&self, words: &[&[u8]]) -> Option<Vec<usize>>;
    /// The server's count of writes since it last saved.
    fn unsaved_changes(&self) -> Option<u64>;
    fn is_in_script(&self) -> bool;
    /// Whether the command comes from a script or a module that a transaction is running.
    fn is_in_exec(&self) -> bool;
    /// The client that sent the command, or the script that it comes from. From Redis 7.2.
    fn sender_id(&self) -> Option<u64>;
    fn sender(&self) -> Sender;
    /// The connections that may have sent `words`; none if that cannot be told. For an unknown
    /// sender the server has to list every client, which `may_list` is asked about with their number.
    fn connections(&self, words: &[&[u8]], may_list: &dyn Fn(u64) -> bool) -> Vec<Connection>;
    /// `None` for a user that `ACL USERS` does not list, and on Redis 6.2.
    fn user_may_run(&self, user: &[u8], command: &[&[u8]]) -> Option<bool>;
    fn is_read_only(&self, words: &[&[u8]]) -> bool;
    /// Whether the user gains nothing by running `words`, which name a reserved key.
    fn gains_nothing(&self, user: &[u8], words: &[&[u8]], is_write: bool) -> bool;
    fn has_user(&self, user: &[u8]) -> bool;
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

impl Redirection {
    /// A rule matters more than the wording of an error, or the moment at which a denied command fails.
    pub fn serves_rules(self) -> bool {
        self <= Self::MayHideDenial
    }
}

pub struct Users {
    /// The users who lack some command. `None` if they are too many, cannot be listed, or may have
    /// changed.
    restricted: RefCell<Option<HashSet<Bytes>>>,
    /// The users with every command and every key, who need no check on each read.
    unrestricted: RefCell<HashSet<Bytes>>,
    /// Whether there is nobody else, and no other module that could have users of its own.
    are_all_unrestricted: Cell<bool>,
    /// Whether the filter runs. Otherwise nothing tells of a change, so nobody counts as unrestricted.
    are_followed: Cell<bool>,
    /// Whether some user that `ACL USERS` lists may lack a command or a key.
    has_limited: Cell<bool>,
    /// For an unknown sender, by the hash of the stand-in and the keys.
    verdicts: RefCell<HashMap<u64, Redirection>>,
    /// Whether some verdict has kept a command from its rule, and when the logins were last listed.
    has_obstacle: Cell<bool>,
    listed: Cell<Option<Instant>>,
    /// The streams on which an urgent search has since found a sender without the stand-in.
    bypassed: RefCell<HashSet<NameHash>>,
    is_due: Cell<bool>,
    held_changes: HeldChanges,
    pub unprotected: Rc<Unprotected>,
}

impl Users {
    pub fn new(unprotected: Rc<Unprotected>) -> Self {
        Self {
            restricted: RefCell::default(),
            unrestricted: RefCell::default(),
            are_all_unrestricted: Cell::new(false),
            are_followed: Cell::new(false),
            has_limited: Cell::new(true),
            verdicts: RefCell::default(),
            has_obstacle: Cell::new(false),
            listed: Cell::new(None),
            bypassed: RefCell::default(),
            is_due: Cell::new(false),
            held_changes: HeldChanges::default(),
            unprotected,
        }
    }

    /// For a filter that starts now, and so has missed the logins so far and any command that is queued or held.
    pub fn start_following(&self, host: &dyn Host) {
        self.are_followed.set(true);
        // On Redis 6.2 the guard could not work beside a transaction that somebody has left open.
        if host.checks_acls() {
            self.held_changes.expect_from_anyone();
            self.held_changes.follow(host, false);
        }
        self.list_logins(host);
        self.read(host);
    }

    pub fn stop_following(&self) {
        self.are_followed.set(false);
        self.trust_nobody();
    }

    fn trust_nobody(&self) {
        self.unrestricted.take();
        self.are_all_unrestricted.set(false);
    }

    fn list_logins(&self, host: &dyn Host) {
        self.unprotected.logins.list(host);
        self.verdicts.take();
        self.bypassed.take();
        self.has_obstacle.set(false);
        self.listed.set(Some(host.now()));
    }

    /// An `AUTH` or a `HELLO`, before it runs.
    pub fn observe_login(&self, filtering: &dyn FilterContext, user: &[u8]) {
        // Any client can send any name.
        if !self.unprotected.logins.has(user) && filtering.has_user(user) {
            self.unprotected.logins.add(user);
            self.verdicts.take();
        }
    }

    pub fn read(&self, host: &dyn Host) {
        let users = access::users(host).filter(|users| users.len() <= MOST_USERS);
        let count = users.as_ref().map(Vec::len);
        let (mut others, restricted): (Vec<_>, Vec<_>) =
            (users.into_iter().flatten()).partition(|user| access::has_every_command(host, user));
        others.retain(|user| !host.checks_acls() || access::has_every_key(host, user));
        self.are_all_unrestricted
            .set(count == Some(others.len()) && !access::may_have_module_users(host));
        self.has_limited.set(count != Some(others.len()));
        self.verdicts.take();
        self.unrestricted.replace(others.into_iter().collect());
        self.unprotected.follow_users(host, &restricted);
        self.restricted
            .replace(count.map(|_| restricted.into_iter().collect()));
        self.is_due.set(false);
        if self.held_changes.may_remain() {
            self.forget_rights();
        } else if !self.are_followed.get() {
            self.trust_nobody();
        }
    }

    fn forget_rights(&self) {
        self.trust_nobody();
        self.restricted.take();
        self.verdicts.take();
        self.has_limited.set(true);
    }

    /// An `ACL` or a `MODULE` command is about to change the users.
    pub(super) fn expect_change(&self, is_of_acls: bool, sender: Option<u64>) {
        if is_of_acls {
            self.forget_rights();
        }
        self.are_all_unrestricted.set(false);
        self.held_changes.expect_from(sender);
        self.read_again();
    }

    pub fn are_all_unrestricted(&self) -> bool {
        self.are_all_unrestricted.get()
    }

    #[inline(always)]
    pub fn any_may_be_limited(&self) -> bool {
        self.has_limited.get()
    }

    pub fn any_may_be_restricted(&self) -> bool {
        self.restricted
            .borrow()
            .as_ref()
            .is_none_or(|users| !users.is_empty())
    }

    pub(super) fn has_every_right(&self, user: &[u8]) -> bool {
        self.unrestricted.borrow().contains(user)
    }

    /// Far cheaper than asking the server about one command.
    pub fn surely_allow_everything(&self, caller: &dyn Caller) -> bool {
        self.are_all_unrestricted()
            || matches!(caller.user(), User::Named(name) if self.has_every_right(&name))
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

    pub fn read_again_now_and_then(&self, host: &dyn Host) {
        if self
            .listed
            .get()
            .is_none_or(|at| host.clock().since(at) >= LISTING_PERIOD / 2)
        {
            self.listed.set(Some(host.now()));
            self.read_again();
        }
    }

    /// Whether a change of the users has yet to be read.
    pub fn may_be_outdated(&self) -> bool {
        self.is_due.get() || self.held_changes.may_remain()
    }

    /// Reads the users again after a change, and once more when one that was held has run.
    pub fn read_if_due(&self, host: &dyn Host, may_have_open_transaction: bool) {
        if self.held_changes.follow(host, may_have_open_transaction) || self.is_due.get() {
            self.read(host);
        }
        // An `AUTH` may be queued, and then its user has no connection yet.
        let has_rested = || {
            self.listed
                .get()
                .is_none_or(|at| host.clock().since(at) >= LISTING_PERIOD)
        };
        if self.has_obstacle.get() && !may_have_open_transaction && has_rested() {
            self.list_logins(host);
        }
    }

    /// [`Users::redirection`] for the commands that rules need, which may be every read. `keys` are those
    /// among its words, and `redirected` gives the stand-in's.
    pub fn redirection_for_rule<'a>(
        &self,
        filtering: &dyn FilterContext,
        words: &[&'a [u8]],
        keys: Range<usize>,
        redirected: &[&'a [u8]],
    ) -> Redirection {
        if !matches!(filtering.sender(), Sender::Unknown) || self.may_be_outdated() {
            return self.redirection(filtering, words, redirected);
        }
        let name = FixedState::default().hash_one((redirected[0], &words[keys]));
        let known = self.verdicts.borrow().get(&name).copied();
        let verdict = known.unwrap_or_else(|| {
            let (verdict, mut verdicts) = (
                self.redirection(filtering, words, redirected),
                self.verdicts.borrow_mut(),
            );
            if verdicts.len() >= MOST_VERDICTS {
                verdicts.clear();
            }
            *verdicts.entry(name).or_insert(verdict)
        });
        self.has_obstacle
            .update(|has| has || verdict == Redirection::MayFail);
        verdict
    }

    pub fn note_bypass(&self, key: &[u8]) {
        self.bypassed.borrow_mut().insert(NameHash::of(key));
    }

    pub fn was_bypassed(&self, key: &[u8]) -> bool {
        self.bypassed.borrow().contains(&NameHash::of(key))
    }

    /// For a command that must be served even where its sender is uncertain.
    pub fn redirection(
        &self,
        filtering: &dyn FilterContext,
        words: &[&[u8]],
        redirected: &[&[u8]],
    ) -> Redirection {
        let rights = |user: &[u8]| {
            let may_run = |command| filtering.user_may_run(user, command);
            may_run(words).zip(may_run(redirected))
        };
        let of_anyone = |user: &Bytes| match rights(user) {
            // The user has been deleted.
            None if filtering.knows_resp3() => Redirection::Harmless,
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
            (Sender::Unknown, restricted) => {
                let is_restricted =
                    |user: &&Bytes| restricted.as_ref().is_none_or(|all| all.contains(*user));
                let users = self.unprotected.logins.users();
                (users.iter().filter(is_restricted).map(of_anyone).max())
                    .unwrap_or(Redirection::Harmless)
            }
            (Sender::Module, _) => Redirection::MayFail,
        }
    }
}
