//! The server's scan of a database's keys.

use super::context::Context;
use super::keys::type_of;
use super::string::bytes_of;
use crate::base::panics::catch_panic;
use crate::host::{KeyType, KeyVisitor, ScanCursor};
use redis_module::raw::{RedisModuleCtx, RedisModuleKey, RedisModuleScanCursor, RedisModuleString};
use std::ffi::c_void;

/// Hash buckets for each call of [`scan`].
const BUCKETS_PER_SCAN: usize = 16;

struct ServerCursor(*mut RedisModuleScanCursor);

impl Drop for ServerCursor {
    fn drop(&mut self) {
        // SAFETY: the cursor is ours.
        unsafe { api!(RedisModule_ScanCursorDestroy)(self.0) }
    }
}

pub fn scan(context: &Context, cursor: &mut ScanCursor, mut visit: &mut KeyVisitor) -> bool {
    unsafe extern "C" fn on_key(
        _: *mut RedisModuleCtx,
        name: *mut RedisModuleString,
        key: *mut RedisModuleKey,
        visit: *mut c_void,
    ) {
        let _ = catch_panic(|| {
            // SAFETY: `visit` is what `scan` passed, and the rest is valid during this call.
            unsafe {
                (*visit.cast::<&mut KeyVisitor>())(
                    bytes_of(name),
                    type_of(key).unwrap_or(KeyType::Other),
                )
            };
            Ok(())
        });
    }

    let create = || {
        // SAFETY: takes no arguments.
        let cursor = unsafe { api!(RedisModule_ScanCursorCreate)() };
        Box::new(ServerCursor(cursor)) as _
    };
    let Some(cursor) = cursor
        .0
        .get_or_insert_with(create)
        .downcast_ref::<ServerCursor>()
    else {
        return false;
    };
    let visit = (&raw mut visit).cast();
    // SAFETY: the context and the cursor are valid, `visit` outlives the calls, and a `KeyVisitor`
    // cannot reach the keys.
    (0..BUCKETS_PER_SCAN).all(
        |_| unsafe { api!(RedisModule_Scan)(context.raw(), cursor.0, Some(on_key), visit) } != 0,
    )
}
