//! The `<filter>` of `STREAM.PURGE` and `STREAM.PENDINGSCAN`.

use super::{Id, Row, Stream, Walk, rows_before};
use crate::base::value::Bytes;
use std::ops::RangeInclusive;

/// Every condition given must hold.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    pub consumer: Option<Bytes>,
    pub idle_ms: Option<u64>,
    pub min_deliveries: Option<u64>,
    pub range: Option<RangeInclusive<Id>>,
    pub orphans: bool,
}

impl Filter {
    /// A walk over those of `ids` that the consumer and the range allow.
    pub fn walk(&self, ids: Option<RangeInclusive<Id>>) -> Walk {
        let narrowed = ids.map(|ids| match &self.range {
            Some(range) => *ids.start().max(range.start())..=*ids.end().min(range.end()),
            None => ids,
        });
        Walk::new(narrowed, self.consumer.as_deref())
    }

    /// The rows of a page of [`Filter::walk`] that match, and how many of its rows were looked at.
    pub fn select<'r, 'a>(&self, stream: Stream, page: &'r [Row<'a>]) -> (Vec<&'r Row<'a>>, usize) {
        let mut rows: Vec<&Row> = Vec::with_capacity(page.len());
        rows.extend(page.iter().filter(|row| {
            row.is_idle_for(self.idle_ms.unwrap_or(0))
                && row.deliveries >= self.min_deliveries.unwrap_or(0)
        }));
        if !self.orphans {
            return (rows, page.len());
        }
        let orphaned = stream.orphaned(rows.iter().map(|row| row.id), stream.page_limit());
        let looked_at = rows_before(page, rows.get(orphaned.len()).map(|row| row.id));
        let mut orphaned = orphaned.into_iter();
        rows.retain(|_| orphaned.next() == Some(true));
        (rows, looked_at)
    }
}
