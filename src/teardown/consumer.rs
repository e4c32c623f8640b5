//! `STREAM.SAFEDEL key GROUP group CONSUMER name`: empties the consumer's own list, by dropping
//! or handing over, then deletes it.

use super::Safeguards;
use crate::access::{Need, Right};
use crate::error::{Result, refuse};
use crate::host::require_commands;
use crate::jobs::{Flow, Task, Turn};
use crate::scheduler::Subject;
use crate::stored::Fields;
use crate::stream::{Group, GroupInfo, GroupName, Id, Row, Walk};
use crate::text::shown;
use crate::value::Bytes;

pub struct DeleteConsumer {
    target: GroupName,
    consumer: Bytes,
    heir: Option<Bytes>,
    safeguards: Safeguards,
    /// Also what the consumer reads during the job, as `XGROUP DELCONSUMER` at its end would.
    takes_everything: bool,
    walk: Walk,
}

impl DeleteConsumer {
    pub const FORM: &str = "safedel-consumer";

    pub fn new(
        target: GroupName,
        consumer: &[u8],
        heir: Option<&[u8]>,
        safeguards: Safeguards,
    ) -> Self {
        Self {
            target,
            consumer: consumer.to_vec(),
            heir: heir.map(<[u8]>::to_vec),
            safeguards,
            takes_everything: false,
            walk: Walk::default(),
        }
    }

    pub fn restore(fields: &Fields) -> Result<Self> {
        let consumer = fields.bytes("consumer")?;
        let mut task = Self::new(
            fields.group_name()?,
            consumer,
            fields.optional("handover"),
            Safeguards::default(),
        );
        task.walk = Walk::new(fields.range("remaining")?, Some(consumer));
        task.takes_everything = fields.optional("takes-everything").is_some();
        Ok(task)
    }

    fn holds_entries(&self, group: Group) -> Result<bool> {
        group.peek(Id::MIN..=Id::MAX, 1, Some(&self.consumer), |rows| {
            !rows.is_empty()
        })
    }

    /// Whether the consumer exists, setting the job's total where that can be known.
    fn find(&self, group: Group, info: &GroupInfo, turn: &mut Turn) -> Result<bool> {
        if self.safeguards.if_idle_ms.is_some() || Safeguards::default().allows(info) {
            self.safeguards.allow_listing(info)?;
            let Some(found) = group.consumer(&self.consumer)? else {
                return Ok(false);
            };
            self.safeguards.require_idle(group, &found)?;
            turn.counts.total = Some(found.pending);
            return Ok(true);
        }
        if turn.origin.dry_run || self.holds_entries(group)? {
            return Ok(true);
        }
        // Too many to list, and it holds nothing: deleting it is the cheap way to find out.
        group.manage("DELCONSUMER", &[&self.consumer])?;
        turn.counts.total = Some(0);
        Ok(group.require()?.consumers < info.consumers)
    }
}

/// Deals with the leading rows of one page, and says how many.
fn take_page(
    group: Group,
    heir: Option<&[u8]>,
    page: &[Row],
    cutoff_ms: u64,
    now_ms: u64,
    turn: &mut Turn,
) -> Result<usize> {
    let dry_run = turn.origin.dry_run;
    let held_before = |row: &Row| row.delivered_ms(now_ms) <= Some(cutoff_ms);
    let Some(heir) = heir else {
        let ids: Vec<_> = page
            .iter()
            .filter(|row| held_before(row))
            .map(|row| row.id_text)
            .collect();
        turn.counts.advance(page.len() as u64, ids.len() as u64);
        if !dry_run {
            group.acknowledge(ids)?;
        }
        return Ok(page.len());
    };

    let orphaned = group.stream.orphaned(page.iter().map(|row| row.id));
    let rows: Vec<_> = page.iter().zip(orphaned).collect();
    let mut handled = 0;
    // One XCLAIM sets one idle time, and with JUSTID leaves the counts alone.
    let alike = |(a, a_orphaned): &(&Row, bool), (b, b_orphaned): &(&Row, bool)| {
        a_orphaned == b_orphaned
            && held_before(a) == held_before(b)
            && (*a_orphaned || a.idle_ms == b.idle_ms)
    };
    for run in rows.chunk_by(alike).flat_map(|run| run.chunks(64)) {
        let (first, orphans) = run[0];
        let taken = if held_before(first) {
            run.len() as u64
        } else {
            0
        };
        let ids = run.iter().map(|(row, _)| row.id_text);
        match (taken > 0 && !dry_run, orphans) {
            (false, _) => {}
            (true, true) => drop(group.acknowledge(ids)?),
            (true, false) => {
                let delivered = first.delivered_ms(now_ms).unwrap_or(0).to_string();
                group.claim(heir, ids, &[b"TIME", delivered.as_bytes()])?;
            }
        }
        turn.counts.advance(run.len() as u64, taken);
        *turn.counts.orphans_dropped.get_or_insert(0) += if orphans { taken } else { 0 };
        handled += run.len();
        if turn.deadline.is_overrun() {
            break;
        }
    }
    Ok(handled)
}

impl Task for DeleteConsumer {
    fn form(&self) -> &'static str {
        Self::FORM
    }

    fn subject(&self) -> Subject<'_> {
        (&self.target).into()
    }

    fn needs(&self) -> Vec<Need> {
        let claim = self
            .heir
            .as_ref()
            .map(|_| Right::Claim.on(&self.target.key));
        [Right::DeleteConsumer.on(&self.target.key)]
            .into_iter()
            .chain(claim)
            .collect()
    }

    fn options(&self, fields: &mut Fields) {
        fields.put("consumer", &self.consumer[..]);
        fields.put("handover", self.heir.as_deref());
    }

    fn progress(&self, fields: &mut Fields) {
        fields.put_range("remaining", self.walk.remaining());
        // A release that does not know this field only drops less.
        fields.put_number("takes-everything", self.takes_everything.then_some(1));
    }

    fn begin(&mut self, turn: &mut Turn) -> Result<bool> {
        if self.heir.as_ref() == Some(&self.consumer) {
            refuse!("HANDOVER names the consumer that is being deleted; name another");
        }
        let group = self.target.on(turn.host);
        let Some(info) = group.find()? else {
            return Ok(false);
        };
        require_commands(turn.host, &[c"XGROUP", c"XACK"])?;
        self.walk = Walk::new(group.pending_range(&info)?, Some(&self.consumer));
        turn.counts.orphans_dropped = self.heir.as_ref().map(|_| 0);
        self.find(group, &info, turn)
    }

    fn match_native_command(&mut self) {
        self.takes_everything = true;
    }

    fn step(&mut self, turn: &mut Turn) -> Result<Flow> {
        let group = self.target.on(turn.host);
        let now_ms = turn.host.now_ms();
        let heir = self.heir.as_deref();
        let cutoff_ms = if self.takes_everything {
            u64::MAX
        } else {
            turn.origin.started_ms
        };
        self.walk.page(group, turn.deadline, |page| {
            take_page(group, heir, page, cutoff_ms, now_ms, turn)
        })?;
        if !self.walk.is_over() || turn.origin.dry_run {
            return Ok(Flow::done_if(self.walk.is_over()));
        }
        if self.holds_entries(group)? {
            if self.takes_everything {
                self.walk.rewind();
                return Ok(Flow::More);
            }
            refuse!(
                "consumer {} read on during its deletion; it keeps what it read since, and so stays",
                shown(&self.consumer)
            );
        }
        group.manage("DELCONSUMER", &[&self.consumer])?;
        Ok(Flow::Done)
    }
}
