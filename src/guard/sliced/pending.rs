//! `XPENDING` with a range.

use super::{cannot_wait, misparsed, only_target};
use crate::base::error::Result;
use crate::base::pace::Deadline;
use crate::base::resp::Token;
use crate::base::rows::Rows;
use crate::base::value::Value;
use crate::guard::Request;
use crate::guard::table::PendingArgs;
use crate::host::Host;
use crate::stream::{GroupName, Row, Walk};
use crate::work::Query;

pub struct PendingRead {
    target: GroupName,
    idle_ms: u64,
    count: u64,
    walk: Walk,
    rows: Rows,
}

impl PendingRead {
    pub fn start(host: &dyn Host, request: &Request, _can_wait: bool) -> Result<Box<dyn Query>> {
        let (args, target) = (
            PendingArgs::parse(request.args).ok_or_else(misparsed)?,
            only_target(request)?.group_name(),
        );
        // The walk ends at the entry that is newest now, so that it ends however fast new ones come.
        let group = target.on(host);
        let pending = group.pending_range(group.require_size()?)?;
        let ids = pending.map(|pending| args.ids.first..=args.ids.last.min(*pending.end()));
        Ok(Box::new(Self {
            target,
            idle_ms: args.idle_ms,
            count: args.count,
            walk: Walk::new(ids, args.consumer),
            rows: Rows::default(),
        }))
    }
}

fn native_row<'a>(row: &Row<'a>) -> [Token<'a>; 5] {
    [
        Token::Array(4),
        Token::Bytes(row.id_text),
        Token::Bytes(row.consumer),
        Token::Integer(row.idle_ms.map_or(-1, u64::cast_signed)),
        Token::Integer(row.deliveries.cast_signed()),
    ]
}

impl Query for PendingRead {
    fn step(&mut self, host: &dyn Host, deadline: Deadline) -> Result<Option<Value>> {
        self.walk.page(self.target.on(host), deadline, |page| {
            let idle = page.iter().filter(|row| row.is_idle_for(self.idle_ms));
            for row in idle.take((self.count - self.rows.count()) as usize) {
                self.rows.push(native_row(row));
            }
            Ok(page.len())
        })?;
        let is_finished = self.walk.is_over() || self.rows.count() == self.count;
        Ok(is_finished.then(|| Value::InParts(self.rows.take_parts().collect())))
    }

    fn unfinished(&mut self, _host: &dyn Host) -> Result<Value> {
        Err(cannot_wait())
    }
}
