//! `STREAM.SAFEDEL key GROUP group`: fences the group, drains it, then destroys it. Where it may,
//! it rebuilds the stream without the group instead.

use super::rebuild::{Omission, Rebuild, Slicing, or_paced};
use super::{FREED_AT_ONCE, Safeguards};
use crate::base::error::{Code, Result, refuse};
use crate::base::settings::MAX_CONSUMERS;
use crate::host::access::{Need, Right};
use crate::host::{Host, require_commands};
use crate::jobs::fence::{DELETION_FORM, Fence, is_fenced};
use crate::jobs::{Flow, JobKind, Method, NativePart, Rebuilding, Task, Turn};
use crate::stored::{Fields, Version};
use crate::stream::{Group, GroupInfo, GroupName, Groups, Stream, Walk};
use crate::work::{Effect, Place, Subject};

pub struct DeleteGroup {
    target: GroupName,
    safeguards: Safeguards,
    rebuilding: Rebuilding,
    /// `None` if `begin` left nothing to do.
    fence: Option<Fence>,
    /// The stream's count of repositionings when the fence was last seen. `None` after a pick-up.
    fence_seen_at: Option<u64>,
    walk: Walk,
    rebuild: Rebuild,
    /// The job was picked up in the middle of a rebuild, which has to start again.
    restarts_rebuild: bool,
    /// The group has too many consumers to be destroyed, so only a rebuild can delete it.
    needs_rebuild: bool,
    /// A guarded `XGROUP DESTROY` has asked for it.
    is_native: bool,
}

impl DeleteGroup {
    pub const KIND: JobKind = JobKind {
        form: DELETION_FORM,
        loaders: &[
            |fields| Ok(Box::new(Self::load_v1(fields)?)),
            |fields| Ok(Box::new(Self::load_v2(fields)?)),
        ],
    };

    pub fn new(target: GroupName, safeguards: Safeguards, rebuilding: Rebuilding) -> Self {
        Self {
            target,
            safeguards,
            rebuilding,
            fence: None,
            fence_seen_at: Some(0),
            walk: Walk::everything(),
            rebuild: Rebuild::default(),
            restarts_rebuild: false,
            needs_rebuild: false,
            is_native: false,
        }
    }

    fn load_v1(fields: &Fields) -> Result<Self> {
        Ok(Self {
            fence: Some(Fence::restore(fields)?),
            fence_seen_at: None,
            is_native: fields.optional("native").is_some(),
            restarts_rebuild: fields.bounded("rebuilds", 0..=1)? == Some(1),
            ..Self::new(
                fields.group_name()?,
                Safeguards::default(),
                Rebuilding::Never,
            )
        })
    }

    fn load_v2(fields: &Fields) -> Result<Self> {
        Ok(Self {
            needs_rebuild: fields.flag("needs-rebuild")?,
            ..Self::load_v1(fields)?
        })
    }

    fn start_rebuild(&mut self, group: Group, info: &GroupInfo, turn: &mut Turn) -> Result<()> {
        let (pending, is_crowded) = (info.pending, info.consumers > MAX_CONSUMERS.get());
        let slicing = match self.rebuilding {
            Rebuilding::Never => return Ok(()),
            Rebuilding::IfQuicker | Rebuilding::IfBrief if is_crowded || self.needs_rebuild => {
                Slicing::Always
            }
            Rebuilding::IfQuicker => Slicing::IfQuickerThan(pending),
            Rebuilding::IfBrief | Rebuilding::AtOnceOrRefuse => Slicing::Never,
        };
        let outcome = self.rebuild.start(group, Omission::Group, slicing, turn);
        match outcome {
            Err(cause)
                if self.rebuilding == Rebuilding::AtOnceOrRefuse && pending > FREED_AT_ONCE =>
            {
                refuse!(
                    "it would have to wait, which it cannot in MULTI or a script, because {}",
                    cause.message()
                )
            }
            outcome => self.fall_back(outcome, turn),
        }
    }

    fn fall_back(&self, outcome: Result<()>, turn: &mut Turn) -> Result<()> {
        match outcome {
            Err(cause) if self.needs_rebuild && !cause.is(Code::TryAgain) => refuse!(
                "the group has too many consumers to free without a stall, and the stream cannot be \
                 rebuilt without it: {}. STREAM.SAFEDEL with FORCE accepts the stall",
                cause.message()
            ),
            outcome => or_paced(outcome, turn),
        }
    }

    fn rebuild_step(&mut self, turn: &mut Turn) -> Result<Flow> {
        let target = self.target.clone();
        let group = target.on(turn.host);
        if self.restarts_rebuild {
            self.rebuilding = Rebuilding::IfQuicker;
            self.start_rebuild(group, &require_info(group)?, turn)?;
            self.restarts_rebuild = false;
        } else {
            let outcome = self.rebuild.step(group, turn);
            self.fall_back(outcome, turn)?;
        }
        Ok(Flow::done_if(self.rebuild.is_done()))
    }

    /// Begins on a group whose stream's groups could be listed. True if nothing is left to do now.
    fn begin_listed(&mut self, group: Group, info: &GroupInfo, turn: &mut Turn) -> Result<bool> {
        match self.safeguards.allow_freeing(info) {
            Err(refusal) if self.rebuilding == Rebuilding::Never => return Err(refusal),
            freeing => self.needs_rebuild = freeing.is_err(),
        }
        self.safeguards
            .require_all_idle(group.stream, std::slice::from_ref(info))?;
        self.start_rebuild(group, info, turn)?;
        if self.rebuild.is_done() {
            return Ok(true);
        }
        let takes_time =
            self.rebuild.is_copying() || (info.pending > FREED_AT_ONCE && !turn.origin.dry_run);
        if takes_time {
            require_commands(turn.host, &[c"XPENDING", c"XACK"])?;
            self.fence = Some(Fence::raise(group, info, turn.origin.started_ms)?);
        }
        Ok(takes_time)
    }
}

fn require_info(group: Group) -> Result<GroupInfo> {
    group.find_among(u64::MAX)?.ok_or_else(|| group.missing())
}

/// Fails if the fence has gone. Then either this is a new group of the same name, or someone has
/// set its position to keep it.
fn require_fenced(group: Group) -> Result<GroupInfo> {
    let info = require_info(group)?;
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
        // An older release may ignore this field safely: it then drains the group.
        if self.rebuilding != Rebuilding::Never || self.restarts_rebuild {
            fields.put_flag("rebuilds", self.method() == Method::Rebuild);
        }
        // So it may this one: other commands then see the group until it has gone.
        fields.put_number("native", self.is_native.then_some(1));
        if self.needs_rebuild {
            fields.put_flag("needs-rebuild", true);
            fields.require_version(Version(2));
        }
    }

    fn begin(&mut self, turn: &mut Turn) -> Result<bool> {
        let target = self.target.clone();
        let group = target.on(turn.host);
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
        if let Some(info) = info
            && self.begin_listed(group, &info, turn)?
        {
            return Ok(true);
        }
        if !turn.origin.dry_run {
            group.manage("DESTROY", &[])?;
        }
        turn.counts.advance(size.pending, size.pending);
        Ok(true)
    }

    fn match_native_command(&mut self, _: &mut Turn) -> Result<()> {
        self.is_native = true;
        Ok(())
    }

    fn native_part(&self) -> Option<NativePart<'_>> {
        self.is_native.then(|| NativePart {
            group: &self.target.group,
            consumer: None,
            remaining: None,
        })
    }

    fn finish_at_once(&mut self, turn: &mut Turn, key: &[u8]) -> Result<()> {
        let group = Stream::new(turn.host, key).group(&self.target.group);
        // After a pick-up, only the fence tells the group from a later one of its name.
        let is_doomed = |info: GroupInfo| is_fenced(&info) || self.fence_seen_at.is_some();
        if group.find_among(u64::MAX)?.is_some_and(is_doomed) {
            group.manage("DESTROY", &[])?;
        }
        Ok(())
    }

    fn method(&self) -> Method {
        if self.restarts_rebuild {
            Method::Rebuild
        } else {
            self.rebuild.method()
        }
    }

    fn rebuilding(&self) -> Rebuilding {
        self.rebuilding
    }

    fn rebuild_instead(&mut self, turn: &mut Turn, rebuilding: Rebuilding) -> Result<Flow> {
        self.rebuilding = rebuilding;
        let target = self.target.clone();
        let group = target.on(turn.host);
        self.start_rebuild(group, &require_info(group)?, turn)?;
        Ok(Flow::done_if(self.rebuild.is_done()))
    }

    fn step(&mut self, turn: &mut Turn) -> Result<Flow> {
        if self.fence.is_none() {
            return Ok(Flow::Done);
        }
        let group = self.target.on(turn.host);

        if self.fence_seen_at != Some(turn.changes.repositionings) {
            require_fenced(group)?;
            self.fence_seen_at = Some(turn.changes.repositionings);
        }
        if self.method() == Method::Rebuild {
            return self.rebuild_step(turn);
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
