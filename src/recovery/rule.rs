//! When an entry is dead-lettered: the options that say so, and their stored form.

use crate::base::args::{ANY, Args, POSITIVE};
use crate::base::error::Result;
use crate::rules::DeadLetterRule;
use crate::stored::Fields;
use crate::stream::Row;

/// Which pending entries go to the dead-letter queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule {
    pub max_deliveries: u64,
    /// The last attempt may still be running until the entry has been idle this long.
    pub idle_ms: u64,
    pub orphans: bool,
}

impl From<&DeadLetterRule> for Rule {
    fn from(rule: &DeadLetterRule) -> Self {
        Self {
            max_deliveries: rule.max_deliveries,
            idle_ms: rule.idle_ms.unwrap_or(0),
            orphans: rule.orphans,
        }
    }
}

impl Rule {
    pub fn parse(args: &Args) -> Result<Self> {
        Ok(Self {
            max_deliveries: args.number("MAXDELIVERIES", POSITIVE)?,
            idle_ms: args.number("IDLE", ANY)?,
            orphans: args.has("ORPHANS"),
        })
    }

    pub fn is_exhausted(self, row: &Row) -> bool {
        row.deliveries >= self.max_deliveries && row.is_idle_for(self.idle_ms)
    }

    /// With `takes_overdue`, an entry past its delivery limit goes however lately it was delivered.
    pub fn takes(self, row: &Row, is_orphan: bool, takes_overdue: bool) -> bool {
        let is_exhausted =
            self.is_exhausted(row) || (takes_overdue && row.deliveries > self.max_deliveries);
        match is_orphan {
            true => self.orphans && (is_exhausted || row.is_idle_for(self.idle_ms)),
            false => is_exhausted,
        }
    }

    pub fn store(self, fields: &mut Fields) {
        fields.put_number("max-deliveries", self.max_deliveries);
        fields.put_number("idle", self.idle_ms);
        fields.put_flag("orphans", self.orphans);
    }

    pub fn restore(fields: &Fields) -> Result<Self> {
        Ok(Self {
            max_deliveries: fields.positive("max-deliveries")?,
            idle_ms: fields.number("idle")?,
            orphans: fields.flag("orphans")?,
        })
    }
}
