//! The statistics of one group, as `STREAM.PENDINGSTATS` answers them.

use super::Finding;
use super::dead_letters::DeadLetters;
use super::holdings::{Blockage, Portion};
use super::hot_key::HotKey;
use super::tally::{Distribution, LeaseCounts};
use super::undelivered::Undelivered;
use super::unprotected::Gap;
use crate::base::error::Result;
use crate::base::text::count;
use crate::base::value::{Bytes, Value, record};
use crate::lease::{Lateness, Loss};
use crate::rules::{DeliveryRules, Policy};
use crate::stream::{ConsumerInfo, Id, cost};
use std::ops::RangeInclusive;
use std::rc::Rc;

#[derive(Clone, Debug)]
pub struct ConsumerStats {
    pub info: ConsumerInfo,
    pub stuck: Option<u64>,
    pub max_deliveries: Option<u64>,
}

/// The consumers of a group by how lately they were seen. Silent means not within the time that
/// makes an entry stuck.
#[derive(Clone, Debug, Default)]
pub struct ConsumerSummary {
    pub longest_idle_ms: Option<u64>,
    pub shortest_idle_ms: Option<u64>,
    /// The live consumer that holds the fewest entries, to hand a dead one's over to.
    pub new_owner: Option<ConsumerInfo>,
    /// Silent, and holding entries.
    pub dead: u64,
    pub largest_dead: Option<ConsumerInfo>,
    /// Silent, and holding nothing.
    pub leaked: u64,
}

impl ConsumerSummary {
    pub fn of(
        all: &[ConsumerInfo],
        silent_after_ms: u64,
        strands_entries: impl Fn(&ConsumerInfo) -> bool,
    ) -> Self {
        let live = all
            .iter()
            .filter(|consumer| consumer.idle_ms < silent_after_ms);
        let silent = all
            .iter()
            .filter(|consumer| consumer.idle_ms >= silent_after_ms);
        let dead = silent.clone().filter(|consumer| strands_entries(consumer));
        Self {
            longest_idle_ms: all.iter().map(|consumer| consumer.idle_ms).max(),
            shortest_idle_ms: all.iter().map(|consumer| consumer.idle_ms).min(),
            new_owner: live.min_by_key(|consumer| consumer.pending).cloned(),
            dead: dead.clone().count() as u64,
            largest_dead: dead.max_by_key(|consumer| consumer.pending).cloned(),
            leaked: silent.filter(|consumer| consumer.pending == 0).count() as u64,
        }
    }
}

/// Where `exact` is false, the counts after it are scaled up from a sample.
#[derive(Clone, Debug)]
pub struct Stats {
    pub group: Bytes,
    pub length: u64,
    pub pending: u64,
    pub consumer_count: u64,
    pub range: Option<RangeInclusive<Id>>,
    /// Unix time of these figures.
    pub taken_ms: u64,
    pub undelivered: Undelivered,
    /// Its position is the largest ID, as during its deletion.
    pub is_fenced: bool,
    pub exact: bool,
    pub examined: u64,
    pub stuck_after_ms: u64,
    pub stuck: u64,
    pub orphans: u64,
    pub released: u64,
    pub retried: u64,
    pub poison: u64,
    pub idle: Distribution,
    pub deliveries: Distribution,
    pub memory_estimate: u64,
    pub del_stall_ms: u64,
    pub eviction_risk: Option<super::eviction::EvictionRisk>,
    /// These two are `None` where there are too many consumers to list.
    pub consumers: Option<Vec<ConsumerStats>>,
    pub consumer_summary: Option<ConsumerSummary>,
    /// The rules of the group's policy that concern its readers.
    pub rules: Rc<DeliveryRules>,
    /// `None` without a `RETRY` rule.
    pub leases: Option<LeaseCounts>,
    pub policy: Rc<Result<Option<Policy>>>,
    /// `None` if no queue is known for the group.
    pub dead_letters: Option<DeadLetters>,
    /// These two are the whole stream's.
    pub entry_bytes: u64,
    pub untrimmed: Option<Portion>,
    pub blockage: Option<Blockage>,
    /// Whether this server has `RETRY`.
    pub can_retry: bool,
    pub unprotected: Vec<Gap>,
    /// `None` where the server cannot tell.
    pub lost_unread: Option<Loss>,
    /// Whether clients keep trimming the stream.
    pub is_capped: bool,
    /// Whether a limit lets nothing out until some time has passed.
    pub is_throttled: bool,
    /// The Unix time at which its breaker opened, while it is open.
    pub breaker_opened_ms: Option<u64>,
    /// `None` unless work has lately outlasted the lease.
    pub lateness: Option<Lateness>,
    /// Why its policy is not doing all that it should.
    pub held_up: Option<String>,
    pub hot_key: Option<HotKey>,
    /// These two are the whole stream's.
    pub scheduled: u64,
    pub schedule_wait: Option<String>,
    pub findings: Vec<Finding>,
}

/// Orders groups by danger: the estimated stall if it is long enough for a finding, whether there is a
/// finding, the pending entries and the undelivered ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Severity(pub [u64; 4]);

/// `sample-unreliable` does not count, as it is about the sample.
fn is_trouble(findings: &[Finding]) -> bool {
    findings
        .iter()
        .any(|&finding| finding != Finding::SampleUnreliable)
}

impl Severity {
    pub fn of(findings: &[Finding], del_stall_ms: u64, pending: u64, undelivered: u64) -> Self {
        let stall_ms = if findings.contains(&Finding::DelWouldStall) {
            del_stall_ms
        } else {
            0
        };
        Self([stall_ms, is_trouble(findings).into(), pending, undelivered])
    }
}

impl Stats {
    pub fn has(&self, finding: Finding) -> bool {
        self.findings.contains(&finding)
    }

    pub fn is_troubled(&self) -> bool {
        is_trouble(&self.findings)
    }

    pub fn severity(&self) -> Severity {
        Severity::of(
            &self.findings,
            self.del_stall_ms,
            self.pending,
            self.undelivered.estimate,
        )
    }

    /// `None` without `ORDERBY`.
    pub fn held(&self) -> Option<u64> {
        (self.leases.filter(|_| self.rules.keep_order())).map(|leases| leases.held)
    }

    pub fn is_cap_full(&self) -> bool {
        let counted = self.pending.saturating_sub(self.held().unwrap_or(0));
        self.rules.max_pending().is_some_and(|cap| counted >= cap)
    }

    pub fn delivered_once(&self) -> u64 {
        self.deliveries.buckets[0].1
    }

    pub fn oldest_age_ms(&self) -> Option<u64> {
        self.range
            .as_ref()
            .map(|ids| ids.start().age_ms(self.taken_ms))
    }

    pub fn oldest_undelivered_age_ms(&self) -> Option<u64> {
        self.undelivered.oldest.map(|id| id.age_ms(self.taken_ms))
    }

    pub fn why_no_consumers(&self) -> Option<String> {
        self.consumers.is_none().then(|| {
            format!(
                "listing {} consumers would hold the server for about {} ms; the max-consumers \
                 setting is the limit",
                count(self.consumer_count),
                cost::list_consumers_ms(self.consumer_count)
            )
        })
    }

    pub fn findings_value(&self) -> Value {
        Value::array(self.findings.iter().map(|finding| finding.code()))
    }

    pub fn to_value(&self) -> Value {
        let consumer = |consumer: &ConsumerStats| {
            record! {
                "name" => &consumer.info.name[..],
                "pending" => consumer.info.pending,
                "idle-ms" => consumer.info.idle_ms,
                "stuck" => consumer.stuck,
                "max-deliveries" => consumer.max_deliveries,
            }
        };
        record! {
            "group" => &self.group[..],
            "length" => self.length,
            "pending" => self.pending,
            "consumer-count" => self.consumer_count,
            "oldest-id" => self.range.as_ref().map(|ids| *ids.start()),
            "newest-id" => self.range.as_ref().map(|ids| *ids.end()),
            "oldest-age-ms" => self.oldest_age_ms(),
            "undelivered" => self.undelivered.count,
            "undelivered-exact" => self.undelivered.exact,
            "exact" => self.exact,
            "examined" => self.examined,
            "stuck" => self.stuck,
            "orphans" => self.orphans,
            "released" => self.released,
            "idle-ms" => self.idle.quantiles_value(),
            "deliveries" => self.deliveries.quantiles_value(),
            "idle-histogram" => self.idle.buckets_value(),
            "deliveries-histogram" => self.deliveries.buckets_value(),
            "memory-estimate" => self.memory_estimate,
            "del-stall-estimate-ms" => self.del_stall_ms,
            "consumers" => self.consumers.as_ref().map(|all| Value::array(all.iter().map(consumer))),
            "findings" => self.findings_value(),
            "undelivered-estimate" => self.undelivered.estimate,
            "consumers-omitted" => self.why_no_consumers().as_deref(),
            "leased" => self.leases.map(|leases| leases.leased),
            "delayed" => self.leases.map(|leases| leases.delayed),
            "due" => self.leases.map(|leases| leases.due),
            "undelivered-min" => self.undelivered.least,
            "undelivered-max" => self.undelivered.most,
            "lost-unread" => self.lost_unread.map(|loss| loss.entries),
            "held" => self.held(),
            "scheduled" => self.scheduled,
            "hot-key" => self.hot_key.as_ref().map(|hot| &hot.value[..]),
        }
    }
}
