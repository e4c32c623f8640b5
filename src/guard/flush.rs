//! `FLUSHDB` and `FLUSHALL`, which free in the background with `ASYNC`.

use super::request::Request;
use super::stall::Stall;
use super::{Guard, Hazard, least_weight_that_counts};
use crate::base::error::Result;
use crate::base::pace::Deadline;
use crate::base::value::{Bytes, Value};
use crate::catalog::{Scope, Weight};
use crate::host::{Host, config};
use crate::stream::Stream;
use crate::work::Query;
use crate::work::lazyfree::Backlog;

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

/// Answers once the memory is back, as a synchronous flush does.
pub struct Flushing(Option<Backlog>);

impl Flushing {
    pub fn start(host: &dyn Host, request: &Request) -> Result<Self> {
        host.write(request.command.native, &[b"ASYNC"])?;
        Ok(Self(Backlog::now(host)))
    }
}

impl Query for Flushing {
    fn step(&mut self, host: &dyn Host, _: Deadline) -> Result<Option<Value>> {
        let is_done = self.0.is_none_or(|backlog| backlog.is_cleared(host));
        is_done.then(|| self.unfinished(host)).transpose()
    }

    fn unfinished(&mut self, _: &dyn Host) -> Result<Value> {
        Ok(Value::Status("OK".into()))
    }

    fn is_waiting(&self, _: &dyn Host) -> bool {
        true
    }
}
