//! How much of a stream a trim keeps although every group has finished it.

use crate::base::args::{ANY, Args};
use crate::base::error::Result;
use crate::base::grammar::{Arg, integer};
use crate::stored::{Fields, Version};
use crate::stream::{Id, Stream};

/// An entry may go once it is beyond either bound. With no bound, any entry may.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Retention {
    pub max_length: Option<u64>,
    /// By the time in the entry's ID.
    pub max_age_ms: Option<u64>,
}

impl Retention {
    pub const MAXLEN: Arg = integer("n").after("MAXLEN").optional();
    pub const MAXAGE: Arg = integer("ms").after("MAXAGE").optional();

    pub fn parse(args: &Args) -> Result<Self> {
        Ok(Self {
            max_length: args.optional_number("MAXLEN", ANY)?,
            max_age_ms: args.optional_number("MAXAGE", ANY)?,
        })
    }

    pub fn is_bounded(self) -> bool {
        self != Self::default()
    }

    /// The entries before this ID are past `MAXAGE`. A producer's own ID tells no time, so such an
    /// entry is old only if a later one from the clock is.
    pub fn young_from(self, stream: Stream) -> Id {
        let limit = |ms| Id::new(stream.host.now_ms().saturating_sub(ms), 0);
        let has_older = |&limit: &Id| first_from_a_clock(stream).is_some_and(|id| id < limit);
        self.max_age_ms
            .map(limit)
            .filter(has_older)
            .unwrap_or(Id::MIN)
    }

    /// The milliseconds until the oldest entry is past `MAXAGE`.
    pub fn until_too_old(self, stream: Stream) -> Option<u64> {
        let old_at_ms = (self.max_age_ms? + 1).saturating_add(first_from_a_clock(stream)?.ms);
        Some(old_at_ms.saturating_sub(stream.host.now_ms()))
    }

    /// Why `MAXAGE` cannot be applied to the stream, if so.
    pub fn obstacle(self, stream: Stream) -> Option<&'static str> {
        let is_ageless = self.max_age_ms.is_some()
            && first_from_a_clock(stream).is_none()
            && stream.first_in(Id::MIN..=Id::MAX).is_some();
        is_ageless
            .then_some("MAXAGE removes nothing, because the stream's IDs are not times; use MAXLEN")
    }

    /// A release that ignored the bounds would trim past them, so they need the version `from`.
    pub fn store(self, fields: &mut Fields, from: Version) {
        fields.put_number("max-length", self.max_length);
        fields.put_number("max-age", self.max_age_ms);
        if self.is_bounded() {
            fields.require_version(from);
        }
    }

    pub fn load(fields: &Fields) -> Result<Self> {
        Ok(Self {
            max_length: fields.optional_number("max-length")?,
            max_age_ms: fields.optional_number("max-age")?,
        })
    }
}

fn first_from_a_clock(stream: Stream) -> Option<Id> {
    stream.first_in(Id::FIRST_FROM_A_CLOCK..=Id::MAX)
}
