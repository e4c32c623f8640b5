//! Whether another job may start beside those under way.

use super::Task;
use super::job::Job;
use crate::base::error::{Result, refuse};
use crate::base::settings;
use crate::host::Host;
use std::collections::VecDeque;

pub fn require_room(
    active: &VecDeque<Job>,
    host: &dyn Host,
    task: &dyn Task,
    dry_run: bool,
) -> Result<()> {
    let limit = settings::MAX_JOBS.get();
    if active.len() as u64 >= limit {
        refuse!(
            "{limit} jobs are under way, which is the max-jobs setting; see STREAM.JOB LIST \
                 and try again when one has ended"
        );
    }
    let Some(lock) = task.lock().filter(|_| !dry_run) else {
        return Ok(());
    };
    let rival = active.iter().find(|job| {
        job.db() == host.db()
            && !job.record.origin.dry_run
            && job
                .task
                .lock()
                .is_some_and(|other| lock.clashes_with(&other))
    });
    match rival {
        Some(job) => refuse!(
            "job {} is working on the same entries, and both together could handle one \
                 twice; wait for it or cancel it",
            job.record.origin.id
        ),
        None => Ok(()),
    }
}
