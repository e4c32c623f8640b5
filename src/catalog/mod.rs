//! What exists on this server: the streams that have groups or are large, their sizes, and the stored keys.
//!
//! This folder owns the scan that fills it, and knows whether the result is complete. Other parts
//! report what they create or find gone, and may ask for another scan.
//!
//! `discovery.rs` scans the key space, and tells a [`Listener`] what it finds. `directory.rs` lists the
//! streams and policies by database. `sizes/` goes by name alone, because the filter that feeds it is not
//! told the database. Whatever else is remembered of a stream or a group is a column of `table/`.

mod dead_lettered;
mod directory;
mod discovery;
mod key_scan;
mod paging;
mod read_times;
mod sizes;
mod summary;
mod table;

pub use dead_lettered::{DeadLettered, LATELY_MS};
pub use directory::{Directory, PolicyId};
pub use key_scan::KeyScan;
pub use paging::{Cursor, Listed, Page};
pub use read_times::{Asked, ReadTimes};
pub use sizes::{NameHash, Scope, Sizes, Weight};
pub use summary::{Fingerprint, Summary, Totals};
pub use table::{Column, DataId, Databases, Event, Kept, Row, StreamTable};

use crate::base::error::Result;
use crate::base::pace::Deadline;
use crate::base::settings::{GUARD_THRESHOLD, monitor_interval};
use crate::host::Host;
use crate::stored::Kind;
use crate::stream::{GroupInfo, Groups, Stream};
use crate::work::Place;
use discovery::{Discovery, Progress};
use sizes::{Measuring, least_recorded};
use std::rc::Rc;
use std::time::Instant;

/// Receives what scans and measurements find, with the key's database selected. The `found` calls
/// come on a primary only.
pub trait Listener {
    fn measured_stream(&mut self, stream: Stream, groups: &Groups);
    /// An error says why the key cannot be read.
    fn found_stored_key(&mut self, host: &dyn Host, kind: Kind, key: &[u8]) -> Result<()>;
    fn found_stream(&mut self, stream: Stream, groups: &[GroupInfo]);
    /// Keys may have come or gone with them.
    fn slots_have_changed(&mut self, host: &dyn Host);
    /// A scan has ended, so every stored key has been reported. `may_hide_job` says whether a job
    /// at that place could not be read.
    fn found_everything(&mut self, host: &dyn Host, may_hide_job: &dyn Fn(&Place) -> bool);
}

pub struct Catalog {
    /// These are shared with code that runs inside the module's own calls, such as the filter.
    pub table: Rc<StreamTable>,
    pub sizes: Rc<Sizes>,
    pub directory: Rc<Directory>,
    pub read_times: Rc<ReadTimes>,
    discovery: Discovery,
    measuring: Measuring,
    /// While the table has much to free. Otherwise the cron's steps are enough.
    sweep_due: Option<Instant>,
    lists_streams: bool,
    /// Streams below a part of this have no record.
    threshold: u64,
}

impl Catalog {
    pub fn new(host: &dyn Host) -> Self {
        let (sizes, table) = (
            Rc::new(Sizes::new(host.clock())),
            Rc::<StreamTable>::default(),
        );
        Self {
            measuring: Measuring::new(sizes.clone()),
            sizes,
            directory: Rc::new(Directory::new(table.databases.clone())),
            read_times: Rc::new(ReadTimes::new(host, &table)),
            table,
            sweep_due: None,
            discovery: Discovery::new(host.now()),
            lists_streams: true,
            threshold: GUARD_THRESHOLD.get(),
        }
    }

    /// Whether a scan has found every stream and stored key since the data was loaded.
    pub fn is_complete(&self) -> bool {
        self.discovery.is_complete()
    }

    /// Whether every stored key has been read, and none is waiting for its slot or for the cluster.
    pub fn has_every_stored_key(&self) -> bool {
        self.discovery.has_every_stored_key()
    }

    pub fn cluster_id(&self) -> u64 {
        self.discovery.cluster_id
    }

    pub fn unreadable_keys(&self) -> u64 {
        self.discovery.unreadable()
    }

    /// Gives `scan` the directory's policies, so that it need not scan, if the directory is known
    /// to be complete.
    pub fn shorten_policy_scan(&mut self, host: &dyn Host, scan: &mut KeyScan) {
        // A replica lists no policies.
        if host.status().replica {
            return;
        }
        if self.discovery.follow_slots(host) {
            self.sizes.distrust_until_scanned();
        }
        if self.is_complete() {
            scan.skip_to(self.directory.policy_keys(host.db()));
        }
    }

    pub fn handle(&mut self, host: &dyn Host, event: Event) {
        self.table.handle(event);
        self.sweep(host);
        match event {
            Event::LoadingStarted | Event::Demoted => {}
            Event::Loaded => {
                self.read_times.note_takeover(host);
                self.sizes.distrust_until_scanned();
                self.discovery.start_over(host.now());
            }
            Event::Promoted => {
                self.read_times.note_takeover(host);
                self.sizes.remeasure_large_streams();
                self.discovery.start_over(host.now());
            }
            Event::Swapped(swap) => {
                self.directory.swap(swap);
                self.measuring.databases_were_swapped();
                self.discovery.scan_again(host.now());
            }
            Event::Flushed(_) => {
                self.sizes.remeasure_large_streams();
                self.discovery.scan_slowly();
            }
        }
    }

    pub fn on_cron(&mut self, host: &dyn Host) {
        let listed_streams =
            std::mem::replace(&mut self.lists_streams, monitor_interval().is_some());
        if listed_streams && !self.lists_streams {
            self.directory.remove_streams_without_counts();
        }
        let is_stricter =
            std::mem::replace(&mut self.threshold, GUARD_THRESHOLD.get()) > self.threshold;
        if is_stricter {
            self.sizes.remeasure_large_streams();
        }
        if self.sizes.take_wants_scan() || is_stricter || (self.lists_streams && !listed_streams) {
            self.discovery.scan_again(host.now());
        }
        self.measuring.on_cron(host);
        self.sweep(host);
    }

    pub fn sweep_due(&self) -> Option<Instant> {
        self.sweep_due
    }

    pub fn sweep(&mut self, host: &dyn Host) {
        self.sweep_due = self.table.sweep(&self.sizes).then(|| host.now());
    }

    pub fn look_for_stored_keys(&mut self, host: &dyn Host) {
        self.discovery.start_over(host.now());
    }

    pub fn scan_again_slowly(&mut self) {
        self.discovery.scan_slowly();
    }

    pub fn scan_due(&self) -> Instant {
        self.discovery.due()
    }

    pub fn measurement_due(&self) -> Option<Instant> {
        self.measuring.due()
    }

    /// When the next measurement is due that the guard may need before a client's next command.
    pub fn urgent_measurement_due(&self) -> Option<Instant> {
        self.measuring.urgent_due()
    }

    pub fn measure(&mut self, host: &dyn Host, deadline: Deadline, listener: &mut dyn Listener) {
        self.measuring.work(host, deadline, &mut |stream, groups| {
            listener.measured_stream(stream, groups);
            list_stream(&self.directory, listener, stream, groups);
        });
    }

    pub fn scan(&mut self, host: &dyn Host, deadline: Deadline, listener: &mut dyn Listener) {
        let is_primary = !host.status().replica;
        if self.discovery.take_has_new_slots() {
            self.read_times.note_takeover(host);
            listener.slots_have_changed(host);
        }
        let mut look_at = |key: &[u8]| -> Result<()> {
            let kind = Kind::of(key);
            if let Some(kind) = kind.filter(|_| is_primary) {
                listener.found_stored_key(host, kind, key)?;
            }
            let stream = Stream::new(host, key);
            if matches!(
                kind,
                Some(Kind::Job | Kind::Policy | Kind::Notes | Kind::Templates)
            ) || !matches!(stream.find(), Ok(Some(_)))
            {
                return Ok(());
            }
            stream.without_touching(|| {
                let groups = stream.listable_groups();
                self.measuring.add_scanned(stream, groups.as_ref().ok());
                if let Ok(groups) = &groups {
                    let is_large =
                        self.sizes.knows(key) || stream.require()?.length >= least_recorded();
                    if is_large || !matches!(groups, Groups::Listed(all) if all.is_empty()) {
                        list_stream(&self.directory, listener, stream, groups);
                    }
                }
                Ok(())
            })
        };
        match self.discovery.work(host, deadline, &mut look_at) {
            Progress::Unfinished => {}
            Progress::StartedOver => self.sizes.distrust_until_scanned(),
            Progress::Ended {
                has_read_stored_keys,
            } => {
                self.measuring.scan_ended();
                if has_read_stored_keys && is_primary {
                    listener
                        .found_everything(host, &|place| self.discovery.has_unreadable_near(place));
                }
            }
        }
    }
}

fn list_stream(
    directory: &Directory,
    listener: &mut dyn Listener,
    stream: Stream,
    groups: &Groups,
) {
    if Kind::of(stream.key).is_some() {
        return;
    }
    directory.add_stream(stream.host.db(), stream.key);
    if let Groups::Listed(groups) = groups
        && !stream.host.status().replica
    {
        listener.found_stream(stream, groups);
    }
}
