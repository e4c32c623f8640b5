//! Things that wait for their turn, each at one time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

/// `V` is what goes with a key, and `T` the kind of time.
pub struct DueQueue<K, V = (), T = Instant> {
    by_key: BTreeMap<K, (T, V)>,
    in_order: BTreeSet<(T, K)>,
}

impl<K, V, T> Default for DueQueue<K, V, T> {
    fn default() -> Self {
        Self {
            by_key: BTreeMap::new(),
            in_order: BTreeSet::new(),
        }
    }
}

impl<K: Ord + Clone, V, T: Ord + Copy> DueQueue<K, V, T> {
    pub fn count(&self) -> usize {
        self.by_key.len()
    }

    pub fn due_of(&self, key: &K) -> Option<T> {
        Some(self.by_key.get(key)?.0)
    }

    pub fn first_due(&self) -> Option<T> {
        Some(self.in_order.first()?.0)
    }

    /// The earliest first.
    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.in_order.iter().map(|(_, key)| key)
    }

    /// In place of any turn that it had.
    pub fn plan(&mut self, key: K, due: T, value: V) {
        if let Some((before, _)) = self.by_key.insert(key.clone(), (due, value)) {
            self.in_order.remove(&(before, key.clone()));
        }
        self.in_order.insert((due, key));
    }

    /// Unless its turn comes by then anyway. Answers whether that is a change.
    pub fn bring_forward(&mut self, key: K, due: T, value: impl FnOnce() -> V) -> bool {
        let is_sooner = self.due_of(&key).is_none_or(|planned| due < planned);
        if is_sooner {
            self.plan(key, due, value());
        }
        is_sooner
    }

    pub fn cancel(&mut self, key: &K) {
        if let Some((key, (due, _))) = self.by_key.remove_entry(key) {
            self.in_order.remove(&(due, key));
        }
    }

    /// Takes the first, if its time has come.
    pub fn take_due(&mut self, now: T) -> Option<(K, V)> {
        self.first_due().filter(|&due| due <= now)?;
        let (_, key) = self.in_order.pop_first()?;
        let (_, value) = self.by_key.remove(&key)?;
        Some((key, value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_comes_once_at_its_latest_plan_or_sooner() {
        let mut queue = DueQueue::<char, (), u8>::default();
        ["a1", "b2", "c3", "d4", "a9"].iter().for_each(|turn| {
            queue.plan(turn.as_bytes()[0].into(), turn.as_bytes()[1] - b'0', ());
        });
        assert!(queue.bring_forward('d', 1, || ()) && !queue.bring_forward('b', 8, || ()));
        queue.cancel(&'c');
        let due: String = std::iter::from_fn(|| Some(queue.take_due(8)?.0)).collect();
        assert_eq!(
            (&*due, queue.count(), queue.first_due()),
            ("db", 1, Some(9))
        );
    }
}
