//! `XPENDING … IDLE` as a sliced walk, with the native reply.

use super::request::Arguments;
use crate::base::error::{Result, refuse};
use crate::base::pace::Deadline;
use crate::base::text::parse_number;
use crate::base::value::Value;
use crate::host::Host;
use crate::stream::{GroupName, Id, Row, Stream, Walk};
use crate::work::Query;
use std::ops::RangeInclusive;

/// `key group IDLE ms start end count [consumer]`
pub struct IdleScanArgs<'a> {
    key: &'a [u8],
    pub group: &'a [u8],
    pub idle_ms: u64,
    ids: RangeInclusive<Id>,
    count: u64,
    consumer: Option<&'a [u8]>,
}

impl<'a> IdleScanArgs<'a> {
    pub fn parse(args: Arguments<'a>) -> Option<Self> {
        let [key, group, option, idle, start, end, count, consumer @ ..] = args else {
            return None;
        };
        if !option.eq_ignore_ascii_case(b"IDLE") || consumer.len() > 1 {
            return None;
        }
        Some(Self {
            key,
            group,
            idle_ms: positive(idle)?,
            ids: Id::parse_start(start)?..=Id::parse_end(end)?,
            count: positive(count)?,
            consumer: consumer.first().copied(),
        })
    }
}

/// A positive integer in the one spelling that the server accepts.
fn positive(text: &[u8]) -> Option<u64> {
    parse_number(text).filter(|&number| !text.starts_with(b"0") && i64::try_from(number).is_ok())
}

pub struct IdleScan {
    target: GroupName,
    idle_ms: u64,
    count: usize,
    walk: Walk,
    rows: Vec<Value>,
}

impl IdleScan {
    pub fn new(host: &dyn Host, args: Arguments) -> Result<Self> {
        let Some(args) = IdleScanArgs::parse(args) else {
            refuse!("this is no XPENDING with IDLE")
        };
        let (group, ids) = (Stream::new(host, args.key).group(args.group), args.ids);
        // The walk ends at the entry that is newest now, so that it ends however fast new ones
        // come.
        let pending = group.pending_range(group.require_size()?)?;
        let ids = pending.map(|pending| *ids.start()..=*pending.end().min(ids.end()));
        Ok(Self {
            target: group.into(),
            idle_ms: args.idle_ms,
            count: args.count as usize,
            walk: Walk::new(ids, args.consumer),
            rows: Vec::new(),
        })
    }
}

fn native_row(row: &Row) -> Value {
    let idle = row.idle_ms.map_or(Value::Integer(-1), Value::from);
    Value::Array(vec![
        row.id.into(),
        row.consumer.into(),
        idle,
        Value::Integer(row.deliveries.cast_signed()),
    ])
}

impl Query for IdleScan {
    fn step(&mut self, host: &dyn Host, deadline: Deadline) -> Result<Option<Value>> {
        self.walk.page(self.target.on(host), deadline, |page| {
            let idle = page.iter().filter(|row| row.is_idle_for(self.idle_ms));
            self.rows
                .extend(idle.take(self.count - self.rows.len()).map(native_row));
            Ok(page.len())
        })?;
        let is_finished = self.walk.is_over() || self.rows.len() == self.count;
        Ok(is_finished.then(|| Value::Array(std::mem::take(&mut self.rows))))
    }

    fn unfinished(&mut self, _host: &dyn Host) -> Result<Value> {
        refuse!("this XPENDING has to wait, which it cannot here; use STREAM.PENDINGSCAN")
    }
}
