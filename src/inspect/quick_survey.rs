//! Surveys a stream's groups with the small sample, one group a step, for work that visits many
//! streams.

use super::key_facts::KeyFacts;
use super::survey::survey;
use super::{Effort, Options, Stats};
use crate::base::value::Bytes;
use crate::host::Host;
use crate::lease::Ledgers;
use crate::stream::{Groups, Stream};
use std::rc::Rc;

pub struct QuickSurvey {
    key: Bytes,
    facts: KeyFacts,
    next: usize,
}

/// Why a key gets no survey.
pub enum Skipped {
    /// It is no stream, cannot be read here, or has no groups.
    NoGroups,
    TooManyGroups(u64),
}

impl QuickSurvey {
    pub fn begin(stream: Stream, ledgers: &Rc<Ledgers>) -> Result<Self, Skipped> {
        let look = || match stream.require().and_then(|_| stream.listable_groups())? {
            Groups::TooMany(groups) => Ok(Err(Skipped::TooManyGroups(groups))),
            Groups::Listed(groups) if groups.is_empty() => Ok(Err(Skipped::NoGroups)),
            Groups::Listed(groups) => KeyFacts::with_groups(stream, ledgers, groups).map(Ok),
        };
        Ok(Self {
            key: stream.key.to_vec(),
            facts: stream
                .without_touching(look)
                .unwrap_or(Err(Skipped::NoGroups))?,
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
            .without_touching(|| survey(stream, &self.facts, info, options, effort))
            .ok()
    }
}
