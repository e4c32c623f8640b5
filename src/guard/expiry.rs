//! Frees a dangerous stream in the background when its time to live runs out.
//!
//! The server frees an expired key wherever it meets it, and asks no module first. So just before
//! that time the stream is **held**: on this server alone, its expiry is moved a little later. At the
//! true time a tick hollows the stream out, and lets the server expire what is left.

use super::request::Request;
use super::stall::Stall;
use crate::base::counters::GUARD_PROTECTED;
use crate::base::error::Result;
use crate::base::pace::Deadline;
use crate::base::settings::{self, GuardMode};
use crate::base::text::{parse_integer, shown};
use crate::base::value::Strings;
use crate::catalog::{EXPIRY_NOTICE, Scope, Words};
use crate::host::{Direction, Host, Level, config};
use crate::stream::{Id, Stream};
use crate::work::lazyfree;
use crate::work::{Place, Swap};
use std::cell::RefCell;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

/// How much later a held stream seems to expire, and so how late the tick may be. It is odd, so that
/// a client is unlikely to ask for that very time.
const MARGIN_MS: u64 = 5003;
const RETRY_IN_PAUSE_MS: u64 = 10;

/// The Unix time that a command of the `EXPIRE` family asks for.
pub fn asked_for(request: &Request, now_ms: u64) -> Option<u64> {
    let (base_ms, unit_ms) = match request.command.native.to_bytes() {
        b"EXPIRE" => (now_ms, 1000),
        b"PEXPIRE" => (now_ms, 1),
        b"EXPIREAT" => (0, 1000),
        b"PEXPIREAT" => (0, 1),
        _ => return None,
    };
    let number = parse_integer(request.args.get(1)?)?;
    Some(base_ms.saturating_add_signed(number.saturating_mul(unit_ms)))
}

struct Hold {
    place: Place,
    /// The key expires once the clock is past this.
    true_ms: u64,
    /// What the server has. Anything else there means that a client has changed it.
    moved_ms: u64,
    /// The newest entry when the hold began.
    last_id: Id,
    /// How many `XADD`s have come too late for this stream. Natively they would have begun a new one.
    late_additions: u64,
    due: Instant,
}

#[derive(Default)]
pub struct Expiries(RefCell<Vec<Hold>>);

/// A replica deletes no key by itself, and nor does Valkey in `import-mode`.
pub fn server_expires_keys(host: &dyn Host) -> bool {
    !host.status().replica && config(host, "import-mode").is_none_or(|mode| mode != "yes")
}

fn may_hold(host: &dyn Host) -> bool {
    matches!(
        settings::guard_mode(),
        GuardMode::Protect | GuardMode::Refuse
    ) && server_expires_keys(host)
}

impl Expiries {
    pub fn due(&self) -> Option<Instant> {
        self.0.borrow().iter().map(|hold| hold.due).min()
    }

    /// In any database.
    pub fn holds(&self, key: &[u8]) -> bool {
        self.0.borrow().iter().any(|hold| hold.place.key == key)
    }

    /// For an `EXPIRE` that will run natively, and so be judged against the moved time. The server may
    /// then decline an extension, or leave no sign of one. If in doubt the stream lives longer.
    pub fn note_extension(&self, key: &[u8], at_ms: u64) {
        for hold in self
            .0
            .borrow_mut()
            .iter_mut()
            .filter(|hold| hold.place.key == key && at_ms <= hold.moved_ms)
        {
            hold.true_ms = hold.true_ms.max(at_ms);
        }
    }

    /// For an `XADD` that the filter sees. A pause holds it back until later.
    pub fn note_addition(&self, words: &impl Words, now_ms: u64, is_paused: bool) {
        let makes_stream =
            || !(2..words.count().min(12)).any(|place| words.is(place, "NOMKSTREAM"));
        for hold in self
            .0
            .borrow_mut()
            .iter_mut()
            .filter(|hold| hold.place.key == words.word(1))
        {
            hold.late_additions +=
                u64::from((is_paused || now_ms > hold.true_ms) && makes_stream());
        }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }

    pub fn swap(&self, swap: Swap) {
        for hold in self.0.borrow_mut().iter_mut() {
            hold.place.db = swap.apply(hold.place.db);
        }
    }

    /// Removes the key's hold from the list, and gives it if it still applies.
    fn take(&self, Stream { host, key }: Stream) -> Option<Hold> {
        let index = self
            .0
            .borrow()
            .iter()
            .position(|hold| hold.place.db == host.db() && hold.place.key == key)?;
        let hold = self.0.borrow_mut().swap_remove(index);
        (host.expires_at_ms(key) == Some(hold.moved_ms)).then_some(hold)
    }

    fn keep(&self, host: &dyn Host, mut hold: Hold, wait_ms: u64) {
        let moved_ms = hold.true_ms.max(host.now_ms()) + MARGIN_MS;
        host.move_expiry_quietly(&hold.place.key, moved_ms);
        hold.moved_ms = host.expires_at_ms(&hold.place.key).unwrap_or(moved_ms);
        hold.due = host.now() + Duration::from_millis(wait_ms);
        self.0.borrow_mut().push(hold);
    }

    /// Holds the stream if it is dangerous and about to expire.
    pub fn consider(&self, stream: Stream) {
        match self.take(stream) {
            Some(hold) => self.0.borrow_mut().push(hold),
            None => self.hold_if_needed(stream, None),
        }
    }

    fn hold_if_needed(&self, stream: Stream, earlier: Option<Hold>) {
        let (host, key) = (stream.host, stream.key);
        let notice_ms = host.now_ms() + EXPIRY_NOTICE.as_millis() as u64;
        let Some(true_ms) = host
            .expires_at_ms(key)
            .filter(|&at_ms| at_ms <= notice_ms && may_hold(host))
        else {
            return;
        };
        let hold = earlier
            .filter(|hold| hold.moved_ms == true_ms)
            .unwrap_or_else(|| Hold {
                place: Place::new(host.db(), key),
                true_ms,
                moved_ms: 0,
                last_id: stream.last_in(Id::MIN..=Id::MAX).unwrap_or(Id::MIN),
                late_additions: 0,
                due: host.now(),
            });
        // The hold comes first, because the look below could otherwise find the stream expired.
        self.keep(host, hold, (true_ms + 1).saturating_sub(host.now_ms()));
        if !Stall::of(stream, Scope::Key).is_some_and(Stall::is_dangerous)
            && self.take(stream).is_some()
        {
            host.move_expiry_quietly(key, true_ms);
        }
    }

    /// Runs a command with the true times to live of its keys. A stream whose time has passed is
    /// expired first, unless that would happen in the middle of a transaction or a script.
    pub fn around<T>(
        &self,
        host: &dyn Host,
        request: &Request,
        is_alone: bool,
        run: impl FnOnce() -> T,
    ) -> T {
        let release = |stream: Stream| {
            let mut hold = self.take(stream)?;
            if host.now_ms() > hold.true_ms && is_alone && !host.status().paused && may_hold(host) {
                expire_or_release(stream, &hold);
                return None;
            }
            hold.moved_ms = hold.true_ms.max(host.now_ms() + 1);
            host.move_expiry_quietly(stream.key, hold.moved_ms);
            Some(hold)
        };
        let released: Vec<_> = request
            .targets
            .iter()
            .map(|target| target.visit(host, release).flatten())
            .collect();
        let outcome = run();
        if asked_for(request, 0).is_some() || released.iter().any(Option::is_some) {
            for (target, earlier) in request.targets.iter().zip(released) {
                target.visit(host, |stream| self.hold_if_needed(stream, earlier));
            }
        }
        outcome
    }

    /// Expires the streams that are due. Where no hold is allowed any more, it releases them all.
    pub fn work(&self, host: &dyn Host, deadline: Deadline) {
        let (now, may_hold) = (host.now(), may_hold(host));
        let due: Vec<_> = (self.0.borrow().iter())
            .filter(|hold| hold.due <= now || !may_hold)
            .map(|hold| hold.place.clone())
            .collect();
        for place in due {
            host.select(place.db);
            let (stream, now_ms, status) =
                (Stream::new(host, &place.key), host.now_ms(), host.status());
            match self.take(stream) {
                None => {}
                Some(hold)
                    if !server_expires_keys(host) || (!may_hold && now_ms <= hold.true_ms) =>
                {
                    host.move_expiry_quietly(stream.key, hold.true_ms)
                }
                // The wall clock is behind the timer.
                Some(hold @ Hold { true_ms, .. }) if now_ms <= true_ms => {
                    self.keep(host, hold, true_ms + 1 - now_ms)
                }
                Some(hold) if status.paused => self.keep(host, hold, RETRY_IN_PAUSE_MS),
                Some(hold) => expire_or_release(stream, &hold),
            }
            if deadline.is_due() {
                return;
            }
        }
    }
}

fn expire_or_release(stream: Stream, hold: &Hold) {
    let (host, key, db) = (stream.host, shown(stream.key), stream.host.db());
    match expire(stream, hold) {
        Ok(()) => {
            GUARD_PROTECTED.add(1);
            host.log(
                Level::Notice,
                &format!("guard: key {key} db {db} has expired, and is freed in the background"),
            );
        }
        Err(error) => {
            if host.expires_at_ms(stream.key) == Some(hold.moved_ms) {
                host.move_expiry_quietly(stream.key, hold.true_ms);
            }
            host.log(
                Level::Warning,
                &format!(
                    "guard: could not expire key {key} db {db} in the background: {}",
                    error.message()
                ),
            );
        }
    }
}

fn expire(stream: Stream, hold: &Hold) -> Result<()> {
    let (host, key) = (stream.host, stream.key);
    let late_entries = late_entries(stream, hold);
    lazyfree::hollow_out(stream)?;
    host.move_expiry_quietly(key, hold.true_ms);
    // This lookup expires the key, unless the clock of the running command has stood still.
    if host.read(c"EXISTS", &[key])?.count()? > 0 {
        host.write(c"UNLINK", &[key])?;
    }
    for (id, fields) in late_entries.iter().rev() {
        stream.append_as(&id.text(), fields.iter())?;
    }
    Ok(())
}

/// The newest first.
fn late_entries(stream: Stream, hold: &Hold) -> Vec<(Id, Strings)> {
    let (mut entries, wanted) = (Vec::new(), hold.late_additions);
    if let Some(first) = hold.last_id.next().filter(|_| wanted > 0) {
        stream.host.entries(
            stream.key,
            first..=Id::MAX,
            Direction::NewestFirst,
            &mut |entry| {
                entries.push((entry.id(), entry.payload()));
                match (entries.len() as u64) < wanted {
                    true => ControlFlow::Continue(()),
                    false => ControlFlow::Break(()),
                }
            },
        );
    }
    entries
}
