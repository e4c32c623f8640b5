//! `INFO safestream`. The server does not escape fields, so no user's bytes go in.

use super::context::Context;
use super::module::ServerLock;
use crate::base::panics::{catch_panic, fault};
use crate::base::{counters, settings};
use redis_module::raw::RedisModuleInfoCtx;
use std::ffi::{CString, c_int};

pub fn register_section(context: &Context) {
    // SAFETY: the context is valid.
    unsafe { api!(RedisModule_RegisterInfoFunc)(context.raw(), Some(on_info)) };
}

unsafe extern "C" fn on_info(info: *mut RedisModuleInfoCtx, for_crash_report: c_int) {
    let _ = catch_panic(|| {
        // SAFETY: the server's context; an empty name stands for the module's.
        if unsafe { api!(RedisModule_InfoAddSection)(info, c"".as_ptr()) } != super::OK {
            return Ok(());
        }
        fault::site("info");
        let add = |name: &str, value: String| {
            if let (Ok(name), Ok(value)) =
                (CString::new(name.replace('-', "_")), CString::new(value))
            {
                // SAFETY: the server's context; it copies both strings.
                unsafe {
                    api!(RedisModule_InfoAddFieldCString)(info, name.as_ptr(), value.as_ptr())
                };
            }
        };
        add("version", env!("CARGO_PKG_VERSION").into());
        // SAFETY: this is an entry point. In a crash it may be on another thread, without the lock.
        let lock = (for_crash_report == 0).then(|| unsafe { ServerLock::assume() });
        let module = lock.as_ref().and_then(ServerLock::module);
        let gauges = module.and_then(|module| Some(module.runtime.try_borrow().ok()?.gauges()));
        for (name, value) in gauges.into_iter().flatten().chain(counters::totals()) {
            add(name, value.to_string());
        }
        for setting in settings::ALL {
            add(setting.name, setting.text());
        }
        Ok(())
    });
}
