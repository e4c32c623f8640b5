//! Guards the native commands that would stall on a huge pending list.
//!
//! The server's command filter sees every command, but before it has a database, a slot or a user,
//! and looking at a key from there can crash the server. So the filter decides from the catalog's
//! sizes whether to redirect a command to one of the module's, its stand-in. The stand-in has the
//! caller's database and user, and looks at the key.

mod hazard;
mod idle_scan;
mod request;
mod rights;
mod table;

pub use hazard::Hazard;
pub use request::{Remedy, Request, is_guarded};
pub use rights::{FilterContext, Redirection, Sender};
pub use table::TABLE;

use crate::base::clock::Clock;
use crate::base::counters::{self, Counter};
use crate::base::pace::Throttle;
use crate::base::settings::{self, GuardMode};
use crate::base::text::shown;
use crate::catalog::{Sizes, Weight};
use crate::host::Host;
use rights::Users;
use std::cell::{Cell, RefCell};
use std::ffi::CStr;
use std::rc::Rc;
use std::time::Duration;

/// Where `COPY … DB` is redirected to on Valkey; `server/valkey.rs` says why.
pub const COPY_COMMAND: &str = "stream.guard.copy";
const LOG_LINES_PER_SECOND: u64 = 5;
const LOG_BURST: Duration = Duration::from_secs(4);

pub struct Guard {
    sizes: Rc<Sizes>,
    pub users: Users,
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
            missing_commands: missing.collect(),
            clock: host.clock(),
            log_allowance: RefCell::new(Throttle::new(LOG_LINES_PER_SECOND, LOG_BURST)),
            unlogged: Cell::new(0),
            may_have_waiting_stand_in: Cell::new(false),
            script_client: Cell::new(None),
        }
    }

    /// Whether the command may stall on `key`, as far as the catalog knows.
    pub fn suspects(&self, request: &Request, key: &[u8]) -> bool {
        self.sizes.weight(key, request.target.scope).at_most >= settings::GUARD_THRESHOLD.get()
    }

    /// The stand-in to redirect `words` to, if any.
    pub fn redirect(&self, filtering: &dyn FilterContext, words: &[&[u8]]) -> Option<&'static str> {
        let request = Request::parse(words)?;
        let weights = (request.target.keys.iter())
            .map(|&key| (key, self.sizes.weight(key, request.target.scope)));
        let threshold = settings::GUARD_THRESHOLD.get();
        let (key, Weight { likely, .. }) = weights
            .filter(|(_, weight)| weight.likely.max(weight.at_most) >= threshold)
            .max_by_key(|(_, weight)| weight.likely)?;
        let status = filtering.status();
        // On a replica a write is the primary's, and must be applied as it came.
        let is_replayed = status.loading || (status.replica && request.command.is_write);
        if is_replayed || self.missing_commands.contains(&request.command.native) {
            return None;
        }
        let is_likely = likely >= threshold;
        if is_likely {
            // The catalog may be out of date. Measure again, so that a command that fails because
            // of this redirect works when it is retried.
            self.sizes.measure_soon(key);
        }
        let stand_in = request.command.stand_in;
        let may_be_queued = self.sizes.may_have_open_transaction();
        let is_wanted = match self.users.redirection(filtering, words, stand_in) {
            Redirection::Harmless => true,
            Redirection::DeniedAnyway => false,
            // The server will deny this command, so it is not redirected. The stand-in would deny
            // it too, but with another error, and too late to abort a transaction.
            _ if is_likely
                && request.command.is_write
                && rights::is_surely_denied(filtering, words) =>
            {
                false
            }
            Redirection::MayHideDenial if !may_be_queued => true,
            _ if !is_likely => false,

            Redirection::MayFail if settings::guard_mode() == GuardMode::Warn => {
                let (key, client) = (shown(key), filtering.describe_sender());
                let what = format!(
                    "let through {} on key {key} from {client}: about {likely} pending entries and consumers",
                    request.command.title
                );
                self.report(&counters::GUARD_WARNED, &what, |line| filtering.warn(line));
                false
            }
            Redirection::MayFail | Redirection::MayHideDenial => true,
        };
        if is_wanted {
            self.may_have_waiting_stand_in.set(true);
        }
        is_wanted.then_some(stand_in)
    }

    /// Whether a redirected command may be queued or held, and so has yet to run.
    pub fn may_have_waiting_stand_in(&self) -> bool {
        self.may_have_waiting_stand_in.get()
    }

    pub fn on_cron(&self) {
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
