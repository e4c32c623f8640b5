//! Whether something trims a large stream, judged by how its first entry moves between surveys.

use crate::catalog::NameHash;
use crate::host::Db;
use crate::stream::{Id, Stream};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// Long enough for a trim that runs once a day.
const TRIM_REMEMBERED: Duration = Duration::from_secs(25 * 3600);
/// With the monitor off, nothing tells of the streams that have gone.
const MOST_STREAMS: usize = 100_000;
/// `XINFO STREAM` copies the first and the last entry, so it is not used if they are larger.
const SMALL_ENTRY_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy)]
struct Seen {
    first: Id,
    /// The first entry before the last trim, if that trim was seen to happen.
    removed: Option<Id>,
    /// When it was last found trimmed, and its length then.
    trimmed: Option<(Instant, u64)>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Trimming {
    /// It was trimmed lately, and has not doubled since.
    pub keeps_up: bool,
    /// An entry that a trim has removed.
    pub removed: Option<Id>,
}

#[derive(Default)]
pub struct TrimHistory(RefCell<BTreeMap<(Db, NameHash), Seen>>);

/// From Redis 7.0 the server counts the entries ever added.
fn has_lost_many_entries(stream: Stream, length: u64) -> bool {
    let added = || stream.info().ok()?.entries_added;
    stream.end_bytes()[1] <= SMALL_ENTRY_BYTES
        && added().is_some_and(|added| added.saturating_sub(length) > length / 10)
}

impl TrimHistory {
    pub fn observe(&self, stream: Stream, first: Id, length: u64) -> Trimming {
        let (name, now) = (
            (stream.host.db(), NameHash::of(stream.key)),
            stream.host.now(),
        );
        let earlier = self.0.borrow().get(&name).copied();
        let seen = match earlier {
            Some(earlier) if earlier.first == first => earlier,
            Some(earlier) if earlier.first < first => Seen {
                first,
                removed: Some(earlier.first),
                trimmed: Some((now, length)),
            },
            _ => Seen {
                first,
                removed: None,
                trimmed: has_lost_many_entries(stream, length).then_some((now, length)),
            },
        };
        let mut all = self.0.borrow_mut();
        if all.len() >= MOST_STREAMS {
            all.pop_first();
        }
        all.insert(name, seen);
        Trimming {
            keeps_up: seen
                .trimmed
                .is_some_and(|(at, then)| now - at < TRIM_REMEMBERED && length < 2 * then),
            removed: seen.removed,
        }
    }

    pub fn forget(&self, db: Db, key: &[u8]) {
        self.0.borrow_mut().remove(&(db, NameHash::of(key)));
    }

    pub fn clear(&self) {
        self.0.borrow_mut().clear();
    }
}
