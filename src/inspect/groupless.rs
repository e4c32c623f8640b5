//! The figures of a stream that has no groups.

use super::holdings::{LARGE_BYTES, Portion};
use super::key_facts::KeyFacts;
use super::{Finding, Severity};
use crate::base::value::Bytes;
use crate::rules::is_dead_letter_queue;
use crate::stream::Stream;
use safestream_common::freeing::EvictionRisk;

/// A stream with fewer entries is large only by their bytes.
pub const LARGE_LENGTH: u64 = 1000;

#[derive(Clone, Debug)]
pub struct Groupless {
    pub length: u64,
    pub entry_bytes: u64,
    pub del_stall_ms: u64,
    pub eviction_risk: Option<EvictionRisk>,
    pub is_queue: bool,
    /// Something has trimmed it lately.
    pub is_trimmed: bool,
    /// The name of the template that trims it.
    pub trimmed_by: Option<Bytes>,
    pub untrimmed: Option<Portion>,
    pub findings: Vec<Finding>,
}

pub fn is_large(length: u64, entry_bytes: u64) -> bool {
    length >= LARGE_LENGTH || entry_bytes >= LARGE_BYTES
}

impl Groupless {
    pub(super) fn of(stream: Stream, facts: &KeyFacts) -> Self {
        let templates = facts.sources.group_states.templates.in_db(stream.host.db());
        Self {
            trimmed_by: templates.and_then(|set| Some(set.trimming(stream)?.name.clone())),
            length: facts.length,
            entry_bytes: facts.entry_bytes,
            del_stall_ms: facts.del_stall_ms,
            eviction_risk: facts.eviction_risk,
            is_queue: is_dead_letter_queue(stream),
            is_trimmed: facts
                .holdings
                .as_ref()
                .is_some_and(|holdings| holdings.trimming.keeps_up),
            untrimmed: facts.untrimmed(),
            findings: facts.findings.clone(),
        }
    }

    /// `del-would-stall` alone does not count, as it holds for any stream that is merely large.
    pub fn is_troubled(&self) -> bool {
        self.untrimmed.is_some() || self.eviction_risk.is_some()
    }

    pub fn severity(&self) -> Severity {
        Severity::of(&self.findings, self.del_stall_ms, 0, 0)
    }
}
