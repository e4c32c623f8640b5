//! Has the AOF rewritten after a crash tore its last write.
//!
//! The server cuts such a file back to its last whole command, which can leave a `MULTI` open. The next
//! start would then drop every write since, or run half of that transaction. No event tells of the cut, but
//! the files shrink while they load.

use crate::host::{Host, Level, config};
use redis_module::raw;
use std::cell::Cell;
use std::fs;

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Whole,
    Loading {
        bytes: u64,
    },
    Torn,
}

#[derive(Default)]
pub struct TornAof(Cell<State>);

impl TornAof {
    pub fn on_loading(&self, host: &dyn Host, subevent: u64) {
        self.0.set(match (subevent, self.0.get()) {
            (raw::REDISMODULE_SUBEVENT_LOADING_AOF_START, _) => State::Loading {
                bytes: bytes_on_disk(host),
            },
            (_, State::Loading { bytes }) if bytes_on_disk(host) < bytes => State::Torn,
            _ => State::Whole,
        });
    }

    /// For the cron: when the load ends, a starting server has yet to open the file for writing.
    pub fn mend(&self, host: &dyn Host) {
        if let State::Torn = self.0.get() {
            self.0.set(State::Whole);
            let remedy = match host.read(c"BGREWRITEAOF", &[]) {
                Ok(_) => "it is being rewritten".into(),
                Err(error) => format!("rewrite it before the next restart: {}", error.message()),
            };
            let cause = "the AOF's last write was torn, and may have left a transaction open";
            host.log(Level::Warning, &format!("{cause}; {remedy}"));
        }
    }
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
