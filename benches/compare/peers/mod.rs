//! What a careful user would write without the module: large pages, one acknowledgement a page, no pauses.

pub mod client;
pub mod lua;

use testkit::Id;

/// Rows of a pending list in one call. Larger pages save no more CPU, and stall for longer.
const PAGE: u64 = 1000;
/// Entries in one call, where their payloads are copied.
const PAYLOAD_PAGE: u64 = 250;

/// Follows a cursor that starts and ends at `0-0`.
pub fn until_cursor_returns(mut page: impl FnMut(Id) -> Id) {
    let mut cursor = page(Id::default());
    while cursor != Id::default() {
        cursor = page(cursor);
    }
}
