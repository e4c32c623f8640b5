//! `STREAM.POLICY LIST`, read from the stored keys and the templates in slices.

use super::Policies;
use crate::base::error::{Result, refuse};
use crate::base::glob;
use crate::base::pace::Deadline;
use crate::base::value::{Bytes, Value};
use crate::catalog::{KeyScan, Listed};
use crate::host::access::Visibility;
use crate::host::{Host, KeyType};
use crate::rules::{Policy, Stored};
use crate::stored::Kind;
use crate::stream::{GroupName, Groups, Stream};
use crate::work::Query;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

/// Twice the limit on stored policies. A record takes about 2 KiB until it is sent.
const MOST_WITHOUT_CURSOR: usize = 20_000;

/// Which policies a listing shows.
pub struct Selection {
    pub policies: Rc<RefCell<Policies>>,
    pub visibility: Visibility,
    /// For the stream's name.
    pub pattern: Option<Bytes>,
}

/// A group that may have a policy.
pub struct Candidate {
    target: GroupName,
    /// A group is listed where its own policy's key is found, or else where its stream is.
    is_by_template: bool,
}

impl Selection {
    fn wants(&self, key: &[u8]) -> bool {
        self.pattern
            .as_ref()
            .is_none_or(|pattern| glob::matches(pattern, key))
    }
}

impl Listed for Selection {
    type Candidate = Candidate;

    /// What cannot be read is left out: the log and `STREAM.POLICY GET` report it.
    fn candidates(&self, host: &dyn Host, key: &[u8]) -> Vec<Candidate> {
        if Kind::of(key) == Some(Kind::Policy) {
            return match Stored::read(host, key) {
                Ok(Some(Stored::Own(policy))) if self.wants(&policy.target.key) => {
                    vec![Candidate {
                        target: policy.target,
                        is_by_template: false,
                    }]
                }
                _ => Vec::new(),
            };
        }
        let stream = Stream::new(host, key);
        let template_set = self.policies.borrow().templates().in_db(host.db());
        let is_matched = template_set.is_some_and(|template_set| template_set.matches_key(key))
            && self.wants(key);
        if !is_matched || !matches!(stream.find(), Ok(Some(_))) {
            return Vec::new();
        }
        let Ok(Groups::Listed(groups)) = stream.without_touching(|| stream.listable_groups())
        else {
            return Vec::new();
        };
        let candidate = |name: &[u8]| Candidate {
            target: stream.group(name).into(),
            is_by_template: true,
        };
        groups.iter().map(|info| candidate(&info.name)).collect()
    }

    fn names(candidate: &Candidate) -> [&[u8]; 2] {
        [&candidate.target.key, &candidate.target.group]
    }

    fn record(&self, host: &dyn Host, candidate: &Candidate) -> Option<Value> {
        let (group, mut policies) = (candidate.target.on(host), self.policies.borrow_mut());
        let found = match candidate.is_by_template {
            true => group
                .stream
                .without_touching(|| Policy::of(group, policies.templates())),
            false => policies.adopt(host, &Policy::state_key_for(group.stream.key, group.name)),
        };
        let policy = found
            .ok()?
            .filter(|policy| policy.template().is_some() == candidate.is_by_template)?;
        self.visibility
            .shows_all(host, &policy.needs())
            .then(|| policies.describe(host, &policy))
    }
}

pub struct Listing {
    selection: Selection,
    keys: KeyScan,
    candidates: Vec<Candidate>,
    records: BTreeMap<GroupName, Value>,
}

impl Listing {
    pub fn new(selection: Selection, keys: KeyScan) -> Self {
        Self {
            selection,
            keys,
            candidates: Vec::new(),
            records: BTreeMap::new(),
        }
    }
}

impl Query for Listing {
    fn step(&mut self, host: &dyn Host, _deadline: Deadline) -> Result<Option<Value>> {
        let is_wanted =
            |key: &[u8], kind| kind == KeyType::Stream || Kind::of(key) == Some(Kind::Policy);
        if let Some(candidate) = self.candidates.pop() {
            let record = self.selection.record(host, &candidate);
            self.records
                .extend(record.map(|record| (candidate.target, record)));
            if self.records.len() > MOST_WITHOUT_CURSOR {
                refuse!(
                    "there are more than {MOST_WITHOUT_CURSOR} policies; page through them with CURSOR 0"
                );
            }
        } else if self.keys.is_over() {
            return Ok(Some(Value::array(
                std::mem::take(&mut self.records).into_values(),
            )));
        } else if let Some(key) = self.keys.step(host, is_wanted)? {
            self.candidates = self.selection.candidates(host, &key);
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
