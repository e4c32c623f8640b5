//! Surveys a stream's groups lightly, one a step, for work that visits many streams.

use super::key_facts::KeyFacts;
use super::survey::survey;
use super::{Effort, Options, Stats};
use crate::host::Host;
use crate::stream::Stream;
use crate::value::Bytes;

/// `XINFO GROUPS` has no cursor, and takes a few milliseconds for this many.
const MAX_GROUPS: u64 = 5000;

pub struct Rounds {
    key: Bytes,
    facts: KeyFacts,
    next: usize,
}

/// Looks are not accesses: they must not save a cold stream from eviction.
fn unnoticed<T>(stream: Stream, mut look: impl FnMut() -> Option<T>) -> Option<T> {
    let mut found = None;
    stream.host.unnoticed(stream.key, &mut || found = look());
    found
}

impl Rounds {
    /// `None` if the key is no stream, cannot be read here, or has no groups or too many.
    /// `is_known` spares the check on their number, which copies two entries.
    pub fn begin(stream: Stream, is_known: bool) -> Option<Self> {
        let is_listable = |groups: u64| (1..=MAX_GROUPS).contains(&groups);
        let facts = unnoticed(stream, || {
            stream.find().ok()??;
            (is_known || is_listable(stream.info().ok()?.groups))
                .then(|| KeyFacts::read(stream).ok())?
        })?;
        is_listable(facts.groups.len() as u64).then(|| Self {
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
        unnoticed(stream, || {
            survey(stream, &self.facts, info, options, effort).ok()
        })
    }
}
