//! `FLUSHDB` and `FLUSHALL`, which free in the background with `ASYNC`.

use super::{Guard, least_weight_that_counts};
use crate::base::settings::GUARD_THRESHOLD;
use crate::base::value::Bytes;
use crate::catalog::{Scope, Weight};
use crate::host::Db;

/// So many streams that count are dangerous together, with room for those of other databases.
const MOST_NAMES: usize = 400;

pub(super) fn suspects(guard: &Guard) -> Vec<Bytes> {
    guard
        .sizes
        .names_from_weight(least_weight_that_counts(), MOST_NAMES)
}

pub fn weight(guard: &Guard) -> Weight {
    let unseen = if guard.sizes.has_every_name() {
        Weight::default()
    } else {
        Weight::UNKNOWN
    };
    suspects(guard)
        .iter()
        .map(|key| guard.sizes.weight(key, Scope::Key))
        .fold(unseen, Weight::plus)
}

/// From the catalog alone.
pub fn may_be_heavy(guard: &Guard, db: Db) -> bool {
    let names = suspects(guard);
    let here = (names.iter()).filter(|key| guard.sizes.heaviest_db(key) == Some(db));
    let weights = here.map(|key| guard.sizes.weight(key, Scope::Key));
    weights.fold(Weight::default(), Weight::plus).likely >= GUARD_THRESHOLD.get()
}

/// Whether a dangerous stream may be missing from the [`suspects`].
pub fn is_unsure(guard: &Guard) -> bool {
    !guard.sizes.has_every_name() || suspects(guard).len() == MOST_NAMES
}
