//! Counts long backlogs in the background, for the streams that a survey has asked about.

mod marks;

pub use marks::Bounds;

use crate::base::due_queue::DueQueue;
use crate::base::pace::{Deadline, Throttle};
use crate::base::value::Bytes;
use crate::catalog::{Column, Kept, Row, StreamTable};
use crate::host::Host;
use crate::stream::{Id, Stream};
use marks::Marks;
use std::cell::RefCell;
use std::rc::Rc;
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

/// When the counts have their turns.
struct Schedule {
    queue: DueQueue<Row>,
    time: Throttle,
    rests_until: Option<Instant>,
}

pub struct BacklogCounts {
    counts: Rc<Column<BacklogCount>>,
    schedule: RefCell<Schedule>,
}

impl BacklogCounts {
    pub fn new(table: &StreamTable) -> Self {
        Self {
            counts: table.add_column(Kept::WhileMonitored, MOST_STREAMS),
            schedule: RefCell::new(Schedule {
                queue: DueQueue::default(),
                time: Throttle::new(TIME_SHARE.0, TIME_SHARE.1),
                rests_until: None,
            }),
        }
    }

    /// The entries after `position`, if they have been counted. If not, they soon are.
    pub fn after(&self, stream: Stream, length: u64, position: Id, limit: u64) -> Option<Bounds> {
        let (row, now) = (self.counts.row_of(stream), stream.host.now());
        let new = || BacklogCount {
            key: stream.key.to_vec(),
            marks: None,
            next_marks: None,
            is_recount_wanted: true,
            reach: position,
            asked_reach: position,
            begun: now,
            asked: now,
        };
        let has_room = self.counts.count() < MOST_STREAMS;
        let mut count = self.counts.remove(row).or_else(|| has_room.then(new))?;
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
            (self.schedule.borrow_mut().queue).bring_forward(row, now, || ());
        }
        self.counts.put(row, count);
        bounds.filter(|bounds| bounds.least <= bounds.most)
    }

    pub fn due(&self) -> Option<Instant> {
        let schedule = self.schedule.borrow();
        let first = schedule.queue.first_due()?;
        Some(schedule.rests_until.map_or(first, |until| until.max(first)))
    }

    pub fn work(&self, host: &dyn Host, deadline: Deadline) {
        let first = || self.schedule.borrow().queue.keys().next().copied();
        while first().is_some_and(|row| self.step(host, row)) && !deadline.is_due() {}
    }

    /// One page for this stream, out of turn. False if it needs none, or has to wait.
    pub fn hasten(&self, stream: Stream) -> bool {
        self.step(stream.host, self.counts.row_of(stream))
    }

    /// One page of a backlog count, if it is due and there is time left for it.
    fn step(&self, host: &dyn Host, row: Row) -> bool {
        let (now, mut schedule) = (host.now(), self.schedule.borrow_mut());
        if schedule.queue.due_of(&row).is_none_or(|due| due > now) {
            return false;
        }
        if schedule.time.allowance(now) == 0 || schedule.rests_until > Some(now) {
            schedule.rests_until = Some(now + schedule.time.wait());
            return false;
        }
        schedule.queue.cancel(&row);
        let is_there = (self.counts.databases.db_of(row.data)).is_some_and(|db| host.select(db));
        let is_wanted = |count: &BacklogCount| is_there && now - count.asked < LIFETIME;
        if let Some(mut count) = self.counts.remove(row).filter(is_wanted) {
            let (key, mut due) = (std::mem::take(&mut count.key), None);
            host.without_touching(&key, &mut || due = count.step(Stream::new(host, &key), now));
            if let Some(due) = due {
                self.counts.put(row, BacklogCount { key, ..count });
                schedule.queue.plan(row, due, ());
            }
        }
        schedule
            .time
            .spend(host.clock().since(now).as_micros() as u64);
        true
    }
}
