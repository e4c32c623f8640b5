//! The value that fills the `HOLD` of a group with `ORDERBY`.

use crate::base::error::Result;
use crate::base::value::Bytes;
use crate::lease::HOLDING_CONSUMER;
use crate::rules::OrderRule;
use crate::stream::{Group, Id, value_of};
use std::collections::BTreeMap;
use std::ops::ControlFlow;

/// The short lines have emptied, so the oldest held entries are those of the long ones.
const OLDEST_READ: usize = 100;

#[derive(Clone, Debug)]
pub struct HotKey {
    pub value: Bytes,
    /// How many of the `examined` held entries have it.
    pub entries: u64,
    pub examined: u64,
}

impl HotKey {
    /// `None` while there is room. Under load the count hovers just below the limit, so a tenth is left.
    pub fn find(group: Group, order: &OrderRule, held: u64) -> Result<Option<Self>> {
        if held < order.hold - order.hold / 10 {
            return Ok(None);
        }
        let ids = group.peek(
            Id::MIN..=Id::MAX,
            OLDEST_READ,
            Some(HOLDING_CONSUMER),
            |rows| Vec::from_iter(rows.iter().map(|row| row.id)),
        )?;
        let mut counts = BTreeMap::<Bytes, u64>::new();
        let examined = group
            .stream
            .look_up(&ids, group.stream.page_limit(), |entry| {
                let fields = entry.map(|entry| entry.payload()).unwrap_or_default();
                if let Some(value) = value_of(&fields, &order.field) {
                    *counts.entry(value.to_vec()).or_default() += 1;
                }
                ControlFlow::Continue(())
            }) as u64;
        let commonest = counts.into_iter().max_by_key(|(_, entries)| *entries);
        Ok(commonest.map(|(value, entries)| Self {
            value,
            entries,
            examined,
        }))
    }
}
