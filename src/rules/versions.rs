//! The versions of a stored policy or template, by what each brought.

use crate::stored::Version;

/// The rules that serve reads, and pauses.
pub(super) const WITH_DELIVERY: Version = Version(2);
/// Bounds for `TRIM`, and marks.
pub(super) const WITH_BOUNDS: Version = Version(3);
/// `THROTTLE`, `ORDERBY` and the rules for outages.
pub(super) const WITH_FLOW: Version = Version(4);
