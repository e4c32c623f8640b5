//! One set of rules, as a policy or a template has it.

use super::{DeliveryRules, Retention};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rules {
    pub delivery: DeliveryRules,
    pub reap_ms: Option<u64>,
    pub trim: Option<Retention>,
    pub alert: Option<u64>,
}
