//! An `XREVRANGE` that starts before a stream's first entry.
//!
//! The server then starts at the last entry instead, and passes every entry to find nothing. The
//! filter cannot tell that from an ordinary page, so on a long stream it redirects both.

use super::Guard;
use super::request::{Request, Target};
use super::table::FROM_BEFORE_FIRST;
use crate::base::settings::GUARD_THRESHOLD;
use crate::catalog::{Scope, Weight};
use crate::host::Host;
use crate::stream::Stream;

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
            return Some(with(&FROM_BEFORE_FIRST, &[seek]));
        }
        let mut page = with(request.command, reading);
        // Weighing a page that the catalog rules out would take longer than reading it.
        if self.weight(&page).highest() < GUARD_THRESHOLD.get() {
            page.targets.clear();
        }
        Some(page)
    }

    /// Whether the catalog has measured enough bytes for a long walk. The stand-in's own estimate
    /// misses deleted entries, and the fields of all but the two end entries.
    pub fn has_measured_long_walk(&self, request: &Request) -> bool {
        (GUARD_THRESHOLD.get()..Weight::UNKNOWN.at_most).contains(&self.weight(request).at_most)
    }
}
