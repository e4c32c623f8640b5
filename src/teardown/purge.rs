//! `STREAM.PURGE`: drops the pending entries that match a filter.

use super::rebuild::{Omission, Rebuild, Slicing, or_paced};
use crate::base::error::Result;
use crate::host::access::{Need, Right};
use crate::host::require_commands;
use crate::jobs::{Dropped, Flow, JobKind, Method, Rebuilding, SkipCause, Task, Turn};
use crate::lease::Classifier;
use crate::rules::DeliveryRules;
use crate::stored::Fields;
use crate::stream::{Filter, Group, GroupName, GroupSize, Id, QUICKLY_LISTED_CONSUMERS, Row, Walk};
use crate::work::{Effect, Subject};
use std::rc::Rc;

pub struct Purge {
    target: GroupName,
    filter: Filter,
    walk: Walk,
    /// Neither is stored. A job that is picked up cannot know whether its group was rewound
    /// meanwhile, so it is paced.
    rebuilding: Rebuilding,
    rebuild: Rebuild,
}

impl Purge {
    pub const KIND: JobKind = JobKind {
        form: "purge",
        loaders: &[|fields| Ok(Box::new(Self::load_v1(fields)?))],
    };

    pub fn new(target: GroupName, filter: Filter, rebuilding: Rebuilding) -> Self {
        Self {
            target,
            filter,
            walk: Walk::default(),
            rebuilding,
            rebuild: Rebuild::default(),
        }
    }

    fn load_v1(fields: &Fields) -> Result<Self> {
        let filter = Filter {
            consumer: fields.optional("consumer").map(<[u8]>::to_vec),
            idle_ms: fields.optional_number("idle")?,
            min_deliveries: fields.optional_number("min-deliveries")?,
            range: fields.range("range")?,
            orphans: fields.flag("orphans")?,
        };
        let mut task = Self::new(fields.group_name()?, filter, Rebuilding::Never);
        task.walk = task.filter.walk(fields.range("remaining")?);
        Ok(task)
    }

    /// Drops what is pending now. The filter lets every entry through.
    fn start_rebuild(&mut self, turn: &mut Turn) -> Result<()> {
        let group = self.target.on(turn.host);
        let info = group.require()?;
        let last = group
            .pending_range(info.size())?
            .map_or(Id::MIN, |ids| *ids.end());
        // A group that was rewound would deliver some of these IDs anew during the copy.
        let slicing = if info.position < last {
            Slicing::Never
        } else {
            Slicing::IfQuickerThan(info.pending)
        };
        self.rebuild
            .start(group, Omission::PendingUpTo(last), slicing, turn)
    }

    /// How many entries the walk will examine, where that is cheap to know.
    fn total(&self, group: Group, size: GroupSize) -> Result<Option<u64>> {
        Ok(match (&self.filter.range, &self.filter.consumer) {
            (None, None) => Some(size.pending),
            (None, Some(name)) if size.has_at_most(QUICKLY_LISTED_CONSUMERS) => {
                Some(group.held_by(name, size)?)
            }
            _ => None,
        })
    }
}

impl Task for Purge {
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
        vec![Right::Acknowledge.on(&self.target.key)]
    }

    fn options(&self, fields: &mut Fields) {
        fields.put("consumer", self.filter.consumer.as_deref());
        fields.put_number("idle", self.filter.idle_ms);
        fields.put_number("min-deliveries", self.filter.min_deliveries);
        fields.put_range("range", self.filter.range.clone());
        fields.put_flag("orphans", self.filter.orphans);
    }

    fn progress(&self, fields: &mut Fields) {
        fields.put_range("remaining", self.walk.remaining());
    }

    fn begin(&mut self, turn: &mut Turn) -> Result<bool> {
        let group = self.target.on(turn.host);
        let size = group.require_size()?;
        require_commands(turn.host, &[c"XACK"])?;
        self.walk = self.filter.walk(group.pending_range(size)?);
        turn.counts.total = self.total(group, size)?;
        if self.rebuilding != Rebuilding::Never {
            or_paced(self.start_rebuild(turn), turn)?;
        }
        Ok(true)
    }

    fn method(&self) -> Method {
        self.rebuild.method()
    }

    fn rebuilding(&self) -> Rebuilding {
        self.rebuilding
    }

    fn rebuild_instead(&mut self, turn: &mut Turn, _: Rebuilding) -> Result<Flow> {
        or_paced(self.start_rebuild(turn), turn)?;
        Ok(Flow::done_if(self.rebuild.is_done()))
    }

    fn step(&mut self, turn: &mut Turn) -> Result<Flow> {
        let group = self.target.on(turn.host);
        if self.method() == Method::Rebuild {
            or_paced(self.rebuild.step(group, turn), turn)?;
            return Ok(Flow::done_if(self.rebuild.is_done()));
        }
        let (now_ms, started_ms) = (turn.host.now_ms(), turn.origin.started_ms);
        // Entries first delivered after the command are spared. The walk's range leaves out most of
        // them, but a group that was rewound delivers old IDs again.
        let is_new = |row: &Row| row.deliveries == 1 && row.delivered_ms(now_ms) > Some(started_ms);
        // An entry that waits for its retry is not idle, however long ago it was delivered.
        let rule = match self.filter.idle_ms.is_some() && !self.filter.orphans {
            true => Classifier::new(
                Rc::new(DeliveryRules::of(group, &turn.group_states.templates)?),
                None,
            ),
            false => None,
        };
        self.walk.page(group, turn.deadline, |page| {
            let (mut rows, looked_at) = self.filter.select(group.stream, page);
            rows.retain(|row| !is_new(row));
            if let Some(rule) = &rule {
                let matching = rows.len();
                rows.retain(|row| !rule.looks_after(row, now_ms));
                turn.counts
                    .skip(SkipCause::UnderRetry, (matching - rows.len()) as u64);
            }
            if !turn.origin.dry_run {
                group.acknowledge(rows.iter().map(|row| row.id_text))?;
            }
            if let Some(row) = rows.last() {
                turn.counts.last_dropped = Some(Dropped::Pending(row.id));
            }
            turn.counts.advance(looked_at as u64, rows.len() as u64);
            Ok(looked_at)
        })?;
        Ok(Flow::done_if(self.walk.is_over()))
    }
}
