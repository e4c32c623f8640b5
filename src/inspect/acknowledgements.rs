//! Notices a worker that is getting through a long batch. The server does not count `XACK` as being seen.

use super::Stats;
use super::diagnosis::SILENCE_MS;
use crate::catalog::NameHash;
use crate::host::Db;
use crate::stream::Group;
use std::cell::RefCell;
use std::collections::BTreeMap;

const MOST_GROUPS: usize = 4096;

struct Seen {
    pending: u64,
    /// Unix times.
    at_ms: u64,
    fell_after_ms: Option<u64>,
}

/// Of the groups that hold entries and whose consumers are silent.
#[derive(Default)]
pub struct Acknowledgements(RefCell<BTreeMap<(Db, NameHash, NameHash), Seen>>);

impl Acknowledgements {
    /// Whether the pending count is known to have fallen lately.
    pub fn observe(&self, group: Group, stats: &Stats) -> bool {
        let name = (
            group.stream.host.db(),
            NameHash::of(group.stream.key),
            NameHash::of(group.name),
        );
        let (mut all, now_ms) = (self.0.borrow_mut(), stats.taken_ms);
        let earlier = all.remove(&name);
        let silence_ms = stats
            .consumer_summary
            .as_ref()
            .and_then(|summary| summary.shortest_idle_ms);
        // A policy's queue lowers the count too.
        let is_dead_lettering = stats
            .dead_letters
            .as_ref()
            .is_some_and(|letters| letters.recent > 0);
        if stats.pending == 0 || silence_ms < Some(SILENCE_MS.0) || is_dead_lettering {
            return false;
        }
        let fell_after_ms = earlier.and_then(|seen| {
            if stats.pending < seen.pending {
                Some(seen.at_ms)
            } else {
                seen.fell_after_ms
            }
        });
        if all.len() >= MOST_GROUPS {
            all.pop_first();
        }
        all.insert(
            name,
            Seen {
                pending: stats.pending,
                at_ms: now_ms,
                fell_after_ms,
            },
        );
        fell_after_ms.is_some_and(|ms| now_ms < ms + SILENCE_MS.1)
    }

    pub fn forget(&self, db: Db, key: &[u8]) {
        let (key, mut all) = (NameHash::of(key), self.0.borrow_mut());
        while let Some((&name, _)) = all
            .range((db, key, NameHash(0))..=(db, key, NameHash(u64::MAX)))
            .next()
        {
            all.remove(&name);
        }
    }

    pub fn clear(&self) {
        self.0.borrow_mut().clear();
    }
}
