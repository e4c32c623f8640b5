//! What the logic may ask of the server, by purpose.

use super::{
    Db, Direction, EntryVisitor, Info, KeyInfo, KeyVisitor, Level, Reply, ScanCursor, ServerFault,
    Shape, Status, WorkMeter, WriteBan,
};
use crate::base::clock::Clock;
use crate::base::error::Result;
use crate::base::id::Id;
use std::ffi::CStr;
use std::ops::{ControlFlow, RangeInclusive};
use std::time::{Duration, Instant};

/// The whole server, for the length of one entry point.
pub trait Host: NativeCommands + Keyspace + Condition + Environment + Rights {}

impl<T: NativeCommands + Keyspace + Condition + Environment + Rights> Host for T {}

/// Runs the server's own commands.
pub trait NativeCommands {
    /// Runs a native command that changes nothing. An error reply becomes `Err`.
    fn read(&self, command: &CStr, args: &[&[u8]]) -> Result<Reply<'_>>;
    /// Runs a native command and passes it on to replicas and the AOF.
    fn write(&self, command: &CStr, args: &[&[u8]]) -> Result<Reply<'_>>;
    fn write_ban(&self) -> &WriteBan;
    /// How many arguments [`Self::write`] has been given in this entry point.
    fn arguments_written(&self) -> u64;
    /// Counts what has been read in this entry point.
    fn work_meter(&self) -> &WorkMeter;
    /// Whether a command exists under this name.
    fn has_command(&self, command: &CStr) -> bool;
}

/// Looks at keys directly, which is cheaper than a command and does not count as a use.
pub trait Keyspace {
    fn db(&self) -> Db;
    /// False if there is no such database. The entry point restores the caller's.
    fn select(&self, db: Db) -> bool;
    /// The databases that hold a key, in order.
    fn filled_databases(&self) -> Vec<Db>;
    /// Looks at a key without counting as an access to it.
    fn key_info(&self, key: &[u8]) -> Option<KeyInfo>;
    /// Bounds on what a native command would list of this stream, if they are known without asking it.
    fn known_shape(&self, key: &[u8]) -> Option<Shape>;
    /// The Unix time at which a key expires.
    fn expires_at_ms(&self, key: &[u8]) -> Option<u64>;
    /// `UNLINK`, then `XADD` of the entry `0-1` and `PEXPIREAT`, as replicas and the AOF see it. Here
    /// it fires no event. Not for a server with [`ServerFault::ReplicatesOutOfOrder`].
    fn hollow_out_quietly(&self, key: &[u8], expires_at_ms: Option<u64>) -> Result<()>;
    /// The server's stream iterator as it is. Use [`Self::entries`].
    fn iterate(
        &self,
        key: &[u8],
        ids: RangeInclusive<Id>,
        direction: Direction,
        visit: &mut EntryVisitor,
    );
    /// Visits a stream's entries.
    fn entries(
        &self,
        key: &[u8],
        ids: RangeInclusive<Id>,
        direction: Direction,
        visit: &mut EntryVisitor,
    ) {
        // Asked to go backwards from before the first entry, the server starts at the last one
        // instead, and passes every entry in one step to find nothing.
        if direction == Direction::NewestFirst && *ids.end() < Id::MAX {
            let mut has_entry = false;
            self.iterate(
                key,
                Id::MIN..=*ids.end(),
                Direction::OldestFirst,
                &mut |_| {
                    has_entry = true;
                    ControlFlow::Break(())
                },
            );
            if !has_entry {
                return;
            }
        }
        self.iterate(key, ids, direction, visit);
    }
    /// Visits the next few keys of the database; false once all have been visited.
    fn scan(&self, cursor: &mut ScanCursor, visit: &mut KeyVisitor) -> bool;
    /// Runs `reads`, then restores the LRU idle time or LFU counter that `key` had before.
    fn without_touching(&self, key: &[u8], reads: &mut dyn FnMut());
    /// Asks for keyspace events from now on. They slow every command, so this is called only when
    /// needed.
    fn subscribe_to_keyspace(&self);
}

/// How the server is doing, and what it gets wrong.
pub trait Condition {
    fn status(&self) -> Status;
    /// Used memory as a share of `maxmemory`.
    fn memory_ratio(&self) -> f32;
    fn has_fault(&self, fault: ServerFault) -> bool;
    fn info(&self, section: &CStr) -> Box<dyn Info>;
    /// From a tick: counts the commands that clients send, until a later tick stops that.
    fn start_counting_commands(&self);
    fn stop_counting_commands(&self) -> u32;
}

/// Time, chance and output. A unit test supplies its own.
pub trait Environment {
    fn clock(&self) -> &'static dyn Clock;
    fn now(&self) -> Instant {
        self.clock().now()
    }
    /// Unix time, never later than the clock that the next native command measures idle times by.
    fn now_ms(&self) -> u64;
    fn thread_cpu_time(&self) -> Duration;
    fn random_seed(&self) -> u64;
    fn log(&self, level: Level, message: &str);
    fn publish(&self, channel: &[u8], message: &[u8]);
}

/// The server's ACL checks, for any user.
pub trait Rights {
    /// Whether the server can answer the two questions below, which are about the selected database.
    /// Redis 6.2 cannot.
    fn checks_acls(&self) -> bool;
    fn user_may_run(&self, user: &[u8], command: &[&[u8]]) -> bool;
    fn user_may_read(&self, user: &[u8], key: &[u8]) -> bool;
}
