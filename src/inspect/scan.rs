//! `STREAM.PENDINGSCAN`.

use crate::base::error::Result;
use crate::base::value::Value;
use crate::stream::{Filter, Group, Id, Row, rows_before};
use std::ops::RangeInclusive;

pub fn scan_page(
    group: Group,
    ids: RangeInclusive<Id>,
    filter: &Filter,
    count: usize,
) -> Result<Value> {
    let mut walk = filter.walk(Some(ids));
    if walk.is_over() {
        group.require_exists()?;
    }
    let mut found = Vec::new();
    walk.for_one_call(group, count, |page| {
        let (matching, looked_at) = filter.select(group.stream, page);
        let (returned, left) = matching.split_at(matching.len().min(count - found.len()));
        found.extend(returned.iter().map(|row| row_value(row)));
        let handled = rows_before(&page[..looked_at], left.first().map(|next| next.id));
        (handled, found.len() == count)
    })?;
    Ok(Value::Array(vec![
        walk.cursor().into(),
        Value::Array(found),
    ]))
}

fn row_value(row: &Row) -> Value {
    Value::Array(vec![
        row.id_text.into(),
        row.owner().into(),
        row.idle_ms.into(),
        row.deliveries.into(),
    ])
}
