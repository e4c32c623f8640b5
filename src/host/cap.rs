//! What clients' trims keep of a stream.

use crate::base::id::Id;
use std::cell::Cell;
use std::rc::Rc;

/// What one trim keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bound {
    /// `MAXLEN`.
    Length(u64),
    /// `MINID`.
    From(Id),
}

/// What several trims have all kept: the tightest bound of each kind.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cap {
    pub length: Option<u64>,
    pub first_kept: Option<Id>,
}

/// Each trim of the stream tightens it, for as long as someone holds it.
pub type WatchedCap = Rc<Cell<Cap>>;

impl Cap {
    pub fn and(self, other: Self) -> Self {
        Self {
            length: self.length.into_iter().chain(other.length).min(),
            first_kept: self.first_kept.max(other.first_kept),
        }
    }
}

impl From<Bound> for Cap {
    fn from(bound: Bound) -> Self {
        let (length, first_kept) = match bound {
            Bound::Length(kept) => (Some(kept), None),
            Bound::From(first) => (None, Some(first)),
        };
        Self { length, first_kept }
    }
}
