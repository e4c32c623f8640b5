//! `STREAM.RECLAIM`: decides about every entry first, checks that all of it can be done, then acts.

use super::dead_letter::{DeadLetters, require_second_stream};
use super::payloads::{PendingEntry, ReadLimit, read_payloads, redeliver};
use super::{DEFAULT_REASON, ORPHAN_REASON, REPLY_BYTES};
use crate::base::backoff::Backoff;
use crate::base::error::{Result, refuse};
use crate::base::settings;
use crate::base::value::{Value, record};
use crate::catalog::Directory;
use crate::host::access::{Need, Right};
use crate::host::{Direction, require_commands};
use crate::lease::Classifier;
use crate::rules::kinds::dead_letters::needs;
use crate::stream::{Group, Id, Row, Stream, Walk};
use crate::work::require_memory;
use std::ops::RangeInclusive;

/// Expired log entries removed by one call, beyond twice the number that it adds.
const LOG_TRIM_STEP: u64 = 100;

pub struct Reclaim<'a> {
    pub group: Group<'a>,
    pub consumer: &'a [u8],
    pub min_idle_ms: u64,
    pub from: Option<&'a [u8]>,
    pub ids: RangeInclusive<Id>,
    pub count: usize,
    pub backoff_max_ms: Option<u64>,
    /// The queue, and the number of deliveries that sends an entry there.
    pub dead_letters: Option<(DeadLetters<'a>, u64)>,
    pub directory: &'a Directory,
    pub log: Option<Stream<'a>>,
    /// Under `ORDERBY`.
    pub order: Option<Classifier>,
}

impl Reclaim<'_> {
    pub fn needs(&self) -> Vec<Need> {
        let key = self.group.stream.key;
        let queue = self
            .dead_letters
            .iter()
            .flat_map(|(letters, _)| needs(key, letters.queue.key));
        let log = self.log.iter().flat_map(|log| [Right::Append.on(log.key)]);
        [Right::Claim.on(key)]
            .into_iter()
            .chain(queue)
            .chain(log)
            .collect()
    }

    pub fn run(&self) -> Result<Value> {
        self.validate()?;
        let (taken, cursor) = self.gather()?;
        let orphans = Value::array(
            taken
                .iter()
                .filter(|entry| entry.payload.is_none())
                .map(|entry| entry.id),
        );
        let (mut claimed, mut buried) = (Vec::with_capacity(taken.len()), Vec::new());
        for entry in taken {
            match self.dead_letters {
                Some((_, limit)) if entry.deliveries >= limit || entry.payload.is_none() => {
                    buried.push(entry)
                }
                _ if entry.payload.is_some() => claimed.push(entry),
                _ => {}
            }
        }

        let logged = (claimed.len() + buried.len()) as u64;
        let log = self.log.filter(|_| logged > 0);
        if let Some(log) = log {
            require_memory(log.host)?;
            log.require_room(logged)?;
        }
        if let Some((letters, limit)) = self.dead_letters.filter(|_| !buried.is_empty()) {
            letters.require_room(buried.len())?;
            let reason = |entry: &PendingEntry| {
                if entry.deliveries >= limit {
                    DEFAULT_REASON
                } else {
                    ORPHAN_REASON
                }
            };
            letters.move_entries(
                self.directory,
                buried.iter().map(|entry| (entry, reason(entry))),
                None,
                &mut Vec::new(),
            )?;
        }
        redeliver(self.group, self.consumer, &mut claimed)?;
        if let Some(log) = log {
            self.write_log(log, &claimed, &buried)?;
        }

        let entry = |entry: PendingEntry| {
            let (fields, owner) = (
                entry.payload.unwrap_or_default(),
                entry.owner.map(Value::Bytes),
            );
            Value::Array(vec![
                entry.id.into(),
                Value::Strings(fields),
                entry.deliveries.into(),
                owner.into(),
            ])
        };
        Ok(record! {
            "cursor" => cursor,
            "entries" => Value::array(claimed.into_iter().map(entry)),
            "dead-lettered" => Value::array(buried.iter().map(|entry| entry.id)),
            "orphans" => orphans,
        })
    }

    fn validate(&self) -> Result<()> {
        if self
            .backoff_max_ms
            .is_some_and(|max| max < self.min_idle_ms)
        {
            refuse!("BACKOFF is the longest wait, so it cannot be less than min-idle-ms");
        }
        if let Some((letters, _)) = self.dead_letters {
            letters.require_queue()?;
            require_commands(letters.queue.host, &[c"XCLAIM"])?;
        }
        if let Some(log) = self.log {
            require_second_stream(self.group.stream, log, "log")?;
            self.dead_letters.map_or(Ok(()), |(letters, _)| {
                require_second_stream(letters.queue, log, "log")
            })?;
            require_commands(log.host, &[c"XADD", c"XTRIM"])?;
        }
        Ok(())
    }

    fn gather(&self) -> Result<(Vec<PendingEntry>, Id)> {
        let min_idle_ms = self.min_idle_ms;
        let backoff = self.backoff_max_ms.map(|max_ms| Backoff {
            first_ms: min_idle_ms,
            max_ms,
        });
        let has_queue = self.dead_letters.is_some();
        let wanted = |row: &Row, is_orphan: bool| {
            let required = backoff.map(|backoff| backoff.wait_ms(row.id, row.deliveries));
            // A consumer that says FATAL wants no further delivery, queue or not.
            let is_allowed = row.deliveries < Row::FATAL || has_queue;
            is_orphan || (is_allowed && row.is_idle_for(required.unwrap_or(0)))
        };
        let mut walk = Walk::new(Some(self.ids.clone()), self.from);
        let mut room = ReadLimit {
            entries: self.count,
            bytes: REPLY_BYTES,
            bytes_added_to_each: self.consumer.len(),
        };
        let mut taken = Vec::new();
        walk.for_one_call(self.group, self.count, |page| {
            let must_wait = |row: &&Row| {
                self.order
                    .as_ref()
                    .is_some_and(|order| order.must_wait(row))
            };
            let held = Vec::from_iter(page.iter().filter(must_wait).map(|row| row.id));
            let (more, handled) = read_payloads(
                self.group,
                page,
                |row| row.is_idle_for(min_idle_ms) && held.binary_search(&row.id).is_err(),
                wanted,
                &mut room,
            );
            taken.extend(more);
            (handled, room.is_full())
        })?;
        Ok((taken, walk.cursor()))
    }

    fn write_log(
        &self,
        log: Stream,
        claimed: &[PendingEntry],
        buried: &[PendingEntry],
    ) -> Result<()> {
        for (entries, action, to) in [
            (buried, "dead-lettered", &b""[..]),
            (claimed, "claimed", self.consumer),
        ] {
            for entry in entries {
                let (id, deliveries) = (entry.id.text(), entry.deliveries.to_string());
                let fields = [
                    ("key", self.group.stream.key),
                    ("group", self.group.name),
                    ("id", &id),
                    ("action", action.as_bytes()),
                    ("from", entry.owner.as_deref().unwrap_or_default()),
                    ("to", to),
                    ("deliveries", deliveries.as_bytes()),
                ];
                log.append(
                    fields
                        .into_iter()
                        .flat_map(|(name, value)| [name.as_bytes(), value]),
                )?;
            }
        }
        let expired = Id::MIN
            ..=Id::new(
                log.host
                    .now_ms()
                    .saturating_sub(settings::LOG_RETENTION_MS.get() + 1),
                u64::MAX,
            );
        let limit = LOG_TRIM_STEP + 2 * (claimed.len() + buried.len()) as u64;
        match log
            .count_up_to(expired, Direction::OldestFirst, limit)
            .count
        {
            0 => Ok(()),
            count => log.trim_oldest(count).map(drop),
        }
    }
}
