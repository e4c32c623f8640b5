//! What a command would handle of a stream, and how much that weighs.

use crate::stream::cost::Handling;
use crate::stream::{Id, Span};

#[derive(Clone, Copy, Debug)]
pub enum Scope<'a> {
    /// Frees the key.
    Key,
    /// Frees a group.
    Group(&'a [u8]),
    /// Frees a consumer.
    Consumer { group: &'a [u8], consumer: &'a [u8] },
    /// Lists a group's consumers.
    Consumers(&'a [u8]),
    /// Searches, lists or claims up to `count` pending entries.
    Pending {
        group: &'a [u8],
        consumer: Option<&'a [u8]>,
        ids: Span,
        count: u64,
        handling: Handling,
    },
    /// Reads up to `count` entries.
    Entries { ids: Span, count: u64 },
    /// Seeks this ID to read backwards. If it is before the first entry, the server passes every entry.
    SeekBack(Id),
    /// Delivers up to `count` new entries.
    Unread { group: &'a [u8], count: u64 },
    /// Frees the entries within `ids`, but for the stream's newest `kept`.
    Trimmed {
        ids: Span,
        kept: u64,
        handling: Handling,
    },
    /// Copies or lists every consumer, and up to `count` items of each list.
    Everything { count: u64, handling: Handling },
}

impl<'a> Scope<'a> {
    pub fn handling(self) -> Handling {
        match self {
            Scope::Key => Handling::Free,
            Scope::Group(_) => Handling::DestroyGroup,
            Scope::Consumer { .. } => Handling::DeleteConsumer,
            Scope::Consumers(_) | Scope::Entries { .. } => Handling::List,
            Scope::SeekBack(_) | Scope::Unread { .. } => Handling::Claim,
            Scope::Pending { handling, .. }
            | Scope::Trimmed { handling, .. }
            | Scope::Everything { handling, .. } => handling,
        }
    }

    pub fn group(self) -> Option<&'a [u8]> {
        match self {
            Scope::Group(group)
            | Scope::Consumer { group, .. }
            | Scope::Consumers(group)
            | Scope::Pending { group, .. }
            | Scope::Unread { group, .. } => Some(group),
            Scope::Key
            | Scope::Entries { .. }
            | Scope::SeekBack(_)
            | Scope::Trimmed { .. }
            | Scope::Everything { .. } => None,
        }
    }
}

/// The size of a scope. One unit is a pending entry, a consumer, an entry that is handled by itself,
/// or a KiB of entries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Weight {
    /// The size if the commands since the last measurement had their usual effect.
    pub likely: u64,
    /// The largest size that those commands can have produced.
    pub at_most: u64,
}

impl Weight {
    pub const UNKNOWN: Weight = Weight {
        likely: 0,
        at_most: u64::MAX,
    };

    pub fn map(self, change: impl Fn(u64) -> u64) -> Self {
        Self {
            likely: change(self.likely),
            at_most: change(self.at_most),
        }
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            likely: self.likely.saturating_add(other.likely),
            at_most: self.at_most.saturating_add(other.at_most),
        }
    }

    pub fn highest(self) -> u64 {
        self.likely.max(self.at_most)
    }
}
