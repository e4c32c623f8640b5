//! Keeps a job's stored form in step with the job: checkpoints, the clean-up at its end, and
//! leaving it to another server.

use super::{Ending, Job, RETRY};
use crate::base::error::{Code, Result};
use crate::base::panics::catch_panic;
use crate::host::Host;
use crate::jobs::{discard_copy, stored_form};
use crate::stored;

impl Job {
    pub(super) fn record_state(&mut self, host: &dyn Host) {
        let written = catch_panic(|| match self.ending {
            Some(_) => self.clean_up(host),
            None => self.checkpoint(host),
        });
        host.select(self.db());
        match (written, self.ending.clone()) {
            (Err(error), _) if error.is(Code::TryAgain) && self.is_stored() => {
                self.follow_slot(host)
            }
            (Ok(()), None) => self.unsaved = false,
            (Err(error), None) => self.ending = Some(error.into()),
            (Ok(()), Some(ending)) => self.end(host, ending),
            (Err(error), Some(_)) => self.end(host, error.into()),
        }
    }

    /// The slot is migrating, or the cluster is down. The job goes where its stored form goes.
    fn follow_slot(&mut self, host: &dyn Host) {
        if host.key_info(&self.state_key).is_some() {
            // A cancellation cannot be completed without the stream. Stored as a pause, it at
            // least keeps the next node from doing more of the work.
            self.last_checkpoint = None;
            let pause = stored_form::pause(self.is_told_to_stop());
            self.unsaved = self.unsaved && stored::update(host, &self.state_key, &pause).is_err();
            self.wait(host, "cluster", RETRY);
        } else {
            self.hand_over(
                host,
                "its slot moved to another node, where the job carries on",
            );
        }
    }

    /// Ends the job on this server without a write. The server that now has its stored form carries
    /// on.
    pub fn hand_over(&mut self, host: &dyn Host, why: &str) {
        let warning = match (self.unsaved && self.is_told_to_stop(), self.is_cancelled) {
            (true, _) => {
                "; it was told to stop, but that could not be stored, so repeat that command"
            }
            (false, true) if self.is_stored() => {
                "; it could not be cancelled here, and is paused there"
            }
            (false, _) => "",
        };
        self.record.goes_on_elsewhere = self.is_stored() && !self.is_told_to_stop();
        self.end(host, Ending::Failed(format!("{why}{warning}")));
    }

    /// Writes the stored form again if it was evicted or deleted. Checking before the work also
    /// proves that the checkpoint after it can be written.
    pub(super) fn store_again_if_missing(&mut self, host: &dyn Host) -> Result<()> {
        if self.is_stored() && !stored::exists(host, &self.state_key)? {
            self.store(host)?;
        }
        Ok(())
    }

    fn store(&mut self, host: &dyn Host) -> Result<()> {
        let fields = stored_form::whole(&self.record, &*self.task);
        let version = fields.needed_version();
        stored::replace(host, &self.state_key, fields)?;
        (self.stored_version, self.last_checkpoint) = (Some(version), None);
        Ok(())
    }

    fn checkpoint(&mut self, host: &dyn Host) -> Result<()> {
        if !self.changes_data() {
            return self.remove_state_key(host);
        }
        let changes = stored_form::changing(&self.record, &*self.task);
        if self.stored_version >= Some(changes.needed_version())
            && host.key_info(&self.state_key).is_some()
        {
            // A job that waits comes here again and again.
            if self.last_checkpoint.as_ref() != Some(&changes) {
                stored::update(host, &self.state_key, &changes)?;
                self.last_checkpoint = Some(changes);
            } else {
                stored::exists(host, &self.state_key)?;
            }
            Ok(())
        } else {
            self.store(host)
        }
    }

    fn clean_up(&mut self, host: &dyn Host) -> Result<()> {
        if self.ending != Some(Ending::Done) && self.changes_data() {
            self.require_not_migrating(host)?;
            match self.must_finish() {
                true => self.finish_natively(host)?,
                false => self.release(host)?,
            }
        }
        if self.changes_data() {
            discard_copy(host, &self.record.key, &self.record.origin.id)?;
        }
        self.remove_state_key(host)
    }

    fn require_not_migrating(&self, host: &dyn Host) -> Result<()> {
        let targets = self.task.targets();
        if self.is_stored() {
            // A key that `MIGRATE` took looks deleted, but in a migrating slot these calls fail. So
            // the job is not undone when it has only moved.
            for key in targets
                .iter()
                .map(|target| target.key)
                .chain([&self.state_key[..]])
            {
                stored::exists(host, key)?;
            }
        }
        Ok(())
    }

    fn release(&mut self, host: &dyn Host) -> Result<()> {
        let place = self.place();
        host.select(place.db);
        self.task.release(host, &place)?;
        host.select(self.db());
        Ok(())
    }

    fn remove_state_key(&mut self, host: &dyn Host) -> Result<()> {
        if self.is_stored() {
            stored::remove(host, &self.state_key)?;
            self.stored_version = None;
        }
        Ok(())
    }
}
