//! `STREAM.SAFEDEL key GROUP group CONSUMER name`: empties the consumer's own list, by dropping
//! or handing over, then deletes it.

use super::handover::Handover;
use super::{Leaving, Safeguards};
use crate::base::error::{Result, refuse};
use crate::base::pace::Deadline;
use crate::base::settings;
use crate::base::text::shown;
use crate::base::value::Bytes;
use crate::host::access::{Need, Right};
use crate::host::require_commands;
use crate::jobs::{Dropped, Flow, JobKind, NativePart, Task, Turn};
use crate::stored::Fields;
use crate::stream::{Group, GroupName, GroupSize, Id, Row, Stream, Walk};
use crate::work::{Effect, Subject};
use std::time::Duration;

/// Only its time tells a delivery after a guarded command from one before it. The server gives that in
/// milliseconds, as a difference between two clock readings, so the command lasts at least this long.
const GAP_IN_TIME: Duration = Duration::from_millis(2);

pub struct DeleteConsumer {
    target: GroupName,
    consumer: Bytes,
    handover: Option<Handover>,
    safeguards: Safeguards,
    /// When a guarded `XGROUP DELCONSUMER` asked for this job. What the consumer reads later is a
    /// new consumer's, as it would be natively.
    native_since_ms: Option<u64>,
    walk: Walk,
}

impl DeleteConsumer {
    pub const KIND: JobKind = JobKind {
        form: "safedel-consumer",
        loaders: &[|fields| Ok(Box::new(Self::load_v1(fields)?))],
    };

    pub fn new(
        target: GroupName,
        consumer: &[u8],
        new_owner: Option<&[u8]>,
        safeguards: Safeguards,
    ) -> Self {
        Self {
            target,
            consumer: consumer.to_vec(),
            handover: new_owner.map(Handover::to),
            safeguards,
            native_since_ms: None,
            walk: Walk::default(),
        }
    }

    fn load_v1(fields: &Fields) -> Result<Self> {
        let consumer = fields.bytes("consumer")?;
        let mut task = Self::new(
            fields.group_name()?,
            consumer,
            fields.optional("handover"),
            Safeguards::default(),
        );
        task.walk = Walk::new(fields.range("remaining")?, Some(consumer));
        // Release 0.2 stored only that a guarded command had asked for the job.
        task.native_since_ms = match fields.optional_number("native-since-ms")? {
            None if fields.optional("takes-everything").is_some() => {
                Some(fields.number("started-ms")?)
            }
            since_ms => since_ms,
        };
        Ok(task)
    }

    fn new_owner(&self) -> Option<&[u8]> {
        Some(&self.handover.as_ref()?.new_owner)
    }

    fn holds_entries(&self, group: Group) -> Result<bool> {
        group.peek(Id::MIN..=Id::MAX, 1, Some(&self.consumer), |rows| {
            !rows.is_empty()
        })
    }

    /// Whether the consumer has been seen since a guarded command. `None` among too many consumers to list.
    fn has_returned(&self, group: Group) -> Result<Option<bool>> {
        let now_ms = group.stream.host.now_ms();
        let size = group.full_size()?.ok_or_else(|| group.missing())?;
        if !size.has_at_most(settings::MAX_CONSUMERS.get()) {
            return Ok(None);
        }
        let seen_ms =
            (group.consumer(&self.consumer)?).map(|found| now_ms.saturating_sub(found.idle_ms));
        Ok(Some(seen_ms > self.native_since_ms))
    }

    /// Whether the consumer exists, setting the job's total where that can be known.
    fn find(&self, group: Group, size: GroupSize, turn: &mut Turn) -> Result<bool> {
        if self.safeguards.if_idle_ms.is_some() {
            let info = group.find_among(self.safeguards.most_groups())?;
            self.safeguards
                .allow_listing(group.stream, info.as_slice())?;
        } else if !size.has_at_most(settings::MAX_CONSUMERS.get()) {
            return self.find_unlisted(group, turn);
        }
        let Some(found) = group.consumer(&self.consumer)? else {
            return Ok(false);
        };
        self.safeguards.require_idle(group, &found)?;
        self.safeguards
            .require_no_reader(group, Some(&self.consumer))?;
        turn.counts.total = Some(found.pending);
        Ok(true)
    }

    fn find_unlisted(&self, group: Group, turn: &mut Turn) -> Result<bool> {
        if turn.origin.dry_run || self.holds_entries(group)? {
            return Ok(true);
        }
        // Trying to create the consumer is the cheap way to find out whether it exists.
        let is_new = group.manage("CREATECONSUMER", &[&self.consumer])?.count()? == 1;
        if is_new {
            group.manage("DELCONSUMER", &[&self.consumer])?;
        }
        turn.counts.total = Some(0);
        Ok(!is_new)
    }
}

fn drop_page(
    group: Group,
    page: &[Row],
    held_before: &dyn Fn(&Row) -> bool,
    turn: &mut Turn,
) -> Result<usize> {
    let rows: Vec<_> = page.iter().filter(|row| held_before(row)).collect();
    turn.counts.advance(page.len() as u64, rows.len() as u64);
    if !turn.origin.dry_run {
        group.acknowledge(rows.iter().map(|row| row.id_text))?;
    }
    if let Some(row) = rows.last() {
        turn.counts.last_dropped = Some(Dropped::Pending(row.id));
    }
    Ok(page.len())
}

fn park_page(
    leaving: &Leaving,
    group: Group,
    page: &[Row],
    held_before: &dyn Fn(&Row) -> bool,
    turn: &mut Turn,
) -> Result<usize> {
    let (handled, dropped) = leaving.park(page, held_before)?;
    group.acknowledge(dropped.iter().map(|row| row.id_text))?;
    let taken = page[..handled]
        .iter()
        .filter(|row| held_before(row))
        .count();
    turn.counts.advance(handled as u64, taken as u64);
    Ok(handled)
}

impl Task for DeleteConsumer {
    fn form(&self) -> &'static str {
        Self::KIND.form
    }

    fn subject(&self) -> Subject<'_> {
        (&self.target).into()
    }

    fn effect(&self) -> Effect {
        Effect::Remove
    }

    fn needs(&self) -> Vec<Need> {
        let claim = self
            .handover
            .as_ref()
            .map(|_| Right::Claim.on(&self.target.key));
        [Right::DeleteConsumer.on(&self.target.key)]
            .into_iter()
            .chain(claim)
            .collect()
    }

    fn options(&self, fields: &mut Fields) {
        fields.put("consumer", &self.consumer[..]);
        fields.put("handover", self.new_owner());
    }

    fn progress(&self, fields: &mut Fields) {
        fields.put_range("remaining", self.walk.remaining());
        // An older release may ignore this field safely: it then drops no more entries.
        fields.put_number("native-since-ms", self.native_since_ms);
    }

    fn begin(&mut self, turn: &mut Turn) -> Result<bool> {
        if self.new_owner() == Some(&self.consumer) {
            refuse!("HANDOVER names the consumer that is being deleted; name another");
        }
        let group = self.target.on(turn.host);
        let Some(size) = group.full_size()? else {
            return Ok(false);
        };
        require_commands(turn.host, &[c"XGROUP", c"XACK"])?;
        self.walk = Walk::new(group.pending_range(size)?, Some(&self.consumer));
        turn.counts.orphans_dropped = self.new_owner().map(|_| 0);
        turn.counts.warning = self
            .new_owner()
            .and_then(|owner| group.warning_if_unknown(owner));
        self.find(group, size, turn)
    }

    fn match_native_command(&mut self, turn: &mut Turn) -> Result<()> {
        let group = self.target.on(turn.host);
        let (since_ms, began) = (turn.host.now_ms(), turn.host.now());
        let pending = group.pending_range(group.require_size()?)?;
        // A job that was running already has counted too few.
        if turn.origin.started_ms < since_ms && turn.counts.total.is_some() {
            let held = group
                .consumer(&self.consumer)?
                .map_or(0, |found| found.pending);
            turn.counts.total = Some(turn.counts.affected + held);
        }
        self.walk = Walk::new(pending, Some(&self.consumer));
        self.native_since_ms = Some(since_ms);
        while turn.host.clock().since(began) < GAP_IN_TIME {
            std::hint::spin_loop();
        }
        Ok(())
    }

    fn native_part(&self) -> Option<NativePart<'_>> {
        self.native_since_ms.map(|_| NativePart {
            group: &self.target.group,
            consumer: Some(&self.consumer),
            remaining: self.walk.remaining(),
        })
    }

    fn finish_at_once(&mut self, turn: &mut Turn, key: &[u8]) -> Result<()> {
        let group = Stream::new(turn.host, key).group(&self.target.group);
        if self.has_returned(group)? == Some(false) {
            return match Leaving::of(group, &turn.group_states.templates) {
                Some(leaving) => leaving.delete(&self.consumer).map(drop),
                None => group.manage("DELCONSUMER", &[&self.consumer]).map(drop),
            };
        }
        let home = std::mem::replace(&mut self.target.key, key.into());
        let mut flow = Ok(Flow::More);
        while flow == Ok(Flow::More) {
            turn.deadline = Deadline::after(turn.host.clock(), settings::slice());
            flow = self.step(turn);
        }
        self.target.key = home;
        flow.map(drop)
    }

    fn step(&mut self, turn: &mut Turn) -> Result<Flow> {
        let group = self.target.on(turn.host);

        // The clock is read before the idle times are, or an entry from just before the command would
        // seem to be from after it.
        let now_ms = turn.host.now_ms();
        let last_ms = self.native_since_ms.unwrap_or(turn.origin.started_ms);
        let held_before = |row: &Row| row.delivered_ms(now_ms) <= Some(last_ms);
        let leaving = self
            .native_since_ms
            .and_then(|_| Leaving::of(group, &turn.group_states.templates));
        self.walk.page(group, turn.deadline, |page| {
            match (&mut self.handover, &leaving) {
                (Some(handover), _) => handover.page(group, page, &held_before, turn),
                (None, Some(leaving)) => park_page(leaving, group, page, &held_before, turn),
                (None, None) => drop_page(group, page, &held_before, turn),
            }
        })?;
        if !self.walk.is_over() || turn.origin.dry_run {
            return Ok(Flow::done_if(self.walk.is_over()));
        }
        match (self.holds_entries(group)?, self.native_since_ms) {
            (true, None) => refuse!(
                "consumer {} read on during its deletion; it keeps what it read since, and so stays",
                shown(&self.consumer)
            ),
            (true, Some(_)) => {}
            (false, Some(_)) if self.has_returned(group)? == Some(true) => {}
            (false, _) => drop(group.manage("DELCONSUMER", &[&self.consumer])?),
        }
        Ok(Flow::Done)
    }
}
