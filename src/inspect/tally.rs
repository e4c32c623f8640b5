//! Adds up pending entries, with their states under a `RETRY` rule.

use crate::lease::{Classifier, EntryState};
use crate::stream::{ConsumerInfo, Group, Row};
use safestream_common::tally::{Standing, Tally};
use std::rc::Rc;

/// The pending entries of a group with a `RETRY` rule, by their state.
#[derive(Clone, Copy, Debug, Default)]
pub struct LeaseCounts {
    pub leased: u64,
    pub delayed: u64,
    /// To be delivered again, or dead-lettered.
    pub due: u64,
    pub held: u64,
}

/// Tells which entries are stuck.
#[derive(Clone)]
pub struct StuckTest {
    pub after_ms: u64,
    pub classifier: Option<Rc<Classifier>>,
}

impl StuckTest {
    /// Each row with whether it is stuck, and its state under a `RETRY` rule. An entry that is
    /// leased, delayed or held is not stuck, however long it has been idle.
    pub fn judge<'r>(
        &self,
        group: Group,
        rows: &'r [Row<'r>],
    ) -> impl Iterator<Item = (&'r Row<'r>, bool, Option<EntryState>)> + use<'r> {
        let entry_states = self
            .classifier
            .as_ref()
            .and_then(|classifier| classifier.classify(group, rows).ok());
        let (mut entry_states, after_ms) = (entry_states.into_iter().flatten(), self.after_ms);
        rows.iter().map(move |row| {
            let entry_state = entry_states.next();
            (
                row,
                row.is_idle_for(after_ms)
                    && entry_state
                        .is_none_or(|it| it.wait_ms().is_none() && it != EntryState::Held),
                entry_state,
            )
        })
    }
}

pub struct RuledTally {
    stuck_test: StuckTest,
    pub counts: Tally,
    pub leases: LeaseCounts,
    /// Those of the due entries that are out of attempts.
    pub spent: u64,
    /// Stuck, and skipped as backlog by the `RETRY` rule.
    pub skipped: u64,
}

impl RuledTally {
    pub fn new(stuck_test: StuckTest, consumers: &[ConsumerInfo]) -> Self {
        Self {
            stuck_test,
            counts: Tally::new(consumers),
            leases: LeaseCounts::default(),
            spent: 0,
            skipped: 0,
        }
    }

    pub fn add(&mut self, group: Group, rows: &[Row], orphans: u64) {
        self.counts.orphans += orphans;
        for (row, is_stuck, entry_state) in self.stuck_test.judge(group, rows) {
            match entry_state {
                Some(EntryState::Leased(_)) => self.leases.leased += 1,
                Some(EntryState::Delayed(_)) => self.leases.delayed += 1,
                Some(EntryState::Due | EntryState::Spent) => self.leases.due += 1,
                Some(EntryState::Held) => self.leases.held += 1,
                Some(EntryState::LeftAlone) => {
                    self.skipped += u64::from(is_stuck && row.deliveries < Row::FATAL)
                }
                None => {}
            }
            self.spent += u64::from(entry_state == Some(EntryState::Spent));
            let standing = match entry_state {
                Some(EntryState::Held) => Standing::Held,
                _ if is_stuck => Standing::Stuck,
                _ => Standing::UnderWay,
            };
            self.counts.add(row, standing);
        }
    }
}
