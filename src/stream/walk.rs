//! The paged walk of a pending list that purge, statistics, scan, sweep and reclaim all share.

use super::{Group, Id, Row, read_rows, rows_within};
use crate::base::error::Result;
use crate::base::pace::{Deadline, Pacer};
use crate::base::value::Bytes;
use crate::host::WorkLimit;
use std::ops::RangeInclusive;

/// The most rows in a page. Its reply then fits one of the server's 16 KiB blocks, and its entries
/// stay in the processor's cache between reading them and acting on them.
const LARGEST_PAGE: usize = 256;

/// The rows of the first page when the length of the consumers' names is unknown.
const CAUTIOUS_PAGE: usize = 4;
/// Each later page may be this many times larger than the one before.
const CAUTIOUS_GROWTH: usize = 8;
/// A page has at least one row for every this many bytes of key and group name. Every call copies
/// those names, and without a minimum that fixed cost would shrink the page to a single row.
const NAME_BYTES_PER_ROW: usize = 4096;

/// How many entries a command examines at most to find `count` that match.
pub fn examined_per_call(count: usize) -> usize {
    (count * 5).clamp(500, 1000)
}

/// A cursor over a range of one pending list. It holds no server state between pages.
#[derive(Clone, Debug, Default)]
pub struct Walk {
    /// `None` once the walk is over.
    remaining: Option<RangeInclusive<Id>>,
    consumer: Option<Bytes>,
    pacer: Pacer,
    /// The size of the last page, and the longest consumer name on it.
    last_rows: usize,
    longest_name: usize,
}

impl Walk {
    /// Walks the group's pending list, or only the entries that `consumer` holds.
    pub fn new(ids: Option<RangeInclusive<Id>>, consumer: Option<&[u8]>) -> Self {
        Self {
            remaining: ids.filter(|ids| !ids.is_empty()),
            consumer: consumer.map(<[u8]>::to_vec),
            pacer: Pacer::default(),
            last_rows: 0,
            longest_name: 0,
        }
    }

    pub fn everything() -> Self {
        Self::new(Some(Id::MIN..=Id::MAX), None)
    }

    /// Starts again over the whole list, with the pace that it has learned.
    pub fn rewind(&mut self) {
        self.remaining = Some(Id::MIN..=Id::MAX);
    }

    /// Goes on over `ids` instead, with what it has learned.
    pub fn move_to(&mut self, ids: RangeInclusive<Id>) {
        self.remaining = Some(ids);
    }

    pub fn remaining(&self) -> Option<RangeInclusive<Id>> {
        self.remaining.clone()
    }

    pub fn is_over(&self) -> bool {
        self.remaining.is_none()
    }

    /// The cursor to give a client: where to go on, or `0-0` at the end.
    pub fn cursor(&self) -> Id {
        self.remaining.as_ref().map_or(Id::MIN, |ids| *ids.start())
    }

    /// Hands `act` the next page, sized to end by `deadline`. `act` answers how many rows it
    /// dealt with, and the walk goes on after those. Returns that number.
    pub fn page(
        &mut self,
        group: Group,
        deadline: Deadline,
        act: impl FnOnce(&[Row]) -> Result<usize>,
    ) -> Result<usize> {
        let started = group.stream.host.now();
        let least = (group.name_bytes() / NAME_BYTES_PER_ROW).min(LARGEST_PAGE);
        let size = self.pacer.page_size(deadline, LARGEST_PAGE).max(least);
        let handled = self.page_of(group, size, act)?;
        self.pacer
            .record(handled, group.stream.host.clock().since(started));
        Ok(handled)
    }

    /// The bounded part of the walk that one command does to find `count` entries. `act` answers
    /// how many rows it dealt with, and whether it has enough.
    pub fn for_one_call(
        &mut self,
        group: Group,
        count: usize,
        mut act: impl FnMut(&[Row]) -> (usize, bool),
    ) -> Result<()> {
        let limit = WorkLimit::new(group.stream.host, WorkLimit::CALL);
        let (mut left, mut size, mut has_enough) = (examined_per_call(count), count, false);
        while left > 0 && !has_enough && !self.is_over() && !limit.is_reached() {
            left -= self.page_of(group, size.min(left).min(LARGEST_PAGE), |rows| {
                let handled;
                (handled, has_enough) = act(rows);
                Ok(handled)
            })?;
            size = LARGEST_PAGE;
        }
        Ok(())
    }

    /// Each row repeats its consumer's name, which can be a megabyte long.
    fn most_rows(&self, group: Group) -> usize {
        let known = || {
            Some(
                group
                    .stream
                    .host
                    .known_shape(group.stream.key)?
                    .longest_name,
            )
        };
        let seen = self.longest_name;
        match self.consumer.as_ref().map(Vec::len).or_else(known) {
            Some(longest) => rows_within(WorkLimit::PAGE, longest.max(seen)),
            None => rows_within(WorkLimit::PAGE, seen)
                .min(CAUTIOUS_PAGE + self.last_rows * CAUTIOUS_GROWTH),
        }
    }

    /// [`Walk::page`] for up to `size` rows.
    pub fn page_of(
        &mut self,
        group: Group,
        size: usize,
        act: impl FnOnce(&[Row]) -> Result<usize>,
    ) -> Result<usize> {
        let Some(ids) = self.remaining() else {
            return Ok(0);
        };
        let (end, size) = (*ids.end(), size.min(self.most_rows(group)));
        // The one extra row shows whether anything follows this page.
        let reply = group.pending(ids, size + 1, self.consumer.as_deref())?;
        let rows = read_rows(reply.reader())?;
        self.last_rows = size.min(rows.len()).max(1);
        self.longest_name = rows.iter().map(|row| row.consumer.len()).max().unwrap_or(0);

        let handled = act(&rows[..rows.len().min(size)])?;
        self.remaining = rows.get(handled).map(|next| next.id..=end);
        Ok(handled)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::resp::Reader;

    #[test]
    fn a_released_entry_differs_from_one_held_by_a_consumer_without_a_name() {
        let reply = b"*2\r\n*4\r\n$3\r\n1-1\r\n$0\r\n\r\n:-1\r\n:9223372036854775807\r\n\
                      *4\r\n$3\r\n1-2\r\n$0\r\n\r\n:5\r\n:1\r\n";
        let rows = read_rows(Reader::new(reply)).unwrap();
        assert_eq!((rows[0].owner(), rows[0].deliveries), (None, Row::FATAL));
        assert!(rows[0].is_idle_for(u64::MAX));
        assert_eq!(rows[1].owner(), Some(&b""[..]));
        assert!(rows[1].is_idle_for(5) && !rows[1].is_idle_for(6));
    }
}
