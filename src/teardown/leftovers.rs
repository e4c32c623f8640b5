//! Undoes the fences, pads, trash keys and copies whose job has gone.
//!
//! A stream can be copied, renamed or migrated without its job's stored key, and that key can be
//! evicted or lost in a crash.

use crate::base::error::{Code, Result, refuse};
use crate::base::settings::MAX_CONSUMERS;
use crate::base::text::{count, shown};
use crate::host::{Host, Level};
use crate::jobs::fence::{Fence, deletion_key, has_deletion_job, is_fenced};
use crate::jobs::{Jobs, Method, Record};
use crate::stored::{self, Kind};
use crate::stream::{GroupInfo, Stream};
use crate::work::lazyfree::{self, is_pad};
use crate::work::{Effect, Gate, Place};
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

/// How soon to try again while the gate holds writes back.
const RETRY: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Leftovers {
    to_check: BTreeSet<Place>,
    /// The trash keys and copies that the current scan has found. They are checked when it ends,
    /// because it may not have reached their jobs yet.
    trash_seen: BTreeSet<Place>,
    /// A failure is logged once for each key.
    reported: BTreeSet<Place>,
    due: Option<Instant>,
}

impl Leftovers {
    /// Notes a user's stream in the selected database if it has a fence or pad groups whose job may
    /// have gone.
    pub fn notice_stream(&mut self, stream: Stream, groups: &[GroupInfo]) {
        let is_stray = |info: &GroupInfo| {
            is_pad(info) || (is_fenced(info) && !has_deletion_job(stream.group(&info.name)))
        };
        if groups.iter().any(is_stray) {
            self.check(Place::new(stream.host.db(), stream.key), stream.host.now());
        }
    }

    pub fn notice_trash(&mut self, place: Place) {
        self.trash_seen.insert(place);
    }

    /// Queues the trash keys that a finished scan has found. `may_have_job` says where the scan
    /// could not read a job.
    pub fn check_seen_trash(&mut self, now: Instant, may_have_job: impl Fn(&Place) -> bool) {
        for place in std::mem::take(&mut self.trash_seen) {
            if !may_have_job(&place) {
                self.check(place, now);
            }
        }
    }

    fn check(&mut self, place: Place, now: Instant) {
        self.to_check.insert(place);
        self.due.get_or_insert(now);
    }

    pub fn due(&self) -> Option<Instant> {
        self.due
    }

    /// Deals with one key. True if its slot is on the move, so that a later scan must find it again.
    pub fn work(&mut self, host: &dyn Host, gate: &mut Gate, jobs: &Jobs) -> bool {
        if gate.hold(host, Effect::Bookkeeping).is_some() {
            self.due = Some(host.now() + RETRY);
            return false;
        }
        let mut needs_another_scan = false;
        if let Some(place) = self.to_check.pop_first() {
            host.select(place.db);
            let stream = Stream::new(host, &place.key);
            match clean_up(stream, jobs) {
                Err(error) if error.is(Code::TryAgain) => needs_another_scan = true,
                Err(error) if !error.is(Code::WrongType) && self.reported.insert(place.clone()) => {
                    report(stream, &format!("could not clean up: {}", error.message()));
                }
                _ => {}
            }
        }
        self.due = (!self.to_check.is_empty()).then(|| host.now());
        needs_another_scan
    }
}

fn clean_up(stream: Stream, jobs: &Jobs) -> Result<()> {
    if stream.find()?.is_none() {
        return Ok(());
    }
    // While a slot migrates, the job may already be on the other node. Naming a missing key then
    // fails with `TRYAGAIN`.
    stored::exists(stream.host, &Kind::Job.key(stream.key, ""))?;
    match Kind::of(stream.key) {
        Some(Kind::Trash | Kind::Copy) => remove_trash(stream, jobs),
        _ => remove_marks(stream, jobs),
    }
}

fn remove_trash(trash: Stream, jobs: &Jobs) -> Result<()> {
    let is_owner = |job: &Record| {
        let kind = if job.method == Method::Rebuild {
            Kind::Copy
        } else {
            Kind::Trash
        };
        kind.key(&job.key, &job.origin.id) == trash.key
    };
    if jobs.active().any(is_owner) {
        return Ok(());
    }
    lazyfree::list_and_unlink(trash)?;
    report(
        trash,
        "its deletion job has gone, so it is freed in the background",
    );
    Ok(())
}

fn remove_marks(stream: Stream, jobs: &Jobs) -> Result<()> {
    let groups = stream.groups()?;
    if !lazyfree::is_about_to_expire(stream) && lazyfree::unpad(stream, &groups)? > 0 {
        report(
            stream,
            "it is no longer being deleted, so its pad groups were removed",
        );
    }
    for info in groups.iter().filter(|info| is_fenced(info)) {
        let group = stream.group(&info.name);
        if has_deletion_job(group) || jobs.has_job_at(stream.host.db(), &deletion_key(group)) {
            continue;
        }
        if info.consumers > MAX_CONSUMERS.get() + 1 {
            refuse!(
                "group {} gets no deliveries, and its position is among {} consumers that are too many \
                 to list; raise max-consumers for a while to have it restored",
                shown(group.name),
                count(info.consumers)
            );
        }
        if let Some(fence) = Fence::from_label(group, info)? {
            fence.lift(group)?;
            let (name, position) = (shown(group.name), fence.position());
            report(
                stream,
                &format!(
                    "the deletion of group {name} has no job here, so the group is back at {position}"
                ),
            );
        }
    }
    Ok(())
}

fn report(stream: Stream, what: &str) {
    let (key, db) = (shown(stream.key), stream.host.db());
    stream
        .host
        .log(Level::Warning, &format!("key {key} db {db}: {what}"));
}
