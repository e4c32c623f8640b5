//! The entry point of the command filter, which is registered only while it is needed.

use super::context::Context;
use super::filter_api::{FilteredWords, NOT_FOR_OWN_CALLS};
use super::filtered::Filtered;
use super::module::{Module, ServerLock};
use super::timer;
use crate::base::panics::catch_panic;
use redis_module::raw::RedisModuleCommandFilterCtx;

/// # Safety
/// This is not called from a filter.
pub unsafe fn follow_needs(context: &Context, module: &Module) {
    module.filter.choose_mode(context);
    let registration = &module.filter_registration;
    // SAFETY: the context is valid, and the rest is the caller's promise.
    unsafe {
        match module.filter.is_needed() {
            true => registration.start(context.raw(), on_filter, NOT_FOR_OWN_CALLS),
            false => registration.stop(context.raw()),
        }
    }
}

unsafe extern "C" fn on_filter(filter: *mut RedisModuleCommandFilterCtx) {
    // SAFETY: this is an entry point, and the filter context is valid during it.
    let (lock, words) = unsafe { (ServerLock::assume(), FilteredWords::new(filter)) };
    let _ = catch_panic(|| {
        if let Some(module) = lock.module()
            && (module.filter).inspect(&module.runtime, &mut Filtered { words, module })
        {
            // SAFETY: the detached context has a client and lives as long as the module.
            timer::fire_soon(&unsafe { Context::new(module.detached) }, module);
        }
        Ok(())
    });
}
