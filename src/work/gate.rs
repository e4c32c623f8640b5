//! Decides whether background work may write. Timers bypass every check that the server makes
//! for a client, so those checks are made here.

use super::memory::Overdraft;
use super::{memory, replicas};
use crate::base::error::{Code, Result};
use crate::host::{Host, config};
use std::time::{Duration, Instant};

/// `INFO` and `CONFIG GET` cost too much for every tick, so their findings are kept this long.
const HEALTH_KEPT: Duration = Duration::from_millis(50);
const LAG_KEPT: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    Read,
    /// A few writes that record a pause or an end, which must not wait for a slow replica.
    Bookkeeping,
    /// Work that clients are waiting for. Like their own commands, it does not wait for a slow replica.
    Awaited,
    /// The rest of a native deletion, which the server has accepted as a whole. Clients may be waiting
    /// for it, so it goes on while the server refuses new writes.
    Finish,
    Remove,
    Add,
}

impl Effect {
    /// On a full server the producers are waiting for a rule's trim.
    pub fn of_trim(host: &dyn Host) -> Self {
        if memory::is_full(host) {
            Self::Awaited
        } else {
            Self::Remove
        }
    }
}

#[derive(Default)]
pub struct Gate {
    pub overdraft: Overdraft,
    health: Option<(Instant, Health)>,
    lag: Option<(Instant, Option<&'static str>)>,
}

#[derive(Clone, Copy)]
struct Health {
    /// Why the server refuses its clients' writes.
    refusal: Option<&'static str>,
    listeners_hold: Option<&'static str>,
    /// How many bytes a replica may be behind. `None` with no replicas, or with the check turned
    /// off.
    lag_limit: Option<u64>,
}

impl Gate {
    /// [`Gate::hold`] as a `TRYAGAIN` error.
    pub fn require_open(&mut self, host: &dyn Host, effect: Effect) -> Result<()> {
        self.hold(host, effect).map_or(Ok(()), |hold| {
            Err(Code::TryAgain.with(format!("waiting for: {hold}")))
        })
    }

    /// Why work with this effect must wait, as a word for `waiting-for`.
    pub fn hold(&mut self, host: &dyn Host, effect: Effect) -> Option<&'static str> {
        let status = host.status();
        if status.loading {
            return Some("loading");
        }
        match effect {
            Effect::Read => return None,
            _ if status.replica => return Some("primary"),
            _ if status.paused => return Some("client-pause"),
            Effect::Bookkeeping => return None,
            Effect::Add if !memory::has_room_in_background(host) => return Some("memory"),
            Effect::Awaited | Effect::Finish | Effect::Remove | Effect::Add => {}
        }
        let health = cached(host.now(), &mut self.health, HEALTH_KEPT, || {
            Health::read(host)
        });
        if effect == Effect::Awaited {
            return health.refusal;
        }
        let refusal = health.refusal.filter(|_| effect != Effect::Finish);
        refusal.or(health.listeners_hold).or_else(|| {
            let limit = health.lag_limit?;
            cached(host.now(), &mut self.lag, LAG_KEPT, || {
                replicas::hold(host, limit)
            })
        })
    }
}

fn cached<T: Copy>(
    now: Instant,
    slot: &mut Option<(Instant, T)>,
    kept: Duration,
    read: impl FnOnce() -> T,
) -> T {
    match *slot {
        Some((at, value)) if now - at < kept => value,
        _ => slot.insert((now, read())).1,
    }
}

impl Health {
    fn read(host: &dyn Host) -> Self {
        let replication = host.info(c"replication");
        // The field is there only while the server enforces the setting.
        let too_few_replicas = replication
            .number("min_slaves_good_slaves")
            .is_some_and(|good| good < required_replicas(host).unwrap_or(1));
        let has_replicas = replication
            .number("connected_slaves")
            .is_some_and(|count| count > 0);
        let lag_limit = has_replicas
            .then(|| replicas::lag_limit(host))
            .filter(|&limit| limit > 0);
        let refusal = if disk_is_failing(host) {
            Some("disk")
        } else {
            too_few_replicas.then_some("min-replicas")
        };
        Self {
            refusal,
            listeners_hold: lag_limit.and_then(|limit| replicas::listeners_hold(host, limit)),
            lag_limit,
        }
    }
}

fn required_replicas(host: &dyn Host) -> Option<u64> {
    config(host, "min-replicas-to-write")?.parse().ok()
}

/// The conditions under which the server answers a client's write with `MISCONF`.
fn disk_is_failing(host: &dyn Host) -> bool {
    let persistence = host.info(c"persistence");
    let is = |field, value: &str| persistence.text(field).is_some_and(|found| found == value);
    (is("aof_enabled", "1") && is("aof_last_write_status", "err"))
        || (is("rdb_last_bgsave_status", "err")
            && config(host, "stop-writes-on-bgsave-error").is_none_or(|stop| stop == "yes")
            && config(host, "save").is_none_or(|points| !points.is_empty()))
}
