//! Whether a native command would stall in the selected database, and for how long.

use super::request::{Action, Request};
use crate::error::{Error, Result};
use crate::host::{Db, Host, require_commands};
use crate::settings;
use crate::stream::cost::Costs;
use crate::stream::{Group, GroupInfo, Id, Stream};
use crate::teardown::lazyfree;
use crate::text::shown;
use crate::value::Bytes;

/// With more consumers than this, finding one's count in their list would itself be slow.
const CONSUMERS_LISTED: u64 = 1000;
/// Then a consumer whose own list is at least this long is taken to hold the group's entries.
const ENTRIES_LISTED: u64 = 1000;

pub struct Hazard {
    pub db: Db,
    pub key: Bytes,
    pending: u64,
    /// Those that the command would free.
    consumers: u64,
    stall_ms: u64,
}

impl Hazard {
    /// `None` below the threshold, and wherever the native command would answer an error.
    pub fn of(host: &dyn Host, request: &Request, key: &[u8]) -> Option<Self> {
        let (stream, threshold) = (Stream::new(host, key), settings::GUARD_THRESHOLD.get());
        let length = stream.find().ok()??.length;
        let mut groups = stream.groups().ok()?;
        if let Action::Destroy { group }
        | Action::DeleteConsumer { group, .. }
        | Action::IdleScan { group, .. } = request.action
        {
            groups.retain(|info| info.name == group);
        }
        if groups.iter().map(GroupInfo::weight).sum::<u64>() < threshold {
            return None;
        }
        let (costs, first) = (Costs::of(host), groups.first()?);
        let (pending, consumers, stall_ms) = match request.action {
            Action::Del | Action::Unlink => {
                let sum = |of: fn(&GroupInfo) -> u64| groups.iter().map(of).sum();
                (
                    sum(|info| info.pending),
                    sum(|info| info.consumers),
                    costs.del_ms(length, &groups),
                )
            }
            Action::Destroy { .. } => (first.pending, first.consumers, costs.destroy_ms(first)),
            Action::DeleteConsumer { group, consumer } => {
                let held = held_by(stream.group(group), first, consumer).ok()?;
                (held, u64::from(held > 0), costs.delconsumer_ms(held))
            }
            Action::IdleScan { .. } => (first.pending, 0, costs.idle_scan_ms(first.pending)),
        };
        (pending + consumers >= threshold).then(|| Self {
            db: host.db(),
            key: key.to_vec(),
            pending,
            consumers,
            stall_ms,
        })
    }

    pub fn size(&self) -> String {
        let consumers = if self.consumers > 1 {
            format!(" and {} consumers", self.consumers)
        } else {
            String::new()
        };
        format!(
            "{} pending entries{consumers}, an estimated stall of {} ms",
            self.pending,
            self.stall_ms.max(1)
        )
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

fn held_by(group: Group, info: &GroupInfo, consumer: &[u8]) -> Result<u64> {
    if info.consumers <= CONSUMERS_LISTED {
        return Ok(group.consumer(consumer)?.map_or(0, |found| found.pending));
    }
    let listed = group
        .pending(Id::MIN..=Id::MAX, ENTRIES_LISTED as usize, Some(consumer))?
        .reader()
        .array()? as u64;
    Ok(if listed < ENTRIES_LISTED {
        listed
    } else {
        info.pending
    })
}

/// `DEL` or `UNLINK`, key by key in order, with the dangerous streams freed in the background.
pub fn delete_in_background(host: &dyn Host, request: &Request) -> Result<u64> {
    require_commands(host, &[c"UNLINK", c"XGROUP"])?;
    let mut deleted = 0;
    for &key in request.keys() {
        deleted += if Hazard::of(host, request, key).is_some() {
            let stream = Stream::new(host, key);
            lazyfree::unlink(stream, &stream.groups()?).map(|()| 1)?
        } else if host.key_info(key).is_some() {
            host.write(request.command(), &[key])?.count()?
        } else {
            0
        };
    }
    Ok(deleted)
}
