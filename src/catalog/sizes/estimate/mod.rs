//! How large a stream is now: its measured size, plus what the commands since can have added.

mod reading;

use super::size::{GroupRecord, NameHash, Size};
use super::{Scope, Weight};
use crate::native::Change;
use crate::stream::cost::BYTES_PER_UNIT;
use foldhash::HashMap;

/// The fewest bytes that a consumer or a pending entry takes in a `DUMP`. A payload's size divided
/// by this bounds the stream's weight.
const SMALLEST_DUMPED_PART: u64 = 10;
/// The most groups not yet measured that get a count of their own. Any client can name groups that
/// do not exist, so there must be a limit.
const UNMEASURED_GROUPS: usize = 64;

#[derive(Default)]
struct GroupTraffic {
    /// The sum of the reads' `COUNT`s.
    asked: u64,
    delivered: u64,
    acknowledged: u64,
    /// Entries that may have changed owner.
    moved: u64,
    is_repositioned: bool,
    /// The last consumer to get entries, and how many it has had in a row.
    latest_run: (NameHash, u64),
}

impl GroupTraffic {
    fn deliver(&mut self, consumer: &[u8], entries: u64) {
        if entries > 0 {
            let (consumer, (latest, run)) = (NameHash::of(consumer), self.latest_run);
            self.latest_run = (consumer, entries + if consumer == latest { run } else { 0 });
            self.delivered += entries;
        }
    }
}

#[derive(Default)]
pub struct Estimate {
    pub measured: Size,
    /// The size of a stream that is being renamed or copied to this name.
    arriving: Option<Box<Size>>,
    entries_added: u64,
    bytes_added: u64,
    groups_created: u64,
    /// The most that any part has gained, other than by reading new entries.
    other_growth: u64,
    groups: HashMap<NameHash, GroupTraffic>,
    /// Whether readers may be blocked although a backlog exists. The next `XADD` would wake them to
    /// read that backlog.
    may_have_blocked_readers: bool,
    /// Entries added, asked for or acknowledged: how far the measurement may have drifted.
    pub turnover: u64,
}

impl Estimate {
    /// The size of a key that a command brings from elsewhere is given to [`Estimate::expect_arrival`].
    #[inline(always)]
    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Added { bytes } => {
                self.entries_added += 1;
                self.bytes_added += bytes;
                self.turnover += 1 + bytes / BYTES_PER_UNIT;
                if std::mem::take(&mut self.may_have_blocked_readers) {
                    self.grow(u64::MAX);
                }
            }
            Change::Read {
                group,
                consumer,
                count,
            } => self.read(group, consumer, count),
            Change::Claimed {
                group,
                consumer,
                entries,
                is_forced,
            } => {
                self.grow(1 + entries);
                self.note_name(consumer);
                if let Some(traffic) = self.traffic(group).filter(|_| is_forced) {
                    traffic.deliver(consumer, entries);
                }
            }
            Change::Acknowledged { group, entries } => {
                self.turnover += entries;
                if let Some(traffic) = self.traffic(group) {
                    traffic.acknowledged += entries;
                }
            }
            Change::Moved { group, entries } => {
                let pending = self.likely_in_group(NameHash::of(group));
                self.grow(1);
                self.turnover += entries.min(pending);
                match self.traffic(group) {
                    Some(traffic) => traffic.moved = traffic.moved.saturating_add(entries),
                    None => self.grow(entries),
                }
            }
            Change::Repositioned { group } => {
                self.may_have_blocked_readers = true;
                match self.traffic(group) {
                    Some(traffic) => traffic.is_repositioned = true,
                    None => self.grow(u64::MAX),
                }
            }
            Change::Grew(parts) => self.grow(parts),
            Change::GroupCreated => self.groups_created += 1,
            Change::Restored { bytes } => self.grow(bytes as u64 / SMALLEST_DUMPED_PART),
            Change::GroupShrank | Change::ArrivedFrom { .. } | Change::Left => {}
        }
    }

    fn grow(&mut self, parts: u64) {
        self.other_growth = self.other_growth.saturating_add(parts);
        self.turnover += parts.min(u64::from(u32::MAX));
    }

    fn note_name(&mut self, consumer: &[u8]) {
        self.measured.longest_name = self.measured.longest_name.max(consumer.len());
    }

    fn traffic(&mut self, group: &[u8]) -> Option<&mut GroupTraffic> {
        let name = NameHash::of(group);
        let has_room = self.groups.len() < self.measured.groups.len() + UNMEASURED_GROUPS;
        (has_room || self.groups.contains_key(&name)).then(|| self.groups.entry(name).or_default())
    }

    fn read(&mut self, group: &[u8], consumer: &[u8], count: u64) {
        // The read may create its consumer.
        self.grow(1);
        self.note_name(consumer);
        let (name, length, added) = (NameHash::of(group), self.length(), self.entries_added);
        let (measured, read_before) = (
            self.measured.group(name).map(|group| group.unread),
            self.most_read(name),
        );
        let Some(traffic) = self.traffic(group) else {
            return self.grow(count);
        };
        let unread = measured
            .filter(|_| !traffic.is_repositioned)
            .map_or(length, |unread| unread + added);
        traffic.asked = traffic.asked.saturating_add(count);
        traffic.deliver(
            consumer,
            count.min(unread.saturating_sub(traffic.delivered)),
        );
        self.turnover += (self.most_read(name) - read_before).min(u64::from(u32::MAX));
    }

    /// The measured size with each group at its likely weight, and the most that the key weighs.
    pub fn arrival(&self) -> (Size, u64) {
        let mut size = self.measured.clone();
        size.merge(self.arriving.as_deref().cloned().unwrap_or_default());
        let grown = self.groups.keys().map(|&name| GroupRecord {
            name,
            weight: self.likely_in_group(name),
            ..Default::default()
        });
        size.merge(Size {
            length: self.length(),
            weight: self.weight(Scope::Key).likely,
            groups: grown.collect(),
            ..Size::default()
        });
        (size, self.weight(Scope::Key).at_most)
    }

    pub fn expect_arrival(&mut self, (size, at_most): (Size, u64)) {
        self.other_growth = self.other_growth.saturating_add(at_most);
        self.arriving.get_or_insert_default().merge(size);
    }

    /// Takes a new measurement. Unless `is_settled`, commands that the filter saw earlier may still
    /// be queued, so they keep counting towards the upper bound.
    pub fn remeasure(&mut self, size: Size, is_settled: bool) {
        if is_settled {
            *self = Self {
                may_have_blocked_readers: self.may_have_blocked_readers
                    && size.groups.iter().any(|group| group.most_unread > 0),
                ..Self::default()
            };
        } else {
            self.arriving.take_if(|_| size.group_count > 0);
            for traffic in self.groups.values_mut() {
                *traffic = GroupTraffic {
                    asked: traffic.asked,
                    moved: traffic.moved,
                    is_repositioned: traffic.is_repositioned,
                    ..GroupTraffic::default()
                };
            }
        }
        (self.measured, self.turnover) = (size, 0);
    }

    fn length(&self) -> u64 {
        let arriving = self.arriving.as_ref().map_or(0, |size| size.length);
        self.measured.length.max(arriving) + self.entries_added
    }

    pub fn most_groups(&self) -> u64 {
        self.measured.group_count + self.groups_created
    }

    /// Whether `size` is within this estimate's upper bounds.
    pub fn covers(&self, size: &Size) -> bool {
        size.length <= self.length()
            && size.group_count <= self.most_groups()
            && size.longest_name <= self.measured.longest_name
            && size.groups.iter().all(|group| {
                let known = self
                    .measured
                    .group(group.name)
                    .map_or(0, |known| known.weight);
                group.weight <= known.saturating_add(self.most_gained(group.name))
            })
    }

    fn likely_in_group(&self, name: NameHash) -> u64 {
        let measured = self.measured.group(name).map_or(0, |group| group.weight);
        let traffic = self.groups.get(&name);
        traffic.map_or(measured, |traffic| {
            (measured + traffic.delivered).saturating_sub(traffic.acknowledged)
        })
    }

    /// A reader that was already blocked gets added entries without another command.
    fn most_read(&self, name: NameHash) -> u64 {
        let Some(traffic) = self.groups.get(&name) else {
            return self.entries_added;
        };
        // A new group may be on a stream of that name whose length was never measured.
        let unread = match self.measured.group(name) {
            _ if self.groups_created > 0 => u64::MAX,
            Some(group) if !traffic.is_repositioned => group.most_unread,
            _ => self.length(),
        };
        traffic.asked.min(unread).saturating_add(self.entries_added)
    }

    fn most_gained(&self, name: NameHash) -> u64 {
        self.most_read(name).saturating_add(self.other_growth)
    }

    pub fn weight(&self, scope: Scope) -> Weight {
        let mut weight = match scope {
            Scope::Key => self.weight_of_key(),
            Scope::Group(group) => self.weight_of_group(NameHash::of(group)),
            Scope::Consumer { group, consumer } => {
                self.weight_of_consumer(NameHash::of(group), NameHash::of(consumer))
            }
            _ => return self.weight_of_reading(scope),
        };
        if let Some(size) = &self.arriving {
            let group = |name| size.group(NameHash::of(name));
            let arriving = match scope {
                Scope::Key => Some(size.weight),
                Scope::Group(name) => group(name).map(|group| group.weight),
                Scope::Consumer {
                    group: name,
                    consumer,
                } => group(name).and_then(|group| group.held_by(NameHash::of(consumer))),
                _ => None,
            };
            weight.likely = weight.likely.max(arriving.unwrap_or(0));
        }
        if self.measured.has_unlisted_groups {
            weight.at_most = u64::MAX;
        }
        weight
    }

    fn weight_of_key(&self) -> Weight {
        let (measured, groups) = (self.measured.weight, self.most_groups());
        let mut weight = Weight {
            likely: measured,
            at_most: (measured + groups * self.entries_added + self.bytes_added / BYTES_PER_UNIT)
                .saturating_add(self.other_growth),
        };
        for &name in self.groups.keys() {
            let before = self.measured.group(name).map_or(0, |group| group.weight);
            weight.likely = (weight.likely + self.likely_in_group(name)).saturating_sub(before);
            weight.at_most =
                (weight.at_most).saturating_add(self.most_read(name) - self.entries_added);
        }
        weight
    }

    fn weight_of_group(&self, name: NameHash) -> Weight {
        let measured = self.measured.group(name).map_or(0, |group| group.weight);
        Weight {
            likely: self.likely_in_group(name),
            at_most: measured.saturating_add(self.most_gained(name)),
        }
    }

    fn weight_of_consumer(&self, group: NameHash, consumer: NameHash) -> Weight {
        let measured = self.measured.group(group);
        let held = measured
            .and_then(|group| group.held_by(consumer))
            .unwrap_or(0);
        let (run, acknowledged) = self.groups.get(&group).map_or((0, 0), |traffic| {
            let (latest, run) = traffic.latest_run;
            (
                if latest == consumer { run } else { 0 },
                traffic.acknowledged,
            )
        });
        let most_held = held.max(measured.map_or(0, |group| group.others_hold));
        let moved = self.groups.get(&group).map_or(0, |traffic| traffic.moved);
        let most_held = most_held
            .saturating_add(moved)
            .min(measured.map_or(0, |group| group.weight));
        // The consumer itself counts as one.
        Weight {
            likely: (held + run + 1).saturating_sub(acknowledged),
            at_most: (most_held + 1).saturating_add(self.most_gained(group)),
        }
    }
}

#[cfg(test)]
mod tests;
