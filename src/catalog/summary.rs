//! What the monitor last found of a stream. It stands while the stream is quiet.

use std::time::Instant;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub streams: u64,
    pub groups: u64,
    pub pending: u64,
    pub undelivered: u64,
    pub with_findings: u64,
    pub would_stall: u64,
    pub largest_pending: u64,
    pub unlisted_streams: u64,
}

impl Totals {
    pub fn add(&mut self, other: &Self) {
        self.streams += other.streams;
        self.groups += other.groups;
        self.pending += other.pending;
        self.undelivered += other.undelivered;
        self.with_findings += other.with_findings;
        self.would_stall += other.would_stall;
        self.largest_pending = self.largest_pending.max(other.largest_pending);
        self.unlisted_streams += other.unlisted_streams;
    }
}

/// While this stays the same, no command is known to have changed the stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint {
    pub length: u64,
    pub commands: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Summary {
    pub totals: Totals,
    /// That of its worst group, or of the stream if it has none.
    pub rank: [u64; 4],
    /// `None` while the filter does not count its commands.
    pub fingerprint: Option<Fingerprint>,
    /// When a survey first found it so.
    pub quiet_since: Instant,
}
