//! The command filter behind the guard and the leases. It runs for every command, so its first steps are cheap.

use super::context::Context;
use super::filtered::Filtered;
use super::module::{Module, ServerLock};
use super::read_filter;
use crate::base::panics::{catch_panic, fault};
use crate::base::settings::{self, GuardMode};
use crate::catalog::{Native, Words};
use crate::guard::is_guarded;
use crate::stored::Kind;
use redis_module::raw::RedisModuleCommandFilterCtx;

/// Registers or removes the guard's filter, as the `guard` setting says.
///
/// # Safety
/// This is not called from a filter.
pub unsafe fn follow_setting(context: &Context) {
    let Some(module) = context.module() else {
        return;
    };
    let is_wanted = settings::guard_mode() != GuardMode::Off;
    if is_wanted != module.guard_filter.is_active() {
        module.sizes.set_tracking(is_wanted);
        if is_wanted {
            module.guard_filter.start(context, on_filter);
            module.guard.users.read(context);
        } else {
            // SAFETY: the caller's promise.
            unsafe { module.guard_filter.stop(context) };
        }
    }
    // SAFETY: the caller's promise.
    unsafe { follow_leases(context, module) };
}

/// With the guard off, the leases have a filter of their own while they need one.
///
/// # Safety
/// This is not called from a filter.
pub unsafe fn follow_leases(context: &Context, module: &Module) {
    let is_wanted = !module.guard_filter.is_active() && module.ledgers.is_watching();
    if is_wanted && !module.lease_filter.is_active() {
        module.lease_filter.start(context, on_filter_without_guard);
        module.guard.users.read(context);
    } else if !is_wanted {
        // SAFETY: the caller's promise.
        unsafe { module.lease_filter.stop(context) };
    }
}

unsafe extern "C" fn on_filter_without_guard(filter: *mut RedisModuleCommandFilterCtx) {
    // SAFETY: this is an entry point, and the filter context is valid during it.
    let (lock, mut command) = unsafe { (ServerLock::assume(), Filtered::new(filter)) };
    let _ = catch_panic(|| {
        if let (Some(native), Some(module)) = (Native::of(command.word(0)), lock.module()) {
            // An `ACL` command may be queued, so transactions are still counted.
            if matches!(native, Native::BeginTransaction | Native::EndTransaction) {
                module.sizes.observe(native, &command);
            }
            if follow(module, native, &mut command) {
                tick_soon(module);
            }
        }
        Ok(())
    });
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
    let needs_tick = native.is_some_and(|native| {
        module.sizes.observe(native, command);
        follow(module, native, command)
    });
    if is_guarded(command.word(0)) {
        fault::site("filter");
        let stand_in = module
            .guard
            .redirect(&command.host(module), &command.words());
        if let Some(name) = stand_in {
            command.replace(0, name);
        }
    }
    if module.sizes.take_has_urgent() || needs_tick {
        tick_soon(module);
    }
}

/// What the guard and the leases both need. True if a tick should follow the command.
#[inline(always)]
fn follow(module: &Module, native: Native, command: &mut Filtered) -> bool {
    if matches!(native, Native::Script | Native::EndTransaction)
        && !command.host(module).is_in_script()
    {
        module.guard.script_client.set(command.client_id());
    }
    let users_may_change = native == Native::Acl && module.guard.users.observe(command);
    if native == Native::Restore && Kind::of(command.word(1)) == Some(Kind::Policy) {
        module.ledgers.expect_a_policy();
        return true;
    }
    if native == Native::Add || !module.ledgers.is_watching() {
        return users_may_change;
    }
    read_filter::inspect(module, native, command);
    module.ledgers.take_has_earlier_turn() || users_may_change
}

fn tick_soon(module: &Module) {
    // SAFETY: the detached context has a client and lives as long as the module.
    module
        .timer
        .fire_soon(&unsafe { Context::new(module.detached) });
}
