//! Finds streams and stored keys by scanning the key space in slices.
//!
//! Keyspace events cannot do this: they slow every command, and slot migration sends none. The scan
//! runs at full pace when the data is new to this server. It runs slowly when `INFO commandstats`
//! shows a command that may have created something.

use super::KeyScan;
use crate::base::error::{Code, Error, Result};
use crate::base::pace::Deadline;
use crate::base::settings::monitor_interval;
use crate::base::text::shown;
use crate::base::value::Bytes;
use crate::host::{Db, Host, KeyType, Level};
use crate::stored::Kind;
use crate::stream::slot;
use crate::work::Place;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

const CHECK_EVERY: Duration = Duration::from_secs(1);
/// A slow scan works for the first span and then rests for the second: 0.3% of a core.
const TRICKLE: (Duration, Duration) = (Duration::from_micros(300), Duration::from_millis(90));
/// A slow scan runs at least this often, to find what no command count reveals, such as a stored
/// key written by hand.
const RESCAN_AFTER: Duration = Duration::from_secs(600);

/// The `INFO commandstats` fields of commands that bring a stream with groups to a new place.
/// Redis 6.2 counts `XGROUP` as a whole.
const ARRIVALS: [&str; 4] = [
    "cmdstat_xgroup|create",
    "cmdstat_xgroup",
    "cmdstat_restore",
    "cmdstat_restore-asking",
];
const RELOCATIONS: [&str; 4] = [
    "cmdstat_rename",
    "cmdstat_renamenx",
    "cmdstat_move",
    "cmdstat_copy",
];

/// Takes a stream or a stored key of the selected database. An error says why it cannot be read.
pub type LookAt<'a> = dyn FnMut(&[u8]) -> Result<()> + 'a;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Pace {
    Trickle,
    Full,
}

struct Scan {
    pace: Pace,
    db: Db,
    keys: KeyScan,
    unreadable: BTreeSet<Place>,
    has_missed_stored_key: bool,
}

impl Scan {
    fn new(pace: Pace) -> Self {
        Self {
            pace,
            db: 0,
            keys: KeyScan::of_database(false),
            unreadable: BTreeSet::new(),
            has_missed_stored_key: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Unfinished,
    /// This node's slots have changed, so keys may have come unseen.
    StartedOver,
    Ended {
        has_read_stored_keys: bool,
    },
}

pub struct Discovery {
    scan: Option<Scan>,
    /// Another scan is due when this one ends.
    wanted: Option<Pace>,
    /// Whether a scan has covered the data since it was loaded.
    complete: bool,
    /// Whether a scan has read every stored key since the data came to this server.
    has_every_stored_key: bool,
    has_seen_streams: bool,
    next_turn: Instant,
    next_check: Instant,
    last_scan: Instant,
    counts: Option<String>,
    slots: Option<String>,
    has_new_slots: bool,
    /// The same number on every primary of one cluster, and 0 elsewhere.
    pub cluster_id: u64,
    unreadable: BTreeSet<Place>,
}

impl Discovery {
    pub fn new(now: Instant) -> Self {
        Self {
            scan: None,
            wanted: Some(Pace::Full),
            complete: false,
            has_every_stored_key: false,
            has_seen_streams: false,
            next_turn: now,
            next_check: now,
            last_scan: now,
            counts: None,
            slots: None,
            has_new_slots: false,
            cluster_id: 0,
            unreadable: BTreeSet::new(),
        }
    }

    pub fn start_over(&mut self, now: Instant) {
        *self = Self {
            unreadable: std::mem::take(&mut self.unreadable),
            slots: self.slots.take(),
            has_new_slots: self.has_new_slots,
            cluster_id: self.cluster_id,
            ..Self::new(now)
        };
    }

    /// Like [`Discovery::start_over`], for data that was here before and whose stored keys are known.
    pub fn scan_again(&mut self, now: Instant) {
        let has_every_stored_key = self.has_every_stored_key;
        self.start_over(now);
        self.has_every_stored_key = has_every_stored_key;
    }

    pub fn is_complete(&self) -> bool {
        self.complete
    }

    pub fn has_every_stored_key(&self) -> bool {
        self.has_every_stored_key
    }

    /// Whether a stored key that cannot be read lies in the database and slot of `place`.
    pub fn has_unreadable_near(&self, place: &Place) -> bool {
        let is_near =
            |other: &Place| other.db == place.db && slot::of(&other.key) == slot::of(&place.key);
        self.unreadable.iter().any(is_near)
    }

    pub fn scan_slowly(&mut self) {
        self.wanted = self.wanted.max(Some(Pace::Trickle));
    }

    /// Restarts the scan if this node's slots have changed, and answers whether they have. The scan
    /// under way may already have passed the place of the keys that arrived.
    pub fn follow_slots(&mut self, host: &dyn Host) -> bool {
        let nodes = host
            .status()
            .cluster
            .then(|| cluster_text(host, b"NODES"))
            .flatten();
        let slots = nodes.as_deref().and_then(|nodes| own_slots(host, nodes));
        // Each line starts with a node's random ID, in hexadecimal.
        let ids = nodes
            .iter()
            .flat_map(|nodes| nodes.lines())
            .filter(|line| !line.contains("handshake"));
        let lowest = ids
            .filter_map(|line| u64::from_str_radix(line.get(..8)?, 16).ok())
            .min();
        self.cluster_id = lowest.filter(|_| !host.status().replica).unwrap_or(0);
        let has_changed = slots.is_some() && slots != self.slots;
        if has_changed {
            (self.slots, self.complete, self.has_every_stored_key) = (slots, false, false);
            (self.scan, self.wanted, self.next_turn) = (None, Some(Pace::Full), host.now());
            self.has_new_slots = true;
        }
        has_changed
    }

    pub fn take_has_new_slots(&mut self) -> bool {
        std::mem::take(&mut self.has_new_slots)
    }

    pub fn unreadable(&self) -> u64 {
        self.unreadable.len() as u64
    }

    pub fn due(&self) -> Instant {
        if self.scan.is_some() || self.wanted.is_some() {
            self.next_turn
        } else {
            self.next_check
        }
    }

    pub fn work(&mut self, host: &dyn Host, deadline: Deadline, look_at: &mut LookAt) -> Progress {
        let now = host.now();
        if now >= self.next_check {
            self.next_check =
                now + monitor_interval().map_or(CHECK_EVERY, |interval| interval.min(CHECK_EVERY));
            if self.has_signs_of_change(host) {
                self.scan_slowly();
            }
            if self.follow_slots(host) {
                return Progress::StartedOver;
            }
        }
        if self.wanted > self.scan.as_ref().map(|scan| scan.pace) {
            self.scan = self.wanted.take().map(Scan::new);
        }
        let Some(mut scan) = self.scan.take() else {
            return Progress::Unfinished;
        };
        let deadline = match scan.pace {
            Pace::Full => deadline,
            Pace::Trickle => {
                self.next_turn = now + TRICKLE.1;
                Deadline::after(host.clock(), deadline.remaining().min(TRICKLE.0))
            }
        };
        while self.step(host, &mut scan, look_at) {
            if deadline.is_due() {
                self.scan = Some(scan);
                return Progress::Unfinished;
            }
        }
        if self.follow_slots(host) {
            return Progress::StartedOver;
        }
        self.complete = true;
        self.has_every_stored_key = !scan.has_missed_stored_key;
        self.last_scan = now;
        self.unreadable = scan.unreadable;
        Progress::Ended {
            has_read_stored_keys: !scan.has_missed_stored_key,
        }
    }

    fn has_signs_of_change(&mut self, host: &dyn Host) -> bool {
        let stats = host.info(c"commandstats");
        let relocations = if self.has_seen_streams {
            &RELOCATIONS[..]
        } else {
            &[]
        };
        let calls = |field: &&str| Some(stats.text(field)?.split(',').next()?.to_owned());
        let counts = Some(
            ARRIVALS
                .iter()
                .chain(relocations)
                .filter_map(calls)
                .collect(),
        );
        let counts_changed = std::mem::replace(&mut self.counts, counts) != self.counts;
        counts_changed || (self.scan.is_none() && host.clock().since(self.last_scan) > RESCAN_AFTER)
    }

    /// Looks at one key, or moves the cursor on. False once every database has been scanned.
    fn step(&mut self, host: &dyn Host, scan: &mut Scan, look_at: &mut LookAt) -> bool {
        if !host.select(scan.db) {
            return false;
        }
        let is_wanted = |key: &[u8], kind| kind == KeyType::Stream || Kind::of(key).is_some();
        if scan.keys.is_over() {
            (scan.db, scan.keys) = (scan.db + 1, KeyScan::of_database(false));
        } else if let Ok(Some(key)) = scan.keys.step(host, is_wanted) {
            self.has_seen_streams |= Kind::of(&key).is_none();
            if let Err(error) = look_at(&key) {
                self.note_failure(host, scan, key, &error);
            }
        }
        true
    }

    fn note_failure(&mut self, host: &dyn Host, scan: &mut Scan, key: Bytes, error: &Error) {
        // Its slot is on the way here, or the cluster is not up yet.
        if error.is(Code::TryAgain) {
            scan.has_missed_stored_key = true;
            return self.scan_slowly();
        }
        let place = Place { db: scan.db, key };
        if !self.unreadable.contains(&place) {
            let (key, db, cause) = (shown(&place.key), place.db, error.message());
            host.log(
                Level::Warning,
                &format!("leaving the stored key {key} in db {db} alone: {cause}"),
            );
        }
        scan.unreadable.insert(place);
    }
}

fn cluster_text(host: &dyn Host, subcommand: &[u8]) -> Option<String> {
    let reply = host.read(c"CLUSTER", &[subcommand]).ok()?;
    Some(String::from_utf8_lossy(reply.reader().bytes().ok()?).into_owned())
}

/// This node's slots and the state of the cluster: what decides which keys it can work on.
fn own_slots(host: &dyn Host, nodes: &str) -> Option<String> {
    let myself = nodes.lines().find(|line| line.contains("myself"))?;
    let info = cluster_text(host, b"INFO")?;
    let slots: Vec<_> = myself
        .split(' ')
        .skip(8)
        .filter(|word| !word.starts_with('['))
        .collect();
    Some(format!(
        "{} {}",
        info.lines().find(|line| line.contains("cluster_state:"))?,
        slots.join(" ")
    ))
}
