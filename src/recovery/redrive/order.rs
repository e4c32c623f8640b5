//! Which records a redrive takes, and how it sends each back.

use super::only::OtherGroups;
use crate::base::error::{Result, refuse};
use crate::base::text::{count, shown};
use crate::base::value::Bytes;
use crate::host::access::{Need, Right};
use crate::jobs::SkipCause;
use crate::jobs::fence::{has_deletion_job, is_fenced};
use crate::lease::{Notes, PARKING_CONSUMER};
use crate::recovery::record::Record;
use crate::recovery::selection::{self, Page, Selection, Verdict, Which};
use crate::stored::{Fields, Version};
use crate::stream::{Group, GroupInfo, GroupName, Groups, Id, Stream};
use std::ops::{ControlFlow, RangeInclusive};

const LARGEST_CLOCK_SKEW_MS: u64 = 86_400_000;
const RECORDS_LOOKED_AT: usize = 32;
const GROUPS_LOOKED_AT: u64 = 32;

pub enum Delivery {
    /// Appends, as long as that reaches no other group.
    Append,
    Fanout,
    /// Makes the original entry pending for this consumer.
    To(Bytes),
    /// Reaches this group's plain readers, and no other group.
    Only,
}

/// The entry that a record has become, which in a dry run may have any ID. Or why it was not sent.
pub type Sending = std::result::Result<Id, SkipCause>;

/// What `ONLY` works with during one page.
pub struct OnlyPage<'a> {
    pub has_retry_rule: bool,
    pub may_append: bool,
    pub others: OtherGroups<'a>,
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
            selection: Selection::restore(fields)?,
            delivery: match fields.optional("to") {
                Some(consumer) => Delivery::To(consumer.to_vec()),
                None if fields.optional("only").is_some() => Delivery::Only,
                None if fields.flag("fanout")? => Delivery::Fanout,
                None => Delivery::Append,
            },
            keep: fields.flag("keep")?,
        })
    }

    pub(super) fn store(&self, fields: &mut Fields) {
        fields.put("dlq", &self.queue[..]);
        self.selection.store(fields);
        let is_only = matches!(self.delivery, Delivery::Only);
        if is_only
            || self.selection.range.is_some()
            || matches!(self.selection.which, Which::Like(_))
        {
            fields.require_version(Version(2));
        }
        fields.put_number("only", is_only.then_some(1));
        match &self.delivery {
            Delivery::To(consumer) => fields.put("to", &consumer[..]),
            other => fields.put_flag("fanout", matches!(other, Delivery::Fanout)),
        }
        fields.put_flag("keep", self.keep);
    }

    pub(super) fn needs(&self) -> Vec<Need> {
        let sending: &[Right] = match self.delivery {
            Delivery::Append | Delivery::Fanout => &[Right::Append],
            Delivery::To(_) => &[Right::Claim],
            Delivery::Only => &[Right::Append, Right::Claim, Right::MoveGroup],
        };
        let mut needs = vec![Right::ReadEntries.on(&self.queue)];
        needs.extend(sending.iter().map(|right| right.on(&self.target.key)));
        needs.extend((!self.keep).then(|| Right::DeleteEntries.on(&self.queue)));
        needs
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
                 accept that, or ONLY or TO consumer to reach this group alone",
                shown(group.stream.key)
            ),
            _ => Ok(()),
        }
    }

    /// The queue's own groups, in which a removed record is acknowledged.
    pub(super) fn readers(&self, queue: Stream) -> Result<Vec<GroupInfo>> {
        if self.keep {
            Ok(Vec::new())
        } else {
            selection::readers(queue)
        }
    }

    /// An appended entry gets its ID from the clock. A producer that numbers its own entries would
    /// find its next ID taken or too small.
    pub(super) fn require_clock_ids(&self, stream: Stream, queue: Stream) -> Result<()> {
        // A stream that was deleted and created again has no ID yet. Its dead letters show which
        // IDs its producer uses.
        let of_dead_letter = || {
            let page = self.read_page(queue, self.selection.bounds(), RECORDS_LOOKED_AT);
            page.verdicts
                .into_iter()
                .find_map(|(_, verdict)| match verdict {
                    Verdict::Take(record) => Some(record.source_id),
                    Verdict::Unrelated | Verdict::Skip(_) => None,
                })
        };
        let latest = Some(stream.info()?.last_id).filter(|&id| id != Id::MIN);
        let clock = Id::FIRST_FROM_A_CLOCK.ms..=stream.host.now_ms() + LARGEST_CLOCK_SKEW_MS;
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

    pub(super) fn read_page(&self, queue: Stream, ids: RangeInclusive<Id>, size: usize) -> Page {
        let (target, is_by_id) = (
            (&*self.target.key, &*self.target.group),
            self.selection.is_by_id(),
        );
        self.selection.read_page(queue, ids, size, |record| {
            match ((record.source(), record.group()) == target, is_by_id) {
                (true, _) => (!record.is_intact()).then_some(Verdict::Skip(SkipCause::PayloadLost)),
                (false, true) => Some(Verdict::Skip(SkipCause::OtherSource)),
                (false, false) => Some(Verdict::Unrelated),
            }
        })
    }

    /// `only` is given with `ONLY`.
    pub(super) fn send(
        &self,
        group: Group,
        record: &Record,
        only: Option<&mut OnlyPage>,
        dry_run: bool,
    ) -> Result<Sending> {
        match (&self.delivery, only) {
            (Delivery::To(consumer), _) if has_original(group, record) => {
                make_pending(group, record.source_id, consumer, dry_run)
            }
            (Delivery::To(_), _) => Ok(Err(SkipCause::OriginalGone)),
            (_, Some(only)) if only.has_retry_rule && has_original(group, record) => {
                let sending = make_pending(group, record.source_id, PARKING_CONSUMER, dry_run)?;
                if sending.is_ok() && !dry_run {
                    Notes::of(group).remove(group.stream.host, [record.source_id])?;
                }
                Ok(sending)
            }
            (_, Some(only)) if !only.may_append => Ok(Err(SkipCause::OwnIds)),
            (_, Some(only)) => only.others.append_unseen(record, dry_run),
            (_, None) if dry_run => Ok(Ok(Id::MIN)),
            (_, None) => group.stream.append(record.payload()).map(Ok),
        }
    }
}

fn has_original(group: Group, record: &Record) -> bool {
    let mut is_there = false;
    group
        .stream
        .visit(record.source_id..=record.source_id, |entry| {
            is_there = entry.payload().iter().eq(record.payload());
            ControlFlow::Break(())
        });
    is_there
}

fn make_pending(group: Group, id: Id, owner: &[u8], dry_run: bool) -> Result<Sending> {
    // An entry that is pending already has an owner, and is left to that one.
    if group.first_pending(id..=id)?.is_some() {
        return Ok(Err(SkipCause::AlreadyPending));
    }
    if !dry_run {
        group.claim(owner, [&*id.text()], &[b"FORCE", b"RETRYCOUNT", b"0"])?;
    }
    Ok(Ok(id))
}
