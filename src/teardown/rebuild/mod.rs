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
use crate::stream::{Group, Stream};
use crate::work::jobs::{Method, Turn, copy_key, discard_copy};
use crate::work::{Changes, require_room_for_copy};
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
        let (copying, survivors) = Copying::plan(group, omission, slicing, turn.changes)?;
        if turn.origin.dry_run {
            survivors.count_omitted(turn.counts);
            *self = Rebuild::Done;
            return Ok(());
        }
        let is_one_step = copying.is_one_step;
        *self = Rebuild::Copying(copying);
        if is_one_step {
            self.step(group, turn)?;
        }
        Ok(())
    }

    /// After any error but the `TRYAGAIN` of a copy in slices, the rebuild is over and the stream is
    /// as it was.
    pub fn step(&mut self, group: Group, turn: &mut Turn) -> Result<()> {
        let Rebuild::Copying(copying) = self else {
            return Ok(());
        };
        match catch_panic(|| copying.step(group, turn)) {
            Ok(false) => {}
            Ok(true) => *self = Rebuild::Done,
            Err(error) if error.is(Code::TryAgain) && !copying.is_one_step => return Err(error),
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
        let survivors = Survivors::read(group, omission)?;
        Header::read(stream)?.require_copyable(survivors.pending_ids().last())?;

        let (length, of_entries) = (stream.require()?.length, Effort::of_entries(stream)?);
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
        require_room_for_copy(host, effort.bytes, is_one_step)?;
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

    /// True once the copy has taken the stream's place.
    fn step(&mut self, group: Group, turn: &mut Turn) -> Result<bool> {
        let (stream, host, started) = (group.stream, turn.host, turn.host.now());
        let key = copy_key(stream.key, &turn.origin.id);
        let copy = Stream::new(host, &key);
        if !self.is_one_step {
            self.require_undisturbed(turn)?;
        }
        swap::require_settled_slot(stream)?;
        let survivors = Survivors::read(group, self.omission)?;
        let deadline = turn.deadline.at_least(host.clock().since(started));
        let is_due = || !self.is_one_step && deadline.is_due();
        let mut pending = survivors.pending_ids();
        // Data from Redis 6.2 can have deletions without a `max-deleted-entry-id`, and an `XDEL` of
        // their placeholders would set one for good. In one step the groups can go first instead.
        let groups_go_first =
            self.is_one_step && !orphans_among_entries(stream, &pending).is_empty();
        if groups_go_first {
            with_placeholders(copy, &std::mem::take(&mut pending), || {
                survivors.write(stream, copy)
            })?;
        }
        let Some(surplus) = self.entries.catch_up(stream, copy, &pending, &is_due)? else {
            return Ok(false);
        };

        let header = Header::read(stream)?;
        header.require_copyable(pending.last())?;
        if !groups_go_first {
            survivors.write(stream, copy)?;
        }
        surplus.remove(copy)?;
        header.write(copy)?;
        survivors.write_read_counters(copy)?;
        fault::site("rebuild");
        survivors.require_same(copy)?;

        swap::swap(stream, copy, &survivors.originals(), turn.watchlist)?;
        if self.omission == Omission::Group {
            // The copy has the group, empty, so that its readers and subscribers are told natively.
            group.manage("DESTROY", &[])?;
        }
        survivors.count_omitted(turn.counts);
        Ok(true)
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
        require_room_for_copy(turn.host, 0, false)
    }
}
