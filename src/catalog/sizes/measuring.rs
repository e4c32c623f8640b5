//! Keeps the sizes up to date: measures the names that are due, and records what scans find.

use super::records::Records;
use super::size::{NameHash, Size};
use super::transactions::LONGEST_TRANSACTION;
use super::{MOST_URGENT_AT_ONCE, Scope, Sizes};
use crate::base::pace::Deadline;
use crate::base::settings::GUARD_THRESHOLD;
use crate::base::value::Bytes;
use crate::host::{Db, Host, KeyType, WorkLimit};
use crate::stream::{Groups, Stream};
use crate::work::lazyfree::EXPIRY_NOTICE;
use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Unbounded};
use std::rc::Rc;
use std::time::{Duration, Instant};

/// A large stream can shrink in ways that the filter does not see. So large streams are measured at
/// this period, or less often if that would take more than 1/500 of the time.
const LARGE_STREAM_PERIOD: Duration = Duration::from_secs(5);
const LARGE_STREAM_TIME_SHARE: u32 = 500;
const USUAL_MEASUREMENT: Duration = Duration::from_micros(20);
/// The filter does not see a stream expire or be overwritten either. So each cron checks that this
/// many large streams still exist.
const LARGE_STREAMS_CHECKED: usize = 16;
/// After a measurement that read more than a page, the next one of that name waits this long for
/// each unit of work.
const REST_NS_PER_UNIT: u64 = 200;
/// A large stream that is about to expire is measured at this period, as it may be given more time.
const EXPIRING_PERIOD: Duration = Duration::from_millis(250);
const SWEPT_PER_STEP: usize = 64;

/// Is called for each stream that is measured, with its database selected.
pub type OnMeasured<'a> = dyn FnMut(Stream, &Groups) + 'a;

/// One name's measurement, which with many databases takes several ticks.
struct Measurement {
    hash: NameHash,
    key: Bytes,
    next_db: Db,
    size: Size,
    work: u64,
    took: Duration,
    heaviest: (Db, u64),
    /// Its slot is migrating, or this is a cluster replica.
    is_unreadable: bool,
    commands_before: u32,
}

pub struct Measuring {
    sizes: Rc<Sizes>,
    current: Option<Measurement>,
    /// The clean-up after a scan: the scan's number, and the last name done. It measures the
    /// records that the scan did not see, which drops those whose stream has gone.
    sweep: Option<(u32, Option<NameHash>)>,
    /// The names of the dangerous streams, and the last that was checked.
    large: BTreeSet<NameHash>,
    last_checked: Option<NameHash>,
    /// A moment that is always in the past.
    began: Instant,
}

impl Measuring {
    pub fn new(sizes: Rc<Sizes>) -> Self {
        Self {
            began: sizes.clock.now(),
            sizes,
            current: None,
            sweep: None,
            large: BTreeSet::new(),
            last_checked: None,
        }
    }

    pub fn on_cron(&mut self, host: &dyn Host) {
        let (sizes, status) = (&self.sizes, host.status());
        sizes.transactions.borrow_mut().forget_abandoned(host.now());
        if !sizes.transactions.borrow().any_began_lately() {
            sizes.presumed_settled.take();
        }
        sizes.follow_pause(status.paused);
        if sizes.is_tracking.get() && !status.loading {
            self.check_large_streams(host);
        }
    }

    fn check_large_streams(&mut self, host: &dyn Host) {
        let after = self.last_checked.take().map_or(Unbounded, Excluded);
        let next = self
            .large
            .range((after, Unbounded))
            .take(LARGE_STREAMS_CHECKED);
        for (index, name) in next.copied().collect::<Vec<_>>().into_iter().enumerate() {
            self.last_checked = (index + 1 == LARGE_STREAMS_CHECKED).then_some(name);
            let known = self
                .sizes
                .records
                .borrow()
                .get(name)
                .map(|record| (record.name.clone(), record.heaviest));
            let is_there = known.is_some_and(|(key, (db, length))| {
                host.select(db);
                host.key_info(&key).is_some_and(|found| {
                    found.kind == KeyType::Stream && found.length >= length / 2
                })
            });
            if !is_there {
                self.large.remove(&name);
                self.sizes
                    .records
                    .borrow_mut()
                    .mark_urgent(name, self.sizes.clock);
            }
        }
    }

    /// When the next measurement is due, not counting the clean-up after a scan.
    pub fn urgent_due(&self) -> Option<Instant> {
        let queued = || self.sizes.records.borrow().first_due();
        let due = self.current.as_ref().map(|_| self.began).or_else(queued);
        due.filter(|_| self.sizes.is_tracking.get())
    }

    pub fn due(&self) -> Option<Instant> {
        let sweep = self.sweep.filter(|_| self.sizes.is_tracking.get());
        sweep.map(|_| self.began).or_else(|| self.urgent_due())
    }

    /// The measurement under way may have passed the database that its stream is now in.
    pub fn databases_were_swapped(&mut self) {
        if let Some(measurement) = &mut self.current {
            measurement.next_db = 0;
        }
    }

    pub fn work(&mut self, host: &dyn Host, deadline: Deadline, on_measured: &mut OnMeasured) {
        let (started, mut databases) = (host.now(), None);
        let mut deadline = deadline;
        self.sizes.follow_pause(host.status().paused);
        while let Some(mut measurement) = self.current.take().or_else(|| self.begin()) {
            let resumed = host.now();
            let databases = databases.get_or_insert_with(|| {
                let filled = host.filled_databases();
                deadline = deadline.at_least(host.clock().since(started));
                filled
            });
            let first = databases.partition_point(|&db| db < measurement.next_db);
            for (index, &db) in databases.iter().enumerate().skip(first) {
                host.select(db);
                measurement.add(host, self.sizes.listed_consumers(), on_measured);
                measurement.next_db = db + 1;
                if deadline.is_due() && index + 1 < databases.len() {
                    measurement.took += host.clock().since(resumed);
                    self.current = Some(measurement);
                    return;
                }
            }
            measurement.took += host.clock().since(resumed);
            self.finish(host, measurement);
            if deadline.is_due() {
                return;
            }
        }
        self.sweep_step();
    }

    fn begin(&self) -> Option<Measurement> {
        let mut records = self.sizes.records.borrow_mut();
        let (hash, record) = records.pop_due(self.sizes.clock.now())?;
        Some(Measurement {
            hash,
            key: record.name.clone(),
            next_db: 0,
            size: Size::default(),
            work: 0,
            took: Duration::ZERO,
            heaviest: (0, 0),
            is_unreadable: false,
            commands_before: record.commands,
        })
    }

    fn finish(&mut self, host: &dyn Host, measurement: Measurement) {
        let (sizes, name, now) = (&self.sizes, measurement.hash, host.now());
        let may_retry = !host.status().replica;
        let mut records = sizes.records.borrow_mut();
        let is_due_again = records.is_scheduled_urgently(name);
        let Some(record) = records.get_mut(name) else {
            return;
        };
        if measurement.is_unreadable {
            (record.is_unknown, record.estimate.turnover) = (true, 0);
            record.scan = sizes.scan.get();
            records.confirm(name);
            if may_retry {
                records.schedule(name, now + LARGE_STREAM_PERIOD);
            }
            return;
        }
        let transactions = sizes.transactions.borrow();
        let may_be_waiting =
            transactions.may_hold_command_of(record.period) || sizes.may_have_held_commands();
        let is_settled = !may_be_waiting && record.commands == measurement.commands_before;
        let exists = measurement.size.needs_a_record();
        if is_settled && !exists && !is_due_again {
            records.remove(name);
            return sizes.name_filter.remove(name);
        }
        record.estimate.remeasure(measurement.size, is_settled);
        record.is_unknown &= is_due_again;
        record.heaviest = measurement.heaviest;
        record.scan = sizes.scan.get();
        record.rests_until = (measurement.work > WorkLimit::PAGE)
            .then(|| now + Duration::from_nanos(measurement.work * REST_NS_PER_UNIT));
        if exists {
            records.confirm(name);
        }
        if !is_settled {
            records.schedule(name, now + LONGEST_TRANSACTION);
            let mut unsettled = sizes.unsettled.borrow_mut();
            if may_be_waiting && unsettled.len() < MOST_URGENT_AT_ONCE {
                unsettled.push(name);
            }
        }
        let mut presumed = sizes.presumed_settled.borrow_mut();
        if is_settled && transactions.any_began_lately() && presumed.len() < MOST_URGENT_AT_ONCE {
            presumed.insert(name);
        }
        plan_next(&mut records, &mut self.large, name, measurement.took, now);
        if let Some(wait) = self.until_expiry_notice(&records, name, host) {
            records.schedule(
                name,
                now + if wait.is_zero() {
                    EXPIRING_PERIOD
                } else {
                    wait
                },
            );
        }
    }

    fn until_expiry_notice(
        &self,
        records: &Records,
        name: NameHash,
        host: &dyn Host,
    ) -> Option<Duration> {
        let record = records.get(name).filter(|_| self.large.contains(&name))?;
        let left_ms = record
            .estimate
            .measured
            .expires_at_ms?
            .saturating_sub(host.now_ms());
        Some(Duration::from_millis(left_ms.min(u32::MAX.into())).saturating_sub(EXPIRY_NOTICE))
    }

    fn sweep_step(&mut self) {
        let Some((scan, after)) = self.sweep.take() else {
            return;
        };
        let mut records = self.sizes.records.borrow_mut();
        let next: Vec<_> = (records.after(after).take(SWEPT_PER_STEP))
            .map(|(name, record)| (name, record.scan < scan))
            .collect();
        self.sweep = next.last().map(|&(name, _)| (scan, Some(name)));
        for (name, _) in next.into_iter().filter(|&(_, was_missed)| was_missed) {
            records.mark_urgent(name, self.sizes.clock);
        }
    }

    /// Records a stream that a scan has found. `groups` is `None` if they could not be read.
    pub fn add_scanned(&mut self, stream: Stream, groups: Option<&Groups>) {
        let sizes = &self.sizes;
        if !sizes.is_tracking.get() {
            return;
        }
        let size =
            groups.and_then(|groups| Size::measure(stream, groups, sizes.listed_consumers()).ok());
        if size.as_ref().is_some_and(|size| !size.needs_a_record()) {
            return;
        }
        let (name, mut records) = (NameHash::of(stream.key), sizes.records.borrow_mut());
        sizes.enter(&mut records, stream.key, true);
        records.confirm(name);
        let Some(record) = records.get_mut(name) else {
            return;
        };
        let is_first_sight = record.scan < sizes.trusted_from.get();
        record.scan = sizes.scan.get();
        match size {
            None => record.is_unknown = true,
            // If the filter has counted commands for this name, it is unknown whether `size`
            // includes them. Then the name gets a measurement of its own.
            Some(size) if is_first_sight && record.commands == 0 => {
                record.heaviest = (stream.host.db(), size.length);
                record.estimate.measured = size;
            }
            Some(size) if is_first_sight || record.is_unknown || !record.estimate.covers(&size) => {
                record.is_unknown = true;
                records.mark_urgent(name, self.sizes.clock);
            }
            Some(_) => {}
        }
        plan_next(
            &mut records,
            &mut self.large,
            name,
            USUAL_MEASUREMENT,
            stream.host.now(),
        );
        if let Some(wait) = self.until_expiry_notice(&records, name, stream.host) {
            records.schedule(name, stream.host.now() + wait);
        }
    }

    pub fn scan_ended(&mut self) {
        let sizes = &self.sizes;
        self.sweep = Some((sizes.scan.get(), None));
        sizes.scan.update(|scan| scan + 1);
        sizes
            .has_every_name
            .set(sizes.is_tracking.get() && !sizes.wants_scan.get());
    }
}

/// Decides how much may change before the next measurement: for a small stream, well under what
/// would take it to the threshold, and for a large one a share of its size.
fn plan_next(
    records: &mut Records,
    large: &mut BTreeSet<NameHash>,
    name: NameHash,
    took: Duration,
    now: Instant,
) {
    let Some(record) = records.get_mut(name) else {
        return;
    };
    let (weight, threshold) = (
        record.estimate.weight(Scope::Key).likely,
        GUARD_THRESHOLD.get(),
    );
    record.turnover_limit = weight / 4;
    if weight < threshold {
        large.remove(&name);
        return;
    }
    large.insert(name);
    let spacing = took.max(USUAL_MEASUREMENT) * LARGE_STREAM_TIME_SHARE;
    records.schedule(
        name,
        now + LARGE_STREAM_PERIOD.max(spacing * large.len() as u32),
    );
}

impl Measurement {
    /// Adds the stream of this name in the selected database.
    fn add(&mut self, host: &dyn Host, listed_consumers: u64, on_measured: &mut OnMeasured) {
        if host
            .key_info(&self.key)
            .is_none_or(|found| found.kind != KeyType::Stream)
        {
            return;
        }
        let (stream, work_before) = (Stream::new(host, &self.key), host.work_meter().total());
        let measured = stream.without_touching(|| {
            let groups = stream.listable_groups()?;
            on_measured(stream, &groups);
            Size::measure(stream, &groups, listed_consumers)
        });
        match measured {
            Ok(size) => {
                if size.weight > self.size.weight {
                    self.heaviest = (host.db(), size.length);
                }
                self.size.merge(size);
            }
            Err(_) => self.is_unreadable = true,
        }
        self.work += host.work_meter().total() - work_before;
    }
}
