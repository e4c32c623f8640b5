//! Notices the entries that are acknowledged after they were taken from their worker.
//!
//! For one that was delivered again, only a second acknowledgement proves that: two workers have finished it.
//! A few of those are enough for a finding. But every recent dead letter is remembered, because a late
//! acknowledgement has to remove it.

use super::Moment;
use crate::base::counters::LATE_ACKNOWLEDGEMENTS;
use crate::catalog::{Column, Kept, NameHash, Row, StreamTable};
use crate::native::{Words, acknowledged_ids};
use crate::stream::{Group, Id};
use foldhash::fast::FixedState;
use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::hash::BuildHasher;
use std::rc::Rc;

const MOST_GROUPS: usize = 2000;
const WATCHED_IN_A_GROUP: usize = 16;
/// A retried entry gives way to another after this many leases.
const LEASES_WATCHED: u64 = 10;
/// On the whole server.
const MOST_LETTERS: usize = 50_000;
/// How long a dead letter and a finding are kept.
const KEPT_MS: u64 = 3_600_000;
const ANNOUNCEMENT_REST_MS: u64 = 60_000;

/// An attempt whose lease has run out.
#[derive(Clone, Copy)]
pub struct Overrun {
    pub taken_away: Moment,
    /// How long its worker had had it by then.
    pub held_ms: u64,
}

impl Overrun {
    fn ms_until(self, end: Moment) -> u64 {
        self.held_ms + end.ms_since(self.taken_away)
    }
}

/// The work that has outlasted its lease.
#[derive(Clone, Copy, Debug)]
pub struct Lateness {
    pub entries: u64,
    pub shortest_ms: u64,
    pub longest_ms: u64,
    latest: Moment,
}

impl Lateness {
    /// Twice the longest, in whole seconds.
    pub fn suggested_lease_ms(self) -> u64 {
        (2 * self.longest_ms).next_multiple_of(1000)
    }
}

struct Retried {
    overrun: Overrun,
    first_acknowledged: Option<Moment>,
}

#[derive(Default)]
struct Record {
    retried: BTreeMap<Id, Retried>,
    lateness: Option<Lateness>,
    last_announcement: Option<Moment>,
}

impl Record {
    fn count(&mut self, took_ms: u64, now: Moment) {
        let earlier = self.lateness.filter(|it| now.ms_since(it.latest) < KEPT_MS);
        self.lateness = Some(Lateness {
            entries: earlier.map_or(0, |it| it.entries) + 1,
            shortest_ms: earlier.map_or(took_ms, |it| it.shortest_ms.min(took_ms)),
            longest_ms: earlier.map_or(took_ms, |it| it.longest_ms.max(took_ms)),
            latest: now,
        });
        LATE_ACKNOWLEDGEMENTS.add(1);
    }
}

/// An entry of a group of some database.
type Place = (NameHash, Id);

#[derive(Clone, Copy)]
pub struct Letter {
    /// In the dead-letter queue.
    pub record: Id,
    /// `None` if a trim took the entry within its lease.
    pub overrun: Option<Overrun>,
}

pub struct LateAcknowledgements {
    records: Rc<Column<Record>>,
    /// By the entry's place, and the record's ID, which keeps databases apart.
    letters: RefCell<BTreeMap<(Place, Id), Option<Overrun>>>,
    /// The oldest first.
    letters_by_age: RefCell<VecDeque<(Moment, Place, Id)>>,
}

fn name_of(key: &[u8], group: &[u8]) -> NameHash {
    NameHash(FixedState::default().hash_one((key, group)))
}

impl LateAcknowledgements {
    pub(super) fn new(table: &StreamTable) -> Self {
        Self {
            records: table.add_column(Kept::WhileMeasured, MOST_GROUPS),
            letters: RefCell::default(),
            letters_by_age: RefCell::default(),
        }
    }

    /// What has been seen within the last hour, unless `lease_ms` is long enough for it.
    pub fn of(&self, group: Group, lease_ms: u64, now: Moment) -> Option<Lateness> {
        let lateness =
            (self.records).read(self.records.row_of_group(group), |record| record.lateness)??;
        (now.ms_since(lateness.latest) < KEPT_MS && lateness.longest_ms >= lease_ms)
            .then_some(lateness)
    }

    /// The same, if it has grown since this last answered, and at most once a minute.
    pub fn take_news(&self, group: Group, lease_ms: u64, now: Moment) -> Option<Lateness> {
        let lateness = self.of(group, lease_ms, now)?;
        let mut is_news = false;
        self.records
            .change_or_add(self.records.row_of_group(group), |record| {
                is_news = (record.last_announcement)
                    .is_none_or(|at| lateness.latest.ms_since(at) >= ANNOUNCEMENT_REST_MS);
                if is_news {
                    record.last_announcement = Some(now);
                }
            });
        is_news.then_some(lateness)
    }

    pub fn note_retries(
        &self,
        group: Group,
        lease_ms: u64,
        entries: impl Iterator<Item = (Id, Overrun)>,
    ) {
        self.records.change_or_add(
            self.records.row_of_group(group),
            |Record { retried, .. }| {
                let mut has_made_room = false;
                for (id, overrun) in entries {
                    if retried.len() >= WATCHED_IN_A_GROUP
                        && !std::mem::replace(&mut has_made_room, true)
                    {
                        retried.retain(|_, it| {
                            overrun.taken_away.ms_since(it.overrun.taken_away)
                                < LEASES_WATCHED * lease_ms
                        });
                    }
                    if retried.len() < WATCHED_IN_A_GROUP || retried.contains_key(&id) {
                        retried.insert(
                            id,
                            Retried {
                                overrun,
                                first_acknowledged: None,
                            },
                        );
                    }
                }
            },
        );
    }

    /// A client's `XACK` or `XACKDEL`, before it runs. True if it shows that an entry was finished twice.
    #[inline]
    pub(super) fn observe(&self, words: &impl Words, now: impl Fn() -> Moment) -> bool {
        if self.records.count() == 0 {
            return false;
        }
        let mut is_late = false;
        self.records.change_each(
            Row::all_named(words.word(1), Some(words.word(2))),
            |record| {
                let Some(&newest) = record.retried.keys().next_back() else {
                    return;
                };
                for id in acknowledged_ids(words).filter(|&id| id <= newest) {
                    let Some(Retried {
                        overrun,
                        first_acknowledged,
                    }) = record.retried.get_mut(&id)
                    else {
                        continue;
                    };
                    // Nobody knows which worker was first. The first has taken at least until the earlier
                    // acknowledgement, and one of them from the retry until the later.
                    if let Some(first) = first_acknowledged.replace(now()) {
                        let took_ms = overrun
                            .ms_until(first)
                            .max(now().ms_since(overrun.taken_away));
                        record.retried.remove(&id);
                        record.count(took_ms, now());
                        is_late = true;
                    }
                }
            },
        );
        is_late
    }

    pub fn note_letter(&self, group: Group, id: Id, letter: Letter, now: Moment) {
        let place = (name_of(group.stream.key, group.name), id);
        self.letters
            .borrow_mut()
            .insert((place, letter.record), letter.overrun);
        self.letters_by_age
            .borrow_mut()
            .push_back((now, place, letter.record));
        self.forget_old_letters(now);
    }

    pub fn forget_all_letters(&self) {
        self.letters.take();
        self.letters_by_age.take();
    }

    /// A few hundred at a time.
    pub(super) fn forget_old_letters(&self, now: Moment) {
        let (mut letters, mut by_age) =
            (self.letters.borrow_mut(), self.letters_by_age.borrow_mut());
        for _ in 0..512 {
            match by_age.front() {
                Some(&(at, place, record))
                    if by_age.len() > MOST_LETTERS || now.ms_since(at) > KEPT_MS =>
                {
                    letters.remove(&(place, record));
                    by_age.pop_front();
                }
                Some(_) => return,
                None => return by_age.shrink_to_fit(),
            }
        }
    }

    /// Whether this `XACK` or `XACKDEL` may name an entry that has been dead-lettered.
    #[inline]
    pub fn may_name_a_letter(&self, words: &impl Words) -> bool {
        let letters = self.letters.borrow();
        if letters.is_empty() {
            return false;
        }
        let name = name_of(words.word(1), words.word(2));
        let among = |first, last| letters.range(((name, first), Id::MIN)..=((name, last), Id::MAX));
        among(Id::MIN, Id::MAX)
            .next_back()
            .is_some_and(|(&((_, newest), _), _)| {
                acknowledged_ids(words).any(|id| id <= newest && among(id, id).next().is_some())
            })
    }

    pub fn letters_of(&self, group: Group, id: Id) -> Vec<Letter> {
        let (place, letters) = (
            (name_of(group.stream.key, group.name), id),
            self.letters.borrow(),
        );
        let found = letters.range((place, Id::MIN)..=(place, Id::MAX));
        found
            .map(|(&(_, record), &overrun)| Letter { record, overrun })
            .collect()
    }

    /// `is_late` unless the entry had been sent back in the meantime.
    pub fn end_letter(&self, group: Group, id: Id, letter: Letter, is_late: bool, now: Moment) {
        let place = (name_of(group.stream.key, group.name), id);
        self.letters.borrow_mut().remove(&(place, letter.record));
        if let Some(overrun) = letter.overrun.filter(|_| is_late) {
            (self.records).change_or_add(self.records.row_of_group(group), |record| {
                record.retried.remove(&id);
                record.count(overrun.ms_until(now), now)
            });
        }
    }
}
