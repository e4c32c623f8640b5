//! What a group has put in its dead-letter queue lately. The server's own count is exact, and the
//! queue's newest records give the reasons, and a count after a restart or on a replica.

use crate::base::value::Bytes;
use crate::catalog::{DeadLettered, LATELY_MS};
use crate::host::Direction;
use crate::recovery::{Record, reason};
use crate::stream::{Group, GroupInfo, Id, Stream};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::ControlFlow;

/// This many records are a finding, whatever the traffic.
const MANY: u64 = 100;
/// So are this many, if they are a tenth of the group's entries.
const SEVERAL: u64 = 10;
const REASONS_SHOWN: usize = 3;

#[derive(Clone, Debug)]
pub struct DeadLetters {
    pub queue: Bytes,
    pub queue_length: u64,
    /// How many came lately, and the ages of the first and the last of those.
    pub recent: u64,
    pub oldest_age_ms: u64,
    pub newest_age_ms: u64,
    /// False if there may be more.
    pub is_all: bool,
    /// How many entries the group was given from the oldest of them on, at most. `None` if unknown or far more.
    pub out_of: Option<u64>,
    /// The commonest kinds of reason, each with its count.
    pub reasons: Vec<(Bytes, u64)>,
}

impl DeadLetters {
    /// Reads up to `limit` records.
    pub fn read(
        group: Group,
        info: &GroupInfo,
        queue: &[u8],
        counted: Option<DeadLettered>,
        limit: u64,
    ) -> Self {
        let queue = Stream::new(group.stream.host, queue);
        let mut found = Self {
            queue: queue.key.to_vec(),
            queue_length: queue.find().ok().flatten().map_or(0, |found| found.length),
            recent: 0,
            oldest_age_ms: 0,
            newest_age_ms: 0,
            is_all: true,
            out_of: None,
            reasons: Vec::new(),
        };
        let mut oldest_source = None;
        if found.queue_length > 0 {
            queue.host.without_touching(queue.key, &mut || {
                oldest_source = found.add_records(group, queue, limit)
            });
        }
        let now_ms = queue.host.now_ms();
        let counted = counted.filter(|counted| counted.queue == queue.key && !found.is_all);
        if let Some(((count, first_ms), counted)) = counted
            .as_ref()
            .and_then(|counted| counted.lately(now_ms).zip(Some(counted)))
            && count >= found.recent
        {
            // Fewer are left if some have been redriven.
            (found.recent, found.is_all, oldest_source) =
                (count.min(found.queue_length), true, None);
            (found.oldest_age_ms, found.newest_age_ms) = (
                now_ms.saturating_sub(first_ms),
                now_ms.saturating_sub(counted.latest_ms),
            );
        }
        if found.recent >= SEVERAL {
            let (stream, most) = (group.stream, 10 * found.recent);
            // Where the entries cannot be counted, the server's count of all that the group has ever read must do.
            let given =
                match oldest_source.filter(|&oldest| stream.first_in(Id::MIN..=oldest).is_some()) {
                    Some(oldest) => Some(stream.count_up_to(
                        oldest..=info.position,
                        Direction::OldestFirst,
                        most.min(10 * MANY),
                    ))
                    .filter(|given| given.is_all)
                    .map(|given| given.count),
                    None => info.entries_read,
                };
            found.out_of = given.filter(|given| (found.recent..=most).contains(given));
        }
        found
    }

    /// Answers the lowest ID that the records had in their stream.
    fn add_records(&mut self, group: Group, queue: Stream, limit: u64) -> Option<Id> {
        let (now_ms, work) = (queue.host.now_ms(), queue.page_limit());
        let (key, name) = (group.stream.key, group.name);
        let (mut read, mut lowest, mut reasons) = (0, None::<Id>, BTreeMap::<Bytes, u64>::new());
        let lately = Id::new(now_ms.saturating_sub(LATELY_MS), 0)..=Id::MAX;
        queue
            .host
            .entries(queue.key, lately, Direction::NewestFirst, &mut |entry| {
                if read == limit || work.is_reached() {
                    self.is_all = false;
                    return ControlFlow::Break(());
                }
                read += 1;
                if let Some(record) = Record::read(entry)
                    .filter(|record| record.source() == key && record.group() == name)
                {
                    self.oldest_age_ms = entry.id().age_ms(now_ms);
                    if self.recent == 0 {
                        self.newest_age_ms = self.oldest_age_ms;
                    }
                    self.recent += 1;
                    lowest = Some(lowest.map_or(record.source_id, |id| id.min(record.source_id)));
                    *reasons
                        .entry(reason::category(record.reason()).to_vec())
                        .or_default() += 1;
                }
                ControlFlow::Continue(())
            });
        self.reasons = reasons.into_iter().collect();
        self.reasons.sort_by_key(|(_, count)| Reverse(*count));
        self.reasons.truncate(REASONS_SHOWN);
        lowest
    }

    pub fn are_many(&self) -> bool {
        self.recent >= MANY || self.out_of.is_some()
    }

    /// Since the first of the recent ones.
    pub fn per_minute(&self) -> u64 {
        (self.recent * 60_000).div_ceil(self.oldest_age_ms.max(1000))
    }
}
