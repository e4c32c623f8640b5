//! Keeps the catalog true: measures the names that are due, and takes in what scans find.

use super::records::Records;
use super::size::{NameHash, Size};
use super::transactions::LONGEST_TRANSACTION;
use super::{Catalog, HURRIED_TOGETHER, Scope};
use crate::base::pace::Deadline;
use crate::base::settings::GUARD_THRESHOLD;
use crate::base::value::Bytes;
use crate::host::{Db, Host, KeyType, WorkLimit};
use crate::stream::{Groups, Stream};
use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Unbounded};
use std::rc::Rc;
use std::time::{Duration, Instant};

/// A large stream can shrink in ways that the filter does not follow, so those are measured this
/// often, or more rarely if that would take over this fraction of the time.
const LARGE_STREAM_PERIOD: Duration = Duration::from_secs(5);
const LARGE_STREAM_TIME_SHARE: u32 = 500;
const USUAL_MEASUREMENT: Duration = Duration::from_micros(20);
/// Nor is it told of one that expires or is overwritten, so each cron checks that this many are still there.
const LARGE_STREAMS_CHECKED: usize = 16;
/// After a measurement of more than a page, a name rests this long for each unit of work.
const REST_NS_PER_UNIT: u64 = 200;
const SWEPT_PER_STEP: usize = 64;

/// Is shown each stream with groups that is measured, in its database.
pub type Onlooker<'a> = dyn FnMut(Stream, &Groups) + 'a;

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
    catalog: Rc<Catalog>,
    current: Option<Measurement>,
    /// After a scan, the records that it did not see are measured, which drops them if their
    /// stream has gone. This is the scan's number, and the last name done.
    sweep: Option<(u32, Option<NameHash>)>,
    /// The names of the dangerous streams, and the last that was checked.
    large: BTreeSet<NameHash>,
    last_checked: Option<NameHash>,
    /// A moment that is always in the past.
    began: Instant,
}

impl Measuring {
    pub fn new(catalog: Rc<Catalog>) -> Self {
        Self {
            catalog,
            current: None,
            sweep: None,
            large: BTreeSet::new(),
            last_checked: None,
            began: Instant::now(),
        }
    }

    pub fn tidy(&mut self, host: &dyn Host) {
        let (catalog, status) = (&self.catalog, host.status());
        catalog
            .transactions
            .borrow_mut()
            .forget_abandoned(Instant::now());
        if !catalog.transactions.borrow().any_began_lately() {
            catalog.presumed_settled.take();
        }
        catalog.follow_pause(status.paused);
        if catalog.is_kept.get() && !status.loading {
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
                .catalog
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
                self.catalog.records.borrow_mut().hurry(name);
            }
        }
    }

    /// When the next measurement is due, sweeps aside.
    pub fn urgent_due(&self) -> Option<Instant> {
        let queued = || self.catalog.records.borrow().first_due();
        let due = self.current.as_ref().map(|_| self.began).or_else(queued);
        due.filter(|_| self.catalog.is_kept.get())
    }

    pub fn due(&self) -> Option<Instant> {
        let sweep = self.sweep.filter(|_| self.catalog.is_kept.get());
        sweep.map(|_| self.began).or_else(|| self.urgent_due())
    }

    /// The measurement under way may have passed the database that its stream is now in.
    pub fn databases_were_swapped(&mut self) {
        if let Some(measurement) = &mut self.current {
            measurement.next_db = 0;
        }
    }

    pub fn work(&mut self, host: &dyn Host, deadline: Deadline, onlooker: &mut Onlooker) {
        let (started, mut databases) = (Instant::now(), None);
        let mut deadline = deadline;
        self.catalog.follow_pause(host.status().paused);
        while let Some(mut measurement) = self.current.take().or_else(|| self.begin()) {
            let resumed = Instant::now();
            let databases = databases.get_or_insert_with(|| {
                let filled = host.filled_databases();
                deadline = deadline.at_least(started.elapsed());
                filled
            });
            let first = databases.partition_point(|&db| db < measurement.next_db);
            for (index, &db) in databases.iter().enumerate().skip(first) {
                host.select(db);
                measurement.add(host, self.catalog.listed_consumers(), onlooker);
                measurement.next_db = db + 1;
                if deadline.is_due() && index + 1 < databases.len() {
                    measurement.took += resumed.elapsed();
                    self.current = Some(measurement);
                    return;
                }
            }
            measurement.took += resumed.elapsed();
            self.finish(host, measurement);
            if deadline.is_due() {
                return;
            }
        }
        self.sweep_step();
    }

    fn begin(&self) -> Option<Measurement> {
        let mut records = self.catalog.records.borrow_mut();
        let (hash, record) = records.pop_due(Instant::now())?;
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
        let (catalog, name, now) = (&self.catalog, measurement.hash, Instant::now());
        let may_retry = !host.status().replica;
        let mut records = catalog.records.borrow_mut();
        let is_due_again = records.is_scheduled_urgently(name);
        let Some(record) = records.get_mut(name) else {
            return;
        };
        if measurement.is_unreadable {
            (record.is_unknown, record.estimate.turnover) = (true, 0);
            record.scan = catalog.scan.get();
            records.confirm(name);
            if may_retry {
                records.schedule(name, now + LARGE_STREAM_PERIOD);
            }
            return;
        }
        let transactions = catalog.transactions.borrow();
        let may_be_waiting =
            transactions.may_hold_command_of(record.period) || catalog.may_have_held_commands();
        let is_settled = !may_be_waiting && record.commands == measurement.commands_before;
        let exists = measurement.size.group_count > 0;
        if is_settled && !exists && !is_due_again {
            records.remove(name);
            return catalog.presence.remove(name);
        }
        record.estimate.remeasure(measurement.size, is_settled);
        record.is_unknown &= is_due_again;
        record.heaviest = measurement.heaviest;
        record.scan = catalog.scan.get();
        record.rests_until = (measurement.work > WorkLimit::PAGE)
            .then(|| now + Duration::from_nanos(measurement.work * REST_NS_PER_UNIT));
        if exists {
            records.confirm(name);
        }
        if !is_settled {
            records.schedule(name, now + LONGEST_TRANSACTION);
            let mut unsettled = catalog.unsettled.borrow_mut();
            if may_be_waiting && unsettled.len() < HURRIED_TOGETHER {
                unsettled.push(name);
            }
        }
        let mut presumed = catalog.presumed_settled.borrow_mut();
        if is_settled && transactions.any_began_lately() && presumed.len() < HURRIED_TOGETHER {
            presumed.insert(name);
        }
        plan_next(&mut records, &mut self.large, name, measurement.took);
    }

    fn sweep_step(&mut self) {
        let Some((scan, after)) = self.sweep.take() else {
            return;
        };
        let mut records = self.catalog.records.borrow_mut();
        let next: Vec<_> = (records.after(after).take(SWEPT_PER_STEP))
            .map(|(name, record)| (name, record.scan < scan))
            .collect();
        self.sweep = next.last().map(|&(name, _)| (scan, Some(name)));
        for (name, _) in next.into_iter().filter(|&(_, was_missed)| was_missed) {
            records.hurry(name);
        }
    }

    /// A stream that a scan has come to. `groups` is `None` where it could not be read.
    pub fn take_in(&mut self, stream: Stream, groups: Option<&Groups>) {
        let catalog = &self.catalog;
        if !catalog.is_kept.get() || matches!(groups, Some(Groups::Listed(all)) if all.is_empty()) {
            return;
        }
        let size = groups
            .and_then(|groups| Size::measure(stream, groups, catalog.listed_consumers()).ok());
        let (name, mut records) = (NameHash::of(stream.key), catalog.records.borrow_mut());
        catalog.enter(&mut records, stream.key, true);
        records.confirm(name);
        let Some(record) = records.get_mut(name) else {
            return;
        };
        let is_first_sight = record.scan < catalog.trusted_from.get();
        record.scan = catalog.scan.get();
        match size {
            None => record.is_unknown = true,
            // With commands already counted, only a measurement of its own can tell them apart.
            Some(size) if is_first_sight && record.commands == 0 => {
                record.heaviest = (stream.host.db(), size.length);
                record.estimate.measured = size;
            }
            Some(size) if is_first_sight || record.is_unknown || !record.estimate.covers(&size) => {
                record.is_unknown = true;
                records.hurry(name);
            }
            Some(_) => {}
        }
        plan_next(&mut records, &mut self.large, name, USUAL_MEASUREMENT);
    }

    pub fn scan_ended(&mut self) {
        let catalog = &self.catalog;
        self.sweep = Some((catalog.scan.get(), None));
        catalog.scan.update(|scan| scan + 1);
        catalog
            .is_complete
            .set(catalog.is_kept.get() && !catalog.wants_scan.get());
    }
}

/// A small stream is measured again well before it can reach the threshold, and a large one after
/// a share of it has turned over.
fn plan_next(
    records: &mut Records,
    large: &mut BTreeSet<NameHash>,
    name: NameHash,
    took: Duration,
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
        Instant::now() + LARGE_STREAM_PERIOD.max(spacing * large.len() as u32),
    );
}

impl Measurement {
    /// Adds the stream of this name in the selected database.
    fn add(&mut self, host: &dyn Host, listed_consumers: u64, onlooker: &mut Onlooker) {
        if host
            .key_info(&self.key)
            .is_none_or(|found| found.kind != KeyType::Stream)
        {
            return;
        }
        let (stream, work_before) = (Stream::new(host, &self.key), host.work_done());
        let measured = stream.unnoticed(|| {
            let groups = stream.listable_groups()?;
            onlooker(stream, &groups);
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
        self.work += host.work_done() - work_before;
    }
}
