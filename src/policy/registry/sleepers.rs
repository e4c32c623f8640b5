//! All that is kept for a quiet stream under a template: its groups' totals, and when time alone
//! gives it something to do.

use crate::base::value::Bytes;
use crate::host::{Host, KeyType};
use crate::policy::shelves::{ShelfId, Shelves};
use crate::rules::Activity;
use crate::stream::GroupName;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::rc::Rc;
use std::time::{Duration, Instant};

/// A stream can go without a command, so this many are checked at each period.
const TIDYING_PACE: (usize, Duration) = (64, Duration::from_millis(250));

const NEAR: Duration = Duration::from_secs(2);

type Name = Rc<[u8]>;

/// For a key name in every database.
#[derive(Default)]
struct Sleeper {
    alarm: Option<Instant>,
    groups: Vec<(ShelfId, Box<[u8]>, Activity)>,
}

#[derive(Default)]
pub struct Sleepers {
    by_name: BTreeMap<Name, Sleeper>,
    alarms: BTreeSet<(Instant, Name)>,
    tidied_up_to: Option<Name>,
    tidying_due: Option<Instant>,
}

impl Sleepers {
    /// Changes the sleeper of this name, which is kept only while it holds something.
    fn change<T>(&mut self, key: &[u8], change: impl FnOnce(&mut Sleeper) -> T) -> T {
        let (name, mut sleeper) = self
            .by_name
            .remove_entry(key)
            .unwrap_or_else(|| (key.into(), Sleeper::default()));
        let (before, outcome) = (sleeper.alarm, change(&mut sleeper));
        if before != sleeper.alarm {
            before.map(|at| self.alarms.remove(&(at, name.clone())));
            self.alarms
                .extend(sleeper.alarm.map(|at| (at, name.clone())));
        }
        if sleeper.alarm.is_some() || !sleeper.groups.is_empty() {
            sleeper.groups.shrink_to_fit();
            self.by_name.insert(name, sleeper);
        }
        outcome
    }

    pub fn put(
        &mut self,
        shelf: ShelfId,
        target: GroupName,
        activity: Activity,
        alarm: Option<Instant>,
        now: Instant,
    ) {
        if activity != Activity::default() {
            self.change(&target.key, |sleeper| {
                sleeper.groups.push((shelf, target.group.into(), activity))
            });
            self.tidying_due.get_or_insert(now + TIDYING_PACE.1);
        }
        if let Some(at) = alarm {
            self.wake_at(&target.key, at, now);
        }
    }

    /// Has the stream visited at `at`, if not before.
    pub fn wake_at(&mut self, key: &[u8], at: Instant, now: Instant) {
        self.change(key, |sleeper| {
            sleeper.alarm = Some(sleeper.alarm.map_or(at, |planned| planned.min(at)))
        });
        self.tidying_due.get_or_insert(now + TIDYING_PACE.1);
    }

    fn place_of(&self, shelf: ShelfId, target: &GroupName) -> Option<usize> {
        let groups = &self.by_name.get(&target.key[..])?.groups;
        groups
            .iter()
            .position(|(other, name, _)| *other == shelf && **name == *target.group)
    }

    pub fn get(&self, shelf: ShelfId, target: &GroupName) -> Option<&Activity> {
        Some(&self.by_name.get(&target.key[..])?.groups[self.place_of(shelf, target)?].2)
    }

    pub fn take(&mut self, shelf: ShelfId, target: &GroupName) -> Option<Activity> {
        let place = self.place_of(shelf, target)?;
        Some(self.change(&target.key, |sleeper| sleeper.groups.swap_remove(place).2))
    }

    pub fn retain_groups(&mut self, shelf: ShelfId, key: &[u8], exists: impl Fn(&[u8]) -> bool) {
        if self.by_name.contains_key(key) {
            self.change(key, |sleeper| {
                sleeper
                    .groups
                    .retain(|(other, name, _)| *other != shelf || exists(name))
            });
        }
    }

    pub fn first_alarm(&self) -> Option<Instant> {
        self.alarms.first().map(|(at, _)| *at)
    }

    pub fn take_alarm(&mut self) -> Option<Bytes> {
        let key = self.alarms.first()?.1.to_vec();
        self.change(&key, |sleeper| sleeper.alarm = None);
        Some(key)
    }

    pub fn tidying_due(&self) -> Option<Instant> {
        self.tidying_due
    }

    /// Forgets the streams that have gone. It goes on at once while it finds some.
    pub fn tidy(&mut self, host: &dyn Host, shelves: &Shelves) {
        let (after, now) = (
            self.tidied_up_to.take().map_or(Unbounded, Excluded),
            host.now(),
        );
        let names: Vec<_> = self
            .by_name
            .range::<Name, _>((after, Unbounded))
            .take(TIDYING_PACE.0)
            .map(|(name, _)| name.clone())
            .collect();
        let known_before = self.by_name.len();
        for name in &names {
            let is_in = |db| {
                host.select(db)
                    && host
                        .key_info(name)
                        .is_some_and(|found| found.kind == KeyType::Stream)
            };
            let holding: Vec<_> = shelves
                .all()
                .filter(|&(db, _)| is_in(db))
                .map(|(_, shelf)| shelf)
                .collect();
            self.change(name, |sleeper| {
                sleeper.groups.retain(|(shelf, ..)| holding.contains(shelf));
                // An alarm that is near may be for a command that is still held, or for a stored policy.
                sleeper
                    .alarm
                    .take_if(|at| holding.is_empty() && *at > now + NEAR);
            });
        }
        self.tidied_up_to = names.get(TIDYING_PACE.0 - 1).cloned();
        let rest = if self.by_name.len() < known_before {
            Duration::ZERO
        } else {
            TIDYING_PACE.1
        };
        self.tidying_due = (!self.by_name.is_empty()).then(|| host.now() + rest);
    }
}
