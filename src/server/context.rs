//! The server for the length of one entry point. `host.rs` makes a `Host` of it.

use super::module::{Module, ServerLock};
use super::string::OwnedString;
use crate::base::text::printable;
use crate::host::{Db, Environment, Keyspace, Level, WorkMeter, WriteBan};
use redis_module::raw::RedisModuleCtx;
use std::cell::Cell;
use std::ffi::{CStr, CString};

/// The server during one entry point. Dropping it selects the original database again, because
/// inside a command that is the client's own.
pub struct Context {
    raw: *mut RedisModuleCtx,
    lock: ServerLock,
    /// The selected database. It is tracked here, because inside `EXEC` Valkey 9.1 reports the
    /// transaction's database instead.
    pub(super) selected: Cell<Db>,
    leaves_in: Db,
    pub(super) arguments_written: Cell<u64>,
    pub(super) work_meter: WorkMeter,
    pub(super) write_ban: WriteBan,
    /// A pause can time out in the middle of a call. Work that began under it must still see it.
    pub(super) has_seen_pause: Cell<bool>,
    pub(super) last_arguments: Cell<Vec<OwnedString>>,
}

impl Context {
    /// # Safety
    /// `raw` has a client, and the result is dropped before the current entry point returns.
    pub unsafe fn new(raw: *mut RedisModuleCtx) -> Self {
        // SAFETY: the caller's promise.
        let (db, lock) = unsafe {
            (
                api!(RedisModule_GetSelectedDb)(raw) as Db,
                ServerLock::assume(),
            )
        };
        Self {
            raw,
            lock,
            selected: Cell::new(db),
            leaves_in: db,
            arguments_written: Cell::new(0),
            work_meter: WorkMeter::default(),
            write_ban: WriteBan::default(),
            has_seen_pause: Cell::default(),
            last_arguments: Cell::default(),
        }
    }

    pub fn module(&self) -> Option<&Module> {
        self.lock.module()
    }

    pub fn leave_in(&mut self, db: Db) {
        self.leaves_in = db;
    }

    pub fn add_work(&self, units: u64) {
        self.work_meter.add(units);
    }

    pub fn raw(&self) -> *mut RedisModuleCtx {
        self.raw
    }

    pub(super) fn observe_own(&self, command: &CStr, args: &[&[u8]]) {
        if let Some(module) = self.module() {
            (module.filter).observe_own(command.to_bytes(), args, || self.now_ms());
        }
    }

    pub fn flags(&self) -> u32 {
        // SAFETY: the context is valid.
        unsafe { api!(RedisModule_GetContextFlags)(self.raw) as u32 }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if self.db() != self.leaves_in {
            self.select(self.leaves_in);
        }
    }
}

/// # Safety
/// `context` is valid or null.
pub unsafe fn log(context: *mut RedisModuleCtx, level: Level, message: &str) {
    let level = match level {
        Level::Notice => c"notice",
        Level::Warning => c"warning",
    };
    let line = CString::new(printable(message.as_bytes())).unwrap_or_default();
    // SAFETY: the format takes exactly the one string; the message is never the format.
    unsafe { api!(RedisModule_Log)(context, level.as_ptr(), c"%s".as_ptr(), line.as_ptr()) }
}
