//! How many new entries a reader may have: `MAXPENDING`, and `PAUSE … DELIVERY`.

use super::Read;
use crate::base::error::Result;
use crate::lease::{GroupState, PendingIndex};
use crate::rules::{DeliveryRules, Pause};
use crate::stream::{Group, Id};

/// How long a measured pending count serves as a bound. Every way to raise the count that the
/// filter sees ends that sooner.
const MEASUREMENT_KEPT_MS: u64 = 50;
const FEW_CONSUMERS: u64 = 16;
const CONSUMER_COUNT_KEPT_MS: u64 = 10_000;

/// The `COUNT` for a read of new entries that asks for `wanted`. `None` is no limit.
pub fn allowed(
    state: &GroupState,
    group: Group,
    rules: &DeliveryRules,
    read: &Read,
    wanted: Option<u64>,
) -> Result<Option<u64>> {
    let room = match rules.max_pending.filter(|_| !read.options.no_ack) {
        _ if rules.pause == Pause::Delivery => 0,
        Some(cap) => room_under(cap, state, group, wanted)?,
        None => return Ok(wanted),
    };
    // `CLAIM` takes idle entries first, and those add nothing to the pending list.
    let claimable = read
        .options
        .claim_ms
        .map_or(Ok(0), |idle_ms| claimable(group, idle_ms))?;
    let most = room.saturating_add(claimable).min(i64::MAX as u64);
    Ok(Some(wanted.map_or(most, |wanted| wanted.min(most))))
}

fn room_under(cap: u64, state: &GroupState, group: Group, wanted: Option<u64>) -> Result<u64> {
    let (serving, now) = (&state.serving, state.now());
    let known = serving
        .pending_at_most
        .get()
        .filter(|(_, at)| now.ms_since(*at) < MEASUREMENT_KEPT_MS);
    let room = match known.map(|(pending, _)| cap.saturating_sub(pending)) {
        Some(room) if wanted.is_some_and(|wanted| wanted <= room) => room,
        _ => {
            let pending = pending_count(state, group)?;
            serving.pending_at_most.set(Some((pending, now)));
            cap.saturating_sub(pending)
        }
    };
    serving.is_held_back.set(room == 0);
    Ok(room)
}

/// The server counts them along with every group of the stream, or with every consumer of the group.
fn pending_count(state: &GroupState, group: Group) -> Result<u64> {
    let (had_few, now) = (&state.serving.had_few_consumers, state.now());
    if had_few
        .get()
        .is_some_and(|at| now.ms_since(at) < CONSUMER_COUNT_KEPT_MS)
    {
        return Ok(group.summary()?.0);
    }
    let size = group.require_size()?;
    had_few.set(size.has_at_most(FEW_CONSUMERS).then_some(now));
    Ok(size.pending)
}

/// Whether a cap that was full no longer is. A reader of many streams would read them all to learn that.
pub fn has_found_room(state: &GroupState, group: Group) -> bool {
    let cap = state.rules().and_then(|rules| rules.max_pending);
    cap.filter(|_| state.serving.is_held_back.get())
        .is_some_and(|cap| {
            group
                .stream
                .without_touching(|| room_under(cap, state, group, None))
                != Ok(0)
        })
}

/// Counts entries that have just become pending.
pub fn count_new(state: &GroupState, rules: &DeliveryRules, entries: u64) {
    let serving = &state.serving;
    if let Some((cap, (pending, at))) = rules.max_pending.zip(serving.pending_at_most.get()) {
        serving.pending_at_most.set(Some((pending + entries, at)));
        // Readers that are blocked already may now be waiting for room.
        serving.is_held_back.set(pending + entries >= cap);
    }
}

/// At least this many of the oldest entries are idle enough for `CLAIM`.
fn claimable(group: Group, idle_ms: u64) -> Result<u64> {
    group.peek(Id::MIN..=Id::MAX, PendingIndex::PAGE, None, |rows| {
        let idle = rows
            .iter()
            .filter(|row| row.is_idle_for(idle_ms))
            .map(|row| row.id);
        let orphaned = group.stream.orphaned(idle, group.stream.page_limit());
        orphaned.into_iter().filter(|is_orphan| !is_orphan).count() as u64
    })
}
