//! Loading and unloading.

use super::context::{Context, log};
use super::module::TimerState;
use super::string::words_of;
use super::valkey::is_valkey;
use super::{ERR, OK, config, events, filter, info, module, registration, timer};
use crate::base::error::{Result, refuse};
use crate::base::panics::catch_panic;
use crate::base::settings;
use crate::host::{Condition, Environment, Level, ServerFault};
use crate::policy::{parse_configured, split_at_templates};
use crate::runtime::Runtime;
use crate::stream;
use redis_module::raw::{self, RedisModuleCtx, RedisModuleString};
use std::ffi::c_int;

/// Valkey refuses atomic slot migration unless every module sets this. Redis has no such option.
const VALKEY_HANDLES_ATOMIC_SLOT_MIGRATION: c_int = 1 << 5;

/// `1.2.3` as 10203, the way `MODULE LIST` shows versions.
fn version_number() -> c_int {
    let parts = [
        env!("CARGO_PKG_VERSION_MAJOR"),
        env!("CARGO_PKG_VERSION_MINOR"),
        env!("CARGO_PKG_VERSION_PATCH"),
    ];
    parts
        .iter()
        .fold(0, |number, part| number * 100 + part.parse().unwrap_or(0))
}

/// # Safety
/// Only the server calls this, with the arguments after `loadmodule`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn RedisModule_OnLoad(
    context: *mut RedisModuleCtx,
    argv: *mut *mut RedisModuleString,
    argc: c_int,
) -> c_int {
    // SAFETY: this comes before any allocation, because it decides the allocator.
    if unsafe {
        raw::Export_RedisModule_Init(
            context,
            c"safestream".as_ptr(),
            version_number(),
            raw::REDISMODULE_APIVER_1 as c_int,
        )
    } != OK
    {
        return ERR;
    }
    std::panic::set_hook(Box::new(|panic| {
        // SAFETY: the detached context lives as long as the module, and null is allowed.
        unsafe {
            log(
                module::log_context(),
                Level::Warning,
                &format!("caught a panic: {}", panic.to_string().replace('\n', " ")),
            )
        }
    }));
    // SAFETY: the server passes a valid context, and `argc` strings that outlive this call.
    match catch_panic(|| unsafe { load(context, &words_of(argv, argc)) }) {
        Ok(()) => OK,
        Err(error) => {
            // SAFETY: the context is valid, and the server drops every callback of a failed load.
            unsafe {
                log(
                    context,
                    Level::Warning,
                    &format!("safestream is not loaded: {}", error.message()),
                );
                release();
            }
            ERR
        }
    }
}

/// # Safety
/// `context` is the one that `RedisModule_OnLoad` was given.
unsafe fn load(context: *mut RedisModuleCtx, arguments: &[&[u8]]) -> Result<()> {
    // SAFETY: only reads the pointers: the two newest that the module cannot do without.
    if unsafe {
        optional_api!(RedisModule_StreamIteratorStart).is_none()
            || optional_api!(RedisModule_GetClientUserNameById).is_none()
    } {
        refuse!("it needs Redis 6.2.1 or later, or Valkey, and this server is older");
    }
    let (settings, templates) = split_at_templates(arguments);
    settings::load(settings)?;
    stream::slot::prepare();

    // SAFETY: the loading context has a client.
    let context = unsafe { Context::new(context) };
    if context.has_fault(ServerFault::BrokenTransactions) {
        context.log(
            Level::Warning,
            "Redis 6.2.1 can pass a module's writes to replicas and the AOF in broken \
             transactions; upgrade it before you rely on either",
        );
    }
    let templates = parse_configured(&context, templates)?;
    set_options(&context);
    registration::require_free_names(&context)?;
    config::register_settings(&context)?;
    registration::register_commands(&context)?;
    // What follows cannot fail on a supported server, and arms no timer: older servers keep a
    // failed module's subscriptions and timers, and crash on them.
    // SAFETY: the context is valid, and the module is loading, which no filter does.
    let module = unsafe {
        let module = module::install(context.raw(), Runtime::new(&context), events::on_timer);
        module.group_states.templates.configure(templates);
        filter::follow_needs(&context, module);
        module
    };
    // A starting server loads its users after its modules.
    module.runtime.borrow().guard.users.read_again();
    info::register_section(&context);
    events::subscribe_to_server(&context)
}

fn set_options(context: &Context) {
    // SAFETY: the context is valid.
    unsafe {
        let known = optional_api!(RedisModule_GetModuleOptionsAll).map_or(0, |all| all());
        // The module stores no data type of its own, so diskless loading need not avoid it.
        let everywhere = raw::REDISMODULE_OPTION_NO_IMPLICIT_SIGNAL_MODIFIED
            | raw::REDISMODULE_OPTIONS_HANDLE_IO_ERRORS
            | raw::REDISMODULE_OPTIONS_HANDLE_REPL_ASYNC_LOAD;
        let valkey = if is_valkey() {
            VALKEY_HANDLES_ATOMIC_SLOT_MIGRATION & known
        } else {
            0
        };
        api!(RedisModule_SetModuleOptions)(context.raw(), everywhere as c_int | valkey);
    }
}

/// # Safety
/// No entry point runs afterwards.
unsafe fn release() {
    // SAFETY: the caller's promise.
    unsafe { module::uninstall() };
    drop(std::panic::take_hook());
}

/// # Safety
/// Only the server calls this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn RedisModule_OnUnload(context: *mut RedisModuleCtx) -> c_int {
    let unloaded = catch_panic(|| {
        // SAFETY: the unloading context has a client.
        let context = unsafe { Context::new(context) };
        if let Some(module) = context.module() {
            if module.timer.get() == TimerState::Relaying {
                return Ok(false);
            }
            if let Some(obstacle) = module.runtime.borrow().unload_obstacle(&context) {
                context.log(Level::Warning, &format!("not unloading: {obstacle}"));
                return Ok(false);
            }
            // Redis 6.2 would unload under a live timer.
            timer::stop(&context, module);
        }
        // SAFETY: the server removes every callback once this returns.
        unsafe { release() };
        Ok(true)
    });
    if unloaded == Ok(true) { OK } else { ERR }
}
