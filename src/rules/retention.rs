//! How much of a stream a trim keeps although every group has finished it.

use crate::base::args::{ANY, Args};
use crate::base::error::Result;
use crate::base::grammar::{Arg, integer};
use crate::stored::{Fields, Version};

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
