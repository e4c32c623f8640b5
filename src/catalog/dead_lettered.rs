//! What this server has dead-lettered for one group.

use crate::base::value::Bytes;
use std::collections::VecDeque;

/// How far back "lately" reaches.
pub const LATELY_MS: u64 = 300_000;
const BUCKET_MS: u64 = 10_000;

#[derive(Clone, Debug, Default)]
pub struct DeadLettered {
    pub total: u64,
    /// The latest queue, and the Unix time at which it was written to.
    pub queue: Bytes,
    pub latest_ms: u64,
    /// The time of each bucket's first entry and its count, oldest first.
    buckets: VecDeque<(u64, u64)>,
}

impl DeadLettered {
    pub fn add(&mut self, queue: &[u8], entries: u64, now_ms: u64) {
        queue.clone_into(&mut self.queue);
        (self.total, self.latest_ms) = (self.total + entries, now_ms);
        match self.buckets.back_mut() {
            Some((first_ms, count)) if now_ms < *first_ms + BUCKET_MS => *count += entries,
            _ => self.buckets.push_back((now_ms, entries)),
        }
        self.buckets
            .retain(|(first_ms, _)| first_ms + LATELY_MS > now_ms);
    }

    /// How many lately, and the time of the first of those.
    pub fn lately(&self, now_ms: u64) -> Option<(u64, u64)> {
        let recent = || {
            self.buckets
                .iter()
                .filter(|(first_ms, _)| first_ms + LATELY_MS > now_ms)
        };
        Some((recent().map(|(_, count)| count).sum(), recent().next()?.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_entries_leave_the_recent_count_and_stay_in_the_total() {
        let mut counts = DeadLettered::default();
        (0..600).for_each(|second| counts.add(b"q", 2, second * 1000));
        assert_eq!(
            (counts.total, counts.lately(599_000)),
            (1200, Some((600, 300_000)))
        );
        assert_eq!(counts.lately(900_000), None);
    }
}
