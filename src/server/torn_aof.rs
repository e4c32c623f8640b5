//! Has the AOF rewritten after a crash tore its last write.
//!
//! The server cuts such a file back to its last whole command, which can leave a `MULTI` open. The next
//! start would then drop every write since, or run half of that transaction. No event tells of the cut, but
//! the files shrink while they load.

use crate::host::{Host, Level, config, require_commands};
use redis_module::raw;
use std::cell::Cell;
use std::fs;
use std::time::{Duration, Instant};

const CAUSE: &str = "the AOF's last write was torn, and may have left a transaction open";
/// Each try forks, so the wait doubles while the rewrite keeps failing, as on a full disk.
const FIRST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Whole,
    Loading {
        bytes: u64,
    },
    Torn {
        try_at: Instant,
        next_wait: Duration,
    },
    Rewriting {
        next_wait: Duration,
    },
}

#[derive(Default)]
pub struct TornAof(Cell<State>);

impl TornAof {
    pub fn on_loading(&self, host: &dyn Host, subevent: u64) {
        self.0.set(match (subevent, self.0.get()) {
            (raw::REDISMODULE_SUBEVENT_LOADING_AOF_START, _) => State::Loading {
                bytes: bytes_on_disk(host),
            },
            (_, State::Loading { bytes }) if bytes_on_disk(host) < bytes => State::Torn {
                try_at: host.now(),
                next_wait: FIRST_WAIT,
            },
            (_, State::Loading { .. }) => State::Whole,
            (_, state) => state,
        });
    }

    /// For the cron: when the load ends, a starting server has yet to open the file for writing.
    pub fn mend(&self, host: &dyn Host) {
        self.0.set(match self.0.get() {
            State::Torn { try_at, next_wait } if host.now() >= try_at => start(host, next_wait),
            State::Rewriting { next_wait } if !is_rewriting(host) => conclude(host, next_wait),
            state => state,
        });
    }
}

fn start(host: &dyn Host, next_wait: Duration) -> State {
    let warn = |remedy: &str| host.log(Level::Warning, &format!("{CAUSE}; {remedy}"));
    if let Err(error) = require_commands(host, &[c"BGREWRITEAOF"]) {
        let reason = error.message();
        warn(&format!("rewrite it before the next restart: {reason}"));
        return State::Whole;
    }
    warn("new writes are safe from a restart once it has been rewritten");
    if is_rewriting(host) || host.read(c"BGREWRITEAOF", &[]).is_ok() {
        State::Rewriting { next_wait }
    } else {
        try_later(host, next_wait)
    }
}

fn conclude(host: &dyn Host, next_wait: Duration) -> State {
    let status = host.info(c"persistence").text("aof_last_bgrewrite_status");
    if status.as_deref() == Some("err") {
        return try_later(host, next_wait);
    }
    host.log(Level::Warning, "the torn AOF has been rewritten");
    State::Whole
}

fn try_later(host: &dyn Host, wait: Duration) -> State {
    let seconds = wait.as_secs();
    let text = format!("the torn AOF could not be rewritten; the next try is in {seconds} s");
    host.log(Level::Warning, &text);
    State::Torn {
        try_at: host.now() + wait,
        next_wait: (wait * 2).min(LONGEST_WAIT),
    }
}

fn is_rewriting(host: &dyn Host) -> bool {
    let info = host.info(c"persistence");
    ["aof_rewrite_in_progress", "aof_rewrite_scheduled"]
        .iter()
        .any(|field| info.number(field) == Some(1))
}

/// Redis 6.2 has one file in the working directory, and later servers have several in a folder there.
fn bytes_on_disk(host: &dyn Host) -> u64 {
    // The servers' defaults, for where `CONFIG` is renamed away.
    let name = config(host, "appendfilename").unwrap_or("appendonly.aof".into());
    let folder = config(host, "appenddirname").unwrap_or("appendonlydir".into());
    let parts = (fs::read_dir(folder).into_iter().flatten().flatten())
        .filter(|file| (file.file_name().as_encoded_bytes()).starts_with(name.as_bytes()))
        .map(|file| file.path());
    (parts.chain([name.clone().into()]))
        .filter_map(|path| Some(fs::metadata(path).ok()?.len()))
        .sum()
}
