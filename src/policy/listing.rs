//! `STREAM.POLICY LIST`, read from the stored forms in slices.

use super::{Policies, Policy};
use crate::access::Visibility;
use crate::error::{Result, refuse};
use crate::host::{Host, ScanCursor};
use crate::pace::Deadline;
use crate::scheduler::Query;
use crate::stored::Kind;
use crate::value::{Bytes, Value};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

pub struct Listing {
    policies: Rc<RefCell<Policies>>,
    visibility: Visibility,
    /// `Some` while the key space is being searched.
    cursor: Option<ScanCursor>,
    unread: Vec<Bytes>,
    /// By key and group.
    records: BTreeMap<(Bytes, Bytes), Value>,
}

impl Listing {
    /// Unless memory is known to hold every policy, as on a replica it never is, this scans.
    pub fn new(
        host: &dyn Host,
        policies: Rc<RefCell<Policies>>,
        are_all_known: bool,
        visibility: Visibility,
    ) -> Self {
        let unread = if are_all_known {
            policies.borrow().state_keys(host.db())
        } else {
            Vec::new()
        };
        Self {
            policies,
            visibility,
            cursor: (!are_all_known).then(ScanCursor::default),
            unread,
            records: BTreeMap::new(),
        }
    }

    fn add(&mut self, host: &dyn Host, policy: Policy) {
        if self.visibility.shows_all(host, &policy.needs()) {
            let record = self.policies.borrow().describe(host.db(), &policy);
            self.records.insert((policy.key, policy.group), record);
        }
    }
}

impl Query for Listing {
    fn step(&mut self, host: &dyn Host, _deadline: Deadline) -> Result<Option<Value>> {
        if let Some(state_key) = self.unread.pop() {
            // One that cannot be read is reported by the log and by `GET`.
            let found = self.policies.borrow_mut().adopt(host, &state_key);
            if let Ok(Some(policy)) = found {
                self.add(host, policy);
            }
        } else if let Some(cursor) = &mut self.cursor {
            let more = host.scan(cursor, &mut |key, _| {
                if Kind::of(key) == Some(Kind::Policy) {
                    self.unread.push(key.to_vec());
                }
            });
            self.cursor.take_if(|_| !more);
        } else {
            return Ok(Some(Value::array(
                std::mem::take(&mut self.records).into_values(),
            )));
        }
        Ok(None)
    }

    fn unfinished(&mut self, _host: &dyn Host) -> Result<Value> {
        refuse!(
            "listing the policies here has to wait, which it cannot in MULTI or a script; send the command by itself"
        )
    }
}
