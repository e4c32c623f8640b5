//! Guards the native commands that would stall on a huge pending list.
//!
//! The server's command filter sees every command, but not its database or its user. So the
//! filter only redirects a command that is dangerous in some database to one of the module's own,
//! which then decides with the caller at hand.

mod hazard;
mod idle_scan;
mod request;
mod suspects;

pub use hazard::{Hazard, delete_in_background};
pub use idle_scan::IdleScan;
pub use request::{Action, Native, Request};

use crate::access;
use crate::counters::{self, Counter};
use crate::host::{Host, Level, User};
use crate::pace::Throttle;
use crate::settings::{self, GuardMode};
use crate::text::shown;
use crate::value::Bytes;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::time::{Duration, Instant};
use suspects::Suspects;

/// Where `COPY … DB` is redirected to on Valkey; `server/valkey.rs` says why.
pub const COPY_COMMAND: &str = "stream.guard.copy";

const LOG_LINES_PER_SECOND: u64 = 5;
const LOG_BURST: Duration = Duration::from_secs(4);
/// Anyone who can connect reaches the filter, so what it remembers is bounded.
const REMEMBERED: usize = 4096;
const REMEMBERED_NAME_BYTES: usize = 1024;
const RENAMES_REMEMBERED: usize = 64;
const RENAME_REMEMBERED_FOR: Duration = Duration::from_secs(60);

/// A command's words, fetched one at a time: most commands are dismissed by the first.
pub trait Words {
    fn count(&self) -> usize;
    /// Empty past the end.
    fn word(&self, index: usize) -> &[u8];
}

/// A rename of a dangerous stream. Inside `MULTI` the filter sees it long before it happens.
struct Rename {
    from: Bytes,
    to: Bytes,
    seen: Instant,
}

pub struct Guard {
    pub suspects: Suspects,
    renames: RefCell<VecDeque<Rename>>,
    /// Keys that `XGROUP CREATE` named, for the monitor.
    created: RefCell<VecDeque<Bytes>>,
    log_allowance: RefCell<Throttle>,
    unlogged: Cell<u64>,
}

impl Default for Guard {
    fn default() -> Self {
        Self {
            suspects: Suspects::default(),
            renames: RefCell::default(),
            created: RefCell::default(),
            log_allowance: RefCell::new(Throttle::new(LOG_LINES_PER_SECOND, LOG_BURST)),
            unlogged: Cell::new(0),
        }
    }
}

impl Guard {
    /// For a command whose arguments are all keys.
    #[inline(always)]
    pub fn names_a_suspect(&self, words: &impl Words) -> bool {
        // Not `any`, which the compiler does not inline here; every `DEL` pays for this loop.
        for index in 1..words.count() {
            if self.suspects.may_contain(words.word(index)) {
                return true;
            }
        }
        false
    }

    /// Notes the names that the command gives to streams, and answers whether it deserves
    /// [`Guard::inspect`]. This runs for every command that could matter, so it calls nothing in
    /// the server.
    pub fn screen(&self, native: Native, words: &impl Words) -> bool {
        let is_suspect = |index| self.suspects.may_contain(words.word(index));
        match native {
            Native::Delete => self.names_a_suspect(words),
            Native::Pending => words.word(3).eq_ignore_ascii_case(b"IDLE") && is_suspect(1),
            Native::Group if words.word(1).eq_ignore_ascii_case(b"CREATE") => {
                self.note_created(words.word(2));
                false
            }
            Native::Group => is_suspect(2),
            Native::Rename | Native::Copy if is_suspect(1) => {
                self.suspects.insert(words.word(2));
                native == Native::Rename
            }
            // A scan that is under way may have passed the database that it goes to.
            Native::Move if is_suspect(1) => {
                self.suspects.insert(words.word(1));
                false
            }
            Native::Restore if may_be_stream(words.word(3)) => {
                self.note_created(words.word(1));
                false
            }
            Native::Rename | Native::Copy | Native::Move | Native::Restore => false,
        }
    }

    fn note_created(&self, key: &[u8]) {
        self.suspects.insert(key);
        let mut created = self.created.borrow_mut();
        if created.len() < REMEMBERED && key.len() <= REMEMBERED_NAME_BYTES {
            created.push_back(key.to_vec());
        }
    }

    pub fn take_created(&self) -> Option<Bytes> {
        self.created.borrow_mut().pop_front()
    }

    /// The module's command to redirect `words` to, if any. `client` describes the sender as
    /// far as the filter can tell.
    pub fn inspect(
        &self,
        host: &dyn Host,
        words: &[&[u8]],
        client: impl FnOnce() -> String,
    ) -> Option<&'static str> {
        if let [name, from, to] = words
            && Native::of(name) == Some(Native::Rename)
        {
            self.note_rename(host, from, to);
            return None;
        }
        let (request, status) = (Request::parse(words)?, host.status());
        // On a replica a write is the primary's, and must be applied as it came.
        if status.loading || (status.replica && request.is_write()) {
            return None;
        }
        let hazard = self.find_anywhere(host, &request)?;
        if !host.has_command(request.command()) {
            return None;
        }
        if settings::guard_mode() == GuardMode::Warn
            && !may_all_be_redirected(host, &request, words)
        {
            self.report(
                host,
                &counters::GUARD_WARNED,
                "let through",
                &request,
                &hazard,
                &client(),
            );
            return None;
        }
        Some(request.guard_command())
    }

    fn note_rename(&self, host: &dyn Host, from: &[u8], to: &[u8]) {
        if self
            .find_anywhere(host, &Request::deleting(&[from]))
            .is_some()
        {
            let mut renames = self.renames.borrow_mut();
            renames.truncate(RENAMES_REMEMBERED - 1);
            renames.push_front(Rename {
                from: from.to_vec(),
                to: to.to_vec(),
                seen: Instant::now(),
            });
        }
    }

    /// `key`, and the names that it may still have if queued renames have not run yet.
    fn aliases(&self, key: &[u8]) -> Vec<Bytes> {
        let mut renames = self.renames.borrow_mut();
        renames.retain(|rename| rename.seen.elapsed() < RENAME_REMEMBERED_FOR);
        let mut names = vec![key.to_vec()];
        for rename in renames.iter() {
            if names.contains(&rename.to) {
                names.push(rename.from.clone());
            }
        }
        names
    }

    fn find_anywhere(&self, host: &dyn Host, request: &Request) -> Option<Hazard> {
        let suspects = request
            .keys()
            .iter()
            .filter(|key| self.suspects.may_contain(key));
        suspects.flat_map(|key| self.aliases(key)).find_map(|key| {
            let mut databases = (0..).take_while(|&db| host.select(db));
            databases.find_map(|_| Hazard::of(host, request, &key))
        })
    }

    /// Counts an intervention, and logs it unless there have been too many lately.
    pub fn report(
        &self,
        host: &dyn Host,
        counter: &Counter,
        action: &str,
        request: &Request,
        hazard: &Hazard,
        client: &str,
    ) {
        counter.add(1);
        let mut allowance = self.log_allowance.borrow_mut();
        if allowance.allowance() == 0 {
            return self.unlogged.set(self.unlogged.get() + 1);
        }
        allowance.spend(1);
        let skipped = match self.unlogged.take() {
            0 => String::new(),
            count => format!(" ({count} earlier ones were not logged)"),
        };
        let (command, key, db) = (request.describe(), shown(&hazard.key), hazard.db);
        host.log(
            Level::Warning,
            &format!(
                "guard: {action} {command} on key {key} db {db} from {client}: {}{skipped}",
                hazard.size()
            ),
        );
    }
}

/// The first byte of a `DUMP` is its type. These are the ones known not to be streams.
fn may_be_stream(payload: &[u8]) -> bool {
    !matches!(payload.first(), None | Some(0..=14 | 16..=18 | 20))
}

/// Only a redirected command reveals its sender for certain, but the server would refuse it to a
/// user who lacks the module's command, and `warn` must never make a command fail.
fn may_all_be_redirected(host: &dyn Host, request: &Request, words: &[&[u8]]) -> bool {
    if !host.checks_acls() {
        return access::is_unrestricted(host, &User::Unknown);
    }
    let redirected = [&[request.guard_command().as_bytes()], &words[1..]].concat();
    access::every_user(host, |user| {
        !host.user_may_run(user, words) || host.user_may_run(user, &redirected)
    })
}
