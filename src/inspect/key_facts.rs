//! What holds for a stream as a whole: its groups, and what deleting it would cost.

use super::Finding;
use super::eviction::{self, EvictionRisk};
use crate::base::error::Result;
use crate::base::settings;
use crate::host::config;
use crate::lease::Ledgers;
use crate::stream::cost::Costs;
use crate::stream::{GroupInfo, Stream};
use std::rc::Rc;

pub struct KeyFacts {
    pub length: u64,
    pub groups: Vec<GroupInfo>,
    pub costs: Costs,
    pub del_stall_ms: u64,
    pub eviction_risk: Option<EvictionRisk>,
    pub findings: Vec<Finding>,
    /// What the server remembers of the groups' leases.
    pub ledgers: Rc<Ledgers>,
}

impl KeyFacts {
    pub fn read(stream: Stream, ledgers: &Rc<Ledgers>) -> Result<Self> {
        stream.require()?;
        Self::with_groups(stream, ledgers, stream.groups()?)
    }

    pub fn with_groups(
        stream: Stream,
        ledgers: &Rc<Ledgers>,
        groups: Vec<GroupInfo>,
    ) -> Result<Self> {
        let (found, costs) = (stream.require()?, Costs::of(stream.host));
        let del_stall_ms = eviction::del_stall_ms(stream, costs, found.length, &groups);
        let (mut findings, mut eviction_risk) = (Vec::new(), None);
        if del_stall_ms >= settings::STALL_WARNING_MS.get() {
            findings.push(Finding::DelWouldStall);
            let is_freed_in_place = eviction::is_freed_in_place(stream, &groups);
            if is_freed_in_place {
                findings.push(Finding::UnlinkWouldStall);
            }
            if found.expires
                && (is_freed_in_place
                    || config(stream.host, "lazyfree-lazy-expire").is_none_or(|lazy| lazy != "yes"))
            {
                findings.push(Finding::ExpiryWouldStall);
            }
            eviction_risk = EvictionRisk::of(stream, &groups);
            findings.extend(eviction_risk.map(|_| Finding::EvictionWouldStall));
        }
        Ok(Self {
            length: found.length,
            groups,
            costs,
            del_stall_ms,
            eviction_risk,
            findings,
            ledgers: ledgers.clone(),
        })
    }
}
