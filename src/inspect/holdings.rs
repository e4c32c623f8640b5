//! How much of a large stream is finished with, and which group keeps the rest.

use super::trim_history::{TrimHistory, Trimming};
use super::undelivered::{Counter, Undelivered};
use crate::base::error::Result;
use crate::base::settings::UNTRIMMED_BYTES;
use crate::base::text::{entries, size};
use crate::jobs::fence::true_position;
use crate::rules::{Pause, Policy, Templates, is_dead_letter_queue};
use crate::stream::{Group, GroupInfo, Id, Stream};

/// Less than this is not worth a finding about trimming.
pub const LARGE_BYTES: u64 = 1 << 20;
/// Each group costs a read, and all are read in one step.
const MOST_GROUPS: usize = 100;

/// Some of a stream's entries.
#[derive(Clone, Copy, Debug)]
pub struct Portion {
    pub entries: u64,
    pub bytes: u64,
    /// There may be many more, as the count in the background has not ended.
    pub is_rough: bool,
}

impl Portion {
    pub fn in_words(self) -> String {
        let hedge = if self.is_rough { "at least" } else { "about" };
        format!("{hedge} {} ({})", size(self.bytes), entries(self.entries))
    }
}

/// What one group keeps from being trimmed.
#[derive(Clone, Copy, Debug)]
pub struct Blockage {
    pub held: Portion,
    /// The stuck entry that does it, unless the whole group is abandoned.
    pub stuck_entry: Option<Id>,
}

/// The first entry that a group still needs.
#[derive(Clone, Copy)]
struct Hold {
    from: Id,
    is_pending: bool,
}

pub struct Holdings {
    bytes_per_entry: f64,
    first: Id,
    pub trimming: Trimming,
    /// One for each group, in their order.
    holds: Vec<Hold>,
    /// What a trim would free, if that is much and nothing trims the stream.
    pub untrimmed: Option<Portion>,
}

fn hold_of(group: Group, info: &GroupInfo, first: Id) -> Result<Hold> {
    let unread =
        true_position(group, info).map_or(first, |position| position.next().unwrap_or(Id::MAX));
    let pending = match info.pending {
        0 => None,
        _ => group
            .first_pending(first..=Id::MAX)?
            .filter(|&pending| pending < unread),
    };
    Ok(Hold {
        from: pending.unwrap_or(unread),
        is_pending: pending.is_some(),
    })
}

/// Whether a rule trims the stream, or it is a dead-letter queue, whose records wait for a person.
fn is_kept_on_purpose(stream: Stream, groups: &[GroupInfo], templates: &Templates) -> bool {
    let trims =
        |policy: Policy| policy.rules.trim.is_some() && policy.rules.delivery.pause == Pause::None;
    match groups {
        _ if is_dead_letter_queue(stream) => true,
        [] => templates
            .in_db(stream.host.db())
            .is_some_and(|template_set| template_set.trimming(stream).is_some()),
        _ => groups.iter().any(|info| {
            Policy::of(stream.group(&info.name), templates)
                .ok()
                .flatten()
                .is_some_and(trims)
        }),
    }
}

fn count_from(counter: Counter, id: Id) -> Undelivered {
    counter.after(id.previous().unwrap_or(Id::MIN), None)
}

impl Holdings {
    /// `None` for a small stream, and for one with very many groups.
    pub fn read(
        counter: Counter,
        bytes: u64,
        groups: &[GroupInfo],
        history: &TrimHistory,
        templates: &Templates,
    ) -> Result<Option<Self>> {
        let Counter { stream, length, .. } = counter;
        let is_worth_it = bytes >= LARGE_BYTES && groups.len() <= MOST_GROUPS;
        let Some(span) = is_worth_it.then(|| stream.span()).flatten() else {
            return Ok(None);
        };
        let first = span.first;
        let holds = groups
            .iter()
            .map(|info| hold_of(stream.group(&info.name), info, first));
        let mut holdings = Self {
            bytes_per_entry: bytes as f64 / length as f64,
            first,
            trimming: history.observe(stream, span, length, bytes),
            holds: holds.collect::<Result<_>>()?,
            untrimmed: None,
        };
        let needed_from = holdings.holds.iter().map(|hold| hold.from).min();
        if bytes >= UNTRIMMED_BYTES.get()
            && !holdings.trimming.keeps_up
            && needed_from.is_none_or(|from| from > first)
        {
            let needed = needed_from.map(|from| count_from(counter, from));
            let (most, is_rough) =
                needed.map_or((0, false), |needed| (needed.most, needed.is_rough()));
            let free = holdings.portion(length.saturating_sub(most), is_rough);
            holdings.untrimmed = Some(free).filter(|free| {
                free.bytes >= UNTRIMMED_BYTES.get()
                    && !is_kept_on_purpose(stream, groups, templates)
            });
        }
        Ok(Some(holdings))
    }

    fn portion(&self, entries: u64, is_rough: bool) -> Portion {
        Portion {
            entries,
            bytes: (entries as f64 * self.bytes_per_entry) as u64,
            is_rough,
        }
    }

    /// The oldest pending entry of the group at `index`, unless its message is gone.
    pub fn pending_hold(&self, index: usize) -> Option<Id> {
        self.holds
            .get(index)
            .filter(|hold| hold.is_pending)
            .map(|hold| hold.from)
    }

    /// What an abandoned group keeps although another group has finished it.
    pub fn blocked_by_group(&self, counter: Counter, index: usize) -> Option<Blockage> {
        let furthest = self.holds.iter().map(|hold| hold.from).max()?;
        let held = self.between(counter, index, furthest)?;
        Some(Blockage {
            held,
            stuck_entry: None,
        })
    }

    /// What a group's stuck entry keeps although the group has acknowledged most of it.
    pub fn blocked_by_entry(
        &self,
        counter: Counter,
        index: usize,
        info: &GroupInfo,
    ) -> Option<Blockage> {
        let held = self.between(counter, index, info.position.next()?)?;
        (held.entries >= 2 * info.pending).then(|| Blockage {
            held,
            stuck_entry: self.pending_hold(index),
        })
    }

    /// From the group's hold up to `end`, if that is much and the hold is what stops the trimming.
    fn between(&self, counter: Counter, index: usize, end: Id) -> Option<Portion> {
        let from = self.holds.get(index)?.from;
        // Trims that keep up have either passed the group, or not reached it.
        let is_no_obstacle =
            self.trimming.keeps_up && (self.trimming.removed >= Some(from) || from > self.first);
        if from >= end || is_no_obstacle {
            return None;
        }
        let (with, without) = (count_from(counter, from), count_from(counter, end));
        let held = self.portion(
            with.least.saturating_sub(without.most),
            with.is_rough() || without.is_rough(),
        );
        Some(held).filter(|held| held.bytes >= LARGE_BYTES)
    }
}
