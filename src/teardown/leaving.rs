//! `XGROUP DELCONSUMER` under a `RETRY` rule. Workers send it as they shut down, so what the consumer held
//! becomes due, and is not dropped.

use crate::base::counters::ORPHANS_DROPPED;
use crate::base::error::Result;
use crate::lease::{Classifier, PARKING_CONSUMER, PendingIndex, is_own_consumer};
use crate::rules::{DeliveryRules, Templates};
use crate::stream::{Group, Id, Row, Walk};
use std::rc::Rc;

pub struct Leaving<'a> {
    group: Group<'a>,
    rule: Classifier,
}

impl<'a> Leaving<'a> {
    /// `None` without a `RETRY` rule.
    pub fn under(group: Group<'a>, rules: Rc<DeliveryRules>) -> Option<Self> {
        Some(Self {
            group,
            rule: Classifier::new(rules, None)?,
        })
    }

    /// The same, by the stored policy. One that cannot be read is not applied.
    pub fn of(group: Group<'a>, templates: &Templates) -> Option<Self> {
        Self::under(group, Rc::new(DeliveryRules::of(group, templates).ok()?))
    }

    /// Parks those of the leading `rows` that the rule looks after. Answers how many rows it got through,
    /// and the others among them, which go with the consumer.
    pub fn park<'r>(
        &self,
        rows: &'r [Row<'r>],
        is_meant: &dyn Fn(&Row) -> bool,
    ) -> Result<(usize, Vec<&'r Row<'r>>)> {
        let (stream, now_ms) = (self.group.stream, self.group.stream.host.now_ms());
        let orphaned = stream.orphaned(rows.iter().map(|row| row.id), stream.page_limit());
        let (mut parked, mut dropped) = (Vec::new(), Vec::new());
        for (row, &is_orphan) in rows.iter().zip(&orphaned).filter(|(row, _)| is_meant(row)) {
            match (self.rule.looks_after(row, now_ms), is_orphan) {
                (true, false) => parked.push(row.id_text),
                (is_owed, _) => {
                    ORPHANS_DROPPED.add(is_owed.into());
                    dropped.push(row);
                }
            }
        }
        if !parked.is_empty() {
            self.group.claim(PARKING_CONSUMER, parked, &[])?;
        }
        Ok((orphaned.len(), dropped))
    }

    /// In one step. Answers what the native command would: how many entries the consumer held.
    pub fn delete(&self, consumer: &[u8]) -> Result<u64> {
        let (group, is_own) = (self.group, is_own_consumer(consumer));
        let (mut walk, mut kept) = (Walk::new(Some(Id::MIN..=Id::MAX), Some(consumer)), 0);
        while !walk.is_over() {
            walk.page_of(group, PendingIndex::PAGE, |rows| {
                let (handled, dropped) = self.park(rows, &|_| !is_own)?;
                kept += (handled - dropped.len()) as u64;
                Ok(handled)
            })?;
        }
        match is_own && kept > 0 {
            true => Ok(kept),
            false => Ok(kept + group.manage("DELCONSUMER", &[consumer])?.count()?),
        }
    }
}
