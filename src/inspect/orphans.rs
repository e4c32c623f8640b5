//! Counts the orphans among sampled rows, within a limit on the work.
//!
//! Finding out whether an entry exists costs a step for each of its fields. Past the limit, only
//! rows older than the stream's first entry are counted, which is where trims leave orphans.

use crate::host::WorkLimit;
use crate::stream::{Id, Row, Stream, rows_before};

pub struct OrphanCounter<'a> {
    stream: Stream<'a>,
    first_entry: Option<Id>,
    work_left: u64,
    /// Whether every row so far was checked.
    pub is_exact: bool,
}

impl<'a> OrphanCounter<'a> {
    pub fn new(stream: Stream<'a>, work: u64) -> Self {
        let before = stream.host.work_meter().total();
        Self {
            stream,
            first_entry: stream.first_in(Id::MIN..=Id::MAX),
            work_left: work.saturating_sub(stream.host.work_meter().total() - before),
            is_exact: true,
        }
    }

    pub fn count(&mut self, rows: &[Row]) -> u64 {
        let (trimmed, others) = rows.split_at(rows_before(rows, self.first_entry));
        let (host, mut orphaned) = (self.stream.host, Vec::new());
        if self.work_left > 0 {
            let (before, limit) = (
                host.work_meter().total(),
                WorkLimit::new(host, self.work_left),
            );
            orphaned = self.stream.orphaned(others.iter().map(|row| row.id), limit);
            self.work_left = self
                .work_left
                .saturating_sub(host.work_meter().total() - before);
        }
        self.is_exact &= orphaned.len() == others.len();
        (trimmed.len() + orphaned.into_iter().filter(|&is_orphan| is_orphan).count()) as u64
    }
}
