//! A command that would stall, summed over its keys.

use super::request::{Remedy, Request};
use super::stall::Stall;
use super::{Guard, flush};
use crate::base::error::Error;
use crate::base::text::shown;
use crate::base::value::Bytes;
use crate::catalog::Scope;
use crate::host::{Db, Host, config};
use crate::stream::Stream;

pub struct Hazard {
    /// The key that weighs most.
    pub db: Db,
    pub key: Bytes,
    pub stall: Stall,
    pub advice: String,
    /// For each of the request's targets, if the command would reach it.
    pub stalls: Vec<Option<Stall>>,
    /// Why it is unknown whether the command would reach its targets.
    pub doubt: Option<Error>,
}

impl Hazard {
    /// `None` below `guard-threshold`. It looks only at the keys that the catalog cannot rule out.
    pub fn of(host: &dyn Host, guard: &Guard, request: &Request) -> Option<Self> {
        if let Remedy::Flush { of_all_databases } = request.command.remedy {
            return of_flush(host, guard, request, of_all_databases);
        }
        let weighed = request
            .targets
            .iter()
            .zip(guard.weights_that_count(request));
        let mut stalls: Vec<_> = weighed
            .map(|(target, weight)| {
                weight.and_then(|_| target.visit(host, |stream| Stall::of(stream, target.scope))?)
            })
            .collect();
        let ns = dangerous_sum(&stalls)?.ns;
        let mut doubt = None;
        for (stall, target) in stalls.iter_mut().zip(&request.targets) {
            match stall.map(|_| (request.command.reaches)(host, request, target, ns)) {
                Some(Ok(false)) => *stall = None,
                Some(Err(cause)) => doubt = Some(cause),
                Some(Ok(true)) | None => {}
            }
        }
        let stall = dangerous_sum(&stalls)?;
        let weighed = request.targets.iter().zip(&stalls).rev();
        let (heaviest, _) = weighed.max_by_key(|(_, stall)| stall.map(|stall| stall.weight))?;
        Some(Self {
            db: heaviest.db.unwrap_or(host.db()),
            key: heaviest.key.to_vec(),
            stall,
            advice: request.advice(heaviest),
            stalls,
            doubt,
        })
    }

    pub fn refusal(&self, request: &Request, why: &str) -> Error {
        let (command, key, stall, advice) = (
            request.command.title,
            shown(&self.key),
            &self.stall,
            &self.advice,
        );
        Error::new(format!(
            "safestream refused {command} on {key} ({stall}): {why}. Use {advice}"
        ))
    }
}

fn dangerous_sum(stalls: &[Option<Stall>]) -> Option<Stall> {
    stalls
        .iter()
        .flatten()
        .copied()
        .reduce(Stall::plus)
        .filter(|sum| sum.is_dangerous())
}

fn of_flush(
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
    let (home, names) = (host.db(), flush::suspects(guard));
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
