//! Counts the entries that were removed before a group had read them.
//!
//! Every entry that was ever added has been read, is waiting, or is lost. The server counts those added,
//! so the loss between two looks is what the other two figures do not account for.

use crate::base::counters::LOST_UNREAD;
use crate::base::error::Result;
use crate::catalog::{Asked, Column, Kept, Row, StreamTable};
use crate::stream::{Group, GroupInfo, Id};
use std::ops::RangeInclusive;
use std::rc::Rc;

/// Past this many groups, others make room.
const MOST_GROUPS: usize = 100_000;

#[derive(Clone, Copy, Debug, Default)]
pub struct Loss {
    pub entries: u64,
    /// The Unix time at which the latest were found.
    pub latest_ms: u64,
}

/// A group at one look.
#[derive(Clone, Copy)]
struct Look {
    position: Id,
    /// The server's count, of which only differences can be trusted.
    entries_read: Option<u64>,
    /// At most this many of the entries added so far were no longer waiting.
    settled: u64,
    is_exact: bool,
    /// `None` if the group may get further than later reads ask for.
    asked: Option<Asked>,
}

impl Look {
    /// At most how many entries are read or known to be lost, by the server's count of those `read`.
    fn settled_by_count(self, read: u64, not_waiting: u64) -> Option<u64> {
        let from_the_start = read.max(self.settled);
        let Some(before) = self.entries_read else {
            return Some(from_the_start);
        };
        let by_difference = self.settled + read.checked_sub(before).filter(|&more| more > 0)?;
        // Newer servers add the lost entries to the count at the next read. They must not count twice.
        Some(match self.is_exact && by_difference > not_waiting {
            true => from_the_start,
            false => by_difference,
        })
    }

    /// The same, by what readers have asked for. On those servers only this shows a loss that a read has passed.
    fn settled_by_requests(self, asked: Asked) -> Option<u64> {
        Some(self.settled.saturating_add(asked.since(self.asked?)?))
    }
}

/// What a survey knows of a group.
pub struct Surveyed {
    pub waiting: RangeInclusive<u64>,
    /// The server's count of entries read can be too low after a failover. So it stands in for an earlier
    /// look only if the data has always been on this server.
    pub is_born_here: bool,
    /// `None` while a read that has been counted may still get entries.
    pub asked: Option<Asked>,
}

#[derive(Clone, Copy, Default)]
struct Record {
    loss: Loss,
    last_look: Option<Look>,
    /// A trim has reached the group's position. Every look is then exact, until the group reads again.
    is_overrun: bool,
}

pub struct Losses(Rc<Column<Record>>);

impl Losses {
    pub fn new(table: &StreamTable) -> Self {
        Self(table.add_column(Kept::WhileMeasured, MOST_GROUPS))
    }

    fn record(&self, group: Group) -> Record {
        self.0.get(self.0.row_of_group(group)).unwrap_or_default()
    }

    pub fn of(&self, group: Group) -> Loss {
        self.record(group).loss
    }

    /// Whether trims need not be watched for this group's unread entries, as they will be counted anyway.
    pub fn is_overrun(&self, group: Group, position: Id) -> bool {
        let record = self.record(group);
        record.is_overrun
            && record
                .last_look
                .is_some_and(|look| look.position == position)
    }

    /// A trim is about to reach the group's position.
    pub fn begin_overrun(&self, group: Group, info: &GroupInfo) -> Result<()> {
        self.look(group, info, None, true)
    }

    /// The group is about to read.
    pub fn end_overrun(&self, group: Group) -> Result<()> {
        match self.record(group).is_overrun {
            true => self.look(
                group,
                &group.find_among(u64::MAX)?.ok_or_else(|| group.missing())?,
                None,
                false,
            ),
            false => Ok(()),
        }
    }

    pub fn observe(&self, group: Group, info: &GroupInfo, surveyed: Surveyed) -> Result<()> {
        let is_overrun = self.is_overrun(group, info.position);
        self.look(
            group,
            info,
            Some(surveyed).filter(|_| !is_overrun),
            is_overrun,
        )
    }

    fn look(
        &self,
        group: Group,
        info: &GroupInfo,
        surveyed: Option<Surveyed>,
        is_overrun: bool,
    ) -> Result<()> {
        let (stream, mut record) = (group.stream, self.record(group));
        let Some(added) = stream.info()?.entries_added else {
            return Ok(());
        };
        let counted = || -> Result<_> {
            let count = stream.count_after(info.position)?;
            Ok(Surveyed {
                waiting: count..=count,
                is_born_here: false,
                asked: None,
            })
        };
        let Surveyed {
            waiting,
            is_born_here,
            asked,
        } = surveyed.map_or_else(counted, Ok)?;
        let not_waiting = added.saturating_sub(*waiting.start());
        let settled = match record.last_look {
            Some(last) if last.position == info.position => Some(last.settled),
            Some(last) => {
                let by_count = info
                    .entries_read
                    .and_then(|read| last.settled_by_count(read, not_waiting));
                let by_requests = asked.and_then(|asked| last.settled_by_requests(asked));
                by_count.into_iter().chain(by_requests).min()
            }
            None => info.entries_read.filter(|_| is_born_here),
        };
        let lost = settled.map_or(0, |settled| {
            added.saturating_sub(settled).saturating_sub(*waiting.end())
        });
        if lost > 0 {
            LOST_UNREAD.add(lost);
            record.loss = Loss {
                entries: record.loss.entries + lost,
                latest_ms: stream.host.now_ms(),
            };
        }
        record.is_overrun = is_overrun;
        record.last_look = Some(Look {
            position: info.position,
            entries_read: info.entries_read,
            settled: not_waiting,
            // With nothing waiting, a reader may be blocked.
            asked: asked.filter(|_| *waiting.start() > 0),
            is_exact: waiting.start() == waiting.end(),
        });
        self.0.put(self.0.row_of_group(group), record);
        Ok(())
    }

    /// A group of the stream may be moved by other means than a read.
    pub(super) fn note_move(&self, key: &[u8]) {
        self.0.change_each(Row::all_named(key, None), |record| {
            (record.last_look.iter_mut()).for_each(|look| look.asked = None);
        });
    }

    /// For a stream, or one of its groups, that is being deleted in some database.
    pub(super) fn forget(&self, key: &[u8], group: Option<&[u8]>) {
        self.0.remove_each(Row::all_named(key, group));
    }
}
