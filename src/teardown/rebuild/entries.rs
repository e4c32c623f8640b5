//! Copies a stream's entries, while clients add, trim and delete.
//!
//! Every entry of the stream gets into the copy, so the two are equal once their lengths are. The
//! copy also has a placeholder for each orphan that is to stay pending, because the server makes
//! only an existing entry pending.

use super::effort::Effort;
use crate::base::error::{Error, Result, refuse};
use crate::base::value::Strings;
use crate::host::{Direction, WorkLimit};
use crate::stream::{Id, Stream};
use crate::work::CopyRoom;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

const COPIED_PER_PAGE: usize = 32;
const WORK_PER_PAGE: u64 = 32 << 10;
const COMPARED_PER_PAGE: usize = 128;
/// The copy gives up on the producers after this many times the first length, and this many more.
const MOST_LENGTHS_COPIED: u64 = 4;
const MOST_EXTRA_ENTRIES: u64 = 20_000;
/// It gives up on deletions after comparing the streams from end to end this many times.
const MOST_COMPARISONS: u64 = 8;

pub struct EntryCopy {
    /// Every lower ID has been copied. `None` after the largest ID.
    next: Option<Id>,
    length: u64,
    left_to_copy: u64,
    effort_per_entry: Effort,
    /// How many of the copy's entries are known to lie before the stream's first, and the last of
    /// them.
    outdated: u64,
    last_outdated: Option<Id>,
    /// Where the search for deleted entries goes on.
    compare_from: Id,
    comparisons: u64,
}

/// What a complete copy has beyond the stream's entries. It goes once the orphans are pending.
pub struct Surplus {
    oldest: u64,
    among_entries: Vec<Id>,
}

impl Surplus {
    pub fn remove(&self, copy: Stream) -> Result<()> {
        copy.delete_entries(&self.among_entries)?;
        // Unlike `XDEL`, a trim leaves `max-deleted-entry-id` alone, which nothing can set back to 0.
        if self.oldest > 0 {
            copy.trim_oldest(self.oldest)?;
        }
        Ok(())
    }
}

fn diverged() -> Error {
    Error::new("the copy was evicted or changed by someone else")
}

impl EntryCopy {
    pub fn new(length: u64, effort: Effort) -> Self {
        Self {
            next: Some(Id::MIN),
            length: 0,
            left_to_copy: length.saturating_mul(MOST_LENGTHS_COPIED) + MOST_EXTRA_ENTRIES,
            effort_per_entry: effort.scaled(1, length),
            outdated: 0,
            last_outdated: None,
            compare_from: Id::MIN,
            comparisons: 0,
        }
    }

    /// Works until the copy is complete, or `is_due`. `pending` has the IDs that are to stay pending.
    pub fn catch_up(
        &mut self,
        stream: Stream,
        copy: Stream,
        pending: &BTreeSet<Id>,
        room: &mut CopyRoom,
        is_due: &dyn Fn() -> bool,
    ) -> Result<Option<Surplus>> {
        if copy
            .find()?
            .map_or((0, false), |found| (found.length, found.expires))
            != (self.length, false)
        {
            return Err(diverged());
        }
        let first = stream.first_in(Id::MIN..=Id::MAX);
        loop {
            let is_copied = self.copy_page(stream, copy, pending, room)?;
            if self.retire_page(copy, first, pending)? && is_copied {
                break;
            }
            if is_due() {
                return Ok(None);
            }
        }
        let among_entries = orphans_among_entries(stream, pending);
        let wanted = stream.require()?.length + self.outdated + among_entries.len() as u64;
        if let Some(first) = first
            && !self.follow_deletions(stream, copy, first, wanted, pending, is_due)?
        {
            return Ok(None);
        }
        if self.length != wanted {
            return Err(diverged());
        }
        if !self
            .effort_per_entry
            .times(self.outdated)
            .of_trimming()
            .fits_one_step()
        {
            refuse!("too many entries were trimmed during the copy, behind one that is pending");
        }
        Ok(Some(Surplus {
            oldest: self.outdated,
            among_entries,
        }))
    }

    /// True if it has reached the end of the stream.
    fn copy_page(
        &mut self,
        stream: Stream,
        copy: Stream,
        pending: &BTreeSet<Id>,
        room: &mut CopyRoom,
    ) -> Result<bool> {
        let Some(from) = self.next else {
            return Ok(true);
        };
        let (limit, mut page, mut end) = (
            WorkLimit::new(stream.host, WORK_PER_PAGE),
            BTreeMap::new(),
            Id::MAX,
        );
        let (meter, mut outcome) = (stream.host.work_meter(), Ok(()));
        stream.visit(from..=Id::MAX, |entry| {
            let effort = Effort::of_entry(entry, meter, |entry| {
                drop(page.insert(entry.id(), entry.payload()))
            });
            outcome = effort.and_then(|effort| room.take(effort.bytes));
            if outcome.is_ok() && page.len() < COPIED_PER_PAGE && !limit.is_reached() {
                return ControlFlow::Continue(());
            }
            end = entry.id();
            ControlFlow::Break(())
        });
        outcome?;
        // With large entries, a page may never have room to see the end of the stream.
        if stream.last_in(end..=Id::MAX) == Some(end) {
            end = Id::MAX;
        }
        for &id in pending.range(from..=end) {
            page.entry(id).or_insert_with(placeholder);
        }
        for (id, fields) in &page {
            copy.append_as(&id.text(), fields.iter())?;
            (self.next, self.length) = (id.next(), self.length + 1);
        }
        match self.left_to_copy.checked_sub(page.len() as u64) {
            Some(left) => self.left_to_copy = left,
            None => {
                refuse!("the producers add entries faster than they are copied; raise cpu-percent")
            }
        }
        Ok(end == Id::MAX)
    }

    /// Counts some of the entries that the stream has trimmed off, and removes them unless one is
    /// pending. True if no more of that is to be done.
    fn retire_page(
        &mut self,
        copy: Stream,
        first: Option<Id>,
        pending: &BTreeSet<Id>,
    ) -> Result<bool> {
        let start = self.last_outdated.map_or(Some(Id::MIN), Id::next);
        let Some((start, end)) = start.zip(first.map_or(Some(Id::MAX), Id::previous)) else {
            return Ok(true);
        };
        let counted = copy.count_up_to(
            start..=end,
            Direction::OldestFirst,
            COMPARED_PER_PAGE as u64,
        );
        self.outdated += counted.count;
        self.last_outdated = counted.last.or(self.last_outdated);
        let is_needed = pending
            .first()
            .is_some_and(|&id| Some(id) <= self.last_outdated);
        if self.outdated == 0 || is_needed {
            return Ok(counted.is_all);
        }
        let trimmed = copy.trim_oldest(self.outdated.min(COMPARED_PER_PAGE as u64))?;
        (self.outdated, self.length) = (self.outdated - trimmed, self.length - trimmed);
        Ok(counted.is_all && self.outdated == 0)
    }

    /// True once the copy is down to the `wanted` length.
    fn follow_deletions(
        &mut self,
        stream: Stream,
        copy: Stream,
        first: Id,
        wanted: u64,
        pending: &BTreeSet<Id>,
        is_due: &dyn Fn() -> bool,
    ) -> Result<bool> {
        // A consumer that deletes what it has handled works near the start, so that comes first.
        let mut near_start = Some(first);
        while let Some(from) = near_start.filter(|_| self.length > wanted) {
            let length = self.length;
            near_start = self
                .delete_page(stream, copy, from, pending)?
                .filter(|_| self.length < length && !is_due());
        }
        while self.length > wanted {
            let next = self.delete_page(stream, copy, self.compare_from.max(first), pending)?;
            self.move_comparison(next)?;
            if is_due() {
                break;
            }
        }
        Ok(self.length <= wanted)
    }

    /// Deletes from the copy what the stream no longer has, and answers where to go on.
    fn delete_page(
        &mut self,
        stream: Stream,
        copy: Stream,
        from: Id,
        pending: &BTreeSet<Id>,
    ) -> Result<Option<Id>> {
        let (limit, mut ids) = (stream.page_limit(), Vec::new());
        copy.visit(from..=Id::MAX, |entry| {
            ids.push(entry.id());
            match ids.len() < COMPARED_PER_PAGE && !limit.is_reached() {
                true => ControlFlow::Continue(()),
                false => ControlFlow::Break(()),
            }
        });
        let are_gone = stream.orphaned(ids.iter().copied(), stream.page_limit());
        ids.truncate(are_gone.len());
        let gone = ids
            .iter()
            .zip(are_gone)
            .filter(|(id, is_gone)| *is_gone && !pending.contains(id));
        self.length -= copy.delete_entries(&gone.map(|(id, _)| *id).collect::<Vec<_>>())?;
        Ok(ids.last().and_then(|id| id.next()))
    }

    fn move_comparison(&mut self, next: Option<Id>) -> Result<()> {
        self.compare_from = next.unwrap_or(Id::MIN);
        self.comparisons += u64::from(next.is_none());
        if self.comparisons > MOST_COMPARISONS {
            refuse!("entries are deleted all over the stream, faster than the copy can follow");
        }
        Ok(())
    }
}

/// The orphans of `pending` that come after the stream's first entry.
pub fn orphans_among_entries(stream: Stream, pending: &BTreeSet<Id>) -> Vec<Id> {
    let first = stream.first_in(Id::MIN..=Id::MAX);
    let ids = first
        .into_iter()
        .flat_map(|first| pending.range(first..))
        .copied();
    let lookups = ids
        .clone()
        .zip(stream.orphaned(ids, WorkLimit::new(stream.host, u64::MAX)));
    lookups
        .filter_map(|(id, is_orphan)| is_orphan.then_some(id))
        .collect()
}

/// Runs `claim` while the new stream `copy` has these IDs. Afterwards it is empty, and takes any ID.
pub fn with_placeholders(
    copy: Stream,
    ids: &BTreeSet<Id>,
    claim: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let fields = placeholder();
    for id in ids {
        copy.append_as(&id.text(), fields.iter())?;
    }
    claim()?;
    copy.trim_oldest(u64::MAX)?;
    copy.host.write(c"XSETID", &[copy.key, b"0-0"]).map(drop)
}

fn placeholder() -> Strings {
    let mut fields = Strings::default();
    fields.push(b"safestream:orphan");
    fields.push(b"");
    fields
}
