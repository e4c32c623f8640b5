//! Removes the oldest entries that every group has read and acknowledged, as far as they are beyond the bounds.

use safestream_common::fence::{is_fenced, without_pads};
use safestream_common::id::Id;

use super::{Counts, Flow, LocalJob, Work};
use crate::bytes::Bytes;
use crate::connect::{Node, Problem, Request};
use crate::native::entries::Purpose;
use crate::native::pace::Pace;
use crate::native::reads::Stream;
use crate::native::walk::listed_groups;

struct Trim {
    key: Bytes,
    /// The first ID after the entries that there were at the start, so that producers cannot keep it going.
    end: Id,
    max_length: Option<u64>,
    /// With `--max-age`: the entries before this ID are too old.
    young_from: Option<Id>,
    /// The first ID that a dry run has not counted.
    counted_until: Id,
    pace: Pace,
}

pub fn trim(
    node: &mut Node,
    key: &Bytes,
    max_length: Option<u64>,
    max_age_ms: Option<u64>,
) -> Result<LocalJob, Problem> {
    let stream = Stream::read(node, key)?;
    listed_groups(node, &stream, false)?;
    let (mut young_from, mut warning) = (None, None);
    if let Some(ms) = max_age_ms {
        // A producer's own ID tells no time, so such an entry is old only if a later one from the clock is.
        let dated = stream.first_in(node, Id::FIRST_FROM_A_CLOCK..=Id::MAX)?;
        let limit = Id::new(node.now_ms()?.saturating_sub(ms), 0);
        young_from = Some(if dated.is_some_and(|id| id < limit) {
            limit
        } else {
            Id::MIN
        });
        warning = (dated.is_none() && stream.length > 0)
            .then(|| "--max-age removes nothing, because the stream's IDs are not times; use --max-length".into());
    }
    let work = Trim {
        key: key.clone(),
        end: stream.last_generated.next().unwrap_or(Id::MAX),
        max_length,
        young_from,
        counted_until: Id::MIN,
        pace: Pace::default(),
    };
    let mut job = LocalJob::new("trim", key, None, Some(stream.length), work);
    job.counts.warning = warning;
    Ok(job)
}

/// The first entry that must stay, and a group that needs it. `None` with no groups.
fn hold(node: &mut Node, stream: &Stream, first: Id) -> Result<Option<(Id, Bytes)>, Problem> {
    // The positions are read first. What is delivered between the two reads comes after them.
    let groups = without_pads(listed_groups(node, stream, false)?);
    let oldest = groups
        .iter()
        .map(|group| stream.pending_request(&group.name, first..=Id::MAX, 1));
    let mut holds = Vec::new();
    for (group, oldest) in groups.iter().zip(node.ask_all(&Vec::from_iter(oldest))?) {
        // The deletion of a fenced group may yet be undone.
        let unread = group
            .position
            .next()
            .filter(|_| !is_fenced(group))
            .unwrap_or(first);
        let pending = oldest?.item(0).item(0).id();
        holds.push((
            pending.map_or(unread, |id| id.min(unread)),
            Bytes(group.name.clone()),
        ));
    }
    Ok(holds.into_iter().min())
}

impl Trim {
    /// Up to `most` entries from `first` to `last`. Answers how many.
    fn remove(
        &mut self,
        node: &mut Node,
        stream: &Stream,
        [first, last]: [Id; 2],
        most: u64,
        is_dry_run: bool,
    ) -> Result<u64, Problem> {
        let trim = || Request::new("XTRIM").word(&self.key).word("MINID");
        let after = |id: Id| id.next().unwrap_or(Id::MAX);
        if !is_dry_run {
            // This takes whole nodes, and needs no payload to be read.
            let removed = node.ask(&trim().word("~").word(after(last)).word("LIMIT").word(most))?;
            if let Some(removed @ 1..) = removed.number() {
                return Ok(removed);
            }
        }
        let ids = stream
            .oldest_ids(node, first..=last, most, Purpose::Work)?
            .ids;
        let Some(&last) = ids.last() else {
            return Ok(0);
        };
        let request = match node.has_what_came_in(7, 0) {
            true => trim().word(after(last)),
            // On Redis 6.2 an exact trim can take too much from a node whose entries are weeks apart.
            false => Request::new("XDEL").word(&self.key).words(&ids),
        };
        if is_dry_run {
            self.counted_until = after(last);
            return Ok(ids.len() as u64);
        }
        Ok(node.ask(&request)?.number().unwrap_or(0))
    }
}

impl Work for Trim {
    fn step(&mut self, node: &mut Node, counts: &mut Counts) -> Result<Flow, Problem> {
        let (page, stream) = (self.pace.next(node), Stream::read(node, &self.key)?);
        let Some(first) = stream.first() else {
            return Ok(Flow::Done);
        };
        let is_bounded = self.max_length.is_some() || self.young_from.is_some();
        let length = stream.length.saturating_sub(if counts.is_dry_run {
            counts.affected
        } else {
            0
        });
        let (until, most) = match (
            self.max_length
                .map_or(0, |most| length.saturating_sub(most)),
            self.young_from,
        ) {
            _ if !is_bounded => (self.end, page),
            (surplus @ 1.., _) => (self.end, page.min(surplus)),
            (0, Some(young_from)) => (self.end.min(young_from), page),
            (0, None) => return Ok(Flow::Done),
        };
        let hold = hold(node, &stream, first)?;
        // With no groups nobody has acknowledged anything, so only a bound says what may go.
        if hold.is_none() && !is_bounded {
            return Ok(Flow::Done);
        }
        let (from, free_until) = (
            first.max(self.counted_until),
            hold.as_ref().map_or(until, |(id, _)| until.min(*id)),
        );
        let removed = match free_until.previous().filter(|&last| last >= from) {
            Some(last) => self.remove(node, &stream, [from, last], most, counts.is_dry_run)?,
            None => 0,
        };
        (counts.examined, counts.affected) = (counts.examined + removed, counts.affected + removed);
        if removed > 0 {
            return Ok(Flow::More);
        }
        if let Some(last) = until.previous().filter(|&last| last >= from)
            && stream.first_in(node, from..=last)?.is_some()
        {
            counts.blocked_by = hold.map(|(_, group)| group);
        }
        Ok(Flow::Done)
    }
}
