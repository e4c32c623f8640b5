//! The command filter behind the guard. It runs for every command, so its first steps are cheap.

use super::context::Context;
use super::filtered::Filtered;
use super::module::{Module, ServerLock};
use crate::base::panics::{catch_panic, fault};
use crate::base::settings::{self, GuardMode};
use crate::catalog::{Native, Words};
use crate::guard::is_guarded;
use redis_module::raw::RedisModuleCommandFilterCtx;

/// Registers or removes the filter, as the `guard` setting says.
///
/// # Safety
/// This is not called from a filter.
pub unsafe fn follow_setting(context: &Context) {
    let Some(module) = context.module() else {
        return;
    };
    let is_wanted = settings::guard_mode() != GuardMode::Off;
    if is_wanted == module.guard_filter.is_active() {
        return;
    }
    module.sizes.set_tracking(is_wanted);
    if is_wanted {
        module.guard_filter.start(context, on_filter);
        module.guard.users.read(context);
    } else {
        // SAFETY: the caller's promise.
        unsafe { module.guard_filter.stop(context) };
    }
}

unsafe extern "C" fn on_filter(filter: *mut RedisModuleCommandFilterCtx) {
    // SAFETY: this is an entry point, and the filter context is valid during it.
    let (lock, mut command) = unsafe { (ServerLock::assume(), Filtered::new(filter)) };
    let _ = catch_panic(|| {
        let name = command.word(0);
        match (Native::of(name), lock.module()) {
            (None, _) if !is_guarded(name) => {}
            // By far the commonest guarded command, and nearly always dismissed here.
            (Some(Native::Delete), Some(module)) if !names_a_stream(module, &command) => {}
            (native, Some(module)) => inspect(module, native, &mut command),
            (_, None) => {}
        }
        Ok(())
    });
}

#[inline(always)]
fn names_a_stream(module: &Module, command: &Filtered) -> bool {
    // A plain loop, because the compiler does not inline `any` here and every `DEL` runs this.
    for index in 1..command.count() {
        if module.sizes.may_hold(command.word(index)) {
            return true;
        }
    }
    false
}

#[inline(never)]
fn inspect(module: &Module, native: Option<Native>, command: &mut Filtered) {
    if let Some(native) = native {
        module.sizes.observe(native, command);
    }
    if matches!(native, Some(Native::Script | Native::EndTransaction))
        && !command.host(module).is_in_script()
    {
        module.guard.script_client.set(command.client_id());
    }
    let users_may_change = native == Some(Native::Acl) && module.guard.users.observe(command);
    if is_guarded(command.word(0)) {
        fault::site("filter");
        let stand_in = module
            .guard
            .redirect(&command.host(module), &command.words());
        if let Some(name) = stand_in {
            command.replace(0, name);
        }
    }
    if module.sizes.take_has_urgent() || users_may_change {
        // SAFETY: the detached context has a client and lives as long as the module.
        module
            .timer
            .fire_soon(&unsafe { Context::new(module.detached) });
    }
}
