//! An exact `XTRIM` as a series of small ones.

use super::{cannot_wait, misparsed, only_target};
use crate::base::error::Result;
use crate::base::pace::Deadline;
use crate::base::value::{Bytes, Value};
use crate::catalog::Scope;
use crate::guard::Request;
use crate::guard::stall::bytes_of;
use crate::host::{Direction, Host};
use crate::stream::{Span, Stream};
use crate::work::Query;

const LARGEST_PAGE: u64 = 2000;
const BYTES_PER_PAGE: u64 = 512 << 10;

pub struct Trimming {
    key: Bytes,
    ids: Span,
    kept: u64,
    page: u64,
    removed: u64,
}

impl Trimming {
    pub fn start(host: &dyn Host, request: &Request, can_wait: bool) -> Result<Box<dyn Query>> {
        let target = only_target(request)?;
        let (Scope::Trimmed { ids, kept, .. }, stream) =
            (target.scope, Stream::new(host, target.key))
        else {
            return Err(misparsed());
        };
        let newest = stream
            .span()
            .filter(|_| can_wait)
            .ok_or_else(cannot_wait)?
            .last;
        Ok(Box::new(Self {
            key: target.key.to_vec(),
            // Entries that are added meanwhile come after the trim, as they would natively.
            ids: Span {
                last: ids.last.min(newest),
                ..ids
            },
            kept,
            page: (BYTES_PER_PAGE / bytes_of(stream, 1).max(1)).clamp(1, LARGEST_PAGE),
            removed: 0,
        }))
    }
}

impl Query for Trimming {
    fn step(&mut self, host: &dyn Host, _: Deadline) -> Result<Option<Value>> {
        if self.is_waiting(host) {
            return Ok(None);
        }
        let stream = Stream::new(host, &self.key);
        let most = stream
            .require()?
            .length
            .saturating_sub(self.kept)
            .min(self.page);
        match stream
            .count_up_to(self.ids.ids(), Direction::OldestFirst, most)
            .count
        {
            0 => return Ok(Some(self.removed.into())),
            entries => self.removed += stream.trim_oldest(entries)?,
        }
        Ok(None)
    }

    fn unfinished(&mut self, _host: &dyn Host) -> Result<Value> {
        Err(cannot_wait())
    }

    fn outlasts_its_client(&self) -> bool {
        true
    }

    fn is_waiting(&self, host: &dyn Host) -> bool {
        host.status().paused
    }
}
