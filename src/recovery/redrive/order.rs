//! Which records a redrive takes, and how it sends each back.

use crate::base::error::{Result, refuse};
use crate::base::text::{count, shown};
use crate::base::value::Bytes;
use crate::host::Entry;
use crate::host::access::{Need, Right};
use crate::recovery::PAGE_BYTES;
use crate::recovery::record::Record;
use crate::stored::Fields;
use crate::stream::{Group, GroupInfo, GroupName, Groups, Id, Stream};
use crate::work::fence::{has_deletion_job, is_fenced};
use std::ops::{ControlFlow, RangeInclusive};

/// September 2001, long before there were streams. An earlier ID did not come from a clock.
const EARLIEST_CLOCK_MS: u64 = 1_000_000_000_000;
const LARGEST_CLOCK_SKEW_MS: u64 = 86_400_000;
const RECORDS_LOOKED_AT: usize = 32;
const GROUPS_LOOKED_AT: u64 = 32;

pub enum Selection {
    All,
    Reason(Bytes),
    /// Record IDs, ascending.
    Ids(Vec<Id>),
}

impl Selection {
    pub fn ids(mut ids: Vec<Id>) -> Self {
        ids.sort_unstable();
        ids.dedup();
        Selection::Ids(ids)
    }
}

pub enum Delivery {
    /// Appends, as long as that reaches no other group.
    Append,
    Fanout,
    /// Makes the original entry pending for this consumer.
    To(Bytes),
}

pub enum Verdict {
    /// Somebody else's record, or one with another reason.
    Unrelated,
    Skip,
    Send(Record),
}

/// What the user asked for.
pub struct RedriveOrder {
    pub queue: Bytes,
    pub target: GroupName,
    pub selection: Selection,
    pub delivery: Delivery,
    pub keep: bool,
}

impl RedriveOrder {
    pub(super) fn restore(fields: &Fields) -> Result<Self> {
        Ok(Self {
            queue: fields.bytes("dlq")?.to_vec(),
            target: fields.group_name()?,
            selection: match (fields.optional("reason"), fields.optional("ids")) {
                (Some(reason), _) => Selection::Reason(reason.to_vec()),
                (None, Some(_)) => Selection::ids(fields.ids("ids")?),
                (None, None) => Selection::All,
            },
            delivery: match fields.optional("to") {
                Some(consumer) => Delivery::To(consumer.to_vec()),
                None if fields.flag("fanout")? => Delivery::Fanout,
                None => Delivery::Append,
            },
            keep: fields.flag("keep")?,
        })
    }

    pub(super) fn store(&self, fields: &mut Fields) {
        fields.put("dlq", &self.queue[..]);
        match &self.selection {
            Selection::All => {}
            Selection::Reason(reason) => fields.put("reason", &reason[..]),
            Selection::Ids(ids) => fields.put_ids("ids", ids.iter().copied()),
        }
        match &self.delivery {
            Delivery::To(consumer) => fields.put("to", &consumer[..]),
            other => fields.put_flag("fanout", matches!(other, Delivery::Fanout)),
        }
        fields.put_flag("keep", self.keep);
    }

    pub(super) fn needs(&self) -> Vec<Need> {
        let send = if matches!(self.delivery, Delivery::To(_)) {
            Right::Claim
        } else {
            Right::Append
        };
        let remove = (!self.keep).then(|| Right::DeleteEntries.on(&self.queue));
        [
            Right::ReadEntries.on(&self.queue),
            send.on(&self.target.key),
        ]
        .into_iter()
        .chain(remove)
        .collect()
    }

    /// Refuses if an appended entry would reach another group. Called before every page, since a
    /// group may be created at any time.
    pub(super) fn require_recipient(&self, group: Group) -> Result<()> {
        group.require_exists()?;
        let is_appending = matches!(self.delivery, Delivery::Append);
        let (is_being_deleted, other) = match group.stream.groups_up_to(GROUPS_LOOKED_AT)? {
            Groups::Listed(groups) => {
                let (own, others): (Vec<_>, _) =
                    groups.into_iter().partition(|info| info.name == group.name);
                let other = others
                    .first()
                    .map(|info| format!("group {}", shown(&info.name)));
                (own.iter().any(is_fenced), other)
            }
            Groups::TooMany(groups) => (
                has_deletion_job(group),
                Some(format!("{} other groups", count(groups - 1))),
            ),
        };
        if is_being_deleted {
            refuse!(
                "group {} is being deleted, so it would never get these messages",
                shown(group.name)
            );
        }
        match other {
            Some(other) if is_appending => refuse!(
                "appending to {} would deliver these messages to {other} again; add FANOUT to \
                 accept that, or TO consumer to reach this group alone",
                shown(group.stream.key)
            ),
            _ => Ok(()),
        }
    }

    /// The queue's own groups, in which a removed record is acknowledged.
    pub(super) fn readers(&self, queue: Stream) -> Result<Vec<GroupInfo>> {
        if self.keep || queue.find()?.is_none() {
            return Ok(Vec::new());
        }
        queue.groups()
    }

    /// An appended entry gets its ID from the clock. A producer that numbers its own entries would
    /// find its next ID taken or too small.
    pub(super) fn require_clock_ids(&self, stream: Stream, queue: Stream) -> Result<()> {
        // A stream that was deleted and created again has no ID yet. Its dead letters show which
        // IDs its producer uses.
        let of_dead_letter = || {
            let (page, _) = self.read_page(queue, Id::MIN..=Id::MAX, RECORDS_LOOKED_AT);
            page.into_iter().find_map(|(_, verdict)| match verdict {
                Verdict::Send(record) => Some(record.source_id),
                Verdict::Unrelated | Verdict::Skip => None,
            })
        };
        let latest = Some(stream.info()?.last_id).filter(|&id| id != Id::MIN);
        let clock = EARLIEST_CLOCK_MS..=stream.host.now_ms() + LARGEST_CLOCK_SKEW_MS;
        match latest.or_else(of_dead_letter) {
            Some(id) if !clock.contains(&id.ms) => refuse!(
                "the IDs of {} (such as {id}) do not come from the clock, so its producer's next \
                 XADD could fail after a redrive; add FORCE to accept that, or TO consumer to \
                 append nothing",
                shown(stream.key)
            ),
            _ => Ok(()),
        }
    }

    fn judge(&self, entry: Option<&mut dyn Entry>) -> Verdict {
        let Some((mut record, entry)) = entry.and_then(|entry| Some((Record::read(entry)?, entry)))
        else {
            return Verdict::Skip;
        };
        let is_mine = record.source() == self.target.key && record.group() == self.target.group;
        match &self.selection {
            Selection::Reason(reason) if record.reason() != reason => Verdict::Unrelated,
            Selection::All | Selection::Reason(_) if !is_mine => Verdict::Unrelated,
            _ if !is_mine || !record.is_intact() => Verdict::Skip,
            _ => {
                record.read_payload(entry);
                Verdict::Send(record)
            }
        }
    }

    /// Up to `size` entries from `ids`, and whether those are known to be the last.
    pub(super) fn read_page(
        &self,
        queue: Stream,
        ids: RangeInclusive<Id>,
        size: usize,
    ) -> (Vec<(Id, Verdict)>, bool) {
        let (mut page, mut bytes, mut is_last) = (Vec::with_capacity(size), 0, true);
        let limit = queue.page_limit();
        let mut add = |id, entry: Option<&mut dyn Entry>| {
            let verdict = self.judge(entry);
            if let Verdict::Send(record) = &verdict {
                bytes += record.weight();
            }
            page.push((id, verdict));
            if page.len() == size || bytes >= PAGE_BYTES || limit.is_reached() {
                is_last = false;
                return ControlFlow::Break(());
            }
            ControlFlow::Continue(())
        };
        if let Selection::Ids(wanted) = &self.selection {
            let wanted = &wanted[wanted.partition_point(|id| id < ids.start())..];
            let mut each = wanted.iter();
            let looked_up = queue.look_up(wanted, limit, |entry| {
                each.next().map_or(ControlFlow::Break(()), |&id| {
                    add(id, entry.filter(|_| id <= *ids.end()))
                })
            });
            is_last = looked_up == wanted.len();
        } else {
            queue.visit(ids, |entry| add(entry.id(), Some(entry)));
        }
        (page, is_last)
    }

    /// False if the record cannot be redriven.
    pub(super) fn send(&self, group: Group, record: &Record, dry_run: bool) -> Result<bool> {
        let Delivery::To(consumer) = &self.delivery else {
            return if dry_run {
                Ok(true)
            } else {
                group.stream.append(record.payload()).map(|_| true)
            };
        };
        let id = record.source_id;
        let mut is_original = false;
        group.stream.visit(id..=id, |entry| {
            is_original = entry.payload().iter().eq(record.payload());
            ControlFlow::Break(())
        });
        // An entry that is pending already has an owner, and is left to that one.
        if !is_original || group.first_pending(id..=id)?.is_some() {
            return Ok(false);
        }
        if !dry_run {
            group.claim(consumer, [&*id.text()], &[b"FORCE", b"RETRYCOUNT", b"0"])?;
        }
        Ok(true)
    }
}
