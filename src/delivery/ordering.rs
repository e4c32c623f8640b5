//! Keeps the lines of `ORDERBY` true to the pending list. `serve/in_order.rs` puts new entries in them.
//!
//! Commands only hint at what they settle, so each hint is checked. Every look at the list also corrects
//! the lines, and looks are how they are built again after a restart or a failover.

use super::look::Leases;
use crate::base::error::Result;
use crate::base::value::Strings;
use crate::catalog::NameHash;
use crate::lease::{
    EntryState, GroupState, HOLDING_CONSUMER, LineName, PendingIndex, has_started, is_own_consumer,
};
use crate::stream::{Group, Id, Row, rows_before, value_of};
use std::ops::{ControlFlow, RangeInclusive};
use std::rc::Rc;

/// While no entry is held, reads let this many hints gather, since one call can check them all.
const CHECKED_TOGETHER: usize = 64;
/// The calls for hints, and the pages of an unexplored list, that one read or one turn affords.
const MOST_CHECKS: usize = 256;
const MOST_LOOKS: usize = 4;

pub fn line_of(fields: Option<&Strings>, field: &[u8]) -> LineName {
    value_of(fields?, field).map(NameHash::of)
}

/// Takes the hinted entries that are no longer pending out of their lines.
pub fn check_settlements(state: &Rc<GroupState>, group: Group) -> Result<()> {
    let mut ids = (state.lines()).map_or(Vec::new(), |mut lines| {
        std::mem::take(&mut lines.maybe_settled)
    });
    ids.sort_unstable();
    ids.dedup();
    let (mut rest, mut still_pending) = (&ids[..], Vec::new());
    for _ in 0..MOST_CHECKS {
        let Some((&first, &last)) = rest.first().zip(rest.last()) else {
            break;
        };
        let pending = group.first_pending(first..=last)?;
        let settled = rest.partition_point(|&id| pending.is_none_or(|pending| id < pending));
        state.leave_lines(rest[..settled].iter().copied());
        rest = &rest[settled..];
        if let Some((_, later)) = rest.split_first().filter(|(id, _)| Some(**id) == pending) {
            still_pending.extend(pending);
            rest = later;
        }
    }
    let mut is_in_doubt = false;
    if let Some(mut lines) = state.lines() {
        is_in_doubt = lines.may_settle_more && !still_pending.is_empty();
        lines.not_yet_settled.extend(still_pending);
        lines.maybe_settled.extend(rest);
    }
    if !rest.is_empty() || is_in_doubt {
        state.wake_at(state.now());
    }
    Ok(())
}

/// Before a read or a claim, or in a turn, which leaves no hint for later.
pub fn update_lines(state: &Rc<GroupState>, group: Group, is_turn: bool) {
    if let Some(mut lines) = state.lines().filter(|lines| lines.may_settle_more) {
        let earlier = std::mem::take(&mut lines.not_yet_settled);
        lines.maybe_settled.extend(earlier);
        lines.may_settle_more = !is_turn;
    }
    let Some((is_known, hints, held)) =
        (state.lines()).map(|it| (it.are_known(), it.maybe_settled.len(), it.held()))
    else {
        return;
    };
    let has_work = !is_known || hints >= CHECKED_TOGETHER || (hints > 0 && (is_turn || held > 0));
    if let Some(leases) = has_work.then(|| Leases::new(state, group)).flatten()
        && let Err(error) = check_settlements(state, group).and_then(|()| leases.explore_lines())
    {
        leases.note_failure(&error);
    }
}

/// In the turn of a group that has lost its `RETRY` rule, and is served only for its held entries.
pub fn end_handing_out_if_done(state: &Rc<GroupState>, group: Group) {
    let has_held = || {
        group.peek(
            Id::MIN..=Id::MAX,
            PendingIndex::PAGE,
            Some(HOLDING_CONSUMER),
            |rows| {
                let (ids, limit) = (rows.iter().map(|row| row.id), group.stream.page_limit());
                group.stream.orphaned(ids, limit).contains(&false)
            },
        )
    };
    if state.is_handing_out() && has_held() != Ok(true) {
        state.end_handing_out();
    }
}

impl Leases<'_> {
    fn explore_lines(&self) -> Result<()> {
        let state = self.state;
        for _ in 0..MOST_LOOKS {
            let Some(from) = state.lines().and_then(|lines| lines.unexplored) else {
                return Ok(());
            };
            let next = self.look_from(from)?;
            (state.lines().iter_mut()).for_each(|lines| lines.unexplored = next);
            state.call_readers();
            state.wake_at(state.now());
        }
        Ok(())
    }

    /// Puts the rows that are not known yet in their lines. Answers how many rows it got through.
    pub(super) fn learn_lines(&self, rows: &[Row]) -> usize {
        let (state, stream) = (self.state, self.group.stream);
        let rules = state.rules();
        let Some(order) = rules.as_ref().and_then(|rules| rules.order.as_ref()) else {
            return rows.len();
        };
        let now_ms = stream.host.now_ms();
        let (owed, left_alone): (Vec<&Row>, Vec<_>) =
            (rows.iter()).partition(|row| self.classifier.looks_after(row, now_ms));
        state.leave_lines(left_alone.iter().map(|row| row.id));
        let is_new = |row: &&&Row| state.lines().is_some_and(|lines| !lines.knows(row.id));
        let new: Vec<&Row> = owed.iter().filter(is_new).copied().collect();
        let (ids, mut names) = (Vec::from_iter(new.iter().map(|row| row.id)), Vec::new());
        stream.look_up(&ids, stream.page_limit(), |entry| {
            names.push(entry.map(|entry| line_of(Some(&entry.payload()), &order.field)));
            ControlFlow::Continue(())
        });
        let is_in_hand = |row: &Row| {
            row.owner().is_some_and(|owner| !is_own_consumer(owner))
                && self.classifier.ms_since_expiry(row).is_none()
        };
        let Some(mut lines) = state.lines() else {
            return rows.len();
        };
        for (row, name) in new.iter().zip(&names) {
            lines.join(row.id, name.flatten(), has_started(row));
            if name.is_none() && is_in_hand(row) {
                lines.of_unknown_value.insert(row.id);
            }
        }
        // A deleted entry is never delivered again, so the end of its lease is the end of its attempts.
        let is_over = |row: &&&Row| lines.of_unknown_value.contains(&row.id) && !is_in_hand(row);
        for row in Vec::from_iter(owed.iter().filter(is_over)) {
            lines.of_unknown_value.remove(&row.id);
            state.call_readers();
        }
        rows_before(rows, ids.get(names.len()).copied())
    }

    /// Takes the entries that wait for their turn from a worker that had them before the rule was set, since
    /// it could read them again. If this fails, the next look tries again.
    pub(super) fn take_held_from_workers(&self, rows: &[Row], entry_states: &[EntryState]) {
        let is_astray = |(row, entry_state): &(&Row, &EntryState)| {
            **entry_state == EntryState::Held
                && !is_own_consumer(row.consumer)
                && self.group.stream.first_in(row.id..=row.id).is_some()
        };
        let ids = Vec::from_iter(
            (rows.iter().zip(entry_states).filter(is_astray)).map(|(row, _)| row.id_text),
        );
        if !ids.is_empty() && self.state.has_rules(|rules| rules.redeliver()) {
            let _ = self.group.claim(HOLDING_CONSUMER, ids, &[]);
        }
    }

    /// `rows` are all that is pending among `ids`.
    pub(super) fn forget_settled(&self, ids: RangeInclusive<Id>, rows: &[(Id, EntryState)]) {
        let is_gone = |id: &Id| rows.binary_search_by_key(id, |row| row.0).is_err();
        let gone =
            (self.state.lines()).map(|lines| Vec::from_iter(lines.among(ids).filter(is_gone)));
        self.state.leave_lines(gone.into_iter().flatten());
    }
}
