//! An `XADD` that a `MAXBACKLOG` may have no room for.

use super::route::Route;
use super::{Command, Filter};
use crate::guard::{Connection, FilterContext, Suspect};
use crate::rules::DeliveryRules;

/// Only the server's error for an unknown command aborts a transaction, so this becomes the command's name.
const REFUSAL: &str = "BACKLOGFULL a group of this stream has reached its MAXBACKLOG";
/// With fewer words the server's error names the command, which a stand-in would change.
const FEWEST_WORDS: usize = 5;

impl Filter {
    /// True if the command has been dealt with.
    #[inline(never)]
    pub(super) fn push_back(&self, command: &mut impl Command) -> bool {
        if command.count() < FEWEST_WORDS || !self.group_states.may_lack_room(command.word(1)) {
            return false;
        }
        if self.sizes.may_have_open_transaction() && self.refuses_queueing(command) {
            // That error repeats the command's words, which may be any bytes.
            (1..command.count()).for_each(|place| command.replace(place, b""));
            Route::to(REFUSAL).apply(command);
            return true;
        }
        let route = self.send_to(
            "stream.guard.xadd",
            command,
            1,
            None,
            DeliveryRules::bound_backlog,
        );
        route.map(|route| route.apply(command)).is_some()
    }

    /// Whether the command is being queued in a transaction, for a backlog that is full.
    fn refuses_queueing(&self, command: &impl Command) -> bool {
        let mut full = Vec::new();
        (self.group_states).visit(command.word(1), None, |state| {
            full.extend(state.is_surely_full().then(|| state.clone()))
        });
        if full.is_empty() {
            return false;
        }
        let (host, words) = (self.host(command), command.words());
        if host.is_in_script()
            || host.is_in_exec()
            || host.status().replica
            || host.status().loading
        {
            return false;
        }
        let suspect = Suspect::urgent(&self.guard, &host, &words);
        let is_for =
            |db| suspect.sender_surely(|it: &Connection| it.is_in_transaction && Some(it.db) == db);
        let refusing = full.iter().find(|state| is_for(state.db()));
        (refusing.filter(|_| !suspect.is_surely_denied()))
            .inspect(|state| state.count_refusal())
            .is_some()
    }

    /// Before a client's script. Its `XADD` is refused only if it has not written by then.
    pub(super) fn note_script_start(&self, host: &impl FilterContext) {
        let group_states = &self.group_states;
        let is_needed = group_states.may_bound_backlogs() && group_states.may_have_full_backlog();
        (group_states.changes_before_script)
            .set(is_needed.then(|| host.unsaved_changes()).flatten());
    }
}
