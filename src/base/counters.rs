//! Totals since the module was loaded. They are plain atomics, so a crash report can read them.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

pub struct Counter {
    name: &'static str,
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
        static ALL: &[&Counter] = &[$(&$item),*];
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
    REDELIVERED "redelivered",
    ORPHANS_DROPPED "orphans_dropped",
    READS_NOT_SERVED "reads_not_served",
    LIKELY_MISTAKES "likely_mistakes",
    LOST_UNREAD "lost_unread",
    BREAKERS_OPENED "breakers_opened",
    CONSUMERS_DEPARTED "consumers_disconnected",
    LATE_ACKNOWLEDGEMENTS "late_acknowledgements",
    BACKLOG_REFUSED "backlog_refused",
    GROUPS_RECREATED "groups_recreated",
    SCHEDULED_ADDED "scheduled_added",
}

pub fn totals() -> impl Iterator<Item = (&'static str, u64)> {
    ALL.iter().map(|counter| (counter.name, counter.get()))
}
