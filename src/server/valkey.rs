//! What Valkey needs beyond Redis.
//!
//! Valkey 9.1.0 runs keyspace handlers on the client whose command fired the event, after
//! selecting the event's database, and never selects the old one again. So while any module
//! subscribes, `MOVE` and `COPY … DB` leave their client in the wrong database. This module's
//! subscription would cause that, so it puts the client back. Where a handler gets a spare
//! client instead, the repair does nothing.

use super::context::Context;
use super::filter::Filtered;
use super::{OK, keys};
use crate::guard::{COPY_COMMAND, Native, Words};
use crate::host::{Db, Host};
use crate::shield::shielded;
use redis_module::raw::{self, RedisModuleCommandFilterCtx};
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

pub fn is_valkey() -> bool {
    let mut found: *mut c_void = null_mut();
    // SAFETY: `found` is a place for one function pointer.
    unsafe {
        api!(RedisModule_GetApi)(c"ValkeyModule_Alloc".as_ptr(), (&raw mut found).cast()) == OK
    }
}

/// The database that the running `MOVE` or `COPY` was sent in.
#[derive(Default)]
pub struct Origin {
    is_needed: Cell<bool>,
    db: Cell<Option<Db>>,
}

impl Origin {
    /// To be called with the subscription to keyspace events.
    pub fn start(&self, context: &Context) {
        if is_valkey() && !self.is_needed.replace(true) {
            let flags = raw::REDISMODULE_CMDFILTER_NOSELF as c_int;
            // SAFETY: the context is valid; unloading removes the filter.
            unsafe {
                api!(RedisModule_RegisterCommandFilter)(context.raw(), Some(on_filter), flags)
            };
        }
    }

    pub fn is_needed(&self) -> bool {
        self.is_needed.get()
    }

    pub fn set(&self, db: Option<Db>) {
        self.db.set(db);
    }

    /// Makes `context` name the event's database now, and the client's own once it is dropped.
    pub fn repair(&self, context: &mut Context, event: &[u8], key: &[u8]) {
        match event {
            b"move_from" => self.set(Some(context.db())),
            b"move_to" | b"copy_to" => {
                // Inside `EXEC` the server names the transaction's database, not the event's.
                let named = context.db();
                context.select(keys::db_of(context, key).unwrap_or(named));
                context.leave_in(self.db.take().unwrap_or(named));
            }
            _ => {}
        }
    }
}

/// No event names the database that a copy comes from, and a filter is not told. So a `COPY`
/// that names a database goes through a command of the module's, which knows.
unsafe extern "C" fn on_filter(filter: *mut RedisModuleCommandFilterCtx) {
    let _ = shielded(|| {
        // SAFETY: the filter context is valid during this call.
        let mut command = unsafe { Filtered::new(filter) };
        if Native::of(command.word(0)) == Some(Native::Copy)
            && (3..command.count()).any(|index| command.word(index).eq_ignore_ascii_case(b"DB"))
        {
            command.redirect_to(COPY_COMMAND);
        }
        Ok(())
    });
}
