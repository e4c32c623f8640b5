//! `STREAM.SAFEDEL key GROUP group`: fences the group, drains it, then destroys it.

use super::{FREED_AT_ONCE, Safeguards};
use crate::base::error::{Code, Result, refuse};
use crate::host::access::{Need, Right};
use crate::host::{Host, require_commands};
use crate::stored::Fields;
use crate::stream::{Group, GroupInfo, GroupName, Groups, Stream, Walk};
use crate::work::fence::{DELETION_FORM, Fence, is_fenced};
use crate::work::jobs::{Flow, JobKind, Task, Turn};
use crate::work::{Effect, Place, Subject};

pub struct DeleteGroup {
    target: GroupName,
    safeguards: Safeguards,
    /// `None` if `begin` left nothing to do.
    fence: Option<Fence>,
    walk: Walk,
}

impl DeleteGroup {
    pub const KIND: JobKind = JobKind {
        form: DELETION_FORM,
        loaders: &[|fields| Ok(Box::new(Self::load_v1(fields)?))],
    };

    pub fn new(target: GroupName, safeguards: Safeguards) -> Self {
        Self {
            target,
            safeguards,
            fence: None,
            walk: Walk::everything(),
        }
    }

    fn load_v1(fields: &Fields) -> Result<Self> {
        let mut task = Self::new(fields.group_name()?, Safeguards::default());
        task.fence = Some(Fence::restore(fields)?);
        Ok(task)
    }
}

/// Fails if the fence has gone. Then either this is a new group of the same name, or someone has
/// set its position to keep it.
fn require_fenced(group: Group) -> Result<GroupInfo> {
    let info = group.find_among(u64::MAX)?.ok_or_else(|| group.missing())?;
    if !is_fenced(&info) {
        refuse!("the group was given a new position meanwhile, so it was kept");
    }
    Ok(info)
}

// This task has no `options`, so any two deletions of a group are the same job. A second job would
// save the fence as the group's position.
impl Task for DeleteGroup {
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
        vec![Right::DestroyGroup.on(&self.target.key)]
    }

    fn progress(&self, fields: &mut Fields) {
        if let Some(fence) = self.fence {
            fence.store(fields);
        }
    }

    fn begin(&mut self, turn: &mut Turn) -> Result<bool> {
        let group = self.target.on(turn.host);
        let Some(size) = group.size()? else {
            return Ok(false);
        };
        turn.counts.total = Some(size.pending);
        let is_small = size.pending <= FREED_AT_ONCE;
        // A small group is destroyed at once. That needs neither its consumers nor its position, so
        // it works on a stream with too many groups to list.
        let info = match group.stream.groups_up_to(self.safeguards.most_groups())? {
            Groups::Listed(groups) => group.among(groups),
            Groups::TooMany(_) if is_small && self.safeguards.if_idle_ms.is_none() => None,
            Groups::TooMany(groups) => return Err(group.stream.too_many_groups(groups)),
        };
        if let Some(info) = info {
            self.safeguards.allow_freeing(&info)?;
            self.safeguards
                .require_all_idle(group.stream, std::slice::from_ref(&info))?;
            if !is_small && !turn.origin.dry_run {
                require_commands(turn.host, &[c"XPENDING", c"XACK"])?;
                self.fence = Some(Fence::raise(group, &info, turn.origin.started_ms)?);
                return Ok(true);
            }
        }
        if !turn.origin.dry_run {
            group.manage("DESTROY", &[])?;
        }
        turn.counts.advance(size.pending, size.pending);
        Ok(true)
    }

    fn step(&mut self, turn: &mut Turn) -> Result<Flow> {
        if self.fence.is_none() {
            return Ok(Flow::Done);
        }
        let group = self.target.on(turn.host);
        if turn.repositioned {
            require_fenced(group)?;
        }
        if !self.walk.is_over() {
            let drained = self.walk.page(group, turn.deadline, |rows| {
                group.acknowledge(rows.iter().map(|row| row.id_text))?;
                Ok(rows.len())
            })? as u64;
            turn.counts.advance(drained, drained);
            return Ok(Flow::More);
        }
        // `XCLAIM … FORCE` can add entries behind the walk, fence or not.
        let left = require_fenced(group)?.pending;
        if left > FREED_AT_ONCE {
            self.walk = Walk::everything();
            return Ok(Flow::More);
        }
        group.manage("DESTROY", &[])?;
        turn.counts.advance(left, left);
        Ok(Flow::Done)
    }

    fn release(&mut self, host: &dyn Host, place: &Place) -> Result<()> {
        let group = Stream::new(host, &place.key).group(&self.target.group);
        match (self.fence, group.find_among(u64::MAX)) {
            (Some(fence), Ok(Some(info))) if is_fenced(&info) => fence.lift(group),
            (Some(fence), Ok(Some(_))) => fence.remove_label(group),
            (_, Err(error)) if !error.is(Code::WrongType) => Err(error),
            _ => Ok(()),
        }
    }
}
