//! The command filter behind the guard and the leases. It runs for every command, so its first steps are cheap.

use super::context::Context;
use super::filtered::Filtered;
use super::module::{Module, ServerLock};
use super::rule_filter;
use crate::base::panics::{catch_panic, fault};
use crate::base::settings::{self, GuardMode};
use crate::catalog::{Native, Words};
use crate::delivery::READ_COMMAND;
use crate::guard::unfinished::Look;
use crate::guard::{FilterContext, GuardedCommand, Rewrite, first_row, reserved};
use crate::host::Condition;
use crate::inspect::logins::Logins;
use crate::lease::ReadSyntax;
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
            module.guard.users.read_with_logins(context);
        } else {
            // SAFETY: the caller's promise.
            unsafe { module.guard_filter.stop(context) };
        }
    }
    // SAFETY: the caller's promise.
    unsafe { follow_leases(context, module) };
}

/// With the guard off, rules and reserved keys have a filter of their own while they need one.
///
/// # Safety
/// This is not called from a filter.
pub unsafe fn follow_leases(context: &Context, module: &Module) {
    let is_wanted = !module.guard_filter.is_active()
        && (module.group_states.is_watching()
            || module.dirty_streams.is_wanted()
            || module.read_times.is_wanted()
            || module.group_states.receipts.is_wanted()
            || module.guard.users.any_may_be_limited()
            || module.directory.policy_count() > 0 && context.status().cluster);
    if is_wanted && !module.lease_filter.is_active() {
        module.lease_filter.start(context, on_filter_without_guard);
        module.guard.users.read_with_logins(context);
    } else if !is_wanted {
        // SAFETY: the caller's promise.
        unsafe { module.lease_filter.stop(context) };
    }
    (module.read_times).set_watching(context, is_wanted || module.guard_filter.is_active());
}

unsafe extern "C" fn on_filter_without_guard(filter: *mut RedisModuleCommandFilterCtx) {
    // SAFETY: this is an entry point, and the filter context is valid during it.
    let (lock, mut command) = unsafe { (ServerLock::assume(), Filtered::new(filter)) };
    let _ = catch_panic(|| {
        let module = lock
            .module()
            .filter(|module| !refuses_reserved(module, &mut command));
        if let (Some(native), Some(module)) = (Native::of(command.word(0)), module) {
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
        let module = lock
            .module()
            .filter(|module| !refuses_reserved(module, &mut command));
        let name = command.word(0);
        match (Native::of(name), module) {
            (None, Some(module)) => {
                if let Some(row) =
                    first_row(name).filter(|row| may_name_a_stream(module, row, &command))
                {
                    inspect(module, None, Some(row), &mut command);
                }
            }
            (Some(Native::Add), Some(module)) => {
                module.sizes.observe_add(&command);
                if module.dirty_streams.is_wanted() {
                    module.dirty_streams.note_traffic(command.word(1));
                }
                rule_filter::inspect_trim(module, &mut command, true);
                if module.sizes.take_has_urgent() {
                    tick_soon(module);
                }
            }
            (Some(Native::Delete), Some(module)) if !names_a_stream(module, &command) => {}
            (native, Some(module)) => inspect(module, native, first_row(name), &mut command),
            (_, None) => {}
        }
        Ok(())
    });
}

/// True if it has turned the command into an error.
#[inline(always)]
fn refuses_reserved(module: &Module, command: &mut Filtered) -> bool {
    module.guard.users.any_may_be_limited() && refuse_if_reserved(module, command)
}

#[inline(never)]
fn refuse_if_reserved(module: &Module, command: &mut Filtered) -> bool {
    let refusal = (1..command.count())
        .any(|place| reserved::is_reserved(command.word(place)))
        .then(|| {
            module
                .guard
                .refusal_of_reserved(&command.host(module), &command.words())
        });
    let Some(refusal) = refusal.flatten() else {
        return false;
    };
    // The error for an unknown command repeats its words, which may be any bytes.
    (1..command.count()).for_each(|place| command.replace(place, ""));
    command.rewrite(refusal);
    true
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

/// Nearly every `SET` and `EXPIRE` is dismissed here.
#[inline(always)]
fn may_name_a_stream(module: &Module, row: &GuardedCommand, command: &Filtered) -> bool {
    !row.has_only_first_key || module.sizes.may_hold(command.word(1))
}

#[inline(never)]
fn inspect(
    module: &Module,
    native: Option<Native>,
    row: Option<&GuardedCommand>,
    command: &mut Filtered,
) {
    // The guard judges the keys as they are before this command.
    let is_read = native == Some(Native::Read);
    let rewrite = detour(module, native, command).or_else(|| {
        row.filter(|_| !is_read || module.guard.may_be_long_read(command))?;
        fault::site("filter");
        module.guard.judge(&command.host(module), &command.words())
    });
    let needs_tick = native.is_some_and(|native| {
        module.sizes.observe(native, command);
        (module.guard.searches).observe(native, command, || command.host(module).now_ms());
        follow(module, native, command)
    });
    match rewrite {
        Some(_) if is_read => {
            // A rule may have had it redirected already.
            if let Some(read) = ReadSyntax::parse(command).filter(|_| !command.is(0, READ_COMMAND))
            {
                rule_filter::redirect(command, &read);
            }
        }
        Some(rewrite) => command.rewrite(rewrite),
        None => {}
    }
    if module.sizes.take_has_urgent() || needs_tick {
        tick_soon(module);
    }
}

/// For a command that may meet a slow deletion.
#[inline(always)]
fn detour(module: &Module, native: Option<Native>, command: &Filtered) -> Option<Rewrite> {
    let runtime = module.runtime.try_borrow().ok()?;
    if native != Some(Native::Group) && runtime.jobs.native_deletions().next().is_none() {
        return None;
    }
    let words = command.words();
    let redirected = |look: &Look| match ReadSyntax::parse(command) {
        Some(read) if native == Some(Native::Read) => rule_filter::redirected(&words, &read),
        _ => [&[look.stand_in.as_bytes()], &words[1..]].concat(),
    };
    let host = command.host(module);
    (module.guard)
        .detour(&host, &runtime.jobs, &words, redirected)
        .map(Rewrite::to)
}

/// What the guard and the leases both need. True if a tick should follow the command.
#[inline(always)]
fn follow(module: &Module, native: Native, command: &mut Filtered) -> bool {
    if matches!(native, Native::Script | Native::EndTransaction)
        && !command.host(module).is_in_script()
    {
        module.guard.script_client.set(command.client_id());
    }
    let users_may_change = matches!(native, Native::Acl | Native::Module)
        && module
            .guard
            .observe_users(&command.host(module), &command.words());
    if native == Native::Restore && Kind::of(command.word(1)) == Some(Kind::Policy) {
        module.group_states.expect_a_policy();
        return true;
    }
    let (group_states, may_be_queued) = (
        &module.group_states,
        module.sizes.may_have_open_transaction(),
    );
    let is_leased = native != Native::Add && group_states.is_watching();
    group_states.observe_for_caps(native, command, may_be_queued);
    if group_states.receipts.is_wanted() {
        group_states.receipts.observe(native, command);
    }
    if native == Native::AutoClaim {
        (module.read_times).note(
            command.word(1),
            command.word(2),
            command.word(3),
            Some(0),
            None,
        );
    }
    match native {
        Native::Read => rule_filter::inspect_read(module, command),
        Native::Add => {}
        Native::LogIn => {
            let user = Logins::user_named(command);
            user.inspect(|user| {
                module
                    .guard
                    .users
                    .observe_login(&command.host(module), user)
            });
        }
        _ if is_leased => rule_filter::inspect(module, native, command),
        _ => {}
    }
    if module.dirty_streams.is_wanted() && !command.is(0, READ_COMMAND) {
        module.dirty_streams.observe(native, command, may_be_queued);
    }
    match native {
        Native::Add | Native::Trim => {
            rule_filter::inspect_trim(module, command, native == Native::Add)
        }
        Native::Migrate => rule_filter::inspect_migration(module, command),
        _ => {}
    }
    (is_leased && module.group_states.take_has_earlier_turn()) || users_may_change
}

fn tick_soon(module: &Module) {
    // SAFETY: the detached context has a client and lives as long as the module.
    module
        .timer
        .fire_soon(&unsafe { Context::new(module.detached) });
}
