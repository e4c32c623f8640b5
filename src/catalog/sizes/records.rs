//! A record for each name, and the order in which they are to be measured.

use super::estimate::Estimate;
use super::size::NameHash;
use crate::base::clock::Clock;
use crate::base::due_queue::DueQueue;
use crate::base::value::Bytes;
use crate::host::Db;
use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::time::Instant;

/// The most memory for names that only a command has mentioned, and no measurement has confirmed.
/// Any client can send such names, so there must be a limit.
const UNCONFIRMED_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct Record {
    pub name: Bytes,
    pub estimate: Estimate,
    /// A command has brought a stream or a group of which nothing is known yet.
    pub is_unknown: bool,
    /// A `WATCH` has named it. Nothing tells when that ends.
    pub was_watched: bool,
    /// Whether a measurement has found a stream with groups under this name.
    is_confirmed: bool,
    /// The scan during which it was last looked at.
    pub scan: u32,
    /// How many commands have named it, and the period of [`super::transactions`] in which the last
    /// one did.
    pub commands: u32,
    pub period: u32,
    /// It is measured again after this much turnover.
    pub turnover_limit: u64,
    /// The database in which it weighed most, and its length there.
    pub heaviest: (Db, u64),
    /// After a costly measurement, the earliest time for the next.
    pub rests_until: Option<Instant>,
    /// Whether to measure it as soon as `rests_until` allows.
    is_urgent: bool,
}

impl Record {
    fn unconfirmed_bytes(&self) -> usize {
        if self.is_confirmed {
            0
        } else {
            size_of::<Self>() + self.name.len()
        }
    }
}

const SHARD_BITS: u32 = 10;

/// The top bits of the hash choose the shard, so that the shards are in order too.
#[inline]
fn shard_of(name: NameHash) -> usize {
    (name.0 >> (u64::BITS - SHARD_BITS)) as usize
}

pub struct Records {
    /// Many shallow trees. Every `XADD` looks a name up here, and one hash map would stall the
    /// server whenever it grew.
    by_name: Vec<BTreeMap<NameHash, Box<Record>>>,
    queue: DueQueue<NameHash>,
    unconfirmed_bytes: usize,
}

impl Default for Records {
    fn default() -> Self {
        Self {
            by_name: (0..1 << SHARD_BITS).map(|_| BTreeMap::new()).collect(),
            queue: DueQueue::default(),
            unconfirmed_bytes: 0,
        }
    }
}

impl Records {
    #[inline]
    pub fn get(&self, name: NameHash) -> Option<&Record> {
        self.by_name[shard_of(name)].get(&name).map(Box::as_ref)
    }

    #[inline(always)]
    pub fn get_mut(&mut self, name: NameHash) -> Option<&mut Record> {
        self.by_name[shard_of(name)].get_mut(&name).map(Box::as_mut)
    }

    pub fn after(&self, name: Option<NameHash>) -> impl Iterator<Item = (NameHash, &Record)> {
        let shards = self.by_name[name.map_or(0, shard_of)..].iter();
        let later = shards
            .flat_map(move |shard| shard.range((name.map_or(Unbounded, Excluded), Unbounded)));

        later.map(|(name, record)| (*name, &**record))
    }

    /// False if there is no room for another name that is not confirmed.
    pub fn insert(&mut self, key: &[u8], is_confirmed: bool) -> bool {
        if !is_confirmed && self.unconfirmed_bytes + key.len() > UNCONFIRMED_BYTES {
            return false;
        }
        let record = Box::new(Record {
            name: key.to_vec(),
            is_confirmed,
            ..Record::default()
        });
        self.unconfirmed_bytes += record.unconfirmed_bytes();
        let name = NameHash::of(key);
        self.by_name[shard_of(name)].insert(name, record);
        true
    }

    pub fn confirm(&mut self, name: NameHash) {
        if let Some(record) = self.by_name[shard_of(name)].get_mut(&name) {
            self.unconfirmed_bytes -= record.unconfirmed_bytes();
            record.is_confirmed = true;
        }
    }

    pub fn remove(&mut self, name: NameHash) {
        self.confirm(name);
        self.by_name[shard_of(name)].remove(&name);
        self.queue.cancel(&name);
    }

    /// Asks for a measurement as soon as `rests_until` allows. False if one had been asked for
    /// already.
    pub fn mark_urgent(&mut self, name: NameHash, clock: &dyn Clock) -> bool {
        let Some(record) = self.get_mut(name).filter(|record| !record.is_urgent) else {
            return false;
        };
        record.is_urgent = true;
        let now = clock.now();
        let due = record.rests_until.unwrap_or(now).max(now);
        self.schedule(name, due);
        true
    }

    /// Has it measured at `due`, unless it is due earlier.
    pub fn schedule(&mut self, name: NameHash, due: Instant) {
        if self.get(name).is_some() {
            self.queue.bring_forward(name, due, || ());
        }
    }

    pub fn scheduled(&self) -> impl Iterator<Item = NameHash> {
        self.queue.keys().copied()
    }

    pub fn is_scheduled_urgently(&self, name: NameHash) -> bool {
        self.get(name).is_some_and(|record| record.is_urgent)
    }

    pub fn first_due(&self) -> Option<Instant> {
        self.queue.first_due()
    }

    pub fn pop_due(&mut self, now: Instant) -> Option<(NameHash, &Record)> {
        let (name, ()) = self.queue.take_due(now)?;
        let record = self.get_mut(name)?;
        record.is_urgent = false;
        Some((name, record))
    }
}
