//! `STREAM.TRIM`: removes the oldest entries that every group has read and acknowledged, as far as
//! they are beyond the bounds.

use crate::base::error::Result;
use crate::base::pace::Deadline;
use crate::base::value::Bytes;
use crate::host::access::{Need, Right};
use crate::host::require_commands;
use crate::jobs::fence::true_position;
use crate::jobs::{Counts, Dropped, Flow, JobKind, Task, Turn};
use crate::rules::{Retention, is_dead_letter};
use crate::stored::{Fields, Version};
use crate::stream::{GroupInfo, Id, Stream};
use crate::work::lazyfree::without_pads;
use crate::work::{Effect, Subject};
use std::collections::BTreeMap;
use std::ops::{ControlFlow, RangeInclusive};

/// Trims page by page. Every page checks every group again, so a group that was created or rewound
/// a moment ago keeps its entries.
pub struct Trimmer {
    /// The IDs still to trim. The range ends at the newest entry when the trim started, so that
    /// producers cannot keep it going.
    remaining: Option<RangeInclusive<Id>>,
    retention: Retention,
    /// What a dry run would have removed so far.
    passed: u64,
    spares_dead_letters: bool,
    other_bounds: Option<Box<OtherBounds>>,
}

/// Given a stream's groups, answers the bounds of their `TRIM` rules, each with a group that has it.
pub type OtherBounds = dyn Fn(Stream, &[GroupInfo]) -> BTreeMap<Retention, Bytes>;

/// The oldest entries that are beyond the bounds: the first `count`, and those before `young_from`.
struct Surplus {
    count: u64,
    young_from: Id,
}

impl Surplus {
    fn of(retention: Retention, length: u64, stream: Stream) -> Self {
        let without_bound = if retention.is_bounded() { 0 } else { u64::MAX };
        Self {
            count: retention
                .max_length
                .map_or(without_bound, |most| length.saturating_sub(most)),
            young_from: retention.young_from(stream),
        }
    }

    fn includes(&self, place: u64, id: Id) -> bool {
        place < self.count || id < self.young_from
    }
}

/// The first entry that must stay, and a group that needs it.
struct Hold {
    from: Id,
    group: Bytes,
}

impl Hold {
    /// `first` is the stream's oldest entry. `None` if it has no groups.
    fn find(stream: Stream, groups: Vec<GroupInfo>, first: Id) -> Result<Option<Self>> {
        let mut hold: Option<Hold> = None;
        for info in groups {
            let group = stream.group(&info.name);
            // If a fenced group's true position is unknown, every entry is kept.
            let unread = true_position(group, &info)
                .map_or(first, |position| position.next().unwrap_or(Id::MAX));
            // A pending ID before the first entry is an orphan, and protects no entry.
            let pending = if info.pending > 0 {
                group.first_pending(first..=Id::MAX)?
            } else {
                None
            };
            let from = pending.map_or(unread, |pending| pending.min(unread));
            if hold.as_ref().is_none_or(|hold| from < hold.from) {
                hold = Some(Hold {
                    from,
                    group: info.name,
                });
            }
            // Nothing can go, whatever the other groups need.
            if from <= first {
                break;
            }
        }
        Ok(hold)
    }
}

impl Trimmer {
    pub fn new(stream: Stream, retention: Retention) -> Self {
        Self::over(
            stream.last_in(Id::MIN..=Id::MAX).map(|last| Id::MIN..=last),
            retention,
        )
    }

    fn over(remaining: Option<RangeInclusive<Id>>, retention: Retention) -> Self {
        Self {
            remaining,
            retention,
            passed: 0,
            spares_dead_letters: false,
            other_bounds: None,
        }
    }

    /// For a rule's trim: an entry goes only if it is beyond the bounds of every group's rule.
    pub fn respecting(self, other_bounds: Box<OtherBounds>) -> Self {
        Self {
            other_bounds: Some(other_bounds),
            ..self
        }
    }

    /// For a template's trim. The stream may be a queue that holds other entries too.
    pub fn sparing_dead_letters(self) -> Self {
        Self {
            spares_dead_letters: true,
            ..self
        }
    }

    /// True when nothing more can go. `may_remove` is asked only if there is something to remove;
    /// on false, that is just counted.
    pub fn page(
        &mut self,
        stream: Stream,
        deadline: Deadline,
        counts: &mut Counts,
        may_remove: impl FnOnce() -> Result<bool>,
    ) -> Result<bool> {
        let started = stream.host.now();
        let Some(ids) = self.remaining.clone() else {
            return Ok(true);
        };
        let Some(first) = stream.first_in(ids.clone()) else {
            // No entry is left. The same is seen if the key is no longer a stream or has migrated,
            // and this call then gives the error.
            return stream.listable_groups().map(|_| true);
        };

        let length = stream.require()?.length.saturating_sub(self.passed);
        let surplus = Surplus::of(self.retention, length, stream);
        if !surplus.includes(0, first) {
            return Ok(true);
        }
        let (groups, mut surpluses) = (without_pads(stream.groups()?), vec![surplus]);
        for (retention, group) in self.other_bounds.iter().flat_map(|of| of(stream, &groups)) {
            let surplus = Surplus::of(retention, length, stream);
            if !surplus.includes(0, first) {
                counts.blocked_by = Some(group);
                return Ok(true);
            }
            surpluses.push(surplus);
        }
        let last_free = match Hold::find(stream, groups, first)? {
            None if self.retention.is_bounded() => Id::MAX,
            // With no groups nobody has acknowledged anything, so only a bound says what may go.
            None => return Ok(true),
            Some(hold) => match hold.from.previous().filter(|&id| id >= first) {
                Some(last_free) => last_free,
                None => {
                    counts.blocked_by = Some(hold.group);
                    return Ok(true);
                }
            },
        };
        let dry_run = !may_remove()?;
        let deadline = deadline.at_least(stream.host.clock().since(started));
        let (mut count, mut last) = (0, first);
        stream.visit(first..=last_free.min(*ids.end()), |entry| {
            if !surpluses
                .iter()
                .all(|surplus| surplus.includes(count, entry.id()))
                || (self.spares_dead_letters && is_dead_letter(entry, stream.key))
            {
                return ControlFlow::Break(());
            }
            // Reading the payloads measures what freeing them will cost. Freeing is quicker than
            // copying, so the deadline bounds both.
            if !dry_run {
                entry.payload_bytes();
            }
            (count, last) = (count + 1, entry.id());
            if deadline.is_due() {
                return ControlFlow::Break(());
            }
            ControlFlow::Continue(())
        });
        if count == 0 {
            return Ok(true);
        }
        let removed = if dry_run {
            self.passed += count;
            count
        } else {
            stream.trim_oldest(count)?
        };
        counts.advance(removed, removed);
        counts.last_dropped = Some(Dropped::Entries(Id::MIN..=last));
        let Some(kept_from) = last.next() else {
            return Ok(true);
        };

        // A real trim removes the oldest entries, so it must check from the stream's very first
        // one. Under a policy, the stream may have been replaced since the last page.
        let from = if dry_run { kept_from } else { Id::MIN };
        self.remaining = (kept_from <= *ids.end()).then_some(from..=*ids.end());
        Ok(self.remaining.is_none())
    }
}

pub struct Trim {
    key: Bytes,
    trimmer: Trimmer,
}

impl Trim {
    pub const KIND: JobKind = JobKind {
        form: "trim",
        loaders: &[
            |fields| Ok(Box::new(Self::load(fields, Retention::default())?)),
            |fields| Ok(Box::new(Self::load(fields, Retention::load(fields)?)?)),
        ],
    };

    pub fn new(key: &[u8], retention: Retention) -> Self {
        Self {
            key: key.to_vec(),
            trimmer: Trimmer::over(None, retention),
        }
    }

    fn load(fields: &Fields, retention: Retention) -> Result<Self> {
        // Only the end of the stored range is used, as a trim always starts from the first entry.
        let remaining = fields.range("remaining")?.map(|ids| Id::MIN..=*ids.end());
        Ok(Self {
            key: fields.bytes("key")?.to_vec(),
            trimmer: Trimmer::over(remaining, retention),
        })
    }
}

impl Task for Trim {
    fn form(&self) -> &'static str {
        Self::KIND.form
    }

    fn subject(&self) -> Subject<'_> {
        Subject::key(&self.key)
    }

    fn effect(&self) -> Effect {
        Effect::Remove
    }

    fn needs(&self) -> Vec<Need> {
        vec![Right::Trim.on(&self.key)]
    }

    fn options(&self, fields: &mut Fields) {
        self.trimmer.retention.store(fields, Version(2));
    }

    fn progress(&self, fields: &mut Fields) {
        fields.put_range("remaining", self.trimmer.remaining.clone());
    }

    fn begin(&mut self, turn: &mut Turn) -> Result<bool> {
        let stream = Stream::new(turn.host, &self.key);
        let Some(found) = stream.find()? else {
            return Ok(false);
        };
        require_commands(turn.host, &[c"XINFO", c"XPENDING", c"XTRIM"])?;
        // Refuses a stream with too many groups now, rather than as a failed job.
        stream.require_listable_groups()?;
        turn.counts.total = Some(found.length);
        turn.counts.warning = self.trimmer.retention.obstacle(stream).map(String::from);
        self.trimmer = Trimmer::new(stream, self.trimmer.retention);
        Ok(true)
    }

    fn step(&mut self, turn: &mut Turn) -> Result<Flow> {
        let stream = Stream::new(turn.host, &self.key);
        let finished = self.trimmer.page(stream, turn.deadline, turn.counts, || {
            Ok(!turn.origin.dry_run)
        })?;
        Ok(Flow::done_if(finished))
    }
}
