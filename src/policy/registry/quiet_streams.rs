//! All that is kept for a quiet stream under a template: its groups' totals, and when time alone
//! gives it something to do.

use crate::base::value::Bytes;
use crate::host::{Host, KeyType};
use crate::policy::template_store::{TemplateSetId, TemplateStore};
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
struct QuietStream {
    alarm: Option<Instant>,
    groups: Vec<(TemplateSetId, Box<[u8]>, Activity)>,
}

#[derive(Default)]
pub struct QuietStreams {
    by_name: BTreeMap<Name, QuietStream>,
    alarms: BTreeSet<(Instant, Name)>,
    tidied_up_to: Option<Name>,
    tidying_due: Option<Instant>,
}

impl QuietStreams {
    /// Changes the record of this name, which is kept only while it holds something.
    fn change<T>(&mut self, key: &[u8], change: impl FnOnce(&mut QuietStream) -> T) -> T {
        let (name, mut quiet) = self
            .by_name
            .remove_entry(key)
            .unwrap_or_else(|| (key.into(), QuietStream::default()));
        let (before, outcome) = (quiet.alarm, change(&mut quiet));
        if before != quiet.alarm {
            before.map(|at| self.alarms.remove(&(at, name.clone())));
            self.alarms.extend(quiet.alarm.map(|at| (at, name.clone())));
        }
        if quiet.alarm.is_some() || !quiet.groups.is_empty() {
            quiet.groups.shrink_to_fit();
            self.by_name.insert(name, quiet);
        }
        outcome
    }

    pub fn put(
        &mut self,
        set_id: TemplateSetId,
        target: GroupName,
        activity: Activity,
        alarm: Option<Instant>,
        now: Instant,
    ) {
        if activity != Activity::default() {
            self.change(&target.key, |quiet| {
                quiet.groups.push((set_id, target.group.into(), activity))
            });
            self.tidying_due.get_or_insert(now + TIDYING_PACE.1);
        }
        if let Some(at) = alarm {
            self.wake_at(&target.key, at, now);
        }
    }

    /// Has the stream visited at `at`, if not before.
    pub fn wake_at(&mut self, key: &[u8], at: Instant, now: Instant) {
        self.change(key, |quiet| {
            quiet.alarm = Some(quiet.alarm.map_or(at, |planned| planned.min(at)))
        });
        self.tidying_due.get_or_insert(now + TIDYING_PACE.1);
    }

    fn place_of(&self, set_id: TemplateSetId, target: &GroupName) -> Option<usize> {
        let groups = &self.by_name.get(&target.key[..])?.groups;
        groups
            .iter()
            .position(|(other, name, _)| *other == set_id && **name == *target.group)
    }

    pub fn get(&self, set_id: TemplateSetId, target: &GroupName) -> Option<&Activity> {
        Some(&self.by_name.get(&target.key[..])?.groups[self.place_of(set_id, target)?].2)
    }

    pub fn take(&mut self, set_id: TemplateSetId, target: &GroupName) -> Option<Activity> {
        let place = self.place_of(set_id, target)?;
        Some(self.change(&target.key, |quiet| quiet.groups.swap_remove(place).2))
    }

    pub fn retain_groups(
        &mut self,
        set_id: TemplateSetId,
        key: &[u8],
        exists: impl Fn(&[u8]) -> bool,
    ) {
        if self.by_name.contains_key(key) {
            self.change(key, |quiet| {
                quiet
                    .groups
                    .retain(|(other, name, _)| *other != set_id || exists(name))
            });
        }
    }

    pub fn first_alarm(&self) -> Option<Instant> {
        self.alarms.first().map(|(at, _)| *at)
    }

    pub fn take_alarm(&mut self) -> Option<Bytes> {
        let key = self.alarms.first()?.1.to_vec();
        self.change(&key, |quiet| quiet.alarm = None);
        Some(key)
    }

    pub fn tidying_due(&self) -> Option<Instant> {
        self.tidying_due
    }

    /// Forgets the streams that have gone. It goes on at once while it finds some.
    pub fn tidy(&mut self, host: &dyn Host, template_store: &TemplateStore) {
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
        let sets = template_store.all(host);
        let known_before = self.by_name.len();
        for name in &names {
            let is_in = |db| {
                host.select(db)
                    && host
                        .key_info(name)
                        .is_some_and(|found| found.kind == KeyType::Stream)
            };
            let holding: Vec<_> = sets
                .iter()
                .copied()
                .filter(|&(db, _)| is_in(db))
                .map(|(_, set_id)| set_id)
                .collect();
            self.change(name, |quiet| {
                quiet.groups.retain(|(set_id, ..)| holding.contains(set_id));
                // An alarm that is near may be for a command that is still held, or for a stored policy.
                quiet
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
