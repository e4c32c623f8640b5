//! The rules that tell one kind of trouble from another. docs/findings.md states each in words.

use super::{Finding, Stats};
use crate::base::settings;
use crate::lease::Loss;
use crate::rules::Pause;

/// With fewer entries or consumers than this, no finding is drawn from their share.
const MANY: u64 = 100;
const MANY_RETRIED: u64 = 10;
/// Healthy consumers of a capped stream have fewer entries than this in flight.
const TOO_MANY_IN_FLIGHT: u64 = 10_000;
/// With a backlog, silence this long means that the consumers have stopped: the first if they hold
/// nothing, the second if they may be working on a batch.
pub const SILENCE_MS: (u64, u64) = (10_000, 30_000);
/// How long a loss stays a finding.
const LOSS_SHOWN_MS: u64 = 3_600_000;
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

/// What the rules need beyond the published statistics.
pub struct Evidence {
    /// Entries that are stuck after a single delivery.
    pub stuck_once: u64,
    /// The entries that live consumers hold, and how many of those are stuck after one delivery.
    pub live_held: u64,
    pub live_stuck_once: u64,
    /// There are several live consumers, and each holds a retried entry.
    pub all_live_retry: bool,
    /// Three quarters of the latest deliveries are still pending.
    pub nothing_gets_through: bool,
    pub has_competing_reclaimer: bool,
    /// `MAXBACKLOG` has refused an entry lately.
    pub is_refusing_entries: bool,
    /// A reader that a limit keeps blocked is not seen, however long that lasts.
    pub may_wait_for_throttle: bool,
    pub live_stuck: u64,
    pub stuck_poison: u64,
    /// Its pending count has fallen lately, although no consumer was seen.
    pub is_acknowledging: bool,
    /// Stuck entries that the `RETRY` rule skips as backlog.
    pub skipped: u64,
    /// It does not see reads that leave nothing pending.
    pub is_replica: bool,
}

/// Whether every consumer has gone silent although new entries are there for the taking.
fn has_stopped_reading(stats: &Stats) -> bool {
    let silence_ms = if stats.pending == 0 {
        SILENCE_MS.0
    } else {
        SILENCE_MS.1
    };
    let last_seen_ms = stats
        .consumer_summary
        .as_ref()
        .and_then(|summary| summary.shortest_idle_ms);
    let waiting = stats.undelivered.least;
    let has_backlog = waiting >= LONG_BACKLOG
        || (waiting >= MANY && stats.oldest_undelivered_age_ms() >= Some(SILENCE_MS.0));
    // A reader that the cap holds back stays blocked, and so is not seen.
    let is_held_back = stats.is_cap_full();
    last_seen_ms >= Some(silence_ms) && has_backlog && !is_held_back
}

/// The findings about the group itself, but for `trim-blocked`, which builds on them.
pub fn judge(stats: &Stats, evidence: &Evidence) -> Vec<Finding> {
    let consumer_summary = stats.consumer_summary.as_ref();
    let is_most = |part: u64, whole: u64| part >= MANY && part * 2 >= whole;
    let has_live_consumer =
        consumer_summary.is_some_and(|consumer_summary| consumer_summary.new_owner.is_some());
    let has_dead_consumer = has_live_consumer
        && !evidence.may_wait_for_throttle
        && consumer_summary.is_some_and(|consumer_summary| consumer_summary.dead > 0);
    let undelivered_waits = stats
        .oldest_undelivered_age_ms()
        .is_some_and(|age| age >= stats.stuck_after_ms);
    // A capped stream drops its old entries, so the backlog's age does not show that a group was
    // left behind. Its size does.
    let is_overrun = stats.undelivered.count >= MANY.max(stats.length) && stats.consumer_count > 0;
    let looks_abandoned = (consumer_summary.is_some()
        && !has_live_consumer
        && (stats.stuck > 0 || undelivered_waits || is_overrun))
        || (!evidence.is_replica && has_stopped_reading(stats));
    // A reader that a pause, a limit or a hot key holds back stays blocked, and so is not seen.
    let may_be_waiting = stats.rules.pause == Pause::Delivery
        || evidence.may_wait_for_throttle
        || (stats.hot_key.is_some() && stats.stuck == 0);
    let is_breaker_open = stats.breaker_opened_ms.is_some();
    let is_abandoned =
        looks_abandoned && !evidence.is_acknowledging && !may_be_waiting && !is_breaker_open;
    let is_failing = evidence.nothing_gets_through
        && stats.retried * 2 >= stats.pending
        && (stats.retried >= MANY_RETRIED || evidence.all_live_retry);
    // The consumers forget to acknowledge only if most of what they hold is stuck. A few failures
    // that nobody retries are not enough.
    let is_forgetting = is_most(evidence.live_stuck_once, evidence.live_held)
        && (evidence.nothing_gets_through || evidence.live_stuck_once * 10 >= stats.length);
    // A pending list far longer than its stream shows missing acknowledgements, even if no consumer
    // is live.
    let has_outgrown = |times: u64, untried: u64| {
        !has_dead_consumer
            && stats.pending > times * stats.length
            && is_most(untried, stats.pending)
    };
    let is_hoarding = has_outgrown(2, evidence.stuck_once)
        || (stats.pending >= TOO_MANY_IN_FLIGHT && has_outgrown(10, stats.delivered_once()));

    // Entries that another finding accounts for are left to that one.
    let is_explained =
        is_forgetting || is_hoarding || is_failing || is_abandoned || evidence.is_acknowledging;
    let forgotten = match stats.leases {
        Some(_) => evidence.skipped,
        None if has_dead_consumer => evidence.live_stuck,
        None => stats.stuck,
    };
    let is_not_retried = !is_explained && forgotten > stats.orphans.max(evidence.stuck_poison);

    let has_lost = |loss: Loss| {
        loss.entries > 0 && stats.taken_ms.saturating_sub(loss.latest_ms) < LOSS_SHOWN_MS
    };
    let is_backlog_full =
        |most| evidence.is_refusing_entries || stats.pending + stats.undelivered.least >= most;

    let of_group = [
        (Finding::LostUnread, stats.lost_unread.is_some_and(has_lost)),
        (Finding::HeldUp, stats.held_up.is_some()),
        (Finding::BreakerOpen, is_breaker_open),
        (Finding::LeaseTooShort, stats.lateness.is_some()),
        (Finding::HotKey, stats.hot_key.is_some()),
        (Finding::NeverAcked, is_forgetting || is_hoarding),
        (Finding::DeadConsumer, has_dead_consumer),
        (Finding::DownstreamFailing, is_failing),
        (Finding::Poison, stats.poison > 0 && !is_failing),
        (Finding::Orphans, stats.orphans > 0),
        (Finding::AbandonedGroup, is_abandoned),
        (
            Finding::ConsumerLeak,
            consumer_summary.map_or(
                stats.consumer_count > settings::MAX_CONSUMERS.get(),
                |consumer_summary| is_most(consumer_summary.leaked, stats.consumer_count),
            ),
        ),
        (
            Finding::FallingBehind,
            !is_abandoned && undelivered_waits && stats.undelivered.count >= MANY,
        ),
        (
            Finding::CapFull,
            stats.undelivered.count > 0 && stats.is_cap_full(),
        ),
        (
            Finding::BacklogFull,
            stats.rules.max_backlog.is_some_and(is_backlog_full),
        ),
        (
            Finding::CompetingReclaimer,
            stats.leases.is_some() && evidence.has_competing_reclaimer,
        ),
        (Finding::NotRetried, is_not_retried),
        (
            Finding::DeadLettering,
            stats
                .dead_letters
                .as_ref()
                .is_some_and(|letters| letters.are_many()),
        ),
    ];
    of_group
        .into_iter()
        .filter_map(|(finding, holds)| holds.then_some(finding))
        .filter(|finding| !(is_breaker_open && EXPLAINED_BY_BREAKER.contains(finding)))
        .collect()
}
