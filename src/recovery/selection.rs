//! Which records of a dead-letter queue a job takes, and how it reads and removes them.

use super::record::Record;
use super::{PAGE_BYTES, reason};
use crate::base::error::Result;
use crate::base::text::shown;
use crate::base::value::Bytes;
use crate::host::{Entry, WorkMeter};
use crate::jobs::SkipCause;
use crate::stored::Fields;
use crate::stream::{GroupInfo, Id, Stream};
use std::ops::{ControlFlow, RangeInclusive};

/// The most records in one page.
pub const LARGEST_PAGE: usize = 256;

pub enum Which {
    All,
    Reason(Bytes),
    Like(Bytes),
    /// Record IDs, ascending.
    Ids(Vec<Id>),
}

impl Which {
    pub fn ids(mut ids: Vec<Id>) -> Self {
        ids.sort_unstable();
        ids.dedup();
        Which::Ids(ids)
    }
}

pub struct Selection {
    pub which: Which,
    pub range: Option<RangeInclusive<Id>>,
}

pub enum Verdict {
    /// A record that the request is not about.
    Unrelated,
    Skip(SkipCause),
    Take(Record),
}

pub struct Page {
    pub verdicts: Vec<(Id, Verdict)>,
    /// Whether these are known to be the last.
    is_last: bool,
    end: Id,
}

impl Page {
    /// What is left to do after the first `handled` records.
    pub fn rest_after(&self, handled: usize) -> Option<RangeInclusive<Id>> {
        let start = match self.verdicts.get(handled) {
            Some((next, _)) => *next,
            None => self.verdicts.last().filter(|_| !self.is_last)?.0.next()?,
        };
        Some(start..=self.end)
    }
}

impl Selection {
    pub(super) fn restore(fields: &Fields) -> Result<Self> {
        let which = match (
            fields.optional("reason"),
            fields.optional("like"),
            fields.optional("ids"),
        ) {
            (Some(reason), ..) => Which::Reason(reason.to_vec()),
            (_, Some(pattern), _) => {
                Which::Like(pattern[..pattern.len().min(reason::MAX_PATTERN_BYTES)].to_vec())
            }
            (.., Some(_)) => Which::ids(fields.ids("ids")?),
            _ => Which::All,
        };
        let range = fields
            .optional("range")
            .map(|_| fields.range("range"))
            .transpose()?;
        Ok(Self {
            which,
            range: range.flatten(),
        })
    }

    pub(super) fn store(&self, fields: &mut Fields) {
        match &self.which {
            Which::All => {}
            Which::Reason(reason) => fields.put("reason", &reason[..]),
            Which::Like(pattern) => fields.put("like", &pattern[..]),
            Which::Ids(ids) => fields.put_ids("ids", ids.iter().copied()),
        }
        if self.range.is_some() {
            fields.put_range("range", self.range.clone());
        }
    }

    pub(super) fn is_by_id(&self) -> bool {
        matches!(self.which, Which::Ids(_))
    }

    pub(super) fn bounds(&self) -> RangeInclusive<Id> {
        self.range.clone().unwrap_or(Id::MIN..=Id::MAX)
    }

    /// The IDs for a job that starts now, and the most records among them. They end at the newest
    /// record, so that a message that fails again is not taken again.
    pub(super) fn span(&self, queue: Stream) -> Result<(RangeInclusive<Id>, u64)> {
        let (bounds, length) = (self.bounds(), queue.find()?.map_or(0, |found| found.length));
        let newest = queue.last_in(bounds.clone()).unwrap_or(Id::MIN);
        let total = match &self.which {
            Which::Ids(ids) => ids.iter().filter(|id| bounds.contains(id)).count() as u64,
            _ => length,
        };
        Ok((*bounds.start()..=newest, total))
    }

    fn judge(
        &self,
        entry: Option<&mut dyn Entry>,
        meter: &WorkMeter,
        objection: impl Fn(&Record) -> Option<Verdict>,
    ) -> Verdict {
        let Some(entry) = entry else {
            return Verdict::Skip(SkipCause::Missing);
        };
        let Some(mut record) = Record::read(entry) else {
            return Verdict::Skip(SkipCause::NotARecord);
        };
        match &self.which {
            Which::Reason(reason) if record.reason() != reason => Verdict::Unrelated,
            Which::Like(pattern) if !reason::is_like(pattern, record.reason(), meter) => {
                Verdict::Unrelated
            }
            // Reading the payload is also what measures the cost of removing it.
            _ => objection(&record).unwrap_or_else(|| {
                record.read_payload(entry);
                Verdict::Take(record)
            }),
        }
    }

    /// Up to `size` entries from `ids`. `objection` says if a matching record is not to be taken.
    pub(super) fn read_page(
        &self,
        queue: Stream,
        ids: RangeInclusive<Id>,
        size: usize,
        objection: impl Fn(&Record) -> Option<Verdict> + Sync,
    ) -> Page {
        let (mut verdicts, mut bytes, mut is_last) = (Vec::with_capacity(size), 0, true);
        let (limit, meter, end) = (queue.page_limit(), queue.host.work_meter(), *ids.end());
        let mut add = |id, entry: Option<&mut dyn Entry>| {
            let verdict = self.judge(entry, meter, &objection);
            if let Verdict::Take(record) = &verdict {
                bytes += record.weight();
            }
            verdicts.push((id, verdict));
            if verdicts.len() == size || bytes >= PAGE_BYTES || limit.is_reached() {
                is_last = false;
                return ControlFlow::Break(());
            }
            ControlFlow::Continue(())
        };
        if let Which::Ids(wanted) = &self.which {
            let wanted = &wanted[wanted.partition_point(|id| id < ids.start())..];
            let wanted = &wanted[..wanted.partition_point(|id| id <= self.bounds().end())];
            let mut each = wanted.iter();
            let looked_up = queue.look_up(wanted, limit, |entry| {
                each.next().map_or(ControlFlow::Break(()), |&id| {
                    add(id, entry.filter(|_| id <= end))
                })
            });
            is_last = looked_up == wanted.len();
        } else {
            queue.visit(ids, |entry| add(entry.id(), Some(entry)));
        }
        Page {
            verdicts,
            is_last,
            end,
        }
    }

    /// Removes the records `ids`, which are ascending and were taken from `handled` in a row.
    /// `readers` are the queue's own groups.
    pub(super) fn remove(
        &self,
        queue: Stream,
        readers: &[GroupInfo],
        ids: &[Id],
        handled: usize,
    ) -> Result<()> {
        let Some(&first) = ids.first() else {
            return Ok(());
        };
        let texts: Vec<_> = ids.iter().map(|id| id.text()).collect();
        let texts = || texts.iter().map(|id| &**id);
        // Otherwise the queue's own groups would be left with orphans.
        for info in readers.iter().filter(|info| info.pending > 0) {
            queue.group(&info.name).acknowledge(texts())?;
        }
        // One trim is far cheaper than a deletion for each.
        let is_unbroken = ids.len() == handled && !self.is_by_id();
        if is_unbroken && queue.first_in(Id::MIN..=Id::MAX) == Some(first) {
            return queue.trim_oldest(ids.len() as u64).map(drop);
        }
        let args: Vec<_> = [queue.key].into_iter().chain(texts()).collect();
        queue.host.write(c"XDEL", &args).map(drop)
    }
}

/// The queue's own groups, in which a removed record is acknowledged.
pub(super) fn readers(queue: Stream) -> Result<Vec<GroupInfo>> {
    match queue.find()? {
        Some(_) => queue.groups(),
        None => Ok(Vec::new()),
    }
}

/// A queue that was never needed does not exist either, so that is no error.
pub(super) fn warning_if_missing(queue: Stream) -> Option<String> {
    let is_missing = queue.host.key_info(queue.key).is_none();
    is_missing.then(|| {
        format!(
            "there is no key {}, so there was nothing to do",
            shown(queue.key)
        )
    })
}
