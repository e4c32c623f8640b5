//! `XAUTOCLAIM` as a series of small ones. If it is cut short, its reply has the cursor to go on from.

use super::{misparsed, only_target};
use crate::base::error::Result;
use crate::base::pace::Deadline;
use crate::base::rows::Rows;
use crate::base::value::{Bytes, Part, Value};
use crate::catalog::Scope;
use crate::guard::Request;
use crate::guard::stall::bytes_of;
use crate::host::Host;
use crate::stream::Id;
use crate::work::Query;

const LARGEST_PAGE: u64 = 64;
const BYTES_PER_PAGE: u64 = 64 << 10;
/// The server examines this many pending entries for each that it may claim.
const EXAMINED_PER_CLAIM: u64 = 10;

pub struct Claiming {
    /// The key, the group, the consumer and the least idle time.
    leading_args: Vec<Bytes>,
    is_just_id: bool,
    /// `None` at the end of the list.
    cursor: Option<Id>,
    /// The newest pending entry at the start.
    last: Id,
    left_to_claim: u64,
    left_to_examine: u64,
    page: u64,
    claimed: Rows,
    /// From Redis 7.0.
    deleted: Option<Rows>,
}

impl Claiming {
    pub fn start(host: &dyn Host, request: &Request, _can_wait: bool) -> Result<Box<dyn Query>> {
        let target = only_target(request)?;
        let (Scope::Pending { ids, count, .. }, name) = (target.scope, target.group_name()) else {
            return Err(misparsed());
        };
        let group = name.on(host);
        let pending = group.pending_range(group.require_size()?)?;
        Ok(Box::new(Self {
            leading_args: request.args[..4].iter().map(|word| word.to_vec()).collect(),
            is_just_id: request.args[5..]
                .iter()
                .any(|word| word.eq_ignore_ascii_case(b"JUSTID")),
            cursor: Some(ids.first),
            last: pending.map_or(Id::MIN, |ids| *ids.end()),
            left_to_claim: count,
            left_to_examine: count * EXAMINED_PER_CLAIM,
            page: (BYTES_PER_PAGE / bytes_of(group.stream, 1).max(1)).clamp(1, LARGEST_PAGE),
            claimed: Rows::default(),
            deleted: None,
        }))
    }

    fn claim_page(&mut self, host: &dyn Host, from: Id) -> Result<()> {
        let count = self.page.min(self.left_to_claim);
        let (start, count_text) = (from.text(), count.to_string());
        let mut args: Vec<&[u8]> = self.leading_args.iter().map(Vec::as_slice).collect();
        args.extend([&start, &b"COUNT"[..], count_text.as_bytes()]);
        args.extend(self.is_just_id.then_some(&b"JUSTID"[..]));
        let reply = host.write(c"XAUTOCLAIM", &args)?;
        let mut reader = reply.reader();
        let has_deleted = reader.array()? > 2;
        self.cursor = Some(reader.id()?).filter(|&next| next != Id::MIN && next <= self.last);
        let mut taken = 0;
        for rows in [
            Some(&mut self.claimed),
            has_deleted.then(|| self.deleted.get_or_insert_default()),
        ]
        .into_iter()
        .flatten()
        {
            for _ in 0..reader.array()? {
                rows.push_raw(reader.raw()?);
                taken += 1;
            }
        }
        let examined = if taken < count {
            count * EXAMINED_PER_CLAIM
        } else {
            count
        };
        self.left_to_claim = self.left_to_claim.saturating_sub(taken);
        self.left_to_examine = self.left_to_examine.saturating_sub(examined);
        Ok(())
    }
}

impl Query for Claiming {
    fn step(&mut self, host: &dyn Host, _: Deadline) -> Result<Option<Value>> {
        let Some(from) = self
            .cursor
            .filter(|_| self.left_to_claim > 0 && self.left_to_examine > 0)
        else {
            return self.unfinished(host).map(Some);
        };
        if self.is_waiting(host) {
            return Ok(None);
        }
        match self.claim_page(host, from) {
            Ok(()) => Ok(None),
            // What has been claimed must reach the claimer, whatever failed afterwards.
            Err(_) if self.claimed.count() > 0 => self.unfinished(host).map(Some),
            Err(error) => Err(error),
        }
    }

    fn unfinished(&mut self, _host: &dyn Host) -> Result<Value> {
        let length = Part::Array(2 + usize::from(self.deleted.is_some()));
        let mut parts = vec![Value::Part(length), self.cursor.unwrap_or(Id::MIN).into()];
        parts.extend(self.claimed.take_parts());
        parts.extend(self.deleted.iter_mut().flat_map(Rows::take_parts));
        Ok(Value::InParts(parts))
    }

    fn is_waiting(&self, host: &dyn Host) -> bool {
        host.status().paused
    }
}
