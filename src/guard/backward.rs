//! An `XREVRANGE` that starts before a stream's first entry.
//!
//! The server then starts at the last entry instead, and passes every entry to find nothing. The
//! filter cannot tell that from an ordinary page, so on a long stream it redirects both.

use super::request::{Request, Target};
use super::stall::Stall;
use super::table::FROM_BEFORE_FIRST;
use super::{Guard, Hazard};
use crate::base::settings::GUARD_THRESHOLD;
use crate::catalog::{Scope, Weight};
use crate::host::Host;
use crate::stream::Stream;
use crate::stream::cost::{BYTES_PER_UNIT, NODE_BYTES};

impl Guard {
    /// A backward read either passes every entry or reads some. This is the request for whichever
    /// it would do, or `None` for another command.
    pub fn narrow_backward_read<'a>(
        &self,
        host: &dyn Host,
        request: &Request<'a>,
    ) -> Option<Request<'a>> {
        let (&seek, reading) = request.targets.split_last()?;
        let Scope::SeekBack { ids, .. } = seek.scope else {
            return None;
        };
        let with = |command, targets: &[Target<'a>]| Request {
            command,
            args: request.args,
            targets: targets.to_vec(),
        };
        let stream = Stream::new(host, seek.key);
        if !stream.has_entry_up_to(ids.last) && matches!(stream.find(), Ok(Some(_))) {
            let scope = Scope::SeekBack { ids, count: 0 };
            return Some(with(&FROM_BEFORE_FIRST, &[Target { scope, ..seek }]));
        }
        let mut page = with(request.command, reading);
        // Weighing a page that the catalog rules out would take longer than reading it.
        if self.weight(&page).highest() < GUARD_THRESHOLD.get() {
            page.targets.clear();
        }
        Some(page)
    }
}

/// For a request that was narrowed to [`FROM_BEFORE_FIRST`].
pub fn hazard(host: &dyn Host, guard: &Guard, request: &Request) -> Option<Hazard> {
    let seek = request.targets.first()?;
    let stream = Stream::new(host, seek.key);
    let length = stream.find().ok()??.length;
    let mut stall = Stall::of_passing(length, stream.most_fields_at_an_end());
    // Only the catalog's bytes show deleted entries, and the fields of all but the end entries.
    // They may be those of a longer stream in another database.
    let measured = guard.weight(request).at_most;
    if measured < Weight::UNKNOWN.at_most {
        let most_here = length.saturating_mul(NODE_BYTES / BYTES_PER_UNIT);
        stall.weight = stall.weight.max(measured.min(most_here));
    }
    stall.is_dangerous().then(|| Hazard {
        db: host.db(),
        key: seek.key.to_vec(),
        stall,
        advice: request.advice(seek),
        stalls: vec![Some(stall)],
        doubt: None,
    })
}
