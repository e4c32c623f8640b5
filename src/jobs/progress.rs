//! What a task tells of its work: how it goes about it, and how far it is.

use super::Dropped;
use crate::base::value::Bytes;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// Page by page, on the main thread.
    Paced,
    /// The whole stream goes to the server's background thread.
    Lazyfree,
    /// The same, and a copy of what must stay takes its place.
    Rebuild,
}

impl Method {
    pub(super) fn word(self) -> &'static str {
        match self {
            Method::Paced => "paced",
            Method::Lazyfree => "lazyfree",
            Method::Rebuild => "rebuild",
        }
    }
}

/// Why a job left an entry alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SkipCause {
    Orphan,
    Missing,
    NotARecord,
    OtherSource,
    PayloadLost,
    OriginalGone,
    AlreadyPending,
    OtherGroups,
    OwnIds,
    UnderRetry,
    Trimmed,
}

impl SkipCause {
    pub const WORDS: [(Self, &str); 11] = [
        (Self::Orphan, "orphan"),
        (Self::Missing, "missing"),
        (Self::NotARecord, "not-a-record"),
        (Self::OtherSource, "other-source"),
        (Self::PayloadLost, "payload-lost"),
        (Self::OriginalGone, "original-gone"),
        (Self::AlreadyPending, "already-pending"),
        (Self::OtherGroups, "other-groups"),
        (Self::OwnIds, "own-ids"),
        (Self::UnderRetry, "under-retry"),
        (Self::Trimmed, "trimmed"),
    ];
}

/// `None` where a figure is unknown or does not apply.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub total: Option<u64>,
    pub examined: u64,
    pub affected: u64,
    pub skipped: Option<u64>,
    pub orphans_dropped: Option<u64>,
    pub blocked_by: Option<Bytes>,
    pub skipped_because: BTreeMap<SkipCause, u64>,
    /// Why a job that may rebuild does not.
    pub paced_because: Option<String>,
    /// Why the request looks mistyped.
    pub warning: Option<String>,
    /// The scheduled messages that go with a stream.
    pub scheduled: Option<u64>,
    /// Set by the tasks that drop messages, and not by those that only move them.
    pub last_dropped: Option<Dropped>,
}

impl Counts {
    pub fn advance(&mut self, examined: u64, affected: u64) {
        self.examined += examined;
        self.affected += affected;
    }

    pub fn skip(&mut self, cause: SkipCause, entries: u64) {
        *self.skipped.get_or_insert(0) += entries;
        if entries > 0 {
            *self.skipped_because.entry(cause).or_default() += entries;
        }
    }

    /// The word and the count of each cause that has come up.
    pub fn skip_causes(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let counted = |(cause, word)| Some((word, *self.skipped_because.get(&cause)?));
        SkipCause::WORDS.into_iter().filter_map(counted)
    }
}
