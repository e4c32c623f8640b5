//! A key on which a native command would stall, and for how long.

use super::Guard;
use super::request::Request;
use crate::base::error::Error;
use crate::base::settings::GUARD_THRESHOLD;
use crate::base::text::shown;
use crate::base::value::Bytes;
use crate::host::{Db, Host};
use crate::stream::Stream;
use crate::stream::cost::Costs;
use std::fmt;

pub struct Stall {
    /// What the command would free or walk, in words.
    cause: String,
    ms: u64,
}

impl Stall {
    /// `None` below `guard-threshold`.
    pub fn from_threshold(
        stream: Stream,
        pending: u64,
        consumers: u64,
        ms: impl FnOnce(Costs) -> u64,
    ) -> Option<Self> {
        (pending + consumers >= GUARD_THRESHOLD.get()).then(|| Self {
            cause: match consumers {
                0 | 1 => format!("{pending} pending entries"),
                _ => format!("{pending} pending entries and {consumers} consumers"),
            },
            ms: ms(Costs::of(stream.host)),
        })
    }

    pub fn of_unlisted_groups(groups: u64, ms: u64) -> Self {
        let cause = format!("{groups} groups, whose pending entries were not counted");
        Self { cause, ms }
    }
}

impl fmt::Display for Stall {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (cause, ms) = (&self.cause, self.ms.max(1));
        write!(out, "{cause}, an estimated stall of {ms} ms")
    }
}

pub struct Hazard {
    pub db: Db,
    pub key: Bytes,
    pub stall: Stall,
}

impl Hazard {
    /// One for each of the request's keys, in the selected database. It looks only at the keys
    /// that the catalog cannot rule out.
    pub fn of_each_key(host: &dyn Host, guard: &Guard, request: &Request) -> Vec<Option<Self>> {
        let of = |&key: &&[u8]| {
            let stream = guard
                .suspects(request, key)
                .then(|| Stream::new(host, key))?;
            Some(Self {
                stall: (request.command.estimate)(stream, &request.target)?,
                db: host.db(),
                key: key.to_vec(),
            })
        };
        request.target.keys.iter().map(of).collect()
    }

    pub fn refusal(&self, request: &Request, why: &str) -> Error {
        let (command, key, stall) = (request.command.title, shown(&self.key), &self.stall);
        let instead = request.safe_command(&self.key);
        Error::new(format!(
            "safestream refused {command} on {key} ({stall}): {why}. Use {instead}"
        ))
    }
}
