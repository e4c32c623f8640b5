//! Marks: the policy keys of groups under a template.

use super::Policies;
use crate::base::error::Result;
use crate::catalog::PolicyId;
use crate::host::Host;
use crate::lease::{GroupState, Notes};
use crate::rules::{Pause, Policy, Stored};
use crate::stored;
use crate::stream::Group;
use crate::work::Loss;

impl Policies {
    pub(super) fn watch_if_paused(&mut self, host: &dyn Host, id: PolicyId) {
        let Some(running) = self.running.get_mut(&id) else {
            return;
        };
        let policy = running.runner.policy();
        let is_paused = policy.template().is_some() && policy.own_pause() != Pause::None;
        running
            .paused_group
            .take_if(|watch| !is_paused || watch.loss() == Some(Loss::Swapped));
        if is_paused && running.paused_group.is_none() {
            running.paused_group = Some(self.watchlist.watch(host, (&policy.target).into()));
        }
    }

    /// Removes the mark of a paused group whose name a new group has taken. A group that is merely
    /// missing may be migrating, and is left to [`Policies::tidy_mark`].
    pub(super) fn end_inherited_pause(
        &mut self,
        host: &dyn Host,
        id: PolicyId,
        state_key: &[u8],
    ) -> Result<()> {
        let Some(running) = self.running.get_mut(&id) else {
            return Ok(());
        };
        let loss = running.paused_group.as_ref().and_then(|watch| watch.loss());
        if loss.is_some_and(|loss| loss != Loss::Swapped) {
            let group = running.runner.policy().target.on(host);
            group.require_exists()?;
            if let Some(Stored::Mark(..)) = Stored::read(host, state_key)? {
                Notes::of(group).remove_all(host)?;
                stored::remove(host, state_key)?;
            }
            running.paused_group = None;
            running.runner.review_at(host.now());
        }
        Ok(())
    }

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
            || self.template_store.is_unreadable(host.db())
        {
            return Ok(());
        }
        let Some(Stored::Mark(target, pause)) = Stored::read(host, state_key)? else {
            return Ok(());
        };
        // If the stream has migrated ahead of its mark, this fails.
        stored::exists(host, &target.key)?;
        let notes = Notes::of(target.on(host));
        if policy.is_none_or(|policy| policy.rules.delivery.retry.is_none()) {
            notes.remove_all(host)?;
        }
        if policy.is_none() || (pause == Pause::None && !notes.exist(host)) {
            stored::remove(host, state_key)?;
        }
        Ok(())
    }

    /// Gives a group under a template its mark, if it has notes. Only the mark tells whose they are.
    pub fn mark_if_noted(&mut self, group: Group, state: &GroupState) -> Result<()> {
        let host = group.stream.host;
        if self.group_states.templates.count() == 0 || !state.notes(host).exist(host) {
            return Ok(());
        }
        match Policy::of(group, self.templates())?.filter(|policy| !policy.has_state_key()) {
            Some(policy) => self.set(host, policy),
            None => Ok(()),
        }
    }
}
