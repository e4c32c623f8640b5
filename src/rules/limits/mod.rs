//! The rules that limit how many entries a group's readers get. Each is one file in this folder.
//!
//! A rule's [`LimitKind`] gives its syntax, record fields and stored form. A policy holds its values
//! in [`Limits`]. The server that serves the group's reads asks the rule's [`Limiter`] before each.

mod kind;
mod limiters;
mod max_pending;
mod throttle;

pub use kind::{LimitKind, Outgoing, Room};
pub use limiters::Limiters;
pub use max_pending::KIND as MAX_PENDING;

use crate::base::args::Args;
use crate::base::error::Result;
use crate::host::Environment;
use crate::stored::Fields;
use kind::Limit;

/// Their fields end a record in this order, so a new rule goes last.
pub const KINDS: &[LimitKind] = &[MAX_PENDING, throttle::KIND];

pub fn keywords() -> impl Iterator<Item = &'static str> {
    KINDS.iter().map(LimitKind::keyword)
}

/// The limits that a policy or a template sets.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Limits(Vec<Limit>);

impl Limits {
    fn collect(read: impl Fn(&'static LimitKind) -> Result<Option<Limit>>) -> Result<Self> {
        let given = KINDS.iter().filter_map(|kind| read(kind).transpose());
        given.collect::<Result<_>>().map(Self)
    }

    pub fn parse(args: &Args) -> Result<Self> {
        Self::collect(|kind| kind.parse(args))
    }

    pub fn load(fields: &Fields) -> Result<Self> {
        Self::collect(|kind| kind.load(fields))
    }

    pub fn store(&self, fields: &mut Fields) {
        self.0.iter().for_each(|limit| limit.store(fields));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The options that would set them.
    pub fn words(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(Limit::words)
    }

    fn values_of(&self, kind: &LimitKind) -> &[u64] {
        let limit = self.0.iter().find(|limit| limit.is(kind));
        limit.map_or(&[], |limit| &limit.values)
    }

    /// The first value of the rule, if it is set.
    pub fn get(&self, kind: &LimitKind) -> Option<u64> {
        self.values_of(kind).first().copied()
    }

    /// The record fields of every rule, set or not.
    pub fn fields(&self) -> impl Iterator<Item = (&'static str, Option<u64>)> {
        KINDS.iter().flat_map(|kind| {
            let (numbers, values) = (kind.numbers.iter().enumerate(), self.values_of(kind));
            numbers.map(|(place, number)| (number.field, values.get(place).copied()))
        })
    }

    /// Whether time alone can keep a reader waiting.
    pub fn can_throttle(&self, host: &dyn Environment) -> bool {
        self.start(&Limiters::default()).room(host).is_some()
    }

    pub fn start(&self, earlier: &Limiters) -> Limiters {
        Limiters::new(&self.0, earlier)
    }
}
