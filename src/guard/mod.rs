//! Guards the native commands that would stall on a huge stream.
//!
//! The server's command filter sees every command, but before it has a database, a slot or a user,
//! and looking at a key from there can crash the server. So the filter decides from the catalog's
//! sizes whether to redirect a command to one of the module's, its stand-in. The stand-in has the
//! caller's database and user, and looks at the key.

mod backward;
mod batch;
pub mod expiry;
pub mod flush;
pub mod freeing;
mod hazard;
mod redirect;
mod request;
mod rights;
mod sliced;
mod stall;
mod table;

pub use batch::Batch;
pub use hazard::Hazard;
pub use request::{GuardedCommand, Remedy, Request, first_row};
pub use rights::{FilterContext, Redirection, Sender};
pub use sliced::cannot_wait;
pub use table::{TABLE, sorts_by_pattern};

use crate::base::clock::Clock;
use crate::base::counters::Counter;
use crate::base::pace::Throttle;
use crate::base::settings::GUARD_THRESHOLD;
use crate::catalog::Sizes;
use crate::host::Host;
use expiry::Expiries;
use redirect::GUESSES_PER_SCAN;
use rights::Users;
use std::cell::{Cell, RefCell};
use std::ffi::CStr;
use std::rc::Rc;
use std::time::Duration;

/// Where `COPY … DB` is redirected to on Valkey; `server/valkey.rs` says why.
pub const COPY_COMMAND: &str = "stream.guard.copy";
const LOG_LINES_PER_SECOND: u64 = 5;
const LOG_BURST: Duration = Duration::from_secs(4);

/// Looking at a lighter key would take longer than the native command does.
fn least_weight_that_counts() -> u64 {
    GUARD_THRESHOLD.get().div_ceil(100)
}

pub struct Guard {
    sizes: Rc<Sizes>,
    pub users: Users,
    pub expiries: Expiries,
    guesses_left: Cell<u32>,
    backlogs: batch::Backlogs,
    /// The guarded commands that `rename-command` has taken away. They are not redirected, so they
    /// get the server's own error.
    missing_commands: Vec<&'static CStr>,
    clock: &'static dyn Clock,
    log_allowance: RefCell<Throttle>,
    unlogged: Cell<u64>,
    may_have_waiting_stand_in: Cell<bool>,
    /// The client of the latest `EVAL`, `FCALL` or `EXEC`, and so of any script that is running.
    pub script_client: Cell<Option<u64>>,
}

impl Guard {
    pub fn new(host: &dyn Host, sizes: Rc<Sizes>) -> Self {
        let missing = TABLE
            .iter()
            .map(|row| row.native)
            .filter(|command| !host.has_command(command));
        Self {
            sizes,
            users: Users::default(),
            expiries: Expiries::default(),
            guesses_left: Cell::new(GUESSES_PER_SCAN),
            backlogs: batch::Backlogs::default(),
            missing_commands: missing.collect(),
            clock: host.clock(),
            log_allowance: RefCell::new(Throttle::new(LOG_LINES_PER_SECOND, LOG_BURST)),
            unlogged: Cell::new(0),
            may_have_waiting_stand_in: Cell::new(false),
            script_client: Cell::new(None),
        }
    }

    /// Whether a redirected command may be queued or held, and so has yet to run.
    pub fn may_have_waiting_stand_in(&self) -> bool {
        self.may_have_waiting_stand_in.get()
    }

    pub fn on_cron(&self) {
        if self.sizes.has_every_name() {
            self.guesses_left.set(GUESSES_PER_SCAN);
        }
        if !self.sizes.may_have_open_transaction() && !self.sizes.may_have_held_commands() {
            self.may_have_waiting_stand_in.set(false);
        }
    }

    /// Counts an intervention, and logs it unless there have been too many lately.
    pub fn report(&self, counter: &Counter, what: &str, warn: impl FnOnce(&str)) {
        counter.add(1);
        let mut allowance = self.log_allowance.borrow_mut();
        if allowance.allowance(self.clock.now()) == 0 {
            return self.unlogged.set(self.unlogged.get() + 1);
        }
        allowance.spend(1);
        let skipped = match self.unlogged.take() {
            0 => String::new(),
            count => format!(" ({count} earlier ones were not logged)"),
        };
        warn(&format!("guard: {what}{skipped}"));
    }
}
