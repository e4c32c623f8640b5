//! Whether something trims a large stream, judged by how its first entry moves between surveys.

use super::eviction::has_large_entries;
use crate::catalog::{Column, Kept, StreamTable};
use crate::stream::{Id, Span, Stream};
use std::rc::Rc;
use std::time::{Duration, Instant};

/// Long enough for a trim that runs once a day.
const TRIM_REMEMBERED: Duration = Duration::from_secs(25 * 3600);
/// With the monitor off, nothing tells of the streams that have gone.
const MOST_STREAMS: usize = 100_000;

#[derive(Clone, Copy)]
struct Seen {
    span: Span,
    length: u64,
    /// The first entry before the last trim, if that trim was seen to happen.
    removed: Option<Id>,
    /// When it was last found trimmed, and the length up to which that counts as keeping up.
    trimmed: Option<(Instant, u64)>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Trimming {
    /// It was trimmed lately, and has not outgrown that.
    pub keeps_up: bool,
    /// An entry that a trim has removed.
    pub removed: Option<Id>,
}

pub struct TrimHistory(Rc<Column<Seen>>);

/// `None` if that is unknown: only from Redis 7.0 does the server count the entries ever added.
fn has_lost_many_entries(stream: Stream, length: u64, bytes: u64) -> Option<bool> {
    let added =
        (!has_large_entries(length, bytes)).then(|| stream.info().ok()?.entries_added)??;
    Some(added.saturating_sub(length) > length / 10)
}

impl TrimHistory {
    pub fn new(table: &StreamTable) -> Self {
        Self(table.add_column(Kept::WhileMonitored, MOST_STREAMS))
    }

    pub fn observe(&self, stream: Stream, span: Span, length: u64, bytes: u64) -> Trimming {
        let (row, now) = (self.0.row_of(stream), stream.host.now());
        let earlier = self
            .0
            .get(row)
            .filter(|earlier| earlier.span.first <= span.first);
        let has_lost_many = || has_lost_many_entries(stream, length, bytes);
        let (removed, trimmed) = match earlier {
            Some(earlier) if earlier.span.first == span.first => (earlier.removed, earlier.trimmed),
            // It is a new stream of the same name.
            Some(earlier) if earlier.span.last < span.first && has_lost_many() == Some(false) => {
                (None, None)
            }
            // It may grow back to about its earlier length, but one `XDEL` excuses no growth.
            Some(earlier) => (
                Some(earlier.span.first),
                Some((now, (2 * length).min(earlier.length.max(length) * 11 / 10))),
            ),
            None => (
                None,
                (has_lost_many() == Some(true)).then_some((now, 2 * length)),
            ),
        };
        let seen = Seen {
            span,
            length,
            removed,
            trimmed,
        };
        self.0.put(row, seen);
        Trimming {
            keeps_up: seen
                .trimmed
                .is_some_and(|(at, longest)| now - at < TRIM_REMEMBERED && length <= longest),
            removed: seen.removed,
        }
    }
}
