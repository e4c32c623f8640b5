//! The entries that a group has not been given yet.
//!
//! They are counted, because the server's `lag` is absent on 6.2 and can be wrong elsewhere:
//! after a trim has passed the group, and on a replica or a promoted one.

use crate::host::Direction::OldestFirst;
use crate::stream::{Group, GroupInfo, Id};
use crate::teardown::true_position;

#[derive(Clone, Copy, Debug)]
pub struct Undelivered {
    /// A lower bound unless `exact`.
    pub count: u64,
    pub exact: bool,
    pub estimate: u64,
    pub oldest: Option<Id>,
    /// The last ID delivered, also for a group that is being deleted.
    pub position: Id,
}

impl Undelivered {
    /// Counts up to `limit` entries on each side of the group's position.
    pub fn count(group: Group, info: &GroupInfo, length: u64, limit: u64) -> Self {
        let (stream, position) = (
            group.stream,
            true_position(group, info).unwrap_or(info.position),
        );
        let oldest = position
            .next()
            .and_then(|next| stream.first_in(next..=Id::MAX));
        let exactly = |count| Self {
            count,
            exact: true,
            estimate: count,
            oldest,
            position,
        };
        let Some(first) = oldest else {
            return exactly(0);
        };
        if stream.first_in(Id::MIN..=position).is_none() {
            return exactly(length);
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
        let estimate = info
            .lag
            .filter(|lag| (ahead.count..=most).contains(lag))
            .unwrap_or_else(|| by_time().clamp(ahead.count, most));
        Self {
            count: ahead.count,
            exact: false,
            estimate,
            oldest,
            position,
        }
    }
}
