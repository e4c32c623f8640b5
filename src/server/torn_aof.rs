//! Has the AOF rewritten after a crash tore its last write.
//!
//! The server cuts such a file back to its last whole command, which can leave a `MULTI` open. The next
//! start would then drop every write since, or run half of that transaction. No event tells of the cut, but
//! the files shrink while they load.

use crate::host::{Host, Level, config};
use redis_module::raw;
use std::cell::Cell;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{self, PathBuf};
use std::time::{Duration, Instant};

/// Each try forks, so the wait doubles while the rewrite keeps failing, as on a full disk.
const FIRST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

#[derive(Default)]
enum State {
    #[default]
    Whole,
    Loading(Vec<AofFile>),
    Torn(Mending),
}

#[derive(Default)]
pub struct TornAof(Cell<State>);

impl TornAof {
    pub fn on_loading(&self, host: &dyn Host, subevent: u64) {
        self.0.set(match (subevent, self.0.take()) {
            (raw::REDISMODULE_SUBEVENT_LOADING_AOF_START, _) => State::Loading(AofFile::all(host)),
            (_, State::Loading(files)) => match files.into_iter().find(AofFile::has_shrunk) {
                Some(file) => State::Torn(Mending::begin(host, file)),
                None => State::Whole,
            },
            (_, state) => state,
        });
    }

    /// For the cron: when the load ends, a starting server has yet to open the file for writing.
    pub fn mend(&self, host: &dyn Host) {
        let mut state = self.0.take();
        if let State::Torn(mending) = &mut state {
            // `INFO` also says `ok` after a rewrite that was called off, so only the file can tell.
            if mending.file.is_replaced() {
                return host.log(Level::Warning, "the torn AOF has been rewritten");
            }
            mending.try_if_due(host);
        }
        self.0.set(state);
    }
}

struct Mending {
    file: AofFile,
    try_at: Instant,
    wait: Duration,
}

impl Mending {
    fn begin(host: &dyn Host, file: AofFile) -> Self {
        host.log(
            Level::Warning,
            "the AOF's last write was torn, and may have left a transaction open; \
             new writes are safe from a restart once it is rewritten",
        );
        Self {
            file,
            try_at: host.now(),
            wait: FIRST_WAIT,
        }
    }

    fn try_if_due(&mut self, host: &dyn Host) {
        if host.now() < self.try_at || is_rewriting(host) {
            return;
        }
        if let Err(error) = host.read(c"BGREWRITEAOF", &[]) {
            let text = "the AOF is still torn; rewrite it before the next restart";
            host.log(Level::Warning, &format!("{text}: {}", error.message()));
        }
        self.try_at = host.now() + self.wait;
        self.wait = (self.wait * 2).min(LONGEST_WAIT);
    }
}

fn is_rewriting(host: &dyn Host) -> bool {
    let info = host.info(c"persistence");
    ["aof_rewrite_in_progress", "aof_rewrite_scheduled"]
        .iter()
        .any(|field| info.number(field) == Some(1))
}

/// A file as it was before the load.
struct AofFile {
    path: PathBuf,
    inode: u64,
    bytes: u64,
}

impl AofFile {
    /// Redis 6.2 has one file in the working directory, and later servers have several in a folder there.
    fn all(host: &dyn Host) -> Vec<Self> {
        // The servers' defaults, for where `CONFIG` is renamed away.
        let name = config(host, "appendfilename").unwrap_or("appendonly.aof".into());
        let folder = config(host, "appenddirname").unwrap_or("appendonlydir".into());
        let parts = (fs::read_dir(folder).into_iter().flatten().flatten())
            .filter(|file| (file.file_name().as_encoded_bytes()).starts_with(name.as_bytes()))
            .map(|file| file.path());
        (parts.chain([name.clone().into()]))
            .filter_map(|path| {
                let found = fs::metadata(&path).ok()?;
                Some(Self {
                    // `CONFIG SET dir` changes the working directory.
                    path: path::absolute(path).ok()?,
                    inode: found.ino(),
                    bytes: found.len(),
                })
            })
            .collect()
    }

    fn has_shrunk(&self) -> bool {
        fs::metadata(&self.path).is_ok_and(|found| found.len() < self.bytes)
    }

    /// After a rewrite, Redis 6.2 has a new file in its place, and later servers have deleted it.
    fn is_replaced(&self) -> bool {
        match fs::metadata(&self.path) {
            Ok(found) => found.ino() != self.inode,
            Err(error) => error.kind() == std::io::ErrorKind::NotFound,
        }
    }
}
