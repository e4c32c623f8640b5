//! What holds for a stream as a whole: its groups, its size, and what deleting it would cost.

use super::eviction;
use super::holdings::{Holdings, Portion};
use super::undelivered::Counter;
use super::unprotected::{Gap, for_rules};
use super::{Effort, Finding, Sources};
use crate::base::error::Result;
use crate::base::settings;
use crate::rules::DeliveryRules;
use crate::schedule::Schedule;
use crate::stream::cost::{self, Costs};
use crate::stream::{GroupInfo, Stream};
use crate::work::lazyfree::without_pads;
use safestream_common::freeing::{EvictionRisk, Freeing};
use safestream_common::stand_ins::FOR_GUARD;
use std::rc::Rc;

pub struct KeyFacts {
    pub length: u64,
    pub entry_bytes: u64,
    pub groups: Vec<GroupInfo>,
    pub costs: Costs,
    pub del_stall_ms: u64,
    pub eviction_risk: Option<EvictionRisk>,
    pub holdings: Option<Holdings>,
    pub scheduled: u64,
    /// Why the scheduled messages that are due cannot be added.
    pub schedule_wait: Option<String>,
    pub findings: Vec<Finding>,
    pub sources: Rc<Sources>,
}

impl KeyFacts {
    pub fn read(stream: Stream, sources: &Rc<Sources>, effort: Effort) -> Result<Self> {
        stream.require()?;
        Self::with_groups(stream, sources, stream.groups()?, effort)
    }

    pub fn with_groups(
        stream: Stream,
        sources: &Rc<Sources>,
        groups: Vec<GroupInfo>,
        effort: Effort,
    ) -> Result<Self> {
        let (found, costs) = (stream.require()?, cost::costs_on(stream.host));
        let del_stall_ms = eviction::del_stall_ms(stream, costs, found.length, &groups);
        let freeing = (del_stall_ms >= settings::STALL_WARNING_MS.get())
            .then(|| eviction::freeing(stream, &groups));
        let mut findings = freeing.as_ref().map(Freeing::findings).unwrap_or_default();
        let eviction_risk = freeing.as_ref().and_then(Freeing::eviction_risk);
        let schedule = Schedule::of(stream);
        let schedule_wait = sources.schedules.why_waiting(&schedule);
        findings.extend(schedule_wait.as_ref().map(|_| Finding::ScheduleWaiting));
        let mut facts = Self {
            scheduled: schedule.count(),
            schedule_wait,
            length: found.length,
            entry_bytes: sources.weighings.entry_bytes(stream, found.length, &groups),
            groups: without_pads(groups),
            costs,
            del_stall_ms,
            eviction_risk,
            holdings: None,
            findings,
            sources: sources.clone(),
        };
        facts.holdings = Holdings::read(
            facts.counter(stream, effort),
            facts.entry_bytes,
            &facts.groups,
            &sources.trims,
            &sources.group_states.templates,
        )?;
        facts
            .findings
            .extend(facts.untrimmed().map(|_| Finding::Untrimmed));
        Ok(facts)
    }

    /// Those who could stall the server on this stream, or read a group with `rules` past its rules.
    pub fn unprotected_users(&self, stream: Stream, rules: &DeliveryRules) -> Vec<Gap> {
        let is_guarded =
            settings::guard_mode().acts() && self.findings.contains(&Finding::DelWouldStall);
        let (Stream { host, key }, unprotected) = (stream, &self.sources.unprotected);
        let mut gaps = if is_guarded {
            unprotected.gaps(host, key, FOR_GUARD)
        } else {
            Vec::new()
        };
        let is_capped = self.sources.group_states.caps.cap_of(key).is_some();
        let probes = for_rules(host, rules, is_capped);
        (unprotected.gaps_in_rules(host, key, &probes).into_iter())
            .for_each(|gap| Gap::merge(&mut gaps, gap));
        gaps
    }

    pub fn untrimmed(&self) -> Option<Portion> {
        self.holdings.as_ref()?.untrimmed
    }

    /// With the length as it is now, since a survey of many groups takes several ticks.
    pub fn counter<'a>(&'a self, stream: Stream<'a>, effort: Effort) -> Counter<'a> {
        Counter {
            stream,
            length: stream
                .host
                .key_info(stream.key)
                .map_or(0, |found| found.length),
            backlog_counts: &self.sources.backlog_counts,
            limit: effort.entries_counted,
        }
    }
}
