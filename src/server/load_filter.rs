//! Counts the commands that clients send between two slices. The filter is registered only while
//! work is waiting, so it costs nothing at any other time.

use super::context::Context;
use super::filtered::Registration;
use super::module::ServerLock;
use redis_module::raw::RedisModuleCommandFilterCtx;
use std::cell::Cell;

#[derive(Default)]
pub struct LoadFilter {
    registration: Registration,
    commands: Cell<u32>,
}

impl LoadFilter {
    pub fn start(&self, context: &Context) {
        self.registration.start(context, on_filter);
    }

    /// Answers how many commands came.
    ///
    /// # Safety
    /// This is not called from a filter.
    pub unsafe fn stop(&self, context: &Context) -> u32 {
        // SAFETY: the caller's promise.
        unsafe { self.registration.stop(context) };
        self.commands.take()
    }
}

unsafe extern "C" fn on_filter(_: *mut RedisModuleCommandFilterCtx) {
    // SAFETY: this is an entry point.
    if let Some(module) = unsafe { ServerLock::assume() }.module() {
        module
            .load_filter
            .commands
            .update(|count| count.saturating_add(1));
    }
}
