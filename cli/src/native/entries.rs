//! Which entries a stream has. No command tells that without sending their payloads, whose sizes
//! cannot be known beforehand. So reads start small, and follow the sizes that they meet.

use std::ops::RangeInclusive;

use safestream_common::id::Id;

use super::reads::Stream;
use crate::connect::{Node, Problem, Reply, Request};

/// For one round trip, and for all of a look that may stop early.
const PAYLOAD_BYTES: u64 = 256 << 10;
const FIRST_READ: u64 = 4;

/// Entries may become large at any point, and then one read gets this many of them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Figures, which are taken again and again. A lookup stops at the limit on bytes.
    Survey = 16,
    /// Work that a person has asked for, and that has to get through millions.
    Work = 100,
}

struct Reads {
    /// The entries in the next one.
    size: u64,
    bytes: u64,
    purpose: Purpose,
}

impl Reads {
    fn of(stream: &Stream, purpose: Purpose) -> Self {
        Self {
            size: (PAYLOAD_BYTES / stream.bytes_per_entry.max(1)).clamp(1, FIRST_READ),
            bytes: 0,
            purpose,
        }
    }

    fn note<'a>(&mut self, entries: impl Iterator<Item = &'a Reply>) {
        let sizes = Vec::from_iter(entries.map(|entry| entry.size().0 as u64));
        let fitting = PAYLOAD_BYTES / sizes.iter().copied().fold(1, u64::max);
        self.size = fitting.clamp(1, (self.purpose as u64).min(self.size * 4));
        self.bytes += sizes.iter().sum::<u64>();
    }
}

pub struct Listed {
    pub ids: Vec<Id>,
    /// False if it has stopped at the count, or at the limit on bytes.
    pub is_all: bool,
}

impl Stream {
    /// Up to `count` IDs from `from` towards `to`. `onward` steps past an ID.
    fn list(
        &self,
        node: &mut Node,
        command: &str,
        [mut from, to]: [Id; 2],
        onward: fn(Id) -> Option<Id>,
        count: u64,
        purpose: Purpose,
    ) -> Result<Listed, Problem> {
        let (mut reads, mut ids) = (Reads::of(self, purpose), Vec::new());
        while (ids.len() as u64) < count && reads.bytes < PAYLOAD_BYTES {
            let size = reads.size.min(count - ids.len() as u64);
            let page = node.ask(
                &Request::new(command)
                    .word(&self.key)
                    .words([from, to])
                    .option("COUNT", Some(size)),
            )?;
            reads.note(page.items().iter());
            ids.extend(page.items().iter().filter_map(|entry| entry.item(0).id()));
            let last = ids
                .last()
                .filter(|&&last| page.items().len() as u64 == size && last != to);
            match last.copied().and_then(onward) {
                Some(next) => from = next,
                None => return Ok(Listed { ids, is_all: true }),
            }
        }
        Ok(Listed { ids, is_all: false })
    }

    pub fn oldest_ids(
        &self,
        node: &mut Node,
        ids: RangeInclusive<Id>,
        count: u64,
        purpose: Purpose,
    ) -> Result<Listed, Problem> {
        self.list(
            node,
            "XRANGE",
            [*ids.start(), *ids.end()],
            Id::next,
            count,
            purpose,
        )
    }

    pub fn first_in(
        &self,
        node: &mut Node,
        ids: RangeInclusive<Id>,
    ) -> Result<Option<Id>, Problem> {
        Ok(self.oldest_ids(node, ids, 1, Purpose::Survey)?.ids.pop())
    }

    /// From `last` backwards.
    pub fn latest_ids(&self, node: &mut Node, last: Id, count: u64) -> Result<Vec<Id>, Problem> {
        // A backward read from before the first entry would pass the whole stream.
        match self.first().filter(|&first| first <= last) {
            Some(first) => Ok(self
                .list(
                    node,
                    "XREVRANGE",
                    [last, first],
                    Id::previous,
                    count,
                    Purpose::Survey,
                )?
                .ids),
            None => Ok(Vec::new()),
        }
    }

    /// Whether a pending entry is outside the entries that the stream had. Those inside have to be looked
    /// up, since data from Redis 6.2 can have gaps that the server does not know of.
    pub fn is_surely_orphan(&self, id: Id) -> bool {
        id <= self.last_generated && self.span.as_ref().is_none_or(|span| !span.contains(&id))
    }

    /// For each ID, whether its entry is gone. In a survey, only for the first ones if they are large.
    pub fn look_up_orphans(
        &self,
        node: &mut Node,
        ids: &[Id],
        purpose: Purpose,
    ) -> Result<Vec<bool>, Problem> {
        let (mut reads, mut found) = (Reads::of(self, purpose), Vec::new());
        while found.len() < ids.len() && (purpose == Purpose::Work || reads.bytes < PAYLOAD_BYTES) {
            let read = |id| Request::new("XRANGE").word(&self.key).words([id, id]);
            let requests = Vec::from_iter(
                ids[found.len()..]
                    .iter()
                    .take(reads.size as usize)
                    .map(read),
            );
            let replies = node
                .ask_all(&requests)?
                .into_iter()
                .collect::<Result<Vec<_>, _>>()?;
            reads.note(replies.iter());
            found.extend(replies.iter().map(|entries| entries.items().is_empty()));
        }
        Ok(found)
    }
}
