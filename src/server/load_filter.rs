//! Notices whether a client sends a command between two slices. The filter is registered only for
//! that moment, so it costs nothing at any other time.

use super::context::Context;
use super::filtered::Registration;
use super::module::ServerLock;
use redis_module::raw::RedisModuleCommandFilterCtx;
use std::cell::Cell;

#[derive(Default)]
pub struct LoadFilter {
    registration: Registration,
    has_seen_command: Cell<bool>,
}

impl LoadFilter {
    pub fn start(&self, context: &Context) {
        self.registration.start(context, on_filter);
    }

    /// Answers whether a command came.
    ///
    /// # Safety
    /// This is not called from a filter.
    pub unsafe fn stop(&self, context: &Context) -> bool {
        // SAFETY: the caller's promise.
        unsafe { self.registration.stop(context) };
        self.has_seen_command.take()
    }
}

unsafe extern "C" fn on_filter(_: *mut RedisModuleCommandFilterCtx) {
    // SAFETY: this is an entry point.
    if let Some(module) = unsafe { ServerLock::assume() }.module() {
        module.load_filter.has_seen_command.set(true);
    }
}
