//! `STREAM.POLICY LIST`, read from the stored forms in slices.

use super::{Policies, Policy};
use crate::base::error::{Result, refuse};
use crate::base::pace::Deadline;
use crate::base::value::Value;
use crate::catalog::KeyScan;
use crate::host::Host;
use crate::host::access::Visibility;
use crate::stored::Kind;
use crate::stream::GroupName;
use crate::work::Query;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

pub struct Listing {
    policies: Rc<RefCell<Policies>>,
    visibility: Visibility,
    state_keys: KeyScan,
    records: BTreeMap<GroupName, Value>,
}

impl Listing {
    pub fn new(
        policies: Rc<RefCell<Policies>>,
        state_keys: KeyScan,
        visibility: Visibility,
    ) -> Self {
        Self {
            policies,
            visibility,
            state_keys,
            records: BTreeMap::new(),
        }
    }

    fn add(&mut self, host: &dyn Host, policy: Policy) {
        if self.visibility.shows_all(host, &policy.needs()) {
            let record = self.policies.borrow().describe(host.db(), &policy);
            self.records.insert(policy.target, record);
        }
    }
}

impl Query for Listing {
    fn step(&mut self, host: &dyn Host, _deadline: Deadline) -> Result<Option<Value>> {
        if self.state_keys.is_over() {
            return Ok(Some(Value::array(
                std::mem::take(&mut self.records).into_values(),
            )));
        }
        if let Some(state_key) = self
            .state_keys
            .step(host, |key, _| Kind::of(key) == Some(Kind::Policy))?
        {
            // An unreadable policy is left out here. The log and `STREAM.POLICY GET` report it.
            let found = self.policies.borrow_mut().adopt(host, &state_key);
            if let Ok(Some(policy)) = found {
                self.add(host, policy);
            }
        }
        Ok(None)
    }

    fn unfinished(&mut self, _host: &dyn Host) -> Result<Value> {
        refuse!(
            "listing the policies here has to wait, which it cannot in MULTI or a script; send \
             the command by itself"
        )
    }
}
