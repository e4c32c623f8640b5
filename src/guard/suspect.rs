//! A command that the filter has picked out, and who sent it. A redirect must not change the
//! server's verdict on that sender, so it is made only where the sender surely has both rights.

use super::Guard;
use super::rights::{Connection, FilterContext, Sender};
use crate::base::clock::Clock;
use crate::base::pace::Throttle;
use crate::stream::slot;
use std::cell::{OnceCell, RefCell};
use std::time::Duration;

/// What `CLIENT LIST` takes for each client, and besides, in clients.
const LISTED_CLIENT_NS: u64 = 2000;
const LISTING_OVERHEAD: u64 = 10;
/// So many are listed for a command of any size.
const QUICKLY_LISTED_CLIENTS: u64 = 1000;
const LISTED_PER_SECOND: u64 = 5000;
const LISTING_BURST: Duration = Duration::from_secs(10);

/// Keeps the search for senders to about 1% of the time, however many commands are suspected.
pub struct ListingBudget {
    clock: &'static dyn Clock,
    clients: RefCell<Throttle>,
}

impl ListingBudget {
    pub fn new(clock: &'static dyn Clock) -> Self {
        Self {
            clock,
            clients: RefCell::new(Throttle::new(LISTED_PER_SECOND, LISTING_BURST)),
        }
    }

    /// `stall_ns` is 0 for a mere guess. Guesses leave half of the budget to the others.
    fn take(&self, clients: u64, stall_ns: u64) -> bool {
        let kept = match stall_ns {
            0 => LISTED_PER_SECOND * LISTING_BURST.as_secs() / 2,
            _ => 0,
        };
        let mut budget = self.clients.borrow_mut();
        let is_allowed = clients <= QUICKLY_LISTED_CLIENTS.max(stall_ns / LISTED_CLIENT_NS)
            && budget.allowance(self.clock.now()) > kept;
        budget.spend(u64::from(is_allowed) * (clients + LISTING_OVERHEAD));
        is_allowed
    }
}

pub struct Suspect<'a> {
    pub guard: &'a Guard,
    pub filtering: &'a dyn FilterContext,
    pub words: &'a [&'a [u8]],
    /// What is at stake, which decides how much may be spent on finding the sender.
    stall_ns: u64,
    connections: OnceCell<Vec<Connection>>,
}

impl<'a> Suspect<'a> {
    pub fn new(
        guard: &'a Guard,
        filtering: &'a dyn FilterContext,
        words: &'a [&'a [u8]],
        stall_ns: u64,
    ) -> Self {
        Self {
            guard,
            filtering,
            words,
            stall_ns,
            connections: OnceCell::new(),
        }
    }

    /// For a command that could cost a message or give a right: the sender is looked for whatever that takes.
    pub fn urgent(
        guard: &'a Guard,
        filtering: &'a dyn FilterContext,
        words: &'a [&'a [u8]],
    ) -> Self {
        Self {
            connections: filtering.connections(words, &|_| true).into(),
            ..Self::new(guard, filtering, words, 1)
        }
    }

    fn connections(&self) -> &[Connection] {
        let may_list = |clients| self.guard.listing_budget.take(clients, self.stall_ns);
        (self.connections).get_or_init(|| self.filtering.connections(self.words, &may_list))
    }

    /// False also where the sender is unknown.
    pub fn sender_surely(&self, holds: impl Fn(&Connection) -> bool) -> bool {
        !self.connections().is_empty() && self.connections().iter().all(holds)
    }

    pub fn describe_sender(&self) -> String {
        match self.connections() {
            [only] => only.describe(),
            _ => "an unknown client".into(),
        }
    }

    /// The words under another name.
    pub fn renamed(&self, name: &'a str) -> Vec<&'a [u8]> {
        [&[name.as_bytes()], &self.words[1..]].concat()
    }

    /// Whether the sender surely may run both the command and `other`.
    pub fn may_run_as(&self, other: &[&[u8]]) -> bool {
        let (users, filtering) = (&self.guard.users, self.filtering);
        if users.are_all_unrestricted() && !matches!(filtering.sender(), Sender::Module) {
            return true;
        }
        // On Redis 6.2 a stand-in is not told the user of a script, and would refuse.
        let is_hidden = !filtering.knows_resp3() && filtering.is_in_script();
        let may_run =
            |user: &[u8], words: &[&[u8]]| filtering.user_may_run(user, words) == Some(true);
        !is_hidden
            && self.sender_surely(|Connection { user, .. }| {
                users.has_every_right(user) || (may_run(user, self.words) && may_run(user, other))
            })
    }

    /// The server will then answer with its own error.
    pub fn is_surely_denied(&self) -> bool {
        !self.guard.users.are_all_unrestricted()
            && self.sender_surely(|Connection { user, .. }| {
                self.filtering.user_may_run(user, self.words) == Some(false)
            })
    }

    /// Remembers the sender for the finding `unprotected-user`, if it lacks the stand-in.
    pub fn note_unprotected(&self, key: &[u8], stand_in: &[&[u8]]) {
        let users = &self.guard.users;
        for Connection { user, .. } in self.connections() {
            let may_run = |words| self.filtering.user_may_run(user, words);
            let lacks_it = match may_run(self.words) {
                Some(has_native) => has_native && may_run(stand_in) == Some(false),
                None => !users.has_every_right(user),
            };
            if lacks_it && let Some(line) = users.unprotected.note(user, key, stand_in[0]) {
                self.filtering.warn(&line);
            }
        }
    }

    /// Whether the server would run the command at all, as far as its name, its number of words and
    /// its slots go. Its errors for those name the command. `keys` are some of its keys.
    pub fn is_well_formed(&self, keys: impl Iterator<Item = &'a [u8]>) -> bool {
        self.filtering.key_places(self.words).is_some_and(|places| {
            let told = places.into_iter().map(|place| self.words[place]);
            !self.filtering.status().cluster || slot::is_shared_by(told.chain(keys))
        })
    }

    pub fn is_surely_in_transaction(&self) -> bool {
        self.guard.sizes.may_have_open_transaction()
            && self.sender_surely(|connection| connection.is_in_transaction)
    }

    pub fn may_be_in_transaction(&self) -> bool {
        self.guard.sizes.may_have_open_transaction()
            && !self.sender_surely(|connection| !connection.is_in_transaction)
    }
}
