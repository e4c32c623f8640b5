//! Takes the hidden cost out of native commands, and changes none of their results.
//!
//! The server's command filter sees every command, but before it has a database, a slot or a user,
//! and looking at a key from there can crash the server. So the filter decides from the catalog's
//! sizes whether to redirect a command to one of the module's, its stand-in. The stand-in has the
//! caller's database and user, and looks at the key.
//!
//! A command whose cost its sender can see, such as a long `XRANGE`, has no stand-in. The filter
//! only logs it.
//!
//! In the filter, `table/` parses the command, `suspect.rs` and `rights.rs` find out whether its sender
//! would lose a right, and `redirect.rs` decides. Then `stand_in.rs` has `hazard.rs` weigh the keys, and
//! applies the row's remedy or runs the native command.

mod expiry;
mod flush;
mod freeing;
mod hazard;
mod held_changes;
mod migration;
mod redirect;
mod report;
mod request;
pub mod reserved;
mod rights;
mod search;
mod stall;
mod stand_in;
mod suspect;
mod table;
pub mod unfinished;
mod waiting;

pub use expiry::pad_if_expiring;
use hazard::Hazard;
pub use redirect::Rewrite;
use report::Action;
pub use request::GuardedCommand;
pub use rights::{Connection, FilterContext, Redirection, Sender};
pub use stand_in::StandIn;
pub use suspect::Suspect;
pub use table::{GuardedKeys, TABLE, guarded_keys, is_guarded, migrated, requests};
pub use waiting::{Neighbours, WaitingCommands};

use crate::base::settings::GUARD_THRESHOLD;
use crate::catalog::Sizes;
use crate::host::Host;
use crate::inspect::Unprotected;
use crate::stream::cost::{Costs, costs_on};
use redirect::GUESSES_PER_SCAN;
use report::Log;
use rights::Users;
use search::Searches;
use std::cell::Cell;
use std::rc::Rc;
use suspect::ListingBudget;

/// Where `COPY … DB` is redirected to on Valkey; `filter/sender_db.rs` says why.
pub const COPY_COMMAND: &str = "stream.guard.copy";
/// Answers its first argument as an error.
pub const REFUSE_COMMAND: &str = "stream.guard.refuse";

/// Looking at a lighter key would take longer than the native command does.
fn least_weight_that_counts() -> u64 {
    GUARD_THRESHOLD.get().div_ceil(100)
}

pub struct Guard {
    sizes: Rc<Sizes>,
    costs: Costs,
    pub users: Users,
    pub log: Log,
    pub searches: Searches,
    guesses_left: Cell<u32>,
    listing_budget: ListingBudget,
    /// The client of the latest `EVAL`, `FCALL` or `EXEC`, and so of any script that is running.
    pub script_client: Cell<Option<u64>>,
}

impl Guard {
    pub fn new(host: &dyn Host, sizes: Rc<Sizes>, unprotected: Rc<Unprotected>) -> Self {
        Self {
            searches: Searches::new(sizes.clone()),
            sizes,
            costs: costs_on(host),
            users: Users::new(unprotected),
            log: Log::new(host.clock()),
            guesses_left: Cell::new(GUESSES_PER_SCAN),
            listing_budget: ListingBudget::new(host.clock()),
            script_client: Cell::new(None),
        }
    }

    /// For an `ACL` or a `MODULE` command. True if the users need reading again.
    pub fn observe_users(&self, filtering: &dyn FilterContext, words: &[&[u8]]) -> bool {
        let is = |place: usize, keyword| {
            words
                .get(place)
                .is_some_and(|word| table::is(word, keyword))
        };
        let is_change = ["SETUSER", "DELUSER", "LOAD", "LOADEX"]
            .iter()
            .any(|verb| is(1, verb));
        if is_change {
            self.users
                .expect_change(is(0, "ACL"), filtering.sender_id());
        }
        is_change
    }

    pub fn on_cron(&self) {
        if self.sizes.has_every_name() {
            self.guesses_left.set(GUESSES_PER_SCAN);
        }
        self.searches.on_cron();
    }
}
