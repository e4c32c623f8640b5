//! Keeps read-only scripts from steering jobs.
//!
//! The server refuses a command in a read-only script only if it is flagged as writing, and then
//! also holds it back during `CLIENT PAUSE`, when an operator may need it. So inside a script each
//! such command is swapped for a variant that has the flag. A user who has the right to the
//! command but not to its variant is left alone, as that user's other scripts would stop working.

use super::{Command, Filter};
use crate::commands::script_variant;
use crate::guard::{FilterContext, Sender};

#[inline(never)]
pub fn inspect(filter: &Filter, command: &mut impl Command) {
    if command.is(0, "stream.job")
        && let Some(variant) = script_variant(command.word(1))
    {
        let mut swapped = command.words();
        swapped[1] = variant.as_bytes();
        if should_swap(&filter.host(command), &swapped) {
            command.replace(1, variant.as_bytes());
        }
    }
}

fn should_swap(host: &impl FilterContext, swapped: &[&[u8]]) -> bool {
    host.is_in_script()
        && !matches!(host.sender(), Sender::User(user) if host.user_may_run(&user, swapped) == Some(false))
}
