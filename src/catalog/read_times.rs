//! When each group and each consumer last asked for entries.
//!
//! The server's own idle times miss a reader that is blocked, before Redis 7.2 one that polls and gets
//! nothing, and anything that a reader did before this server took over.

use super::{Column, Kept, NameHash, Row, StreamTable};
use crate::base::error::{Result, refuse};
use crate::stream::Group;
use std::cell::Cell;
use std::hash::BuildHasher;
use std::rc::Rc;
use std::time::Instant;

use foldhash::fast::FixedState;

use crate::base::clock::Clock;
use crate::base::text::{duration, shown};
use crate::host::{Host, ListedClient, ServerFault};

/// Past this many groups and consumers, the older half is forgotten.
const MOST_READERS: usize = 50_000;
/// What a read with no `COUNT` is taken to ask for.
const WITHOUT_COUNT: u64 = 1 << 32;

/// In milliseconds since the module was loaded.
#[derive(Clone, Copy, Default)]
struct Read {
    at_ms: u64,
    blocks_until_ms: u64,
    /// The sum of the `COUNT`s so far.
    asked: u64,
}

/// How many entries a group's readers have asked for, up to some moment.
#[derive(Clone, Copy)]
pub struct Asked {
    entries: u64,
    counted_since_ms: u64,
}

impl Asked {
    pub fn since(self, earlier: Self) -> Option<u64> {
        let is_comparable =
            self.counted_since_ms == earlier.counted_since_ms && self.entries < u64::MAX;
        self.entries
            .checked_sub(earlier.entries)
            .filter(|_| is_comparable)
    }
}

pub struct ReadTimes {
    clock: &'static dyn Clock,
    loaded: Instant,
    /// In any database, since the filter is not told which.
    reads: Rc<Column<Read>>,
    /// Reads before this moment may be missing. `None` while no filter runs.
    complete_since_ms: Cell<Option<u64>>,
    /// When this server got data that consumers have been reading elsewhere.
    taken_over_ms: Cell<Option<u64>>,
    has_older_data: bool,
    is_wanted: Cell<bool>,
}

fn reader_of(key: &[u8], group: &[u8], consumer: Option<&[u8]>) -> Row {
    Row {
        part: NameHash(FixedState::default().hash_one((group, consumer))),
        ..Row::named(key)
    }
}

impl ReadTimes {
    pub fn new(host: &dyn Host, table: &StreamTable) -> Self {
        Self {
            clock: host.clock(),
            loaded: host.now(),
            has_older_data: !host.filled_databases().is_empty(),
            reads: table.add_column(Kept::WhileMeasured, usize::MAX),
            complete_since_ms: Cell::default(),
            taken_over_ms: Cell::default(),
            is_wanted: Cell::default(),
        }
    }

    fn now_ms(&self) -> u64 {
        self.clock.since(self.loaded).as_millis() as u64 + 1
    }

    /// Whether a command has asked, so that a filter should run although the guard is off.
    pub fn is_wanted(&self) -> bool {
        self.is_wanted.get()
    }

    /// The end of the time in which reads went unseen, for a filter that starts now. 0 if there were none.
    fn unseen_until_ms(&self, host: &dyn Host) -> u64 {
        let has_had_reads = host
            .info(c"commandstats")
            .text("cmdstat_xreadgroup")
            .is_some();
        // From Redis 7.2 a read that is still blocked has not been counted.
        let may_have_readers = host.info(c"clients").number("blocked_clients") > Some(0);
        if has_had_reads || may_have_readers {
            self.now_ms()
        } else {
            0
        }
    }

    /// Says whether a filter runs.
    pub fn set_watching(&self, host: &dyn Host, is_watching: bool) {
        (self.complete_since_ms).update(|since| {
            is_watching.then(|| since.unwrap_or_else(|| self.unseen_until_ms(host)))
        });
    }

    pub fn note_takeover(&self, host: &dyn Host) {
        self.taken_over_ms
            .set(host.filled_databases().first().map(|_| self.now_ms()));
    }

    /// Whether some of the data has had a life before this server, or before the module.
    pub fn has_taken_over(&self) -> bool {
        self.taken_over_ms.get().is_some() || self.has_older_data
    }

    /// Whether the filter has seen all that clients have done with the data in the last `ms`.
    pub fn has_watched_for(&self, ms: u64) -> bool {
        let (filtered, loaded) = (
            self.complete_since_ms.get(),
            self.has_older_data.then_some(1),
        );
        let unseen_until_ms = filtered.max(loaded).max(self.taken_over_ms.get());
        filtered.is_some() && unseen_until_ms.is_some_and(|at| at == 0 || self.now_ms() - at >= ms)
    }

    /// A `block_ms` of 0 is for ever.
    pub fn note(
        &self,
        key: &[u8],
        group: &[u8],
        consumer: &[u8],
        count: Option<u64>,
        block_ms: Option<u64>,
    ) {
        let (now_ms, reads) = (self.now_ms(), &self.reads);
        let until_ms = match block_ms {
            Some(0) => u64::MAX,
            ms => now_ms.saturating_add(ms.unwrap_or(0)),
        };
        for consumer in [None, Some(consumer)] {
            reads.change_or_add(reader_of(key, group, consumer), |read| {
                *read = Read {
                    at_ms: now_ms,
                    blocks_until_ms: read.blocks_until_ms.max(until_ms),
                    asked: read.asked.saturating_add(count.unwrap_or(WITHOUT_COUNT)),
                }
            });
        }
        if reads.count() > MOST_READERS {
            let mut times = Vec::new();
            reads.visit(Row::ALL, |read| times.push(read.at_ms));
            let (_, &mut median_ms, _) = times.select_nth_unstable(MOST_READERS / 2);
            reads.retain(|read| read.at_ms > median_ms);
            (self.complete_since_ms).update(|since| since.map(|ms| ms.max(median_ms + 1)));
        }
    }

    /// `None` while no filter runs.
    pub fn asked(&self, group: Group) -> Option<Asked> {
        let reader = reader_of(group.stream.key, group.name, None);
        Some(Asked {
            entries: self.reads.get(reader).map_or(0, |read| read.asked),
            counted_since_ms: self.complete_since_ms.get().max(self.taken_over_ms.get())?,
        })
        .filter(|_| self.complete_since_ms.get().is_some())
    }

    /// Refuses unless the group, or its `consumer`, has surely not been reading for `idle_ms`.
    pub fn require_idle(&self, group: Group, consumer: Option<&[u8]>, idle_ms: u64) -> Result<()> {
        let (host, now_ms) = (group.stream.host, self.now_ms());
        let reader = match consumer {
            Some(name) => format!("consumer {} of group {}", shown(name), shown(group.name)),
            None => format!("a consumer of group {}", shown(group.name)),
        };
        self.is_wanted.set(true);
        let unseen_until_ms = Some(
            self.complete_since_ms
                .get()
                .unwrap_or_else(|| self.unseen_until_ms(host)),
        )
        .filter(|&ms| ms > 0);
        let read = self
            .reads
            .get(reader_of(group.stream.key, group.name, consumer));
        let may_block_from_ms = read
            .filter(|read| read.blocks_until_ms > now_ms)
            .map(|read| read.at_ms);
        if may_block_from_ms
            .max(unseen_until_ms)
            .is_some_and(|ms| has_blocked_reader(host, now_ms.saturating_sub(ms)))
        {
            refuse!(
                "{reader} may be waiting in a blocking read; stop it first, and IFIDLE will know \
                 once CLIENT LIST no longer shows that read"
            );
        }
        let last_ms = read.map(|read| {
            if read.blocks_until_ms > now_ms {
                read.at_ms
            } else {
                read.blocks_until_ms
            }
        });
        if let Some(ago_ms) = last_ms.map(|ms| now_ms - ms).filter(|&ms| ms < idle_ms) {
            refuse!(
                "{reader} was reading up to {ago_ms} ms ago, within IFIDLE {idle_ms}; stop it first"
            );
        }
        let unseen_until_ms =
            unseen_until_ms.filter(|_| host.has_fault(ServerFault::PollsLeaveNoTrace));
        match unseen_until_ms
            .max(self.taken_over_ms.get())
            .map(|ms| now_ms.saturating_sub(ms))
        {
            Some(known_ms) if known_ms < idle_ms => refuse!(
                "this server has known the readers for only {}, so it cannot tell whether {reader} is \
                 running; IFIDLE {idle_ms} will know in {} ms",
                duration(known_ms),
                idle_ms - known_ms
            ),
            _ => Ok(()),
        }
    }
}

/// Whether some client of this database has been blocked in a group's read for `ms`. The server does not
/// tell on which key, and gives the time in whole seconds.
fn has_blocked_reader(host: &dyn Host, ms: u64) -> bool {
    let is_reader = |client: ListedClient| {
        let command = client.field("cmd");
        client.field("flags").contains(&b'b')
            && (command.ends_with(b"xreadgroup") || command == b"stream.receive")
            && client.number("db") == u64::from(host.db())
            && client.number("idle") + 1 >= ms / 1000
    };
    host.read(c"CLIENT", &[b"LIST"])
        .map_or(true, |reply| ListedClient::all(&reply).any(is_reader))
}
