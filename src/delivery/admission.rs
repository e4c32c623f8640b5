//! Carries out `MAXBACKLOG`: lets a producer's `XADD` in, or refuses it.

use super::ruled_stream::{Ruled, RuledStream};
use crate::base::error::{Code, Result};
use crate::base::text::{count, shown};
use crate::host::{Answer, Caller};
use crate::lease::{GroupState, GroupStates, recreate_bounded};
use crate::stream::{Group, Stream};
use crate::work::events::announce;
use std::rc::Rc;

/// The most entries that the filter lets in before the next measurement, which has to count them.
const MOST_UNMEASURED: u64 = 1024;
/// A backlog that has refused nothing for this long, and has room, is announced as such.
const CALM_MS: u64 = 10_000;
const CHECK_PERIOD_MS: u64 = 1000;

/// The group with the least room, and that room.
fn fullest<'r>(stream: Stream, groups: &'r [Ruled]) -> Result<Option<(&'r Ruled, u64)>> {
    let mut rooms = Vec::new();
    for ruled @ Ruled { info, state, rules } in groups {
        if let Some(most) = rules.max_backlog {
            rooms.push((ruled, state.backlog_room(stream, info, most)?));
        }
    }
    Ok(rooms.into_iter().min_by_key(|(_, room)| *room))
}

/// As with `maxmemory`, what has begun to write must be able to finish. The filter refuses a transaction's
/// `XADD` when it is queued.
fn may_refuse(group_states: &GroupStates, stream: Stream, caller: &dyn Caller) -> bool {
    let has_not_written = || {
        let before = group_states.changes_before_script.get();
        before.is_some()
            && before
                == stream
                    .host
                    .info(c"persistence")
                    .number("rdb_changes_since_last_save")
    };
    !caller.is_in_exec() && (caller.connection().is_some() || has_not_written())
}

/// `add` runs the `XADD`.
pub fn admit(
    target: RuledStream,
    caller: &dyn Caller,
    add: impl FnOnce() -> Result<Answer>,
) -> Result<Answer> {
    let RuledStream {
        stream,
        group_states,
        ..
    } = target;
    if !group_states.may_bound_backlogs() || !group_states.may_lack_room(stream.key) {
        return add();
    }
    // `NOMKSTREAM` may leave it missing, so a new stream gets its groups after its first entry.
    let measure = || {
        let exists = matches!(stream.find(), Ok(Some(_)));
        if exists {
            recreate_bounded(group_states, stream);
        }
        target.groups().map(|groups| (groups, exists))
    };
    let (groups, exists) = measure()?;
    let mut room = match fullest(stream, &groups)? {
        Some((Ruled { info, state, rules }, 0)) if may_refuse(group_states, stream, caller) => {
            state.count_refusal();
            return Err(Code::BacklogFull.with(format!(
                "group {} has reached its MAXBACKLOG of {} undelivered and pending entries; try again later",
                shown(&info.name),
                count(rules.max_backlog.unwrap_or(0))
            )));
        }
        Some((_, room)) => room,
        None if exists => u64::MAX,
        None => 1,
    };
    let answer = add();
    // The producer has its answer, whatever fails from here on.
    if room <= 1 {
        let _ = measure().and_then(|(groups, _)| fullest(stream, &groups).map(drop));
        return answer;
    }
    let elsewhere = target.visit_namesakes(|groups| {
        room = fullest(stream, groups)?.map_or(room, |(_, there)| there.min(room));
        Ok(())
    });
    if elsewhere.is_ok() {
        // One for this entry. The entry that fills the backlog comes here too, so that the filter learns of it.
        let unmeasured = room.saturating_sub(2).min(MOST_UNMEASURED);
        (group_states.caps).set_room(stream.key, unmeasured, group_states.templates.edition());
    }
    answer
}

/// In the group's turn: measures its backlog, and announces when that begins and ceases to refuse entries.
pub fn follow_backlog(state: &Rc<GroupState>, group: Group) {
    let (serving, now) = (&state.serving, state.now());
    let most = state.rules().and_then(|rules| rules.max_backlog);
    if most.is_none() && !serving.is_announced_full.get() {
        return;
    }
    let is_due = now >= state.upkeep.measures_backlog_from.get();
    if let Some(most) = most.filter(|_| is_due || state.backlog.is_counting()) {
        state
            .upkeep
            .measures_backlog_from
            .set(now.after(CHECK_PERIOD_MS));
        let measure = || state.backlog_room(group.stream, &group.require()?, most);
        if group.stream.without_touching(measure).is_err() {
            state.backlog.note_settled(u64::MAX);
        }
    }
    let has_refused_lately =
        (serving.last_refusal.get()).is_some_and(|at| now.ms_since(at) < CALM_MS);
    let was_announced = serving.is_announced_full.get();
    let is_refusing =
        most.is_some() && (has_refused_lately || (was_announced && state.is_surely_full()));
    if is_refusing != was_announced {
        serving.is_announced_full.set(is_refusing);
        match most.filter(|_| is_refusing) {
            Some(most) => announce(group, "backlog-full", &format!("limit={most}")),
            None => announce(group, "backlog-has-room", ""),
        }
    }
    if is_refusing || state.is_surely_full() || serving.needs_new_entry.get() {
        state.wake_at(now.after(CHECK_PERIOD_MS));
    }
}
