//! Whether data may be added. The module's own calls are not held to `maxmemory`.
//!
//! Being over the limit is not enough to refuse: a server that evicts hovers around it.

use crate::base::error::{Code, Result};
use crate::host::Host;

/// The server evicts only when a client sends a command, so background work stops this far over
/// the limit until one does.
const LARGEST_OVERSHOOT: f32 = 1.05;

/// Whether the server answers `OOM` to a client that adds data.
fn is_full(host: &dyn Host) -> bool {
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
