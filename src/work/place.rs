//! Where a key is, and how `SWAPDB` changes that.

use crate::base::value::Bytes;
use crate::host::Db;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub db: Db,
    pub key: Bytes,
}

impl Place {
    pub fn new(db: Db, key: &[u8]) -> Self {
        Self {
            db,
            key: key.to_vec(),
        }
    }
}

/// The two databases of a `SWAPDB`.
#[derive(Clone, Copy, Debug)]
pub struct Swap(pub Db, pub Db);

impl Swap {
    /// The number that the data of `db` has afterwards.
    pub fn apply(self, db: Db) -> Db {
        match self {
            Swap(first, second) if db == first => second,
            Swap(first, second) if db == second => first,
            _ => db,
        }
    }
}
