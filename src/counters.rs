//! Totals since the module was loaded. They are plain atomics, so a crash report can read them.

use crate::host::Db;
use crate::settings::MONITOR_INTERVAL_MS;
use crate::value::Bytes;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

pub struct Counter {
    pub name: &'static str,
    value: AtomicU64,
}

impl Counter {
    pub fn get(&self) -> u64 {
        self.value.load(Relaxed)
    }

    /// Returns the new total.
    pub fn add(&self, amount: u64) -> u64 {
        self.value.fetch_add(amount, Relaxed).wrapping_add(amount)
    }

    pub fn subtract(&self, amount: u64) {
        self.value.fetch_sub(amount, Relaxed);
    }

    pub fn raise_to(&self, level: u64) {
        if level > self.get() {
            self.value.store(level, Relaxed);
        }
    }
}

macro_rules! counters {
    ($($item:ident $name:literal,)*) => {
        $(pub static $item: Counter = Counter { name: $name, value: AtomicU64::new(0) };)*
        pub static ALL: &[&Counter] = &[$(&$item),*];
    };
}

counters! {
    JOBS_STARTED "jobs_started",
    JOBS_DONE "jobs_done",
    JOBS_CANCELLED "jobs_cancelled",
    JOBS_FAILED "jobs_failed",
    SLICES "slices",
    BUSY_US "busy_us",
    LONGEST_SLICE_US "longest_slice_us",
    LONGEST_SLICE_CPU_US "longest_slice_cpu_us",
    LONG_SLICES "long_slices",
    DEAD_LETTERED "dead_lettered",
    REDRIVEN "redriven",
    GUARD_PROTECTED "guard_protected",
    GUARD_REFUSED "guard_refused",
    GUARD_WARNED "guard_warned",
    MEMORY_BYTES "memory_bytes",
    MEMORY_PEAK_BYTES "memory_peak_bytes",
    PANICS "panics",
}

/// A group of a stream in a database.
pub type GroupId = (Db, Bytes, Bytes);

/// Kept only while the monitor runs, which forgets the groups that have gone.
static DEAD_LETTERED_BY_GROUP: Mutex<BTreeMap<GroupId, u64>> = Mutex::new(BTreeMap::new());

pub fn with_dead_letters<T>(use_counts: impl FnOnce(&mut BTreeMap<GroupId, u64>) -> T) -> T {
    use_counts(
        &mut DEAD_LETTERED_BY_GROUP
            .lock()
            .unwrap_or_else(PoisonError::into_inner),
    )
}

pub fn count_dead_letters(db: Db, key: &[u8], group: &[u8], entries: u64) {
    DEAD_LETTERED.add(entries);
    if MONITOR_INTERVAL_MS.get() > 0 {
        with_dead_letters(|counts| {
            *counts
                .entry((db, key.to_vec(), group.to_vec()))
                .or_default() += entries
        });
    }
}

pub fn forget_groups(db: Db, key: &[u8], is_gone: impl Fn(&[u8]) -> bool) {
    with_dead_letters(|counts| {
        let from_first = counts
            .range((db, key.to_vec(), Bytes::new())..)
            .map(|(id, _)| id);
        let of_stream = from_first.take_while(|id| id.0 == db && id.1 == key);
        for id in of_stream
            .filter(|id| is_gone(&id.2))
            .cloned()
            .collect::<Vec<_>>()
        {
            counts.remove(&id);
        }
    });
}
