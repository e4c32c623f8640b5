//! The command filter behind the guard. It runs for every command, so its first steps are cheap.

use super::context::Context;
use super::filtered::Filtered;
use super::module::{self, Module};
use crate::base::panics::{fault, shielded};
use crate::base::settings::{self, GuardMode};
use crate::catalog::{Native, Words};
use redis_module::raw::RedisModuleCommandFilterCtx;

/// Registers or removes the filter, as the `guard` setting says.
pub fn follow_setting(context: &Context) {
    let Some(module) = module::get() else {
        return;
    };
    let is_wanted = settings::guard_mode() != GuardMode::Off;
    if is_wanted == module.guard_filter.is_active() {
        return;
    }
    module.catalog.set_kept(is_wanted);
    if is_wanted {
        module.guard_filter.start(context, on_filter);
        module.guard.users.read(context);
    } else {
        // SAFETY: this runs inside `CONFIG SET`, after the filters.
        unsafe { module.guard_filter.stop(context) };
    }
}

unsafe extern "C" fn on_filter(filter: *mut RedisModuleCommandFilterCtx) {
    // SAFETY: the filter context is valid during this call.
    let mut command = unsafe { Filtered::new(filter) };
    let _ = shielded(|| {
        match (Native::of(command.word(0)), module::get()) {
            // By far the commonest, and nearly always dismissed here.
            (Some(Native::Delete), Some(module)) if !names_a_stream(module, &command) => {}
            (Some(native), Some(module)) => inspect(module, native, &mut command),
            _ => {}
        }
        Ok(())
    });
}

#[inline(always)]
fn names_a_stream(module: &Module, command: &Filtered) -> bool {
    // Not `any`, which the compiler does not inline here; every `DEL` pays for this loop.
    for index in 1..command.count() {
        if module.catalog.may_hold(command.word(index)) {
            return true;
        }
    }
    false
}

#[inline(never)]
fn inspect(module: &Module, native: Native, command: &mut Filtered) {
    module.catalog.observe(native, command);
    if matches!(native, Native::Script | Native::EndTransaction)
        && !command.surroundings(module).is_in_script()
    {
        module.guard.script_client.set(command.client_id());
    }
    let users_may_change = native == Native::Acl && module.guard.users.observe(command);
    if matches!(native, Native::Delete | Native::Group | Native::Pending) {
        fault::site("filter");
        let stand_in = module
            .guard
            .redirect(&command.surroundings(module), &command.words());
        if let Some(name) = stand_in {
            command.replace(0, name);
        }
    }
    if module.catalog.take_news() || users_may_change {
        // SAFETY: the detached context has a client and lives as long as the module.
        module
            .timer
            .fire_soon(&unsafe { Context::new(module.detached) });
    }
}
