//! What a read means for the attempts of its entries, beyond the count that the server raises.

use super::{Part, Serving};
use crate::base::error::Result;
use crate::delivery::due::Picked;
use crate::delivery::fair_attempts::Assignment;
use crate::delivery::look::Leases;
use crate::lease::{Origin, Setting};
use crate::rules::Pause;
use crate::stream::{Handed, Id, Row};

fn leases_of<'p>(part: &'p Part) -> Option<Leases<'p>> {
    Leases::new(&part.rules.as_ref()?.0, part.group)
}

impl Serving<'_> {
    fn has_last_attempts(&self) -> bool {
        let mut rules = self.parts.iter().flat_map(|part| &part.rules);
        rules.any(|(ledger, _)| !ledger.last_attempts.borrow().is_empty())
    }

    fn all_leases(&self) -> Vec<Leases<'_>> {
        self.parts.iter().filter_map(leases_of).collect()
    }

    /// Before anything is read. An error here comes up again in the read itself.
    pub(super) fn prepare_attempts(&mut self) {
        let Some(worker) = self.read.worker().filter(|_| self.has_last_attempts()) else {
            return;
        };
        let (groups, mut suspect, mut is_withheld) = (self.all_leases(), None, false);
        for (number, part) in self.parts.iter().enumerate() {
            match leases_of(part) {
                Some(leases) if !part.is_for_new() => _ = worker.end_earlier_life(&leases),
                Some(leases) if self.read.is_plain() => match worker.assignment(&leases, &groups) {
                    Ok(Assignment::Wait) => is_withheld = true,
                    Ok(Assignment::Suspect(entry)) if suspect.is_none() => {
                        suspect = Some((number, Picked::suspect(leases.ledger, entry)))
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
            rules.for_each(|(ledger, _)| worker.note_delivery(self.host, ledger));
        }
        for (number, origin, handed) in &self.handed {
            let part = &self.parts[*number];
            let last_attempts = match (origin, part.last_attempt) {
                // The reader has its reply, whatever fails here.
                _ if !part.is_for_new() => self.settle_reread(part, handed).unwrap_or_default(),
                (Origin::New, _) if part.new_go_alone => vec![(handed.last, false)],
                (Origin::Pending, Some(attempt)) => vec![attempt],
                _ => continue,
            };
            let Some(((ledger, _), worker)) = part.rules.as_ref().zip(worker) else {
                continue;
            };
            for (id, is_suspect) in last_attempts {
                let setting = if is_suspect {
                    Setting::Isolated
                } else if handed.count > 1
                    || self.handed.len() > 1
                    || worker.has_company(&self.all_leases(), id)
                {
                    Setting::InCompany
                } else {
                    Setting::Alone
                };
                worker.begin_last_attempt(ledger, id, setting);
            }
        }
    }

    /// The server counts a re-read as an attempt. In a pause that is undone. Otherwise this answers the
    /// entries for which it is the last.
    fn settle_reread(&self, part: &Part, handed: &Handed) -> Result<Vec<(Id, bool)>> {
        let Some((_, terms)) = part
            .rules
            .as_ref()
            .filter(|(_, terms)| terms.retry.is_some())
        else {
            return Ok(Vec::new());
        };
        if terms.pause == Pause::None && terms.dead_letters.is_none() {
            return Ok(Vec::new());
        }
        let (group, consumer) = (part.group, self.read.consumer);
        let mut counts: Vec<_> = group.peek(
            handed.ids[0]..=handed.last,
            handed.count,
            Some(consumer),
            |rows| {
                let usual = rows
                    .iter()
                    .filter(|row| (1..Row::FATAL).contains(&row.deliveries));
                usual.map(|row| (row.id, row.deliveries - 1)).collect()
            },
        )?;
        if terms.pause == Pause::None {
            counts.retain(|&(_, before)| terms.is_last_attempt(before));
            return Ok(counts.into_iter().map(|(id, _)| (id, false)).collect());
        }
        // An orphan's count has not risen, and a claim would drop it.
        counts.retain(|&(id, _)| group.stream.first_in(id..=id).is_some());
        group
            .claim_with_counts(consumer, counts.into_iter())
            .map(|()| Vec::new())
    }
}
