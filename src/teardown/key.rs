//! `STREAM.SAFEDEL key`: moves the stream out of the way, drains its pending lists, and leaves
//! the consumers and entries to the server's background thread.

use super::drain::Drain;
use super::{FREED_AT_ONCE, Safeguards};
use crate::base::error::Result;
use crate::base::text::printable;
use crate::base::value::Bytes;
use crate::host::access::{Need, Right};
use crate::host::{Host, ServerFault, WorkLimit, require_commands};
use crate::jobs::{Flow, JobKind, Method, Task, Turn};
use crate::schedule::Schedule;
use crate::stored::{Fields, Kind};
use crate::stream::{GroupInfo, Groups, Id, Stream};
use crate::work::lazyfree::{self, Backlog};
use crate::work::{Effect, Place, Subject};
use std::ops::ControlFlow;
use std::time::Duration;

/// Up to this many entries and the key is small enough to need no job.
const SMALL_BODY: u64 = 1000;
/// Listing more groups than this would take longer than a slice. Such a stream goes to the
/// background thread whole, which the number of its groups guarantees.
const MAX_LISTED_GROUPS: u64 = 1000;
const FREEING_POLL: Duration = Duration::from_millis(5);

enum Phase {
    /// The groups that still hold entries; `None` until they are listed.
    Draining(Option<Vec<Bytes>>),
    Freeing(Option<Backlog>),
}

pub struct DeleteKey {
    key: Bytes,
    safeguards: Safeguards,
    lazyfree: bool,
    method: Method,
    trash: Bytes,
    phase: Phase,
    drain: Drain,
}

impl DeleteKey {
    pub const KIND: JobKind = JobKind {
        form: "safedel-key",
        loaders: &[|fields| Ok(Box::new(Self::load_v1(fields)?))],
    };

    pub fn new(key: &[u8], safeguards: Safeguards, lazyfree: bool) -> Self {
        Self {
            key: key.to_vec(),
            safeguards,
            lazyfree,
            method: Method::Paced,
            trash: Bytes::new(),
            phase: Phase::Draining(None),
            drain: Drain::new(),
        }
    }

    fn load_v1(fields: &Fields) -> Result<Self> {
        let safeguards = Safeguards {
            if_idle_ms: fields.optional_number("ifidle")?,
            force: fields.flag("force")?,
            read_times: None,
        };
        let mut task = Self::new(fields.bytes("key")?, safeguards, fields.flag("lazyfree")?);
        task.trash = Kind::Trash.key(&task.key, &printable(fields.bytes("id")?));
        Ok(task)
    }

    fn unlink(&mut self, host: &dyn Host, key: &[u8]) -> Result<()> {
        host.write(c"UNLINK", &[key])?;
        self.phase = Phase::Freeing(Backlog::now(host));
        Ok(())
    }

    /// False if there is none.
    fn delete_stream(&mut self, stream: Stream, turn: &mut Turn) -> Result<bool> {
        let Some(found) = stream.find()? else {
            return Ok(false);
        };
        let needs_groups = turn.origin.dry_run || self.safeguards.if_idle_ms.is_some();
        let limit = if needs_groups {
            self.safeguards.most_groups()
        } else {
            MAX_LISTED_GROUPS
        };
        let groups = stream.groups_up_to(limit)?;
        self.method = Method::Lazyfree;
        let groups = match groups {
            Groups::Listed(groups) => groups,
            Groups::TooMany(groups) if self.safeguards.if_idle_ms.is_some() => {
                return Err(stream.too_many_groups(groups));
            }
            // The pending entries are not even counted, and `total` stays unknown.
            Groups::TooMany(_) if turn.origin.dry_run => {
                self.phase = Phase::Freeing(None);
                return Ok(true);
            }
            Groups::TooMany(_) => return self.unlink(turn.host, stream.key).map(|()| true),
        };
        self.safeguards.require_all_idle(stream, &groups)?;

        let pending = groups.iter().map(|group| group.pending).sum();
        let weight: u64 = groups.iter().map(GroupInfo::weight).sum();
        turn.counts.total = Some(pending);

        let has_few_parts = weight <= FREED_AT_ONCE && found.length <= SMALL_BODY;
        let is_small = has_few_parts && is_light(stream) && !stream.may_have_idempotent_ids();
        let goes_whole = self.lazyfree
            || (has_few_parts && !is_small)
            || groups.len() as u64 > MAX_LISTED_GROUPS;
        if !goes_whole {
            self.method = Method::Paced;
        }
        if turn.origin.dry_run {
            self.phase = Phase::Freeing(None);
        } else if is_small {
            if groups.is_empty() && turn.host.has_fault(ServerFault::UnlinkNeedsAGroup) {
                lazyfree::pad(stream, &groups)?;
            }
            turn.host.write(c"UNLINK", &[stream.key])?;
            self.phase = Phase::Freeing(None);
        } else if goes_whole {
            lazyfree::unlink(stream, &groups)?;
            self.phase = Phase::Freeing(Backlog::now(turn.host));
        } else {
            return self
                .move_to_trash(stream, &groups, &turn.origin.id)
                .map(|()| true);
        }
        turn.counts.advance(pending, pending);
        Ok(true)
    }

    fn move_to_trash(&mut self, stream: Stream, groups: &[GroupInfo], job_id: &str) -> Result<()> {
        let host = stream.host;
        require_commands(
            host,
            &[c"RENAME", c"PERSIST", c"XGROUP", c"XPENDING", c"XACK"],
        )?;
        self.trash = Kind::Trash.key(&self.key, job_id);
        host.write(c"RENAME", &[&self.key, &self.trash])?;
        // Without this, an expiry could free the trash key on the main thread.
        host.write(c"PERSIST", &[&self.trash])?;
        // The stream is padded now, not at the end, so that a plain `UNLINK` of the trash key is
        // safe at any point.
        lazyfree::pad(Stream::new(host, &self.trash), groups)?;
        self.phase = Phase::Draining(Some(holding_entries(groups.to_vec())));
        Ok(())
    }
}

/// Whether the payloads are small enough to be freed on the main thread.
fn is_light(stream: Stream) -> bool {
    let limit = WorkLimit::new(stream.host, WorkLimit::CALL);
    stream.visit(Id::MIN..=Id::MAX, |entry| {
        if !limit.is_reached() {
            entry.payload_bytes();
        }
        if limit.is_reached() {
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    });
    !limit.is_reached()
}

fn holding_entries(groups: Vec<GroupInfo>) -> Vec<Bytes> {
    groups
        .into_iter()
        .filter(|group| group.pending > 0)
        .map(|group| group.name)
        .collect()
}

impl Task for DeleteKey {
    fn form(&self) -> &'static str {
        Self::KIND.form
    }

    fn subject(&self) -> Subject<'_> {
        Subject::key(&self.key)
    }

    fn effect(&self) -> Effect {
        Effect::Remove
    }

    fn needs(&self) -> Vec<Need> {
        vec![Right::DeleteKey.on(&self.key)]
    }

    fn options(&self, fields: &mut Fields) {
        fields.put_number("ifidle", self.safeguards.if_idle_ms);
        fields.put_flag("force", self.safeguards.force);
        fields.put_flag("lazyfree", self.lazyfree);
    }

    fn begin(&mut self, turn: &mut Turn) -> Result<bool> {
        let key = self.key.clone();
        let stream = Stream::new(turn.host, &key);
        let schedule = Schedule::of(stream);
        let scheduled = schedule.count();
        if scheduled > 0 && turn.host.status().cluster {
            schedule.require_usable()?;
        }
        if !self.delete_stream(stream, turn)? {
            if scheduled == 0 {
                return Ok(false);
            }
            self.phase = Phase::Freeing(None);
            turn.counts.total = Some(0);
        }
        turn.counts.scheduled = Some(scheduled);
        if !turn.origin.dry_run {
            schedule.clear()?;
        }
        Ok(true)
    }

    fn step(&mut self, turn: &mut Turn) -> Result<Flow> {
        let trash = Stream::new(turn.host, &self.trash);
        match &mut self.phase {
            Phase::Freeing(Some(backlog)) if !backlog.is_cleared(turn.host) => {
                return Ok(Flow::Wait("lazyfree", FREEING_POLL));
            }
            Phase::Freeing(_) => return Ok(Flow::Done),
            Phase::Draining(unlisted @ None) => {
                *unlisted = Some(holding_entries(trash.all_groups()?))
            }
            Phase::Draining(Some(groups)) => match groups.last() {
                Some(name) => {
                    self.drain.page(trash.group(name), turn)?;
                    if self.drain.is_over() {
                        groups.pop();
                        self.drain = Drain::new();
                    }
                }
                None => {
                    let spared = trash.all_groups()?.iter().map(|group| group.pending).sum();
                    self.unlink(turn.host, &self.trash.clone())?;
                    turn.counts.advance(spared, spared);
                }
            },
        }
        Ok(Flow::More)
    }

    fn method(&self) -> Method {
        self.method
    }

    fn targets(&self) -> Vec<Subject<'_>> {
        vec![Subject::key(&self.trash)]
    }

    fn is_only_waiting(&self) -> bool {
        matches!(self.phase, Phase::Freeing(_))
    }

    /// Frees the stream only under its trash name. An administrator who has renamed it wants to
    /// keep it.
    fn release(&mut self, host: &dyn Host, place: &Place) -> Result<()> {
        if place.key == self.trash {
            return host.write(c"UNLINK", &[&self.trash]).map(drop);
        }
        let kept = Stream::new(host, &place.key);
        match kept.find() {
            Ok(Some(_)) => lazyfree::unpad(kept, &kept.all_groups()?).map(drop),
            Ok(None) | Err(_) => Ok(()),
        }
    }
}
