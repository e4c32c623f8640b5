//! Whether data may be added. The module's own calls are not held to `maxmemory`.
//!
//! Being over the limit is not enough to refuse: a server that evicts hovers around it.

use crate::base::error::{Code, Result, refuse};
use crate::base::text::size;
use crate::host::Host;

/// The server evicts only when a client sends a command, so background work stops this far over
/// the limit until one does.
const LARGEST_OVERSHOOT: f32 = 1.05;

/// Whether the server answers `OOM` to a client that adds data.
pub fn is_full(host: &dyn Host) -> bool {
    let status = host.status();
    status.over_memory_limit && !(status.evicts && has_keys_to_evict(host))
}

fn has_keys_to_evict(host: &dyn Host) -> bool {
    let policy = host.info(c"memory").text("maxmemory_policy");
    if policy.is_some_and(|policy| policy.starts_with("allkeys")) {
        return true;
    }
    let keyspace = host.info(c"keyspace");
    let mut lines = host
        .filled_databases()
        .into_iter()
        .filter_map(|db| keyspace.text(&format!("db{db}")));
    lines.any(|line| !line.contains(",expires=0,"))
}

/// The check for a client's command. The server has already evicted what it could before running
/// it.
pub fn require_memory(host: &dyn Host) -> Result<()> {
    if is_full(host) {
        return Err(Code::Oom.with(
            "command not allowed when used memory > 'maxmemory'; the entries stay where they are",
        ));
    }
    Ok(())
}

pub fn has_room_in_background(host: &dyn Host) -> bool {
    !host.status().over_memory_limit || (host.memory_ratio() <= LARGEST_OVERSHOOT && !is_full(host))
}

/// How much may be written past `maxmemory`: this fraction of it, and at least these bytes.
const OVERDRAFT: (f64, f64) = (0.01, 1_048_576.0);

/// Lets a full server make the small writes that a larger release of memory is waiting for. All
/// figures are shares of `maxmemory`.
#[derive(Default)]
pub struct Overdraft {
    /// The memory in use before the first of these writes.
    level: f32,
    written: f32,
    /// The memory in use before the write that is under way.
    before: Option<f32>,
}

impl Overdraft {
    /// [`Overdraft::end_write`] must follow the write.
    pub fn begin_write(&mut self, host: &dyn Host) -> bool {
        let used = host.memory_ratio();
        // Memory that has been freed since pays for them.
        self.written = self.written.min(used - self.level).max(0.0);
        if self.written == 0.0 {
            self.level = used;
        }
        let limit = host.info(c"memory").number("maxmemory").unwrap_or(0);
        let is_allowed = f64::from(self.written) < OVERDRAFT.0.max(OVERDRAFT.1 / limit as f64);
        self.before = is_allowed.then_some(used);
        is_allowed
    }

    pub fn end_write(&mut self, host: &dyn Host) {
        if let Some(before) = self.before.take() {
            self.written += (host.memory_ratio() - before).max(0.0);
        }
    }

    /// The server has room again.
    pub fn clear(&mut self) {
        self.written = 0.0;
    }
}

/// What a copy that takes a while leaves to the clients: this fraction of the limit, up to
/// [`LARGEST_RESERVE`].
const RESERVE_DIVISOR: u64 = 20;
const LARGEST_RESERVE: u64 = 32 << 20;

/// How much a temporary copy of data may add now, without causing an eviction or a client's `OOM`.
pub struct CopyRoom {
    spare: u64,
    needed: u64,
    limit_name: &'static str,
}

impl CopyRoom {
    /// A brief copy is followed at once by the freeing of its original.
    pub fn read(host: &dyn Host, is_brief: bool) -> Self {
        let memory = host.info(c"memory");
        let number = |field| memory.number(field).filter(|&bytes| bytes > 0);
        let (limit, used, limit_name) = match number("maxmemory") {
            // The ratio leaves out the buffers that do not count towards the limit.
            Some(limit) => (
                limit,
                (limit as f64 * f64::from(host.memory_ratio())) as u64,
                "maxmemory",
            ),
            None => (
                number("total_system_memory").unwrap_or(u64::MAX),
                number("used_memory").unwrap_or(0),
                "the machine's memory",
            ),
        };
        let (spare, needed) = match is_brief {
            // That makes nothing worse on a server that already refuses writes.
            true if is_full(host) => (u64::MAX, 0),
            true => (limit.saturating_sub(used), 0),
            false => (
                limit.saturating_sub(used),
                (limit / RESERVE_DIVISOR).clamp(1, LARGEST_RESERVE),
            ),
        };
        Self {
            spare,
            needed,
            limit_name,
        }
    }

    pub fn take(&mut self, bytes: u64) -> Result<()> {
        self.needed = self.needed.saturating_add(bytes);
        if self.needed > self.spare {
            refuse!(
                "the copy needs {} of room under {}, and there is {}",
                size(self.needed),
                self.limit_name,
                size(self.spare)
            );
        }
        Ok(())
    }
}

pub fn evicted_keys(host: &dyn Host) -> u64 {
    host.info(c"stats").number("evicted_keys").unwrap_or(0)
}

/// Whether a key that has gone may have been evicted, also if the limit has been lifted since.
pub fn may_have_evicted(host: &dyn Host) -> bool {
    host.status().evicts || evicted_keys(host) > 0
}
