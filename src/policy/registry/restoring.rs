//! A policy ends by `STREAM.POLICY DEL`, by a flush, or when its slot leaves. If its key is evicted or
//! deleted, that is written again.

use super::Policies;
use crate::base::error::Result;
use crate::host::Host;
use crate::policy::log_change;
use crate::rules::{Policy, Source};
use crate::stored;
use crate::work::Place;

impl Policies {
    /// The policy that is being run for `place`, if its key has gone and should be written again.
    pub(super) fn unstored(&self, host: &dyn Host, place: &Place) -> Option<Policy> {
        let running = self.running.get(&self.directory.policy_at(place)?)?;
        let policy = running.runner.policy();
        let is_paused = || {
            running
                .paused_group
                .as_ref()
                .is_some_and(|watch| watch.loss().is_none())
        };
        let is_missing = (policy.source == Source::Own || is_paused())
            && running.runner.is_applied()
            && host.key_info(&place.key).is_none()
            // Whoever deletes the stream too is clearing up, but a server may evict both.
            && (host.status().evicts || host.key_info(&policy.target.key).is_some())
            // This fails if the slot is leaving, or has left.
            && stored::exists(host, &place.key).is_ok();
        is_missing.then(|| policy.clone())
    }

    pub(super) fn store_again_if_missing(&self, host: &dyn Host, place: &Place) -> Result<()> {
        let Some(policy) = self.unstored(host, place) else {
            return Ok(());
        };
        stored::replace(host, &place.key, policy.stored_form().to_fields())?;
        log_change(
            policy.target.on(host),
            "stored again",
            "the module, as its key was evicted or deleted",
        );
        Ok(())
    }
}
