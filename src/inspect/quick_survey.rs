//! Surveys a stream's groups with the small sample, one group a step, for work that visits many
//! streams.

use super::key_facts::KeyFacts;
use super::survey::survey;
use super::{Effort, Groupless, Options, Sources, Stats};
use crate::base::value::Bytes;
use crate::host::Host;
use crate::stream::{Groups, Stream};
use std::rc::Rc;

pub struct QuickSurvey {
    key: Bytes,
    facts: KeyFacts,
    next: usize,
}

/// Why a key gets no survey of its groups.
pub enum Skipped {
    /// It is no stream, or cannot be read here.
    Gone,
    NoGroups(Groupless),
    TooManyGroups(u64),
}

impl QuickSurvey {
    pub fn begin(stream: Stream, sources: &Rc<Sources>) -> Result<Self, Skipped> {
        let look = || {
            let facts = match stream.require().and_then(|_| stream.listable_groups())? {
                Groups::TooMany(groups) => return Ok(Err(Skipped::TooManyGroups(groups))),
                Groups::Listed(groups) => {
                    KeyFacts::with_groups(stream, sources, groups, Effort::LIGHT)?
                }
            };
            Ok(match facts.groups.is_empty() {
                true => Err(Skipped::NoGroups(Groupless::of(stream, &facts))),
                false => Ok(facts),
            })
        };
        Ok(Self {
            key: stream.key.to_vec(),
            facts: stream
                .without_touching(look)
                .unwrap_or(Err(Skipped::Gone))?,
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

    pub fn group_count(&self) -> usize {
        self.facts.groups.len()
    }

    pub fn group_name(&self, index: usize) -> &[u8] {
        self.facts.groups.get(index).map_or(b"", |info| &info.name)
    }

    pub fn is_over(&self) -> bool {
        self.next >= self.group_count()
    }

    /// Has the last group surveyed again.
    pub fn step_back(&mut self) {
        self.next = self.next.saturating_sub(1);
    }

    pub fn next_group(
        &mut self,
        host: &dyn Host,
        options: Options,
        effort: Effort,
    ) -> Option<Stats> {
        self.next += 1;
        self.group(host, self.next - 1, options, effort)
    }

    /// `None` if that group has gone meanwhile.
    pub fn group(
        &self,
        host: &dyn Host,
        index: usize,
        options: Options,
        effort: Effort,
    ) -> Option<Stats> {
        let (stream, info) = (Stream::new(host, &self.key), self.facts.groups.get(index)?);
        stream
            .without_touching(|| survey(stream, &self.facts, info, options, effort))
            .ok()
    }
}
