//! The size of a stream's entries. The server's quick figure comes from the oldest few, and is far
//! off if later ones differ. So a thorough one is taken too, and kept while the quick one stays alike.

use crate::catalog::{Column, Kept, StreamTable};
use crate::stream::{GroupInfo, Sample, Stream};
use std::rc::Rc;

/// Below this, the quick figure has covered every entry.
const COVERED: (u64, u64) = (512, 256 << 10);
const MOST_STREAMS: usize = 100_000;

/// The quick and the thorough figure of each stream.
pub struct Weighings(Rc<Column<(u64, u64)>>);

impl Weighings {
    pub fn new(table: &StreamTable) -> Self {
        Self(table.add_column(Kept::WhileMonitored, MOST_STREAMS))
    }

    pub fn entry_bytes(&self, stream: Stream, length: u64, groups: &[GroupInfo]) -> u64 {
        let quick = stream.likely_entry_bytes(length, groups, Sample::Quick);
        if length <= COVERED.0 || quick <= COVERED.1 {
            return quick;
        }
        let row = self.0.row_of(stream);
        let known = self
            .0
            .get(row)
            .filter(|(then, _)| then.abs_diff(quick) < quick / 32);
        let (then, thorough) = known.unwrap_or_else(|| {
            (
                quick,
                stream.likely_entry_bytes(length, groups, Sample::Thorough),
            )
        });
        self.0.put(row, (then, thorough));
        (thorough as f64 * quick as f64 / then as f64) as u64
    }
}
