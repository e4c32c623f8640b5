//! The application's own claims under a `RETRY` rule. The server counts each as an attempt, which is undone
//! for a heartbeat, in a pause and while the breaker is open.

use super::look::Leases;
use crate::base::error::Result;
use crate::base::resp::Reader;
use crate::host::{Answer, Caller};
use crate::lease::GroupState;
use crate::rules::DeliveryRules;
use crate::stream::{Group, Id, Row};
use std::ffi::CStr;
use std::rc::Rc;

pub struct Claim<'a> {
    pub state: &'a Rc<GroupState>,
    pub group: Group<'a>,
    pub consumer: &'a [u8],
    pub rules: &'a DeliveryRules,
    pub spares_attempts: bool,
    pub caller: &'a dyn Caller,
    /// The native command's arguments.
    pub args: &'a [&'a [u8]],
}

impl Claim<'_> {
    /// An `XCLAIM` of `ids` with no option. For an entry that the claimer holds already it is a heartbeat,
    /// unless it waits for the whole lease as a retry would.
    pub fn by_id(&self, min_idle_ms: u64, ids: &[Id]) -> Result<Answer> {
        let (mut own, mut takes_from_another) = (Vec::new(), false);
        for &id in ids {
            self.group.peek(id..=id, 1, None, |rows| match rows {
                [row] if row.owner() == Some(self.consumer) => own.push(id),
                rows => takes_from_another |= !rows.is_empty(),
            })?;
        }
        if min_idle_ms > 0 || takes_from_another {
            self.state.note_claim(min_idle_ms);
        }
        own.sort_unstable();
        let is_heartbeat = (self.rules.retry).is_some_and(|retry| min_idle_ms < retry.lease_ms);
        let is_spared =
            |id: &Id| self.spares_attempts || (is_heartbeat && own.binary_search(id).is_ok());
        self.run(c"XCLAIM", |_| {}, is_spared)
    }

    /// An `XAUTOCLAIM`, whose reply has a cursor before the entries.
    pub fn by_cursor(&self) -> Result<Answer> {
        let skip_cursor = |reply: &mut Reader| _ = reply.array().and_then(|_| reply.bytes());
        self.run(c"XAUTOCLAIM", skip_cursor, |_| self.spares_attempts)
    }

    fn run(
        &self,
        native: &CStr,
        skip_to_entries: impl Fn(&mut Reader),
        is_spared: impl Fn(&Id) -> bool,
    ) -> Result<Answer> {
        let (mut spared, mut counted) = (Vec::new(), Vec::new());
        self.caller.relay(native, self.args, &mut |mut reply| {
            skip_to_entries(&mut reply);
            // With `JUSTID` no count rises, and the reply has IDs in place of entries.
            if let Ok(entries) = reply.any() {
                let ids =
                    (entries.items().iter()).filter_map(|entry| entry.items().first()?.id().ok());
                (spared, counted) = ids.partition(&is_spared);
            }
            true
        })?;
        // The claimer has its reply, whatever fails here.
        let _ = undo_attempts(self.group, self.consumer, spared);
        Leases::new(self.state, self.group).inspect(|leases| leases.count_retaken(counted));
        Ok(Answer::Given)
    }
}

/// Takes one off the count of each entry for each time that it is among `ids`.
pub(super) fn undo_attempts(group: Group, consumer: &[u8], mut ids: Vec<Id>) -> Result<()> {
    let mut counts = Vec::new();
    ids.sort_unstable();
    for repeats in ids.chunk_by(Id::eq) {
        let id = repeats[0];
        // An orphan's count has not risen, and a claim would drop it.
        if group.stream.first_in(id..=id).is_some() {
            group.peek(id..=id, 1, Some(consumer), |rows| {
                let usual = rows.iter().filter(|row| row.deliveries < Row::FATAL);
                counts.extend(
                    usual.map(|row| (id, row.deliveries.saturating_sub(repeats.len() as u64))),
                );
            })?;
        }
    }
    group.claim_with_counts(consumer, counts.into_iter())
}
