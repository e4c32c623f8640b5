//! What the tasks of one stream's groups share. The server lists groups only all at once, so without
//! this a stream's cost would grow with the square of their number.

use crate::base::error::Result;
use crate::base::value::Bytes;
use crate::catalog::NameHash;
use crate::host::Db;
use crate::policy::own_policies::OwnPolicies;
use crate::rules::{Retention, Templates};
use crate::stream::{Group, GroupInfo, Stream};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

/// Up to this many, each group's tasks work by themselves.
pub const FEW_GROUPS: usize = 32;
const LISTING_KEPT: Duration = Duration::from_secs(1);
const MOST_TRIMS: usize = 256;
const TRIM_KEPT: Duration = Duration::from_secs(30);
/// After a trim, the stream rests this many times as long as its last page took.
const REST_FACTOR: u32 = 50;

type Name = (Db, NameHash);

#[derive(Clone)]
pub struct FinishedTrim {
    pub begun: Instant,
    pub rests_until: Instant,
    pub blocked_by: Option<Bytes>,
}

pub struct Siblings {
    pub policies: Rc<OwnPolicies>,
    listings: BTreeMap<Name, (Instant, Vec<GroupInfo>)>,
    trims: BTreeMap<(Name, Retention), FinishedTrim>,
}

fn has_many_groups(stream: Stream) -> bool {
    let known = stream
        .host
        .known_shape(stream.key)
        .map(|shape| shape.groups);
    known.or_else(|| Some(stream.info().ok()?.groups)) > Some(FEW_GROUPS as u64)
}

fn name_of(stream: Stream) -> Name {
    (stream.host.db(), NameHash::of(stream.key))
}

impl Siblings {
    pub fn new(policies: Rc<OwnPolicies>) -> Self {
        Self {
            policies,
            listings: BTreeMap::new(),
            trims: BTreeMap::new(),
        }
    }

    pub fn templates(&self) -> &Templates {
        &self.policies.group_states.templates
    }

    /// Among many groups it can be a second old.
    pub fn consumer_count(&mut self, group: Group) -> Result<u64> {
        let (name, now) = (name_of(group.stream), group.stream.host.now());
        let count_in = |groups: &[GroupInfo]| {
            let place = groups
                .binary_search_by(|info| info.name[..].cmp(group.name))
                .ok()?;
            Some(groups[place].consumers)
        };
        self.listings
            .retain(|_, (listed, _)| now - *listed < LISTING_KEPT);
        if let Some(count) = self
            .listings
            .get(&name)
            .and_then(|(_, groups)| count_in(groups))
        {
            return Ok(count);
        }
        group.stream.require()?;
        let groups = group.stream.groups()?;
        let count = count_in(&groups).ok_or_else(|| group.missing());
        if groups.len() > FEW_GROUPS {
            self.listings.insert(name, (now, groups));
        }
        count
    }

    pub fn last_trim(&self, stream: Stream, retention: Retention) -> Option<FinishedTrim> {
        self.trims.get(&(name_of(stream), retention)).cloned()
    }

    /// `times` are when the trim began, and when its last page did.
    pub fn note_trim(
        &mut self,
        stream: Stream,
        retention: Retention,
        times: (Instant, Instant),
        blocked_by: &Option<Bytes>,
    ) {
        let now = stream.host.now();
        self.trims
            .retain(|_, trim| now < trim.rests_until + TRIM_KEPT);
        if self.trims.len() < MOST_TRIMS && has_many_groups(stream) {
            let trim = FinishedTrim {
                begun: times.0,
                rests_until: now + (now - times.1) * REST_FACTOR,
                blocked_by: blocked_by.clone(),
            };
            self.trims.insert((name_of(stream), retention), trim);
        }
    }
}
