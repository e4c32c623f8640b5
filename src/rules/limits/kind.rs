//! What the file of a limit declares, and the parsing and storing that follow from it.

use crate::base::args::{Args, parse_bounded};
use crate::base::error::Result;
use crate::base::grammar::Arg;
use crate::host::Environment;
use crate::stored::{Fields, Version};
use crate::stream::Group;
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::time::Duration;

#[derive(Debug)]
pub struct Number {
    /// Its name in a record and in the stored form.
    pub field: &'static str,
    pub bounds: RangeInclusive<u64>,
}

/// A rule that is a keyword followed by numbers.
#[derive(Debug)]
pub struct LimitKind {
    pub syntax: Arg,
    pub numbers: &'static [Number],
    /// The version of a stored policy that brought it. An older release leaves such a policy alone.
    pub version: Version,
    pub start: fn() -> Rc<dyn Limiter>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Room {
    /// Nothing may go out until this long from now.
    After(Duration),
    For(u64),
}

/// What one stream has given to a reply.
#[derive(Clone, Copy)]
pub struct Outgoing {
    /// New and due entries.
    pub entries: u64,
    /// At most this many of them were not pending before, and are now.
    pub newly_pending: u64,
}

/// A limit's decisions for one group. It lives in memory only.
///
/// The server may call back during a limiter's own calls, so it holds no borrow across them.
pub trait Limiter {
    /// Takes one value for each of the rule's numbers, at its start and whenever the policy changes.
    fn set(&self, values: &[u64]);

    /// How many entries may go out now, new or due. `None` is any number.
    fn room(&self, _host: &dyn Environment) -> Option<Room> {
        None
    }

    /// How many more may become pending, where `exempt` of them do not count. An answer of at least `wanted` need not be exact.
    fn room_for_pending(
        &self,
        _group: Group,
        _exempt: u64,
        _wanted: Option<u64>,
    ) -> Result<Option<u64>> {
        Ok(None)
    }

    fn count(&self, host: &dyn Environment, outgoing: Outgoing);

    /// Whether readers wait for pending entries to be settled, and so are to be woken by that.
    fn awaits_settling(&self) -> bool {
        false
    }

    /// Entries may have become pending without being counted.
    fn forget_pending(&self) {}

    /// Whether a new limiter would decide otherwise, so that this one must not be freed.
    fn remembers(&self, _host: &dyn Environment) -> bool {
        false
    }
}

/// A rule with its values.
#[derive(Clone, Debug)]
pub struct Limit {
    pub kind: &'static LimitKind,
    pub values: Vec<u64>,
}

impl LimitKind {
    pub fn keyword(&self) -> &'static str {
        self.syntax.label()
    }

    pub(super) fn parse(&'static self, args: &Args) -> Result<Option<Limit>> {
        let keyword = self.keyword();
        let label = |place: usize| match self.syntax.parts().get(place) {
            Some(part) => format!("{keyword} {}", part.name),
            None => keyword.into(),
        };
        let texts = args.all(keyword).iter().zip(self.numbers).enumerate();
        let values = texts
            .map(|(place, (text, number))| {
                parse_bounded(&label(place), text, number.bounds.clone())
            })
            .collect::<Result<_>>()?;
        Ok(args.has(keyword).then_some(Limit { kind: self, values }))
    }

    pub(super) fn load(&'static self, fields: &Fields) -> Result<Option<Limit>> {
        if (self.numbers.iter()).all(|number| fields.optional(number.field).is_none()) {
            return Ok(None);
        }
        let values = (self.numbers.iter())
            .map(|number| fields.required(number.field, number.bounds.clone()))
            .collect::<Result<_>>()?;
        Ok(Some(Limit { kind: self, values }))
    }
}

impl Limit {
    pub fn is(&self, kind: &LimitKind) -> bool {
        self.kind.keyword() == kind.keyword()
    }

    pub fn store(&self, fields: &mut Fields) {
        for (number, &value) in self.kind.numbers.iter().zip(&self.values) {
            fields.put_number(number.field, value);
        }
        fields.require_version(self.kind.version);
    }

    pub fn words(&self) -> String {
        let keyword = self.kind.keyword().to_owned();
        (self.values.iter()).fold(keyword, |words, value| format!("{words} {value}"))
    }
}

impl PartialEq for Limit {
    fn eq(&self, other: &Self) -> bool {
        self.is(other.kind) && self.values == other.values
    }
}

impl Eq for Limit {}
