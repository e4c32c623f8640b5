//! `XPENDING … IDLE` as a sliced walk, with the native reply.

use crate::base::error::{Result, refuse};
use crate::base::pace::Deadline;
use crate::base::value::Value;
use crate::host::Host;
use crate::stream::{Group, GroupName, Row, Walk};
use crate::work::Query;

pub struct IdleScan {
    target: GroupName,
    idle_ms: u64,
    count: usize,
    walk: Walk,
    rows: Vec<Value>,
}

impl IdleScan {
    pub fn new(group: Group, idle_ms: u64, count: u64, walk: Walk) -> Self {
        Self {
            target: group.into(),
            idle_ms,
            count: count as usize,
            walk,
            rows: Vec::new(),
        }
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
