//! Dead letters by group. They are counted only while the monitor runs, because it is what
//! forgets the groups that have gone.

use super::{Place, Swap};
use crate::base::counters::DEAD_LETTERED;
use crate::base::settings::MONITOR_INTERVAL_MS;
use crate::base::value::Bytes;
use crate::stream::Group;
use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

type ByStream = BTreeMap<Place, BTreeMap<Bytes, u64>>;

fn by_stream() -> MutexGuard<'static, ByStream> {
    static COUNTS: Mutex<ByStream> = Mutex::new(BTreeMap::new());
    COUNTS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn add(group: Group, entries: u64) {
    DEAD_LETTERED.add(entries);
    if MONITOR_INTERVAL_MS.get() > 0 {
        let stream = Place::new(group.stream.host.db(), group.stream.key);
        let mut counts = by_stream();
        *counts
            .entry(stream)
            .or_default()
            .entry(group.name.to_vec())
            .or_default() += entries;
    }
}

pub fn get(stream: &Place, group: &[u8]) -> u64 {
    let counts = by_stream();
    counts
        .get(stream)
        .and_then(|groups| groups.get(group))
        .copied()
        .unwrap_or(0)
}

pub fn retain_streams(exists: impl Fn(&Place) -> bool) {
    by_stream().retain(|stream, _| exists(stream));
}

pub fn retain_groups(stream: &Place, exists: impl Fn(&[u8]) -> bool) {
    if let Some(groups) = by_stream().get_mut(stream) {
        groups.retain(|group, _| exists(group));
    }
}

/// Answers every stream that has a count, at its new place.
pub fn follow(swap: Swap) -> Vec<Place> {
    let mut counts = by_stream();
    swap.apply_to(&mut counts);
    counts.keys().cloned().collect()
}

pub fn clear() {
    by_stream().clear();
}
