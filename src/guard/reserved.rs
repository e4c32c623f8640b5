//! Keeps the module's own keys from users who would gain a right through them.
//!
//! A stored job or policy makes the module read and write any key, and a trash key, a copy or notes hold
//! another key's data. An ACL pattern can match such a key by chance, as `%W~*` and `~*{42}*` do.

use super::{Connection, FilterContext, Guard, REFUSE_COMMAND, Rewrite, Sender, Suspect};
use crate::host::access::{self, Right};
use crate::host::{Host, User, pattern_access};
use crate::stored::{Kind, PREFIX};

/// All that a stored job or policy can do to a key.
const RIGHTS: [Right; 10] = [
    Right::DeleteKey,
    Right::DestroyGroup,
    Right::DeleteConsumer,
    Right::Acknowledge,
    Right::Claim,
    Right::Append,
    Right::ReadEntries,
    Right::DeleteEntries,
    Right::Trim,
    Right::MoveGroup,
];
/// Whoever may run one of these on every key can remove or replace any stream already.
const WHOLE_KEY_COMMANDS: [&str; 5] = ["DEL", "UNLINK", "MIGRATE", "RESTORE", "RESTORE-ASKING"];
const REFUSAL: &str =
    "safestream refused this command: its own keys are for users with full rights to every key";
/// Only a pattern for every key matches this.
const ANY_KEY: &[u8] = b"\xff\x01\xfe";

pub fn may_read_every_key(host: &dyn Host, user: &User) -> bool {
    match user {
        User::Named(name) if !host.checks_acls() => access::has_every_key(host, name),
        _ => pattern_access::shows_all(host, user, &[Right::ReadEntries.on(b"*")]),
    }
}

/// Whether the user gains nothing by running `words`, which name a reserved key. It touches no key.
pub fn gains_nothing(host: &dyn Host, name: &[u8], words: &[&[u8]], is_write: bool) -> bool {
    let user = User::Named(name.to_vec());
    let may_run_on_any_key = || {
        let words = words
            .iter()
            .map(|&word| if is_reserved(word) { ANY_KEY } else { word });
        host.user_may_run(name, &words.collect::<Vec<_>>())
    };
    let is_of_whole_keys = WHOLE_KEY_COMMANDS
        .iter()
        .any(|command| words[0].eq_ignore_ascii_case(command.as_bytes()));
    // On Redis 6.2 the module's own commands check no more than keys either.
    may_read_every_key(host, &user)
        && (!is_write
            || !host.checks_acls()
            || (is_of_whole_keys && may_run_on_any_key())
            || pattern_access::require(host, &user, &RIGHTS.map(|right| right.on(b"*"))).is_ok())
}

#[inline(always)]
pub fn is_reserved(word: &[u8]) -> bool {
    word.starts_with(PREFIX.as_bytes()) && Kind::of(word).is_some()
}

/// Whether the command writes a reserved key. `None` if it names none as a key.
fn use_of_reserved(filtering: &dyn FilterContext, words: &[&[u8]]) -> Option<bool> {
    // The server knows only some of the keys of these.
    let name = words[0].to_ascii_lowercase();
    if name.starts_with(b"stream.guard.") || name == b"msetex" {
        return Some(true);
    }
    let mut keys = filtering.key_places(words)?.into_iter();
    keys.any(|place| is_reserved(words[place]))
        .then(|| !filtering.is_read_only(words))
}

impl Guard {
    /// For a command with a reserved name among its words. `None` to leave it as it is.
    pub fn refusal_of_reserved(
        &self,
        filtering: &dyn FilterContext,
        words: &[&[u8]],
    ) -> Option<Rewrite> {
        let (is_write, status) = (use_of_reserved(filtering, words)?, filtering.status());
        // A replica takes writes from its primary alone.
        if status.loading
            || (status.replica
                && is_write
                && !words[0].to_ascii_lowercase().starts_with(b"stream."))
        {
            return None;
        }
        // What the server denies anyway gets its own error.
        let would_gain = |user: &[u8]| {
            let may_run = filtering.user_may_run(user, words);
            !self.users.has_every_right(user)
                && may_run.unwrap_or(!filtering.knows_resp3())
                && !filtering.gains_nothing(user, words, is_write)
        };
        let could_gain = match filtering.sender() {
            Sender::User(user) => would_gain(&user),
            Sender::Module => false,
            Sender::Unknown => {
                (self.users.unprotected.logins.users().iter()).any(|user| would_gain(user))
            }
        };
        let suspect = could_gain.then(|| Suspect::urgent(self, filtering, words))?;
        (!suspect.sender_surely(|Connection { user, .. }| !would_gain(user))).then(|| {
            // Only the error for an unknown command both aborts a transaction and needs no right.
            match !suspect.may_be_in_transaction()
                && suspect.may_run_as(&suspect.renamed(REFUSE_COMMAND))
            {
                true => Rewrite {
                    name: REFUSE_COMMAND.into(),
                    first_argument: Some(format!("NOPERM {REFUSAL}")),
                },
                false => Rewrite::to(REFUSAL),
            }
        })
    }
}
