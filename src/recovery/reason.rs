//! The reason in a dead-letter record.

use crate::base::glob;
use crate::base::value::Bytes;
use crate::host::WorkMeter;

pub const DEFAULT_REASON: &[u8] = b"max-deliveries";
pub const ORPHAN_REASON: &[u8] = b"orphan";
pub const TRIMMED_REASON: &[u8] = b"trimmed";
pub const FATAL_REASON: &[u8] = b"fatal";

const MAX_BYTES: usize = 4096;
const CUT_MARK: &[u8] = b"...[cut]";
/// Matching takes at worst this times [`MAX_BYTES`] steps: about a millisecond.
pub const MAX_PATTERN_BYTES: usize = 256;

/// A long reason is cut and not refused, because a worker's error path must not fail.
pub fn within_limit(reason: &[u8]) -> Bytes {
    if reason.len() <= MAX_BYTES {
        return reason.to_vec();
    }
    // Half a UTF-8 character would break the clients that decode replies.
    let room = MAX_BYTES - CUT_MARK.len();
    let end = (room - 3..=room).rfind(|&end| reason[end] & 0xc0 != 0x80);
    [&reason[..end.unwrap_or(room)], CUT_MARK].concat()
}

/// What comes before the first colon or line break, such as the name of an exception.
pub fn category(reason: &[u8]) -> &[u8] {
    let mut parts = reason.split(|byte| b":\r\n".contains(byte));
    parts.next().unwrap_or_default()
}

pub fn is_like(pattern: &[u8], reason: &[u8], meter: &WorkMeter) -> bool {
    // Anyone can append a record by hand, with a reason of any length.
    let (reason, mut steps) = (&reason[..reason.len().min(MAX_BYTES)], 0);
    let is_match = glob::matches_counting(pattern, reason, &mut steps);
    meter.add(steps * 2);
    is_match
}
