//! `STREAM.DLQ LIST` and `STREAM.DLQ STATS`.

use super::record::Record;
use super::{REPLY_BYTES, reason};
use crate::base::error::Result;
use crate::base::pace::Deadline;
use crate::base::value::{Bytes, Value, record};
use crate::host::{Direction, Host, WorkLimit, WorkMeter};
use crate::stream::{Id, Stream, examined_per_call};
use crate::work::Query;
use foldhash::HashMap;
use std::cmp::Reverse;
use std::ops::{ControlFlow, RangeInclusive};

/// Distinct names counted in each breakdown, and their bytes. Reasons are free text, so there
/// may be one for each record.
const TRACKED_NAMES: usize = 1000;
const TRACKED_BYTES: usize = 256 << 10;
const SHOWN_NAMES: usize = 20;

/// One page of `STREAM.DLQ LIST`. Every condition given must hold.
pub struct Listing<'a> {
    pub ids: RangeInclusive<Id>,
    pub direction: Direction,
    pub reason: Option<&'a [u8]>,
    pub pattern: Option<&'a [u8]>,
    pub group: Option<&'a [u8]>,
    pub count: usize,
}

impl Listing<'_> {
    fn wants(&self, record: &Record, meter: &WorkMeter) -> bool {
        self.reason.is_none_or(|reason| reason == record.reason())
            && self.group.is_none_or(|group| group == record.group())
            && self
                .pattern
                .is_none_or(|pattern| reason::is_like(pattern, record.reason(), meter))
    }

    pub fn page(&self, queue: Stream) -> Result<Value> {
        queue.find()?;
        let (mut records, mut cursor) = (Vec::new(), Id::MIN);
        let (mut examined, mut bytes) = (0, 0);
        let (limit, meter) = (
            WorkLimit::new(queue.host, WorkLimit::CALL),
            queue.host.work_meter(),
        );
        queue
            .host
            .entries(queue.key, self.ids.clone(), self.direction, &mut |entry| {
                let has_read_enough = examined == examined_per_call(self.count)
                    || (examined > 0 && limit.is_reached());
                if records.len() == self.count || has_read_enough || bytes >= REPLY_BYTES {
                    cursor = entry.id();
                    return ControlFlow::Break(());
                }
                examined += 1;
                if let Some(mut record) =
                    Record::read(entry).filter(|record| self.wants(record, meter))
                {
                    record.read_payload(entry);
                    bytes += record.weight();
                    records.push(Value::Array(vec![
                        entry.id().into(),
                        Value::Strings(record.into_fields()),
                    ]));
                }
                ControlFlow::Continue(())
            });
        Ok(Value::Array(vec![cursor.into(), Value::Array(records)]))
    }
}

#[derive(Default)]
struct Breakdown {
    counts: HashMap<Bytes, u64>,
    bytes: usize,
    overflowed: bool,
}

impl Breakdown {
    fn count(&mut self, name: &[u8]) {
        if let Some(count) = self.counts.get_mut(name) {
            *count += 1;
            return;
        }
        if self.counts.len() >= TRACKED_NAMES || self.bytes >= TRACKED_BYTES {
            self.forget_rarer_half();
        }
        self.bytes += name.len();
        self.counts.insert(name.to_vec(), 1);
    }

    /// Makes room for new names. A common name is kept, however many rare ones came before it.
    fn forget_rarer_half(&mut self) {
        let mut counts: Vec<_> = self.counts.drain().collect();
        counts.sort_unstable_by_key(|(_, count)| Reverse(*count));
        counts.truncate(counts.len() / 2);
        self.bytes = counts.iter().map(|(name, _)| name.len()).sum();
        self.counts.extend(counts);
        self.overflowed = true;
    }

    fn largest(&self) -> Value {
        let mut counts: Vec<_> = self.counts.iter().collect();
        counts.sort_unstable_by_key(|&(name, count)| (Reverse(count), name));
        Value::Map(
            counts
                .into_iter()
                .take(SHOWN_NAMES)
                .map(|(name, &count)| (name.clone(), count.into()))
                .collect(),
        )
    }
}

pub struct QueueStats {
    queue: Bytes,
    length: u64,
    oldest_age_ms: Option<u64>,
    remaining: Option<RangeInclusive<Id>>,
    examined: u64,
    foreign: u64,
    /// By reason, by source, by group and by category.
    breakdowns: [Breakdown; 4],
}

impl QueueStats {
    pub fn new(queue: Stream) -> Result<Self> {
        Ok(Self {
            queue: queue.key.to_vec(),
            length: queue.find()?.map_or(0, |found| found.length),
            oldest_age_ms: queue
                .first_in(Id::MIN..=Id::MAX)
                .map(|id| id.age_ms(queue.host.now_ms())),
            remaining: queue.last_in(Id::MIN..=Id::MAX).map(|last| Id::MIN..=last),
            examined: 0,
            foreign: 0,
            breakdowns: Default::default(),
        })
    }

    fn answer(&self) -> Value {
        let [reasons, sources, groups, categories] = &self.breakdowns;
        record! {
            "length" => self.length,
            "oldest-age-ms" => self.oldest_age_ms,
            "exact" => self.remaining.is_none() && !self.breakdowns.iter().any(|breakdown| breakdown.overflowed),
            "by-reason" => reasons.largest(),
            "by-source" => sources.largest(),
            "by-group" => groups.largest(),
            "examined" => self.examined,
            "foreign" => self.foreign,
            "by-category" => categories.largest(),
        }
    }
}

impl Query for QueueStats {
    fn step(&mut self, host: &dyn Host, deadline: Deadline) -> Result<Option<Value>> {
        /// Entries between looks at the clock. A queue shorter than this is read whole,
        /// unless its records are very large.
        const STRIDE: u64 = 32;

        if let Some(ids) = self.remaining.take() {
            let (end, before) = (*ids.end(), self.examined);
            let queue = Stream::new(host, &self.queue);
            let limit = queue.page_limit();
            queue.visit(ids, |entry| {
                let is_time_to_look = self.examined.is_multiple_of(STRIDE) || limit.is_reached();
                if self.examined > before && is_time_to_look && deadline.is_due() {
                    self.remaining = Some(entry.id()..=end);
                    return ControlFlow::Break(());
                }
                self.examined += 1;
                match Record::read(entry) {
                    Some(record) => {
                        let names = [
                            record.reason(),
                            record.source(),
                            record.group(),
                            reason::category(record.reason()),
                        ];
                        self.breakdowns
                            .iter_mut()
                            .zip(names)
                            .for_each(|(breakdown, name)| breakdown.count(name));
                    }
                    None => self.foreign += 1,
                }
                ControlFlow::Continue(())
            });
        }
        Ok(self.remaining.is_none().then(|| self.answer()))
    }

    fn unfinished(&mut self, _host: &dyn Host) -> Result<Value> {
        Ok(self.answer())
    }
}
