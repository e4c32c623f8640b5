//! Whether a native command would stall in the selected database, and for how long.

use super::Guard;
use super::request::{Action, Request};
use crate::base::error::{Error, Result};
use crate::base::settings;
use crate::base::text::shown;
use crate::base::value::Bytes;
use crate::host::{Db, Host, require_commands};
use crate::stream::cost::{self, Costs};
use crate::stream::{GroupInfo, Groups, Stream};
use crate::work::lazyfree;

pub struct Hazard {
    pub db: Db,
    pub key: Bytes,
    parts: Parts,
    stall_ms: u64,
}

/// What the command would free or walk.
enum Parts {
    Counted {
        pending: u64,
        consumers: u64,
    },
    /// Too many to list, so what they hold is unknown.
    Groups(u64),
}

impl Hazard {
    /// `None` below the threshold, and wherever the native command would answer an error.
    fn of(host: &dyn Host, request: &Request, key: &[u8]) -> Option<Self> {
        let (stream, threshold) = (Stream::new(host, key), settings::GUARD_THRESHOLD.get());
        let length = stream.find().ok()??.length;
        let hazard = |parts, stall_ms| Self {
            db: host.db(),
            key: key.to_vec(),
            parts,
            stall_ms,
        };
        let counted = |pending: u64, consumers: u64, stall_ms: &dyn Fn(Costs) -> u64| {
            (pending + consumers >= threshold).then(|| {
                hazard(
                    Parts::Counted { pending, consumers },
                    stall_ms(Costs::of(host)),
                )
            })
        };
        match request.action {
            Action::Del | Action::Unlink => match stream.listable_groups().ok()? {
                Groups::TooMany(groups) => {
                    Some(hazard(Parts::Groups(groups), cost::free_groups_ms(groups)))
                }
                Groups::Listed(groups) => {
                    let sum = |of: fn(&GroupInfo) -> u64| groups.iter().map(of).sum();
                    let (pending, consumers) =
                        (sum(|info| info.pending), sum(|info| info.consumers));
                    counted(pending, consumers, &|costs| costs.del_ms(length, &groups))
                }
            },
            Action::Destroy { group } => {
                let size = stream.group(group).full_size().ok()??;
                let consumers = size.consumers.unwrap_or(0);
                counted(size.pending, consumers, &|costs| {
                    costs.destroy_ms(size.pending, consumers)
                })
            }
            Action::DeleteConsumer { group, consumer } => {
                let group = stream.group(group);
                let size = group
                    .size()
                    .ok()?
                    .filter(|size| size.pending + 1 >= threshold)?;
                let held = group.held_by(consumer, size).ok()?;
                counted(held, u64::from(held > 0), &|costs| {
                    costs.delconsumer_ms(held)
                })
            }
            Action::IdleScan { group, .. } => {
                let pending = stream.group(group).size().ok()??.pending;
                counted(pending, 0, &|costs| costs.idle_scan_ms(pending))
            }
        }
    }

    /// One for each of the request's keys. It looks only at those that the catalog cannot clear.
    pub fn of_each_key(host: &dyn Host, guard: &Guard, request: &Request) -> Vec<Option<Self>> {
        let of = |key| {
            guard
                .suspects(request, key)
                .then(|| Self::of(host, request, key))?
        };
        request.keys().iter().copied().map(of).collect()
    }

    pub fn size(&self) -> String {
        let parts = match self.parts {
            Parts::Counted {
                pending,
                consumers: 0 | 1,
            } => format!("{pending} pending entries"),
            Parts::Counted { pending, consumers } => {
                format!("{pending} pending entries and {consumers} consumers")
            }
            Parts::Groups(groups) => {
                format!("{groups} groups, whose pending entries were not counted")
            }
        };
        format!("{parts}, an estimated stall of {} ms", self.stall_ms.max(1))
    }

    pub fn refusal(&self, request: &Request, why: &str) -> Error {
        let (command, key, instead) = (
            request.describe(),
            shown(&self.key),
            request.safe_command(&self.key),
        );
        Error::new(format!(
            "safestream refused {command} on {key} ({}): {why}. Use {instead}",
            self.size()
        ))
    }
}

/// `DEL` or `UNLINK`, key by key in order, with the streams that have a hazard freed in the background.
pub fn delete_in_background(
    host: &dyn Host,
    request: &Request,
    hazards: &[Option<Hazard>],
) -> Result<u64> {
    require_commands(host, &[c"UNLINK", c"XGROUP"])?;
    let mut deleted = 0;
    for (index, &key) in request.keys().iter().enumerate() {
        let hazard = hazards.get(index).and_then(Option::as_ref);
        deleted += match (host.key_info(key), hazard) {
            (None, _) => 0,
            (Some(_), Some(_)) => lazyfree::list_and_unlink(Stream::new(host, key)).map(|()| 1)?,
            (Some(_), None) => host.write(request.command(), &[key])?.count()?,
        };
    }
    Ok(deleted)
}
