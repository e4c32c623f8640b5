//! Deletes by rebuilding: copies what must stay into a new stream, puts that in the old one's
//! place, and leaves the old one to the server's background thread.
//!
//! Entries can be copied in slices, because they never change. Groups change all the time, so they
//! are copied in the last step, together with the swap. Until then the stream is untouched, and any
//! error only discards the copy.

mod effort;
mod entries;
mod groups;
mod header;
mod swap;

pub use groups::Omission;

use crate::base::error::{Code, Result, refuse};
use crate::base::panics::{catch_panic, fault};
use crate::base::text::count;
use crate::host::{Level, ServerFault, require_commands};
use crate::jobs::{Method, Turn, copy_key, discard_copy};
use crate::stream::{Group, Stream};
use crate::work::{Changes, CopyRoom};
use effort::Effort;
use entries::{EntryCopy, orphans_among_entries, with_placeholders};
use groups::Survivors;
use header::Header;
use std::ffi::CStr;

const COMMANDS: &[&CStr] = &[
    c"XADD",
    c"XCLAIM",
    c"XDEL",
    c"XGROUP",
    c"XINFO",
    c"XPENDING",
    c"XSETID",
    c"XTRIM",
    c"EXISTS",
    c"PEXPIREAT",
    c"RENAME",
    c"UNLINK",
];

/// Whether the entries may be copied in slices, if they are too many for one step.
#[derive(Clone, Copy)]
pub enum Slicing {
    Never,
    /// If that is quicker than dropping this many pending entries page by page.
    IfQuickerThan(u64),
    Always,
}

#[derive(Default)]
pub enum Rebuild {
    #[default]
    NotInUse,
    Copying(Copying),
    Done,
}

impl Rebuild {
    pub fn method(&self) -> Method {
        match self {
            Rebuild::NotInUse => Method::Paced,
            Rebuild::Copying(_) | Rebuild::Done => Method::Rebuild,
        }
    }

    pub fn is_copying(&self) -> bool {
        matches!(self, Rebuild::Copying(_))
    }

    pub fn is_done(&self) -> bool {
        matches!(self, Rebuild::Done)
    }

    /// Does the whole rebuild if it fits one step, and otherwise only plans it. An error says why
    /// there is none.
    pub fn start(
        &mut self,
        group: Group,
        omission: Omission,
        slicing: Slicing,
        turn: &mut Turn,
    ) -> Result<()> {
        if !turn.origin.dry_run {
            // After a restart, nothing says what the earlier copy has missed.
            discard_copy(turn.host, group.stream.key, &turn.origin.id)?;
        }
        let (mut copying, survivors) = Copying::plan(group, omission, slicing, turn.changes)?;
        if turn.origin.dry_run {
            survivors.count_omitted(turn.counts);
            *self = Rebuild::Done;
            return Ok(());
        }
        if copying.is_one_step {
            let outcome = catch_panic(|| copying.run_at_once(group, &survivors, turn));
            return self.conclude(outcome.map(|()| true), group, turn);
        }
        *self = Rebuild::Copying(copying);
        Ok(())
    }

    /// After any error but `TRYAGAIN`, the rebuild is over and the stream is as it was.
    pub fn step(&mut self, group: Group, turn: &mut Turn) -> Result<()> {
        let Rebuild::Copying(copying) = self else {
            return Ok(());
        };
        match catch_panic(|| copying.step(group, turn)) {
            Err(error) if error.is(Code::TryAgain) => Err(error),
            outcome => self.conclude(outcome, group, turn),
        }
    }

    fn conclude(&mut self, is_swapped: Result<bool>, group: Group, turn: &Turn) -> Result<()> {
        match is_swapped {
            Ok(false) => {}
            Ok(true) => *self = Rebuild::Done,
            Err(error) => {
                *self = Rebuild::NotInUse;
                discard_copy(turn.host, group.stream.key, &turn.origin.id)?;
                return Err(error);
            }
        }
        Ok(())
    }
}

/// For a job that can do its work page by page instead: an error of a rebuild becomes the record's
/// `paced-because`.
pub fn or_paced(outcome: Result<()>, turn: &mut Turn) -> Result<()> {
    match outcome {
        Err(error) if error.is(Code::TryAgain) => return Err(error),
        Err(cause) => {
            let message = format!(
                "job {} is paced, and does not rebuild: {}",
                turn.origin.id,
                cause.message()
            );
            turn.host.log(Level::Notice, &message);
            turn.counts.paced_because = Some(cause.message().into());
        }
        Ok(()) => turn.counts.paced_because = None,
    }
    Ok(())
}

pub struct Copying {
    omission: Omission,
    is_one_step: bool,
    entries: EntryCopy,
    changes_at_start: Changes,
}

impl Copying {
    fn plan(
        group: Group,
        omission: Omission,
        slicing: Slicing,
        changes_at_start: Changes,
    ) -> Result<(Self, Survivors)> {
        let (stream, host) = (group.stream, group.stream.host);
        if host.has_fault(ServerFault::BrokenTransactions) {
            refuse!("this server could pass only a part of the swap to its replicas; upgrade it");
        }
        require_commands(host, COMMANDS)?;
        let mut survivors = Survivors::read(group, omission)?;
        let (length, of_entries) = (stream.require()?.length, Effort::of_entries(stream)?);
        Header::read(stream)?.require_copyable(survivors.pending_ids().last())?;
        survivors.list_consumers(stream)?;

        let effort = of_entries + survivors.effort;
        let is_one_step = effort.fits_one_step();
        match slicing {
            _ if is_one_step => {}
            Slicing::Never => refuse!(
                "what must stay, with {} entries, is too much to copy in one step",
                count(length)
            ),
            Slicing::IfQuickerThan(pending) if effort.is_slower_than_dropping(pending) => refuse!(
                "copying {} entries would take longer than dropping {} pending ones",
                count(length),
                count(pending)
            ),
            Slicing::IfQuickerThan(_) | Slicing::Always => {}
        }
        CopyRoom::read(host, is_one_step).take(effort.bytes)?;
        let entries = EntryCopy::new(length, of_entries);
        Ok((
            Self {
                omission,
                is_one_step,
                entries,
                changes_at_start,
            },
            survivors,
        ))
    }

    fn run_at_once(&mut self, group: Group, survivors: &Survivors, turn: &mut Turn) -> Result<()> {
        let (stream, key) = (group.stream, copy_key(group.stream.key, &turn.origin.id));
        let (copy, mut pending) = (Stream::new(turn.host, &key), survivors.pending_ids());
        swap::require_settled_slot(stream)?;
        // Data from Redis 6.2 can have deletions without a `max-deleted-entry-id`, and an `XDEL` of
        // their placeholders would set one for good. In one step the groups can go first instead.
        let groups_go_first = !orphans_among_entries(stream, &pending).is_empty();
        if groups_go_first {
            with_placeholders(copy, &std::mem::take(&mut pending), || {
                survivors.write(copy)
            })?;
        }
        let Some(surplus) = self.entries.catch_up(
            stream,
            copy,
            &pending,
            &mut CopyRoom::read(turn.host, true),
            &|| false,
        )?
        else {
            refuse!("the copy did not end");
        };
        if !groups_go_first {
            survivors.write(copy)?;
        }
        surplus.remove(copy)?;
        self.finish(group, copy, survivors, turn)
    }

    /// One slice. True once the copy has taken the stream's place.
    fn step(&mut self, group: Group, turn: &mut Turn) -> Result<bool> {
        let (stream, host, started) = (group.stream, turn.host, turn.host.now());
        let key = copy_key(stream.key, &turn.origin.id);
        let copy = Stream::new(host, &key);
        self.require_undisturbed(turn)?;
        swap::require_settled_slot(stream)?;
        let (mut room, mut survivors) = (
            CopyRoom::read(host, false),
            Survivors::read(group, self.omission)?,
        );
        room.take(survivors.effort.bytes)?;
        let (pending, deadline) = (
            survivors.pending_ids(),
            turn.deadline.at_least(host.clock().since(started)),
        );
        let Some(surplus) = self
            .entries
            .catch_up(stream, copy, &pending, &mut room, &|| deadline.is_due())?
        else {
            return Ok(false);
        };
        survivors.list_consumers(stream)?;
        survivors.write(copy)?;
        surplus.remove(copy)?;
        self.finish(group, copy, &survivors, turn).map(|()| true)
    }

    /// Sets the counters of a copy that has everything else, checks it, and swaps it in.
    fn finish(
        &self,
        group: Group,
        copy: Stream,
        survivors: &Survivors,
        turn: &mut Turn,
    ) -> Result<()> {
        let header = Header::read(group.stream)?;
        header.require_copyable(survivors.pending_ids().last())?;
        header.write(copy)?;
        survivors.write_read_counters(copy)?;
        fault::site("rebuild");
        survivors.require_same(copy)?;
        let deleted = (self.omission == Omission::Group).then_some(group);
        swap::swap(
            group.stream,
            copy,
            &survivors.originals(),
            deleted,
            turn.watchlist,
        )?;
        survivors.count_omitted(turn.counts);
        Ok(())
    }

    fn require_undisturbed(&self, turn: &Turn) -> Result<()> {
        let (now, before) = (turn.changes, self.changes_at_start);
        if now.renumberings != before.renumberings {
            refuse!("XSETID was used during the copy, so an ID may now stand for another entry");
        }
        if now.repositionings != before.repositionings
            && matches!(self.omission, Omission::PendingUpTo(_))
        {
            refuse!(
                "a group was given a new position during the copy, so old IDs may be new deliveries"
            );
        }
        Ok(())
    }
}
