//! What a read means for the attempts of its entries, beyond the count that the server raises.

use super::{Part, Serving};
use crate::base::error::Result;
use crate::delivery::claims::undo_attempts;
use crate::delivery::due::Picked;
use crate::delivery::fair_attempts::Assignment;
use crate::delivery::look::Leases;
use crate::lease::{Origin, Setting};
use crate::stream::{Handed, Id, Row};

/// How a last attempt has come to its worker.
#[derive(Clone, Copy)]
enum Via {
    Usual,
    AsSuspect,
    BatchReread,
}

fn leases_of<'p>(part: &'p Part) -> Option<Leases<'p>> {
    Leases::new(&part.rules.as_ref()?.0, part.group)
}

impl Serving<'_> {
    fn has_last_attempts(&self) -> bool {
        let mut rules = self.parts.iter().flat_map(|part| &part.rules);
        rules.any(|(state, _)| !state.last_attempts.borrow().is_empty())
    }

    fn all_leases(&self) -> Vec<Leases<'_>> {
        self.parts.iter().filter_map(leases_of).collect()
    }

    /// Before anything is read. An error here comes up again in the read itself.
    pub(super) fn prepare_attempts(&mut self) {
        for leases in self
            .parts
            .iter()
            .filter(|part| !part.is_for_new())
            .filter_map(leases_of)
        {
            if leases.state.is_breaker_open(self.host) {
                let _ = leases.take_back_from(self.read.consumer);
            }
        }
        let Some(worker) = self.read.worker().filter(|_| self.has_last_attempts()) else {
            return;
        };
        let (groups, mut suspect, mut is_withheld) = (self.all_leases(), None, false);
        for (number, part) in self.parts.iter().enumerate() {
            match leases_of(part) {
                Some(leases) if leases.state.is_breaker_open(self.host) => {}
                Some(leases) if !part.is_for_new() => _ = worker.end_earlier_life(&leases),
                Some(leases) if part.is_plain(self.read) => match worker
                    .assignment(&leases, &groups)
                {
                    Ok(Assignment::Wait) => is_withheld = true,
                    Ok(Assignment::Suspect(entry)) if suspect.is_none() && !part.is_closed() => {
                        suspect = Some((number, Picked::suspect(leases.state, entry)))
                    }
                    _ => {}
                },
                _ => {}
            }
        }
        drop(groups);
        self.is_withheld = is_withheld;
        if let Some((number, picked)) = suspect.filter(|_| !is_withheld) {
            self.parts[number].due = Some(picked);
        }
    }

    /// After the read, if it has delivered anything.
    pub(super) fn record_attempts(&self) {
        let worker = self.read.worker();
        if let Some(worker) = worker.filter(|_| self.has_last_attempts()) {
            let rules = self.parts.iter().flat_map(|part| &part.rules);
            rules.for_each(|(state, _)| worker.note_delivery(self.host, state));
        }
        for (number, origin, handed) in &self.handed {
            let part = &self.parts[*number];
            let last_attempts = match (origin, part.last_attempt) {
                _ if part.is_probe => continue,
                // The reader has its reply, whatever fails here.
                _ if !part.is_for_new() || !handed.claimed.is_empty() => {
                    self.settle_reread(part, handed).unwrap_or_default()
                }
                (Origin::New, _) if part.new_go_alone => vec![(handed.last, Via::Usual)],
                (Origin::Pending, Some((id, true))) => vec![(id, Via::AsSuspect)],
                (Origin::Pending, Some((id, false))) => vec![(id, Via::Usual)],
                _ => continue,
            };
            let Some(((state, _), worker)) = part.rules.as_ref().zip(worker) else {
                continue;
            };
            for (id, via) in last_attempts {
                let has_company = || {
                    handed.count > 1
                        || self.handed.len() > 1
                        || worker.has_company(&self.all_leases(), id)
                };
                let setting = match via {
                    Via::AsSuspect => Setting::Isolated,
                    Via::BatchReread => Setting::InRereadBatch,
                    Via::Usual if has_company() => Setting::InCompany,
                    Via::Usual => Setting::Alone,
                };
                worker.begin_last_attempt(state, id, setting);
            }
        }
    }

    /// The server counts an attempt for each pending entry that is read again, from an ID or with `CLAIM`.
    /// In a pause or an outage that is undone. Otherwise this answers those that a re-read has given their last.
    fn settle_reread(&self, part: &Part, handed: &Handed) -> Result<Vec<(Id, Via)>> {
        let Some((state, rules)) = part.rules.as_ref() else {
            return Ok(Vec::new());
        };
        let (group, consumer) = (part.group, self.read.consumer);
        let counts = || {
            group.peek(
                handed.ids[0]..=handed.last,
                handed.count,
                Some(consumer),
                |rows| Vec::from_iter(rows.iter().map(|row| (row.id, row.deliveries))),
            )
        };
        let retaken = || -> Result<Vec<Id>> {
            Ok(match part.is_for_new() {
                true => handed.claimed.clone(),
                false => counts()?.into_iter().map(|(id, _)| id).collect(),
            })
        };
        if state.spares_attempts(self.host) {
            return undo_attempts(group, consumer, retaken()?).map(|()| Vec::new());
        }
        if let Some(leases) = leases_of(part).filter(|_| rules.breaker.is_some()) {
            leases.count_retaken(retaken()?);
        }
        let most = rules.retry.and(rules.max_deliveries());
        let Some(most) = most.filter(|_| !part.is_for_new()) else {
            return Ok(Vec::new());
        };
        let last = counts()?
            .into_iter()
            .filter(|(_, count)| (most..Row::FATAL).contains(count));
        let via = |count| {
            if count == most && handed.count > 1 {
                Via::BatchReread
            } else {
                Via::Usual
            }
        };
        Ok(last.map(|(id, count)| (id, via(count))).collect())
    }
}
