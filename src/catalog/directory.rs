//! Where the policies are, and the streams that have groups or are large.
//!
//! The module's own writes call in at any moment, so no borrow is held across a call to the server.

use super::{DataId, Databases, DeadLettered, Summary};
use crate::base::settings::monitor_interval;
use crate::base::value::Bytes;
use crate::host::Db;
use crate::work::{Place, Swap};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::rc::Rc;

/// Identifies a policy, also after `SWAPDB` has moved it. No ID is used twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PolicyId {
    pub data: DataId,
    number: u64,
}

/// A map for each database, so that `SWAPDB` and `FLUSHDB` need not visit the other keys.
#[derive(Default)]
struct ByPlace<T>(BTreeMap<Db, BTreeMap<Bytes, T>>);

impl<T> ByPlace<T> {
    fn get(&self, db: Db, key: &[u8]) -> Option<&T> {
        self.0.get(&db)?.get(key)
    }

    fn in_db(&mut self, db: Db) -> &mut BTreeMap<Bytes, T> {
        self.0.entry(db).or_default()
    }

    fn remove(&mut self, place: &Place) -> Option<T> {
        let keys = self.0.get_mut(&place.db)?;
        let removed = keys.remove(&place.key);
        if keys.is_empty() {
            self.0.remove(&place.db);
        }
        removed
    }

    fn swap(&mut self, Swap(first, second): Swap) {
        let swapped = [
            (second, self.0.remove(&first)),
            (first, self.0.remove(&second)),
        ];
        self.0.extend(
            swapped
                .into_iter()
                .filter_map(|(db, keys)| Some((db, keys?))),
        );
    }
}

#[derive(Default)]
struct Listed {
    /// By group.
    dead_letters: BTreeMap<Bytes, Box<DeadLettered>>,
    summary: Option<Box<Summary>>,
}

#[derive(Default)]
pub struct Directory {
    pub databases: Rc<Databases>,
    /// They are listed only while the monitor runs, because only its passes remove those that have gone.
    streams: RefCell<ByPlace<Listed>>,
    streams_added: Cell<u64>,
    /// Each policy's ID by the name of its stored form, and each such name by ID.
    policy_ids: RefCell<BTreeMap<DataId, BTreeMap<Bytes, PolicyId>>>,
    policy_keys: RefCell<BTreeMap<PolicyId, Bytes>>,
    last_policy_number: Cell<u64>,
}

impl Directory {
    pub fn new(databases: Rc<Databases>) -> Self {
        Self {
            databases,
            ..Self::default()
        }
    }

    pub fn add_stream(&self, db: Db, key: &[u8]) {
        let mut streams = self.streams.borrow_mut();
        if monitor_interval().is_some() && streams.get(db, key).is_none() {
            streams.in_db(db).insert(key.to_vec(), Listed::default());
            self.streams_added.update(|added| added + 1);
        }
    }

    /// Rises whenever a stream appears in a database, which shows whether any is new since an
    /// earlier look.
    pub fn streams_added(&self) -> u64 {
        self.streams_added.get()
    }

    pub fn stream_count(&self) -> usize {
        self.streams.borrow().0.values().map(BTreeMap::len).sum()
    }

    pub fn has_streams(&self) -> bool {
        !self.streams.borrow().0.is_empty()
    }

    /// In order of database and name; the first if `previous` is `None`.
    pub fn stream_after(&self, previous: Option<&Place>) -> Option<(Place, Option<Summary>)> {
        let streams = self.streams.borrow();
        let mut databases = streams.0.range(previous.map_or(0, |place| place.db)..);
        databases.find_map(|(&db, keys)| {
            let after = previous
                .filter(|place| place.db == db)
                .map_or(Unbounded, |place| Excluded(&place.key));
            let (key, listed) = keys.range::<Bytes, _>((after, Unbounded)).next()?;
            Some((Place::new(db, key), listed.summary.as_deref().copied()))
        })
    }

    pub fn remove_stream(&self, stream: &Place) {
        self.streams.borrow_mut().remove(stream);
    }

    /// For when the monitor is turned off. Streams with dead-letter counts stay, so that those
    /// counters do not restart from 0.
    pub(super) fn remove_streams_without_counts(&self) {
        self.streams.borrow_mut().0.retain(|_, keys| {
            keys.retain(|_, listed| {
                listed.summary = None;
                !listed.dead_letters.is_empty()
            });
            !keys.is_empty()
        });
    }

    fn change(&self, db: Db, key: &[u8], change: impl FnOnce(&mut Listed)) {
        let mut streams = self.streams.borrow_mut();
        if let Some(listed) = streams.0.get_mut(&db).and_then(|keys| keys.get_mut(key)) {
            change(listed);
        }
    }

    pub fn set_summary(&self, stream: &Place, summary: Summary) {
        self.change(stream.db, &stream.key, |listed| {
            listed.summary = Some(Box::new(summary))
        });
    }

    pub fn count_dead_letters(
        &self,
        db: Db,
        key: &[u8],
        group: &[u8],
        count: impl FnOnce(&mut DeadLettered),
    ) {
        if monitor_interval().is_some() {
            self.add_stream(db, key);
            self.change(db, key, |listed| {
                count(listed.dead_letters.entry(group.to_vec()).or_default())
            });
        }
    }

    pub fn dead_letters<T>(
        &self,
        db: Db,
        key: &[u8],
        group: &[u8],
        read: impl FnOnce(&DeadLettered) -> T,
    ) -> Option<T> {
        Some(read(
            self.streams
                .borrow()
                .get(db, key)?
                .dead_letters
                .get(group)?,
        ))
    }

    /// Forgets the counts of the groups that have gone.
    pub fn retain_groups(&self, stream: &Place, exists: impl Fn(&[u8]) -> bool) {
        self.change(stream.db, &stream.key, |listed| {
            listed.dead_letters.retain(|group, _| exists(group))
        });
    }

    /// Lists the policy that is stored at `place`, unless it is listed already.
    pub fn add_policy(&self, place: Place) -> PolicyId {
        self.policy_at(&place).unwrap_or_else(|| {
            self.last_policy_number.update(|number| number + 1);
            let (data, number) = (
                self.databases.id_of(place.db),
                self.last_policy_number.get(),
            );
            let (id, mut ids) = (PolicyId { data, number }, self.policy_ids.borrow_mut());
            ids.entry(data).or_default().insert(place.key.clone(), id);
            self.policy_keys.borrow_mut().insert(id, place.key);
            id
        })
    }

    pub fn policy_at(&self, place: &Place) -> Option<PolicyId> {
        let ids = self.policy_ids.borrow();
        ids.get(&self.databases.id_of(place.db))?
            .get(&place.key)
            .copied()
    }

    pub fn place_of(&self, id: PolicyId) -> Option<Place> {
        Some(Place::new(
            self.db_of(id)?,
            self.policy_keys.borrow().get(&id)?,
        ))
    }

    /// `None` once its data has ended.
    pub fn db_of(&self, id: PolicyId) -> Option<Db> {
        self.databases.db_of(id.data)
    }

    pub fn has_policies(&self) -> bool {
        let ids = self.policy_ids.borrow();
        ids.keys().any(|&data| !self.databases.has_ended(data))
    }

    /// Up to `most` policies whose data has ended. Their owner removes them.
    pub fn ended_policies(&self, most: usize) -> Vec<PolicyId> {
        let ids = self.policy_ids.borrow();
        let ended = ids
            .iter()
            .filter(|(data, _)| self.databases.has_ended(**data));
        ended
            .flat_map(|(_, ids)| ids.values().copied())
            .take(most)
            .collect()
    }

    pub(super) fn policy_keys(&self, db: Db) -> Vec<Bytes> {
        let ids = self.policy_ids.borrow();
        let in_db = ids.get(&self.databases.id_of(db));
        in_db
            .into_iter()
            .flat_map(BTreeMap::keys)
            .cloned()
            .collect()
    }

    pub fn remove_policy(&self, id: PolicyId) {
        let mut ids = self.policy_ids.borrow_mut();
        if let Some((key, in_db)) = self
            .policy_keys
            .borrow_mut()
            .remove(&id)
            .zip(ids.get_mut(&id.data))
        {
            in_db.remove(&key);
            if in_db.is_empty() {
                ids.remove(&id.data);
            }
        }
    }

    pub(super) fn swap(&self, swap: Swap) {
        self.streams.borrow_mut().swap(swap);
        // The streams are new to their databases, so the monitor must look at them soon.
        self.streams_added.update(|added| added + 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::{Event, StreamTable};

    #[test]
    fn streams_counts_and_policies_follow_a_swap_and_other_databases_stay() {
        let table = StreamTable::default();
        let directory = Directory::new(table.databases.clone());
        for (db, key) in [(0, b"a"), (0, b"b"), (1, b"c"), (5, b"a")] {
            directory.add_stream(db, key);
        }
        directory.count_dead_letters(0, b"b", b"g", |counts| counts.add(b"q", 3, 0));
        let ids = [0, 5].map(|db| directory.add_policy(Place::new(db, b"p")));
        table.handle(Event::Swapped(Swap(0, 2)));
        directory.swap(Swap(0, 2));

        let first = directory.stream_after(None);
        let all = std::iter::successors(first, |(place, _)| directory.stream_after(Some(place)))
            .map(|(place, _)| place);
        let expected = [(1, b"c"), (2, b"a"), (2, b"b"), (5, b"a")];
        assert!(all.eq(expected.map(|(db, key)| Place::new(db, key))));
        assert_eq!(
            directory.dead_letters(2, b"b", b"g", |counts| counts.total),
            Some(3)
        );
        assert_eq!(ids.map(|id| directory.place_of(id).unwrap().db), [2, 5]);
        assert_eq!(directory.policy_at(&Place::new(2, b"p")), Some(ids[0]));

        table.handle(Event::Flushed(Some(2)));
        assert_eq!(directory.ended_policies(9), [ids[0]]);
        assert_eq!([2, 5].map(|db| directory.policy_keys(db).len()), [0, 1]);
    }
}
