//! Counts long backlogs in the background, for the streams that a survey has asked about.

mod marks;

pub use marks::Bounds;

use crate::base::pace::{Deadline, Throttle};
use crate::base::value::Bytes;
use crate::catalog::NameHash;
use crate::host::{Db, Host};
use crate::stream::{Id, Stream};
use marks::Marks;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

/// All counting takes at most 1% of a core, over this span.
const TIME_SHARE: (u64, Duration) = (10_000, Duration::from_secs(20));
const MOST_STREAMS: usize = 10_000;
/// How soon new entries are looked for, after some were found and after none were.
const PERIODS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(10));
/// A count ends when nobody has asked for this long, and is made afresh at this age.
const LIFETIME: Duration = Duration::from_secs(3600);
/// It is also made afresh when the entries that have left exceed this fraction of the answer.
const REMOVED_FRACTION: u64 = 25;

type Name = (Db, NameHash);

struct BacklogCount {
    key: Bytes,
    marks: Option<Marks>,
    /// Takes the place of `marks` once it reaches as far back.
    next_marks: Option<Marks>,
    is_recount_wanted: bool,
    /// How far back the marks have to reach, and how far surveys have asked since they were begun.
    reach: Id,
    asked_reach: Id,
    begun: Instant,
    asked: Instant,
    due: Instant,
}

impl BacklogCount {
    /// One page. Answers when the next is due; `None` once the stream is empty or gone.
    fn step(&mut self, stream: Stream, now: Instant) -> Option<Instant> {
        stream.find().ok().flatten()?;
        if std::mem::take(&mut self.is_recount_wanted) && self.next_marks.is_none() {
            self.next_marks = Some(Marks::begin(stream)?);
            (self.reach, self.begun) = (std::mem::replace(&mut self.asked_reach, Id::MAX), now);
        }
        if let Some(next) = self
            .next_marks
            .take_if(|next| next.reach_back_to(self.reach))
        {
            self.marks = Some(next);
        }
        let marks = self.next_marks.as_mut().or(self.marks.as_mut())?;
        if !marks.reach_back_to(self.reach) {
            marks.count_older(stream);
            return Some(now);
        }
        Some(match marks.count_newer(stream) {
            Some(false) => now,
            Some(true) => now + PERIODS.0,
            None => now + PERIODS.1,
        })
    }
}

struct State {
    by_name: BTreeMap<Name, BacklogCount>,
    queue: BTreeSet<(Instant, Name)>,
    time: Throttle,
    rests_until: Option<Instant>,
}

impl State {
    fn plan(&mut self, name: Name, due: Option<Instant>) {
        let Some(count) = self.by_name.get_mut(&name) else {
            return;
        };
        self.queue.remove(&(count.due, name));
        match due {
            Some(due) => {
                count.due = due;
                self.queue.insert((due, name));
            }
            None => drop(self.by_name.remove(&name)),
        }
    }

    /// One page of a backlog count, if it is due and there is time left for it.
    fn step(&mut self, host: &dyn Host, name: Name) -> bool {
        let now = host.now();
        let Some(count) = self.by_name.get_mut(&name).filter(|count| count.due <= now) else {
            return false;
        };
        if self.time.allowance(now) == 0 || self.rests_until > Some(now) {
            self.rests_until = Some(now + self.time.wait());
            return false;
        }
        let (key, mut due) = (std::mem::take(&mut count.key), None);
        if now - count.asked < LIFETIME && host.select(name.0) {
            host.without_touching(&key, &mut || due = count.step(Stream::new(host, &key), now));
        }
        count.key = key;
        self.plan(name, due);
        self.time.spend(host.clock().since(now).as_micros() as u64);
        true
    }
}

pub struct BacklogCounts(RefCell<State>);

impl Default for BacklogCounts {
    fn default() -> Self {
        Self(RefCell::new(State {
            by_name: BTreeMap::new(),
            queue: BTreeSet::new(),
            time: Throttle::new(TIME_SHARE.0, TIME_SHARE.1),
            rests_until: None,
        }))
    }
}

impl BacklogCounts {
    /// The entries after `position`, if they have been counted. If not, they soon are.
    pub fn after(&self, stream: Stream, length: u64, position: Id, limit: u64) -> Option<Bounds> {
        let (name, now) = (
            (stream.host.db(), NameHash::of(stream.key)),
            stream.host.now(),
        );
        let state = &mut *self.0.borrow_mut();
        if state.by_name.len() >= MOST_STREAMS && !state.by_name.contains_key(&name) {
            return None;
        }
        let count = state.by_name.entry(name).or_insert_with(|| BacklogCount {
            key: stream.key.to_vec(),
            marks: None,
            next_marks: None,
            is_recount_wanted: true,
            reach: position,
            asked_reach: position,
            begun: now,
            asked: now,
            due: now,
        });
        count.asked = now;
        (count.reach, count.asked_reach) =
            (count.reach.min(position), count.asked_reach.min(position));
        let bounds = count
            .marks
            .as_ref()
            .and_then(|marks| marks.after(stream, length, position, limit));
        // Bounds that contradict each other are those of another stream of this name.
        let is_outdated = |bounds: Bounds| {
            bounds.least > bounds.most || bounds.removed > bounds.estimate / REMOVED_FRACTION
        };
        count.is_recount_wanted |= count.next_marks.is_none()
            && (bounds.is_some_and(is_outdated) || now - count.begun > LIFETIME);
        if count.is_recount_wanted || bounds.is_none_or(|bounds| !bounds.is_current) {
            let due = count.due.min(now);
            state.plan(name, Some(due));
        }
        bounds.filter(|bounds| bounds.least <= bounds.most)
    }

    pub fn due(&self) -> Option<Instant> {
        let state = self.0.borrow();
        let first = state.queue.first()?.0;
        Some(state.rests_until.map_or(first, |until| until.max(first)))
    }

    pub fn work(&self, host: &dyn Host, deadline: Deadline) {
        let mut state = self.0.borrow_mut();
        while let Some(&(_, name)) = state.queue.first()
            && state.step(host, name)
            && !deadline.is_due()
        {}
    }

    /// One page for this stream, out of turn. False if it needs none, or has to wait.
    pub fn hasten(&self, stream: Stream) -> bool {
        self.0
            .borrow_mut()
            .step(stream.host, (stream.host.db(), NameHash::of(stream.key)))
    }

    pub fn forget(&self, db: Db, key: &[u8]) {
        self.0.borrow_mut().plan((db, NameHash::of(key)), None);
    }

    pub fn clear(&self) {
        let mut state = self.0.borrow_mut();
        state.by_name.clear();
        state.queue.clear();
    }
}
