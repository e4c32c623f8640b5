//! Has a dangerous stream freed in the background when its time to live runs out.
//!
//! The server frees an expired key wherever it meets it, and asks no module first. With
//! `lazyfree-lazy-expire` it decides as `UNLINK` does, so the stream is padded shortly before.
//! `teardown/leftovers.rs` takes the pads away if the stream gets more time.

use super::request::Request;
use super::stall::Stall;
use super::{Action, Guard};
use crate::base::settings::{self, GUARD_THRESHOLD};
use crate::base::text::{parse_integer, shown};
use crate::catalog::Scope;
use crate::host::{Host, Level, config};
use crate::inspect::is_freed_in_place;
use crate::stream::cost::{LAZYFREE_THRESHOLD, unlink_effort};
use crate::stream::{Groups, Stream};
use crate::work::lazyfree;

/// The Unix time that a command of the `EXPIRE` family asks for. `None` also where the server would
/// reject that time.
pub fn asked_for(request: &Request, now_ms: u64) -> Option<u64> {
    let (base_ms, unit_ms) = match request.command.native.to_bytes() {
        b"EXPIRE" => (now_ms, 1000),
        b"PEXPIRE" => (now_ms, 1),
        b"EXPIREAT" => (0, 1000),
        b"PEXPIREAT" => (0, 1),
        _ => return None,
    };
    let number = parse_integer(request.args.get(1)?)?;
    Some(base_ms.saturating_add_signed(number.checked_mul(unit_ms)?))
}

/// A replica deletes no key by itself, and nor does Valkey in `import-mode`.
pub fn server_expires_keys(host: &dyn Host) -> bool {
    !host.status().replica && config(host, "import-mode").is_none_or(|mode| mode != "yes")
}

pub fn pad_if_expiring(guard: &Guard, stream: Stream) {
    let host = stream.host;
    let is_useful = lazyfree::is_about_to_expire(stream)
        && settings::guard_mode().acts()
        && !host.status().paused
        && config(host, "lazyfree-lazy-expire").is_some_and(|lazy| lazy == "yes")
        && server_expires_keys(host);
    let Some(Ok(Groups::Listed(groups))) =
        is_useful.then(|| stream.groups_up_to(LAZYFREE_THRESHOLD))
    else {
        return;
    };
    // A first group with only a short pending list may have acknowledged it all by then.
    let is_surely_lazy = unlink_effort(&groups) > GUARD_THRESHOLD.get().max(LAZYFREE_THRESHOLD)
        || !is_freed_in_place(stream, &[]);
    let stall = (!is_surely_lazy).then(|| Stall::of(stream, Scope::Key));
    if let Some(stall) = stall.flatten().filter(|stall| stall.is_dangerous())
        && lazyfree::pad(stream, &groups).is_ok()
    {
        let (key, db) = (shown(stream.key), host.db());
        let what = || format!("the expiry of key {key} db {db}: {stall}");
        (guard.log.count(Action::TookOver, what)).inspect(|line| host.log(Level::Notice, line));
    }
}
