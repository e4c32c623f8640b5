//! Marks: the policy keys of groups under a template.

use super::Policies;
use crate::base::error::Result;
use crate::host::Host;
use crate::lease::{Ledger, Notes};
use crate::rules::{Pause, Policy, Stored};
use crate::stored;
use crate::stream::Group;

impl Policies {
    /// Removes a mark that is of no more use. `policy` is what applies to its group.
    pub(super) fn tidy_mark(
        &self,
        host: &dyn Host,
        state_key: &[u8],
        policy: Option<&Policy>,
    ) -> Result<()> {
        let is_marked =
            policy.is_none_or(|policy| policy.template().is_some() && policy.has_state_key());
        if !is_marked
            || host.write_ban().require_lifted().is_err()
            || self.shelves.is_unreadable(host.db())
        {
            return Ok(());
        }
        let Some(Stored::Mark(target, pause)) = Stored::read(host, state_key)? else {
            return Ok(());
        };
        let notes = Notes::of(target.on(host));
        if policy.is_none_or(|policy| policy.rules.terms.retry.is_none()) {
            notes.remove_all(host)?;
        }
        if policy.is_none() || (pause == Pause::None && !notes.exist(host)) {
            stored::remove(host, state_key)?;
        }
        Ok(())
    }

    /// Gives a group under a template its mark, if it has notes. Only the mark tells whose they are.
    pub fn mark_if_noted(&mut self, group: Group, ledger: &Ledger) -> Result<()> {
        let host = group.stream.host;
        if self.ledgers.templates.count() == 0 || !ledger.notes(host).exist(host) {
            return Ok(());
        }
        match Policy::of(group)?.filter(|policy| !policy.has_state_key()) {
            Some(policy) => self.set(host, policy),
            None => Ok(()),
        }
    }
}
