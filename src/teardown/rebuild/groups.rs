//! The groups, consumers and pending entries that outlive a rebuild.

use super::effort::Effort;
use crate::base::error::{Result, refuse};

use crate::base::text::{count, shown};
use crate::base::value::Bytes;
use crate::jobs::Counts;
use crate::jobs::fence::is_fenced;
use crate::stream::{Group, GroupInfo, Id, Row, Stream, Walk};
use std::collections::BTreeSet;

const ROWS_PER_PAGE: usize = 128;
/// How often a page is read again because the clock moved meanwhile.
const MOST_REREADS: u32 = 8;

/// What the copy leaves out, of one group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Omission {
    Group,
    PendingUpTo(Id),
    EmptyConsumers,
}

/// The order is that of writing. From Redis 8.6 an entry costs a step for each newer one.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Pending {
    /// The Unix time of the delivery, and the owner. `None` for a released entry.
    delivery: Option<(u64, Bytes)>,
    deliveries: u64,
    id: Id,
}

struct Survivor {
    info: GroupInfo,
    omission: Option<Omission>,
    pending: Vec<Pending>,
    /// Filled by [`Survivors::list_consumers`].
    empty_consumers: Vec<Bytes>,
}

impl Survivor {
    fn keeps_empty_consumers(&self) -> bool {
        !matches!(
            self.omission,
            Some(Omission::Group | Omission::EmptyConsumers)
        )
    }

    fn owners(&self) -> BTreeSet<&[u8]> {
        let deliveries = self.pending.iter().flat_map(|entry| &entry.delivery);
        deliveries.map(|(_, owner)| &owner[..]).collect()
    }

    fn kept_consumers(&self) -> u64 {
        match self.keeps_empty_consumers() {
            true => self.info.consumers,
            false => self.owners().len() as u64,
        }
    }

    /// Without the names, and without the entries that have to be read to be counted.
    fn known_parts(&self) -> (u64, u64) {
        match self.omission {
            None => (self.info.consumers, self.info.pending),
            Some(Omission::Group) => (0, 0),
            Some(Omission::PendingUpTo(_)) => (self.info.consumers, 0),
            Some(Omission::EmptyConsumers) => (0, self.info.pending),
        }
    }

    fn write_pending(&self, group: Group) -> Result<()> {
        let alike =
            |a: &Pending, b: &Pending| (&a.delivery, a.deliveries) == (&b.delivery, b.deliveries);
        for run in self.pending.chunk_by(alike) {
            let (ids, deliveries) = (
                run.iter().map(|entry| entry.id.text()),
                run[0].deliveries.to_string(),
            );
            let (ids, options): (Vec<_>, [&[u8]; 3]) = (
                ids.collect(),
                [b"RETRYCOUNT", deliveries.as_bytes(), b"FORCE"],
            );
            let ids = ids.iter().map(|id| &**id);
            match &run[0].delivery {
                Some((at_ms, owner)) => {
                    let time = at_ms.to_string();
                    group.claim(
                        owner,
                        ids,
                        &[&options[..], &[b"TIME", time.as_bytes()]].concat(),
                    )?
                }
                None => group.release(ids, &options)?,
            }
        }
        Ok(())
    }
}

pub struct Survivors {
    /// In name order. A group that is to go is here too, with nothing in it.
    groups: Vec<Survivor>,
    pub effort: Effort,
}

impl Survivors {
    /// Refuses if they cannot be copied in one step.
    pub fn read(target: Group, omission: Omission) -> Result<Self> {
        let stream = target.stream;
        let listed = stream.groups()?;
        if let Some(field) = listed.iter().find_map(|info| info.unknown_field.as_ref()) {
            refuse!(
                "this server's groups have the field {}, which a copy might lose",
                shown(field)
            );
        }
        let info = listed
            .iter()
            .find(|info| info.name == target.name)
            .ok_or_else(|| target.missing())?;
        if omission != Omission::Group && is_fenced(info) {
            refuse!("group {} is being deleted", shown(target.name));
        }
        let survivor = |info: GroupInfo| Survivor {
            omission: (info.name == target.name).then_some(omission),
            info,
            pending: Vec::new(),
            empty_consumers: Vec::new(),
        };
        let mut groups: Vec<_> = listed.into_iter().map(survivor).collect();
        let mut effort = known_effort(&groups)?;
        for survivor in groups
            .iter_mut()
            .filter(|survivor| survivor.info.pending > 0)
        {
            read_pending(stream, survivor, &mut effort)?;
        }
        Ok(Self { groups, effort })
    }

    pub fn pending_ids(&self) -> BTreeSet<Id> {
        let pending = self.groups.iter().flat_map(|survivor| &survivor.pending);
        pending.map(|entry| entry.id).collect()
    }

    /// The groups as the old stream has them.
    pub fn originals(&self) -> Vec<GroupInfo> {
        self.groups
            .iter()
            .map(|survivor| survivor.info.clone())
            .collect()
    }

    pub fn count_omitted(&self, counts: &mut Counts) {
        for survivor in &self.groups {
            let dropped = survivor.info.pending - survivor.pending.len() as u64;
            match survivor.omission {
                None => {}
                Some(Omission::Group | Omission::PendingUpTo(_)) => {
                    counts.advance(dropped, dropped)
                }
                Some(Omission::EmptyConsumers) => {
                    let consumers = survivor.info.consumers;
                    counts.advance(consumers, consumers - survivor.kept_consumers())
                }
            }
        }
    }

    /// Reads the consumers that stay although they hold nothing. Only writing needs them.
    pub fn list_consumers(&mut self, stream: Stream) -> Result<()> {
        for survivor in &mut self.groups {
            let (name, owners) = (&survivor.info.name, survivor.owners());
            if survivor.kept_consumers() > owners.len() as u64 {
                let names = stream
                    .group(name)
                    .consumers()?
                    .into_iter()
                    .map(|consumer| consumer.name);
                let empty: Vec<_> = names
                    .filter(|consumer| !owners.contains(&consumer[..]))
                    .collect();
                add_names(
                    &mut self.effort,
                    empty
                        .iter()
                        .map(|consumer| name.len() + consumer.len())
                        .sum(),
                )?;
                survivor.empty_consumers = empty;
            }
        }
        Ok(())
    }

    /// `copy` must have an entry for each pending ID.
    pub fn write(&self, copy: Stream) -> Result<()> {
        for survivor in &self.groups {
            let group = copy.group(&survivor.info.name);
            group.manage("CREATE", &[&survivor.info.position.text(), b"MKSTREAM"])?;
            survivor.write_pending(group)?;
            for consumer in &survivor.empty_consumers {
                group.manage("CREATECONSUMER", &[consumer])?;
            }
        }
        Ok(())
    }

    /// This comes after the stream's own counters are set, because newer servers cap a group's by
    /// them.
    pub fn write_read_counters(&self, copy: Stream) -> Result<()> {
        for info in self.staying().map(|survivor| &survivor.info) {
            if let Some(read) = info.entries_read.map(|read| read.to_string()) {
                copy.group(&info.name).manage(
                    "SETID",
                    &[&info.position.text(), b"ENTRIESREAD", read.as_bytes()],
                )?;
            }
        }
        Ok(())
    }

    fn staying(&self) -> impl Iterator<Item = &Survivor> {
        self.groups
            .iter()
            .filter(|survivor| survivor.omission != Some(Omission::Group))
    }

    pub fn require_same(&self, copy: Stream) -> Result<()> {
        let copied = copy.all_groups()?;
        for survivor in self.staying() {
            let wanted = GroupInfo {
                consumers: survivor.kept_consumers(),
                pending: survivor.pending.len() as u64,
                ..survivor.info.clone()
            };
            let found = copied.binary_search_by(|info| info.name.cmp(&wanted.name));
            if !found.is_ok_and(|index| copied[index] == wanted) {
                refuse!(
                    "the state of group {} cannot be set on a copy",
                    shown(&wanted.name)
                );
            }
        }
        Ok(())
    }
}

fn known_effort(groups: &[Survivor]) -> Result<Effort> {
    let parts = groups.iter().map(Survivor::known_parts);
    let (consumers, pending) = parts.fold((0, 0), |sum, part| (sum.0 + part.0, sum.1 + part.1));
    let mut effort = Effort::GROUP.times(groups.len() as u64)
        + Effort::CONSUMER.times(consumers)
        + Effort::PENDING.times(pending);
    if !effort.fits_one_step() {
        refuse!(
            "the groups that stay ({}), their consumers ({}) and their pending entries ({}) are too \
             many to copy in one step; that needs a slice-us of {}",
            count(groups.len() as u64),
            count(consumers),
            count(pending),
            effort.slice_us_needed()
        );
    }
    add_names(
        &mut effort,
        groups.iter().map(|survivor| survivor.info.name.len()).sum(),
    )?;
    Ok(effort)
}

fn add_names(effort: &mut Effort, bytes: usize) -> Result<()> {
    *effort = *effort + Effort::of_work(bytes as u64);
    if !effort.fits_one_step() {
        refuse!(
            "the groups that stay are too much to copy in one step, with their names; raise slice-us"
        );
    }
    Ok(())
}

fn read_pending(stream: Stream, survivor: &mut Survivor, effort: &mut Effort) -> Result<()> {
    let (start, is_counted) = match survivor.omission {
        Some(Omission::Group) => (None, true),
        Some(Omission::PendingUpTo(last)) => (last.next(), false),
        Some(Omission::EmptyConsumers) | None => (Some(Id::MIN), true),
    };
    let (host, group) = (stream.host, stream.group(&survivor.info.name));
    let (mut walk, mut rereads) = (Walk::new(start.map(|start| start..=Id::MAX), None), 0);
    while !walk.is_over() {
        let now_ms = host.now_ms();
        walk.page_of(group, ROWS_PER_PAGE, |rows| {
            // The server gives idle times. They tell the exact delivery time only if the clock is
            // known to have stood still.
            if host.now_ms() != now_ms && rereads < MOST_REREADS {
                rereads += 1;
                return Ok(0);
            }
            *effort =
                *effort + Effort::PENDING.times(if is_counted { 0 } else { rows.len() as u64 });
            add_names(
                effort,
                rows.iter()
                    .map(|row| group.name.len() + row.consumer.len())
                    .sum(),
            )?;
            for row in rows {
                if row.deliveries > Row::FATAL {
                    refuse!(
                        "the delivery count of {} in group {} is too large to be set",
                        row.id,
                        shown(group.name)
                    );
                }
                survivor.pending.push(Pending {
                    delivery: row
                        .delivered_ms(now_ms)
                        .map(|at_ms| (at_ms, row.consumer.to_vec())),
                    deliveries: row.deliveries,
                    id: row.id,
                });
            }
            Ok(rows.len())
        })?;
    }
    survivor.pending.sort_unstable();
    Ok(())
}
