//! The entries that a group has not been given yet.
//!
//! They are counted, because the server's `lag` is absent on 6.2 and can be wrong elsewhere:
//! after a trim has passed the group, and on a replica or a promoted one.

use crate::host::Direction::OldestFirst;
use crate::host::{FIELD_WORK, WorkLimit};
use crate::stream::{Group, GroupInfo, Id, USUAL_FIELDS};
use crate::work::fence::true_position;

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
        let work = WorkLimit::new(stream.host, limit * USUAL_FIELDS * FIELD_WORK);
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
        let at_least = |count, most, guess: &dyn Fn() -> u64| Self {
            count,
            exact: false,
            estimate: info
                .lag
                .filter(|lag| (count..=most).contains(lag))
                .unwrap_or_else(|| guess().clamp(count, most)),
            oldest,
            position,
        };
        if stream.first_in(Id::MIN..=position).is_none() {
            return exactly(length);
        }
        // Finding the two entries above has already used up the work limit.
        if work.is_reached() {
            return at_least(1, length, &|| 1);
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
        at_least(ahead.count, most, &by_time)
    }
}
