//! One set of rules, as a policy or a template has it.

use super::{DeliveryRules, Retention};
use crate::stored::Version;

/// The version of a stored policy that brought the rules that serve reads, and pauses.
pub(super) const WITH_DELIVERY: Version = Version(2);
/// The version of a stored policy that brought bounds for `TRIM`, and marks.
pub(super) const WITH_BOUNDS: Version = Version(3);
/// The version of a stored policy that brought `THROTTLE` and the rules for outages.
pub(super) const WITH_FLOW: Version = Version(4);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rules {
    pub delivery: DeliveryRules,
    pub reap_ms: Option<u64>,
    pub trim: Option<Retention>,
    pub alert: Option<u64>,
}
