//! The entries that a group has not been given yet.
//!
//! They are counted, because the server's `lag` is absent on 6.2 and can be wrong elsewhere:
//! after a trim has passed the group, and on a replica or a promoted one.

use super::backlog_count::BacklogCounts;
use crate::base::text::count;
use crate::host::Direction::OldestFirst;
use crate::host::{FIELD_WORK, WorkLimit};
use crate::jobs::fence::true_position;
use crate::stream::{Group, GroupInfo, Id, Stream, USUAL_FIELDS};

#[derive(Clone, Copy, Debug)]
pub struct Undelivered {
    /// What was counted on the spot: a lower bound unless `exact`.
    pub count: u64,
    pub exact: bool,
    /// The true number is within these two.
    pub least: u64,
    pub most: u64,
    pub estimate: u64,
    pub oldest: Option<Id>,
    /// The last ID delivered, also for a group that is being deleted.
    pub position: Id,
}

/// How to count the entries of one stream.
#[derive(Clone, Copy)]
pub struct Counter<'a> {
    pub stream: Stream<'a>,
    pub length: u64,
    pub backlog_counts: &'a BacklogCounts,
    /// The most entries that are counted on the spot, on each side of a position.
    pub limit: u64,
}

impl Counter<'_> {
    pub fn undelivered(self, group: Group, info: &GroupInfo) -> Undelivered {
        self.after(
            true_position(group, info).unwrap_or(info.position),
            info.lag,
        )
    }

    /// What a group at `position` has yet to read. `lag` is the server's word on that.
    pub fn after(self, position: Id, lag: Option<u64>) -> Undelivered {
        let Self {
            stream,
            length,
            limit,
            ..
        } = self;
        let work = WorkLimit::new(stream.host, limit * USUAL_FIELDS * FIELD_WORK);
        let oldest = position
            .next()
            .and_then(|next| stream.first_in(next..=Id::MAX));
        let exactly = |count| Undelivered {
            count,
            exact: true,
            least: count,
            most: count,
            estimate: count,
            oldest,
            position,
        };
        let Some(first) = oldest else {
            return exactly(0);
        };
        let between = |count: u64, most: u64, guess: &dyn Fn() -> u64| {
            let counted = self.backlog_counts.after(stream, length, position, limit);
            let least = counted.map_or(count, |counted| counted.least.clamp(count, most));
            let most = counted.map_or(most, |counted| counted.most.clamp(least, most));
            let lag = lag.filter(|lag| (least..=most).contains(lag));
            let estimate = match counted {
                Some(counted) => lag
                    .filter(|_| !counted.is_current)
                    .unwrap_or(counted.estimate),
                None => lag.unwrap_or_else(guess),
            };
            Undelivered {
                exact: false,
                least,
                most,
                estimate: estimate.clamp(least, most),
                ..exactly(count)
            }
        };
        if stream.first_in(Id::MIN..=position).is_none() {
            return exactly(length);
        }
        // Finding the two entries above has already used up the work limit.
        if work.is_reached() {
            return Undelivered {
                exact: false,
                most: length.max(1),
                estimate: lag.unwrap_or(1).clamp(1, length.max(1)),
                ..exactly(1)
            };
        }

        let ahead = stream.count_up_to(first..=Id::MAX, OldestFirst, limit);
        if ahead.is_all {
            return exactly(ahead.count);
        }
        let behind = stream.count_up_to(Id::MIN..=position, OldestFirst, limit);
        let most = length.saturating_sub(behind.count).max(ahead.count);
        if behind.is_all {
            return exactly(most);
        }
        let by_time = || {
            let ms_to = |id: Option<Id>| id.map_or(0, |id| id.ms - first.ms) as f64 + 1.0;
            (ahead.count as f64 * ms_to(stream.last_in(first..=Id::MAX)) / ms_to(ahead.last)) as u64
        };
        between(ahead.count, most, &by_time)
    }
}

impl Undelivered {
    /// Whether the estimate may be off by more than a tenth.
    pub fn is_rough(&self) -> bool {
        self.most - self.least > self.least / 10
    }

    pub fn set_exact(&mut self, count: u64) {
        *self = Self {
            count,
            exact: true,
            least: count,
            most: count,
            estimate: count,
            ..*self
        };
    }

    /// The number in a sentence, or its range.
    pub fn in_words(&self) -> String {
        match self.least == self.most {
            true => count(self.least),
            false if self.is_rough() => format!("{} to {}", count(self.least), count(self.most)),
            false => format!("about {}", count(self.estimate)),
        }
    }
}
