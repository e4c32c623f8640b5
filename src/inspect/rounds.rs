//! Surveys a stream's groups lightly, one a step, for work that visits many streams.

use super::key_facts::KeyFacts;
use super::survey::survey;
use super::{Effort, Options, Stats};
use crate::host::Host;
use crate::stream::Stream;
use crate::value::Bytes;

pub struct Rounds {
    key: Bytes,
    facts: KeyFacts,
    next: usize,
}

impl Rounds {
    /// `None` if the key is no stream, cannot be read here, or has no groups or too many.
    pub fn begin(stream: Stream) -> Option<Self> {
        let facts = stream.unnoticed(|| KeyFacts::read(stream)).ok()?;
        (!facts.groups.is_empty()).then(|| Self {
            key: stream.key.to_vec(),
            facts,
            next: 0,
        })
    }

    pub fn key(&self) -> &[u8] {
        &self.key
    }

    pub fn has_group(&self, name: &[u8]) -> bool {
        self.facts
            .groups
            .binary_search_by(|info| info.name[..].cmp(name))
            .is_ok()
    }

    pub fn is_over(&self) -> bool {
        self.next >= self.facts.groups.len()
    }

    /// `None` if that group has gone meanwhile.
    pub fn next_group(
        &mut self,
        host: &dyn Host,
        options: Options,
        effort: Effort,
    ) -> Option<Stats> {
        let (stream, info) = (
            Stream::new(host, &self.key),
            self.facts.groups.get(self.next)?,
        );
        self.next += 1;
        stream
            .unnoticed(|| survey(stream, &self.facts, info, options, effort))
            .ok()
    }
}
