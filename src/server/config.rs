//! Offers the settings to `CONFIG GET` and `CONFIG SET`, from 7.0.

use super::context::Context;
use super::module::ServerLock;
use super::{OK, filter};
use crate::base::error::{Result, refuse};
use crate::base::panics::catch_panic;
use crate::base::settings::{self, Domain, Setting};
use redis_module::raw::{RedisModuleCtx, RedisModuleString};
use std::ffi::{CString, c_char, c_int, c_longlong, c_void};

/// A module argument becomes its setting's default, so a `safestream.<name>` line, which is what
/// `CONFIG REWRITE` writes, takes precedence over it.
pub fn register_settings(context: &Context) -> Result<()> {
    // SAFETY: only reads the pointer.
    let Some(load) = (unsafe { optional_api!(RedisModule_LoadConfigs) }) else {
        return Ok(());
    };
    for setting in settings::ALL {
        if register(context, setting) != Some(OK) {
            refuse!("the server refused the setting {}", setting.name);
        }
    }
    // SAFETY: the module is loading.
    if unsafe { load(context.raw()) } != OK {
        refuse!("a safestream setting in the configuration is invalid");
    }
    Ok(())
}

fn register(context: &Context, setting: &'static Setting) -> Option<c_int> {
    let name = CString::new(setting.name).ok()?;
    let data = std::ptr::from_ref(setting).cast_mut().cast();
    let (context, default) = (context.raw(), setting.get() as c_longlong);
    // SAFETY: the module is loading, the server copies the names, and `data` is a static.
    unsafe {
        Some(match setting.domain {
            Domain::Range(min, max) => optional_api!(RedisModule_RegisterNumericConfig)?(
                context,
                name.as_ptr(),
                default,
                0,
                min as c_longlong,
                max as c_longlong,
                Some(get_number),
                Some(set_number),
                None,
                data,
            ),
            Domain::Words(words) => {
                let words: Vec<_> = words
                    .iter()
                    .filter_map(|word| CString::new(*word).ok())
                    .collect();
                let mut names: Vec<_> = words.iter().map(|word| word.as_ptr()).collect();
                let values: Vec<c_int> = (0..).take(words.len()).collect();
                optional_api!(RedisModule_RegisterEnumConfig)?(
                    context,
                    name.as_ptr(),
                    default as c_int,
                    0,
                    names.as_mut_ptr(),
                    values.as_ptr(),
                    values.len() as c_int,
                    Some(get_word),
                    Some(set_word),
                    Some(apply),
                    data,
                )
            }
        })
    }
}

unsafe extern "C" fn apply(
    _: *mut RedisModuleCtx,
    _: *mut c_void,
    _: *mut *mut RedisModuleString,
) -> c_int {
    let _ = catch_panic(|| {
        // SAFETY: this is an entry point.
        let lock = unsafe { ServerLock::assume() };
        // The context that comes with this call has no client. While loading there is no module
        // yet, and the filter is registered later.
        if let Some(module) = lock.module() {
            // SAFETY: the detached context has a client and lives as long as the module.
            // `CONFIG SET` runs after the filters.
            unsafe { filter::follow_needs(&Context::new(module.detached), module) };
        }
        Ok(())
    });
    OK
}

unsafe extern "C" fn get_number(_: *const c_char, setting: *mut c_void) -> c_longlong {
    // SAFETY: this is the setting that `register` passed.
    unsafe { &*setting.cast::<Setting>() }.get() as c_longlong
}

unsafe extern "C" fn set_number(
    _: *const c_char,
    value: c_longlong,
    setting: *mut c_void,
    _: *mut *mut RedisModuleString,
) -> c_int {
    // SAFETY: this is the setting that `register` passed, and the server has checked the bounds.
    unsafe { &*setting.cast::<Setting>() }.set(value as u64);
    OK
}

unsafe extern "C" fn get_word(name: *const c_char, setting: *mut c_void) -> c_int {
    // SAFETY: the same arguments.
    unsafe { get_number(name, setting) as c_int }
}

unsafe extern "C" fn set_word(
    name: *const c_char,
    value: c_int,
    setting: *mut c_void,
    error: *mut *mut RedisModuleString,
) -> c_int {
    // SAFETY: the same arguments.
    unsafe { set_number(name, value.into(), setting, error) }
}
