//! Which connections each consumer of a group with `DISCONNECT` has been seen on.
//!
//! A consumer has left once all of them have closed. So a pool may retire the connection that read an
//! entry, and several processes may share a name. Whatever is forgotten here only waits out its lease.

use super::Moment;
use foldhash::HashMap;
use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;

/// Past this many in a group, those that have left are forgotten, or else all.
const MOST_CONSUMERS: usize = 50_000;
/// Added to the grace. The server's idle times and this clock are each rounded, and a lease that began after
/// the grace must not be taken for one from before it.
const LEAST_GRACE_MS: u64 = 5;

pub type ConsumerName = Rc<[u8]>;

/// The leases that had begun at `left` are over at `ended`.
#[derive(Clone, Copy)]
pub struct Departure {
    pub left: Moment,
    pub ended: Moment,
}

#[derive(Default)]
struct Consumer {
    connections: BTreeSet<u64>,
    /// While its grace runs: when it was last seen.
    left: Option<Moment>,
    /// It still counts if the name comes back.
    departure: Option<Departure>,
}

#[derive(Default)]
pub struct Presence {
    consumers: HashMap<ConsumerName, Consumer>,
    by_connection: HashMap<u64, Vec<ConsumerName>>,
    /// The earliest first. A consumer that has been seen since stays in it.
    leaving: VecDeque<(Moment, ConsumerName)>,
}

impl Presence {
    pub fn is_empty(&self) -> bool {
        self.consumers.is_empty()
    }

    #[inline]
    pub fn has_leaving(&self) -> bool {
        !self.leaving.is_empty()
    }

    pub fn is_leaving(&self, name: &[u8]) -> bool {
        (self.consumers.get(name)).is_some_and(|consumer| consumer.left.is_some())
    }

    /// True if the group had not been seen on that connection.
    #[inline]
    pub(super) fn see_on(&mut self, name: &[u8], connection: u64) -> bool {
        let known = self.consumers.get_key_value(name);
        if known.is_some_and(|(_, consumer)| consumer.connections.contains(&connection)) {
            return false;
        }
        let name = known.map_or_else(|| name.into(), |(name, _)| name.clone());
        self.make_room();
        let consumer = self.consumers.entry(name.clone()).or_default();
        consumer.connections.insert(connection);
        consumer.left = None;
        let names = self.by_connection.entry(connection).or_default();
        names.push(name);
        names.len() == 1
    }

    fn make_room(&mut self) {
        if self.consumers.len() >= MOST_CONSUMERS {
            (self.consumers).retain(|_, consumer| !consumer.connections.is_empty());
            if self.consumers.len() >= MOST_CONSUMERS / 2 {
                self.consumers.clear();
                self.by_connection.values_mut().for_each(Vec::clear);
            }
        }
    }

    /// For a sighting on an unknown connection, which starts a grace that is running again.
    pub(super) fn see(&mut self, name: &[u8], now: Moment) {
        if let Some(consumer) = self.consumers.get_mut(name)
            && consumer.left.is_some_and(|left| left < now)
        {
            consumer.left = Some(now);
        }
    }

    pub(super) fn close(&mut self, connection: u64, now: Moment) {
        for name in self.by_connection.remove(&connection).unwrap_or_default() {
            if let Some(consumer) = self.consumers.get_mut(&name)
                && consumer.connections.remove(&connection)
                && consumer.connections.is_empty()
            {
                consumer.left = Some(now);
                self.leaving.push_back((now, name));
            }
        }
    }

    pub fn next_departure(&self, grace_ms: u64) -> Option<Moment> {
        Some(self.leaving.front()?.0.after(grace_ms + LEAST_GRACE_MS))
    }

    /// A consumer whose grace has run out.
    pub fn take_departed(&mut self, grace_ms: u64, now: Moment) -> Option<ConsumerName> {
        while self.next_departure(grace_ms)? <= now {
            let (queued, name) = self.leaving.pop_front()?;
            let Some(consumer) = self.consumers.get_mut(&name) else {
                continue;
            };
            match consumer.left {
                Some(left) if left > queued => {
                    let place = self.leaving.partition_point(|(other, _)| *other <= left);
                    self.leaving.insert(place, (left, name));
                }
                Some(left) => {
                    (consumer.left, consumer.departure) =
                        (None, Some(Departure { left, ended: now }));
                    return Some(name);
                }
                None => {}
            }
        }
        None
    }

    /// For a consumer that has departed with nothing in hand.
    pub fn forget(&mut self, name: &[u8]) {
        self.consumers.remove(name);
    }

    pub(super) fn departure_of(&self, name: &[u8]) -> Option<Departure> {
        self.consumers.get(name)?.departure
    }
}
