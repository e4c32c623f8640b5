//! The rules that tell one kind of trouble from another. docs/findings.md states each in words.

use crate::finding::{Finding, RETRIED_DELIVERIES};
use crate::records::ConsumerInfo;
use crate::tally::{Estimate, Share, Tally};

/// Unless a command says otherwise, an entry is stuck and a consumer silent after this long.
pub const STUCK_AFTER_MS: u64 = 60_000;
/// How many of the latest deliveries tell whether new messages still get through.
pub const RECENT_DELIVERIES: u64 = 100;
/// With fewer entries or consumers than this, no finding is drawn from their share.
const MANY: u64 = 100;
const MANY_RETRIED: u64 = 10;
/// Healthy consumers of a capped stream have fewer entries than this in flight.
const TOO_MANY_IN_FLIGHT: u64 = 10_000;
/// With a backlog, silence this long means that the consumers have stopped: the first if they hold
/// nothing, the second if they may be working on a batch.
pub const SILENCE_MS: (u64, u64) = (10_000, 30_000);
const LONG_BACKLOG: u64 = 1000;
/// An open breaker keeps readers blocked and failed entries pending, which would look like these.
const EXPLAINED_BY_BREAKER: [Finding; 7] = [
    Finding::HotKey,
    Finding::NeverAcked,
    Finding::DeadConsumer,
    Finding::DownstreamFailing,
    Finding::Poison,
    Finding::CapFull,
    Finding::NotRetried,
];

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
    pub fn of(all: &[ConsumerInfo], silent_after_ms: u64, tally: &Tally, has_retry: bool) -> Self {
        // Under a `RETRY` rule, a silent consumer's entries are no trouble until they are stuck.
        let strands_entries = |consumer: &ConsumerInfo| {
            consumer.pending > 0 && (!has_retry || tally.share_of(consumer).stuck > 0)
        };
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

/// The entries that a group has not been given yet.
#[derive(Clone, Copy, Debug)]
pub struct Waiting {
    /// Those that were counted on the spot.
    pub counted: u64,
    /// The best lower bound.
    pub least: u64,
    pub oldest_age_ms: Option<u64>,
}

/// What native commands show of a group.
pub struct Signs<'a> {
    pub length: u64,
    pub pending: Estimate<'a>,
    pub waiting: Waiting,
    pub consumer_count: u64,
    /// `None` where there are too many to list.
    pub consumers: Option<(&'a [ConsumerInfo], &'a ConsumerSummary)>,
    /// The `max-consumers` setting.
    pub most_consumers: u64,
    pub stuck_after_ms: u64,
    /// By [`is_nothing_getting_through`].
    pub nothing_gets_through: bool,
    /// It does not see reads that leave nothing pending.
    pub is_replica: bool,
}

/// What only the module knows of a group. The default is a group with no rules and no history.
#[derive(Default)]
pub struct Insight {
    pub has_lost_unread: bool,
    pub is_held_up: bool,
    pub is_breaker_open: bool,
    pub is_lease_too_short: bool,
    pub has_hot_key: bool,
    pub is_cap_full: bool,
    pub is_backlog_full: bool,
    pub is_delivery_paused: bool,
    pub has_competing_reclaimer: bool,
    pub is_dead_lettering: bool,
    /// A reader that a limit keeps blocked is not seen, however long that lasts.
    pub may_wait_for_throttle: bool,
    /// Its pending count has fallen lately, although no consumer was seen.
    pub is_acknowledging: bool,
    /// With a `RETRY` rule: the stuck entries that it skips as backlog.
    pub skipped: Option<u64>,
}

/// Of the latest deliveries.
pub fn is_nothing_getting_through(delivered: u64, still_pending: u64) -> bool {
    still_pending * 4 >= delivered * 3
}

/// Whether every consumer has gone silent although new entries are there for the taking.
fn has_stopped_reading(signs: &Signs) -> bool {
    let silence_ms = match signs.pending.pending {
        0 => SILENCE_MS.0,
        _ => SILENCE_MS.1,
    };
    let last_seen_ms = (signs.consumers).and_then(|(_, summary)| summary.shortest_idle_ms);
    let waiting = signs.waiting;
    let has_backlog = waiting.least >= LONG_BACKLOG
        || (waiting.least >= MANY && waiting.oldest_age_ms >= Some(SILENCE_MS.0));
    last_seen_ms >= Some(silence_ms) && has_backlog
}

/// The findings about the group itself, but for `trim-blocked`, which builds on them.
pub fn judge(signs: &Signs, insight: &Insight) -> Vec<Finding> {
    let (estimate, waiting) = (signs.pending, signs.waiting);
    let (pending, stuck, retried) = (estimate.pending, estimate.stuck(), estimate.retried());
    let summary = signs.consumers.map(|(_, summary)| summary);
    let live: Vec<_> = (signs.consumers.iter().flat_map(|(all, _)| *all))
        .filter(|consumer| consumer.idle_ms < signs.stuck_after_ms)
        .map(|consumer| estimate.tally.share_of(consumer))
        .collect();
    let of_live = |count: fn(&Share) -> u64| estimate.scale(live.iter().map(count).sum());
    let is_most = |part: u64, whole: u64| part >= MANY && part * 2 >= whole;

    let has_dead_consumer = !live.is_empty()
        && !insight.may_wait_for_throttle
        && summary.is_some_and(|summary| summary.dead > 0);
    let undelivered_waits = waiting.oldest_age_ms >= Some(signs.stuck_after_ms);
    // A capped stream drops its old entries, so the backlog's age does not show that a group was
    // left behind. Its size does.
    let is_overrun = waiting.counted >= MANY.max(signs.length) && signs.consumer_count > 0;
    let looks_abandoned =
        (summary.is_some() && live.is_empty() && (stuck > 0 || undelivered_waits || is_overrun))
            || (!signs.is_replica && !insight.is_cap_full && has_stopped_reading(signs));
    // A reader that a pause, a limit or a hot key holds back stays blocked, and so is not seen.
    let may_be_waiting = insight.is_delivery_paused
        || insight.may_wait_for_throttle
        || (insight.has_hot_key && stuck == 0);
    let is_abandoned =
        looks_abandoned && !insight.is_acknowledging && !may_be_waiting && !insight.is_breaker_open;
    let all_live_retry =
        live.len() > 1 && (live.iter()).all(|share| share.max_deliveries >= RETRIED_DELIVERIES);
    let is_failing = signs.nothing_gets_through
        && retried * 2 >= pending
        && (retried >= MANY_RETRIED || all_live_retry);
    // The consumers forget to acknowledge only if most of what they hold is stuck. A few failures
    // that nobody retries are not enough.
    let forgotten_by_live = of_live(|share| share.stuck_once);
    let is_forgetting = is_most(forgotten_by_live, of_live(|share| share.examined))
        && (signs.nothing_gets_through || forgotten_by_live * 10 >= signs.length);
    // A pending list far longer than its stream shows missing acknowledgements, even if no consumer
    // is live.
    let has_outgrown = |times: u64, untried: u64| {
        !has_dead_consumer
            && pending > times * signs.length
            && is_most(estimate.scale(untried), pending)
    };
    let is_hoarding = has_outgrown(2, estimate.tally.all.stuck_once)
        || (pending >= TOO_MANY_IN_FLIGHT && has_outgrown(10, estimate.tally.delivered_once));

    // Entries that another finding accounts for are left to that one.
    let is_explained =
        is_forgetting || is_hoarding || is_failing || is_abandoned || insight.is_acknowledging;
    let forgotten = match insight.skipped {
        Some(skipped) => skipped,
        None if has_dead_consumer => of_live(|share| share.stuck),
        None => stuck,
    };
    let is_not_retried =
        !is_explained && forgotten > estimate.orphans().max(estimate.stuck_poison());
    let is_leaking = summary.map_or(signs.consumer_count > signs.most_consumers, |summary| {
        is_most(summary.leaked, signs.consumer_count)
    });
    let is_behind = !is_abandoned && undelivered_waits && waiting.counted >= MANY;

    let of_group = [
        (Finding::LostUnread, insight.has_lost_unread),
        (Finding::HeldUp, insight.is_held_up),
        (Finding::BreakerOpen, insight.is_breaker_open),
        (Finding::LeaseTooShort, insight.is_lease_too_short),
        (Finding::HotKey, insight.has_hot_key),
        (Finding::NeverAcked, is_forgetting || is_hoarding),
        (Finding::DeadConsumer, has_dead_consumer),
        (Finding::DownstreamFailing, is_failing),
        (Finding::Poison, estimate.poison() > 0 && !is_failing),
        (Finding::Orphans, estimate.orphans() > 0),
        (Finding::AbandonedGroup, is_abandoned),
        (Finding::ConsumerLeak, is_leaking),
        (Finding::FallingBehind, is_behind),
        (Finding::CapFull, waiting.counted > 0 && insight.is_cap_full),
        (Finding::BacklogFull, insight.is_backlog_full),
        (Finding::CompetingReclaimer, insight.has_competing_reclaimer),
        (Finding::NotRetried, is_not_retried),
        (Finding::DeadLettering, insight.is_dead_lettering),
    ];
    of_group
        .into_iter()
        .filter_map(|(finding, holds)| holds.then_some(finding))
        .filter(|finding| !(insight.is_breaker_open && EXPLAINED_BY_BREAKER.contains(finding)))
        .collect()
}
