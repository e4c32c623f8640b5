//! The replies that workers are still working through. Acknowledging an entry starts the leases of
//! the later entries of its reply again.
//!
//! That is only noted here, and read when a lease seems to have run out. Writing it to the pending
//! list would cost a whole batch for every acknowledgement.

use super::Moment;
use crate::stream::{Handed, Id};
use foldhash::quality::FixedState;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::rc::Rc;

/// The limit on all replies together, in units of one remembered entry: about 6 MiB.
const MOST_WEIGHT: usize = 180_000;
const PART_WEIGHT: usize = 24;
const SCATTERED_ENTRY_WEIGHT: usize = 3;
/// The credit of a reply that its worker is seen to be working through.
const CREDIT_FOR_WORK: u8 = 16;
const PRUNED_AT_ONCE: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// Neighbours in the stream, which no other reply has.
    New,
    /// Entries that were pending already, from anywhere in the list.
    Pending,
}

/// Entries of one stream in a reply, with the index of their group.
pub struct Entries {
    pub index: Rc<RefCell<ReplyIndex>>,
    pub origin: Origin,
    pub handed: Handed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Address {
    reply: u64,
    part: usize,
}

/// Finds the reply that holds an entry of one group.
#[derive(Default)]
pub struct ReplyIndex {
    /// New entries by the first of each part, and the others one by one.
    runs: BTreeMap<Id, Address>,
    singles: BTreeMap<Id, Address>,
    /// The group's share of [`Replies::weight`].
    weight: usize,
}

impl ReplyIndex {
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty() && self.singles.is_empty()
    }

    /// Whether a remembered reply has entries of the group.
    pub fn has_replies(&self) -> bool {
        self.weight > 0
    }

    fn find(&self, id: Id) -> Option<Address> {
        let run = || Some(self.runs.range(..=id).next_back()?.1);
        self.singles.get(&id).or_else(run).copied()
    }
}

/// An acknowledgement's number within its reply, from 1 on, and its time.
type Acknowledgement = (u32, Moment);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    /// Only acknowledgements after this number renew it.
    Open(u32),
    Acknowledged(u32, Moment),
    /// It went to another reply, or was given up on.
    Gone,
}

/// What has happened to an entry of a reply.
#[derive(Clone, Copy)]
pub enum Happening {
    Acknowledged(Moment),
    /// A client has set its idle time, which counts for more than the renewals so far.
    IdleTimeSet,
    Left,
}

struct Part {
    entries: Entries,
    /// For each of `handed.ids`. In a long reply that stands for the entries up to the next one too.
    fates: Vec<Fate>,
}

impl Part {
    fn keys(&self) -> &[Id] {
        let ids = &self.entries.handed.ids;
        match self.entries.origin {
            Origin::New => &ids[..1],
            Origin::Pending => ids,
        }
    }

    fn with_index<T>(&self, act: impl FnOnce(&mut BTreeMap<Id, Address>) -> T) -> T {
        let mut index = self.entries.index.borrow_mut();
        match self.entries.origin {
            Origin::New => act(&mut index.runs),
            Origin::Pending => act(&mut index.singles),
        }
    }

    fn weight(&self) -> usize {
        PART_WEIGHT + self.fates.len() + self.keys().len() * (SCATTERED_ENTRY_WEIGHT - 1)
    }

    fn place_of(&self, id: Id) -> Option<usize> {
        let handed = &self.entries.handed;
        match handed.ids.binary_search(&id) {
            Ok(place) => Some(place),
            Err(after) => after
                .checked_sub(1)
                .filter(|_| !handed.has_every_id() && id <= handed.last),
        }
    }
}

struct Reply {
    owner: u64,
    made: Moment,
    parts: Vec<Part>,
    open: usize,
    /// The last acknowledgement, with its part and its place there.
    latest: Option<((usize, usize), Acknowledgement)>,
    /// Whether the leases started when it was made, although the pending list does not say so.
    is_extension: bool,
    /// How long after its last use it can still matter.
    matters_for_ms: u64,
    /// How many more times the search for a reply to forget passes it by.
    credit: u8,
}

#[derive(Default)]
pub struct Replies {
    all: BTreeMap<u64, Reply>,
    last_number: u64,
    weight: usize,
    /// How many groups have a share of it.
    groups: usize,
    /// Where the searches for an unused reply, and for an outdated one, go on.
    next_to_evict: u64,
    next_to_prune: u64,
}

fn hash_of(consumer: &[u8]) -> u64 {
    FixedState::default().hash_one(consumer)
}

impl Replies {
    /// `parts` are in the reply's order, none is empty, and the IDs of each ascend.
    pub fn record(
        &mut self,
        consumer: &[u8],
        parts: Vec<Entries>,
        now: Moment,
        matters_for_ms: u64,
        is_extension: bool,
    ) {
        self.last_number += 1;
        let mut reply = Reply {
            owner: hash_of(consumer),
            made: now,
            open: parts.iter().map(|part| part.handed.count).sum(),
            parts: Vec::with_capacity(parts.len()),
            latest: None,
            is_extension,
            matters_for_ms,
            credit: 1,
        };
        for entries in parts {
            let address = Address {
                reply: self.last_number,
                part: reply.parts.len(),
            };
            if entries.origin == Origin::New {
                // The group may have been rewound, or the stream made anew with the same IDs.
                let ids = entries.handed.ids[0]..=entries.handed.last;
                let ReplyIndex { runs, singles, .. } = &mut *entries.index.borrow_mut();
                for index in [runs, singles] {
                    while let Some((&stale, _)) = index.range(ids.clone()).next() {
                        index.remove(&stale);
                    }
                }
            }
            let part = Part {
                fates: vec![Fate::Open(0); entries.handed.ids.len()],
                entries,
            };
            part.with_index(|index| index.extend(part.keys().iter().map(|&id| (id, address))));
            self.reweigh(&part, usize::saturating_add);
            reply.parts.push(part);
        }
        self.all.insert(self.last_number, reply);
        self.make_room();
    }

    fn reweigh(&mut self, part: &Part, change: fn(usize, usize) -> usize) {
        let mut index = part.entries.index.borrow_mut();
        let had_share = index.weight > 0;
        index.weight = change(index.weight, part.weight());
        self.weight = change(self.weight, part.weight());
        self.groups = self.groups + usize::from(index.weight > 0) - usize::from(had_share);
    }

    /// Forgets the replies that nobody seems to be working on, but only in the groups that have more than
    /// their share. So one group's failures cannot end another's renewals.
    fn make_room(&mut self) {
        while self.weight > MOST_WEIGHT {
            let Some((&number, reply)) = self.all.range_mut(self.next_to_evict..).next() else {
                self.next_to_evict = 0;
                continue;
            };
            self.next_to_evict = number + 1;
            let is_greedy =
                |part: &Part| part.entries.index.borrow().weight * self.groups >= self.weight;
            match reply.credit {
                _ if !reply.parts.iter().any(is_greedy) => {}
                0 => self.remove(number),
                _ => reply.credit -= 1,
            }
        }
    }

    fn remove(&mut self, number: u64) {
        for part in self
            .all
            .remove(&number)
            .into_iter()
            .flat_map(|reply| reply.parts)
        {
            self.reweigh(&part, usize::saturating_sub);
            part.with_index(|index| {
                for id in part.keys() {
                    if index.get(id).is_some_and(|address| address.reply == number) {
                        index.remove(id);
                    }
                }
            });
        }
    }

    /// Forgets a few replies that can no longer renew anything.
    pub fn prune(&mut self, now: Moment) {
        let some = || self.all.range(self.next_to_prune..).take(PRUNED_AT_ONCE);
        let is_outdated = |reply: &Reply| {
            now.ms_since(reply.latest.map_or(reply.made, |(_, (_, at))| at)) > reply.matters_for_ms
        };
        let outdated: Vec<_> = some()
            .filter(|(_, reply)| is_outdated(reply))
            .map(|(&number, _)| number)
            .collect();
        self.next_to_prune = some()
            .nth(PRUNED_AT_ONCE - 1)
            .map_or(0, |(number, _)| number + 1);
        outdated.into_iter().for_each(|number| self.remove(number));
    }

    pub fn note(
        &mut self,
        index: &RefCell<ReplyIndex>,
        id: Id,
        happening: Happening,
    ) -> Option<()> {
        let address = index.borrow().find(id)?;
        let reply = self.all.get_mut(&address.reply)?;
        let part = &mut reply.parts[address.part];
        let (place, is_exact) = (part.place_of(id)?, part.entries.handed.has_every_id());
        if is_exact && !matches!(part.fates[place], Fate::Open(_)) {
            return None;
        }
        let so_far = reply.latest.map_or(0, |(_, (number, _))| number);
        match happening {
            Happening::Acknowledged(at) => {
                let number = so_far.saturating_add(1);
                part.fates[place] = Fate::Acknowledged(number, at);
                // After the last entry, what is left has failed, and needs no more renewals.
                let is_last =
                    place + 1 == part.fates.len() && address.part + 1 == reply.parts.len();
                reply.latest = Some(((address.part, place), (number, at)));
                reply.credit = if is_last { 0 } else { CREDIT_FOR_WORK };
            }
            _ if !is_exact => return None,
            Happening::IdleTimeSet => {
                part.fates[place] = Fate::Open(so_far);
                return Some(());
            }
            Happening::Left => part.fates[place] = Fate::Gone,
        }
        reply.open = reply.open.saturating_sub(1);
        if reply.open == 0 {
            self.remove(address.reply);
        }
        Some(())
    }

    /// When the lease of an entry that `owner` holds was last renewed.
    pub fn lease_start(&self, index: &RefCell<ReplyIndex>, id: Id, owner: &[u8]) -> Option<Moment> {
        let address = index.borrow().find(id)?;
        let reply = self
            .all
            .get(&address.reply)
            .filter(|reply| reply.owner == hash_of(owner))?;
        let part = &reply.parts[address.part];
        let (place, is_exact) = (part.place_of(id)?, part.entries.handed.has_every_id());
        let (before, counts_after) = match part.fates[place] {
            _ if !is_exact => (place + 1, 0),
            Fate::Open(number) => (place, number),
            Fate::Acknowledged(..) | Fate::Gone => return None,
        };
        let renewal = reply.latest.and_then(|(latest_place, latest)| {
            if latest_place < (address.part, before) {
                return Some(latest);
            }
            let earlier_parts = reply.parts[..address.part]
                .iter()
                .flat_map(|part| &part.fates);
            let earlier =
                earlier_parts
                    .chain(&part.fates[..before])
                    .filter_map(|fate| match *fate {
                        Fate::Acknowledged(number, at) => Some((number, at)),
                        Fate::Open(_) | Fate::Gone => None,
                    });
            earlier.max()
        });
        let renewed = renewal
            .filter(|(number, _)| *number > counts_after)
            .map(|(_, at)| at);
        renewed.or(reply.is_extension.then_some(reply.made))
    }
}
