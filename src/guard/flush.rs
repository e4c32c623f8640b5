//! `FLUSHDB` and `FLUSHALL`, which free in the background with `ASYNC`.

use super::request::Request;
use super::stall::Stall;
use super::{Guard, Hazard, least_weight_that_counts};
use crate::base::settings::GUARD_THRESHOLD;
use crate::base::value::Bytes;
use crate::catalog::{Scope, Weight};
use crate::host::{Db, Host, config};
use crate::stream::Stream;

/// So many streams that count are dangerous together, with room for those of other databases.
const MOST_NAMES: usize = 400;

fn suspects(guard: &Guard) -> Vec<Bytes> {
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

/// Whether [`hazard`] may have missed one.
pub fn is_unsure(guard: &Guard) -> bool {
    !guard.sizes.has_every_name() || suspects(guard).len() == MOST_NAMES
}

pub fn hazard(
    host: &dyn Host,
    guard: &Guard,
    request: &Request,
    of_all_databases: bool,
) -> Option<Hazard> {
    if request.args.is_empty()
        && config(host, "lazyfree-lazy-user-flush").is_some_and(|lazy| lazy == "yes")
    {
        return None;
    }
    let (home, names) = (host.db(), suspects(guard));
    let databases = if of_all_databases {
        host.filled_databases()
    } else {
        vec![home]
    };
    let mut sum = Stall::default();
    let mut places = databases
        .into_iter()
        .flat_map(|db| names.iter().map(move |key| (db, key)));
    let decisive = places.find(|&(db, key)| {
        host.select(db);
        sum = sum.plus(Stall::of(Stream::new(host, key), Scope::Key).unwrap_or_default());
        sum.is_dangerous()
    });
    host.select(home);
    decisive.map(|(db, key)| Hazard {
        db,
        key: key.clone(),
        stall: sum,
        advice: format!("{} ASYNC", request.command.title),
        stalls: Vec::new(),
        doubt: None,
    })
}
