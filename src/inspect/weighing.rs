//! The size of a stream's entries. The server's quick figure comes from the oldest few, and is far
//! off if later ones differ. So a thorough one is taken too, and kept while the quick one stays alike.

use crate::catalog::NameHash;
use crate::host::Db;
use crate::stream::{GroupInfo, Sample, Stream};
use std::cell::RefCell;
use std::collections::BTreeMap;

/// Below this, the quick figure has covered every entry.
const COVERED: (u64, u64) = (512, 256 << 10);
const MOST_STREAMS: usize = 100_000;

/// The quick and the thorough figure of each stream.
#[derive(Default)]
pub struct Weighings(RefCell<BTreeMap<(Db, NameHash), (u64, u64)>>);

impl Weighings {
    pub fn entry_bytes(&self, stream: Stream, length: u64, groups: &[GroupInfo]) -> u64 {
        let quick = stream.likely_entry_bytes(length, groups, Sample::Quick);
        if length <= COVERED.0 || quick <= COVERED.1 {
            return quick;
        }
        let name = (stream.host.db(), NameHash::of(stream.key));
        let known = self
            .0
            .borrow()
            .get(&name)
            .copied()
            .filter(|(then, _)| then.abs_diff(quick) < quick / 32);
        let (then, thorough) = known.unwrap_or_else(|| {
            (
                quick,
                stream.likely_entry_bytes(length, groups, Sample::Thorough),
            )
        });
        let mut all = self.0.borrow_mut();
        if all.len() >= MOST_STREAMS {
            all.pop_first();
        }
        all.insert(name, (then, thorough));
        (thorough as f64 * quick as f64 / then as f64) as u64
    }

    pub fn forget(&self, db: Db, key: &[u8]) {
        self.0.borrow_mut().remove(&(db, NameHash::of(key)));
    }

    pub fn clear(&self) {
        self.0.borrow_mut().clear();
    }
}
