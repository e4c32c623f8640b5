//! The command filter behind the guard. It runs for every command, so its first steps are cheap.

use super::context::Context;
use super::string::{OwnedString, bytes_of};
use super::{caller, keys, module};
use crate::guard::{Native, Words};
use crate::runtime::Event;
use crate::settings::{self, GuardMode};
use crate::shield::{fault, shielded};
use redis_module::raw::{self, RedisModuleCommandFilterCtx};
use std::ffi::c_int;
use std::ptr::null_mut;

/// Registers or removes the filter, as the `guard` setting says.
pub fn follow_setting(context: &Context) {
    let Some(module) = module::get() else {
        return;
    };
    let (wanted, filter) = (
        settings::guard_mode() != GuardMode::Off,
        module.filter.get(),
    );
    // SAFETY: the context is valid, the handle is the registered one, and no filter is running.
    unsafe {
        if wanted && filter.is_null() {
            // The flag keeps the module's own calls out of it.
            let flags = raw::REDISMODULE_CMDFILTER_NOSELF as c_int;
            module.filter.set(api!(RedisModule_RegisterCommandFilter)(
                context.raw(),
                Some(on_filter),
                flags,
            ));
            module.guard.suspects.set_complete(false);
            module.events.borrow_mut().push(Event::Unwatched);
        } else if !wanted && !filter.is_null() {
            api!(RedisModule_UnregisterCommandFilter)(
                context.raw(),
                module.filter.replace(null_mut()),
            );
        }
    }
}

/// The command being filtered; valid during the callback.
pub struct Filtered(*mut RedisModuleCommandFilterCtx);

impl Filtered {
    /// # Safety
    /// `filter` is valid for as long as the result lives.
    #[inline]
    pub unsafe fn new(filter: *mut RedisModuleCommandFilterCtx) -> Self {
        Self(filter)
    }

    /// Replaces the command's name. Inserting an argument instead would corrupt the heap on Redis
    /// 6.2, which reallocates the argument array that all scripts share.
    pub fn redirect_to(&mut self, name: &str) {
        let name = OwnedString::new(name.as_bytes()).into_raw();
        // SAFETY: the filter context is valid, and takes the string over.
        unsafe { api!(RedisModule_CommandFilterArgReplace)(self.0, 0, name) };
    }

    /// From 7.2.
    fn client_id(&self) -> Option<u64> {
        // SAFETY: the filter context is valid.
        unsafe { optional_api!(RedisModule_CommandFilterGetClientId).map(|id_of| id_of(self.0)) }
    }
}

impl Words for Filtered {
    #[inline]
    fn count(&self) -> usize {
        // SAFETY: the filter context is valid.
        unsafe { unchecked_api!(RedisModule_CommandFilterArgsCount)(self.0) as usize }
    }

    #[inline(always)]
    fn word(&self, index: usize) -> &[u8] {
        // SAFETY: the filter context is valid, and an index past the end gives null.
        unsafe {
            let word = unchecked_api!(RedisModule_CommandFilterArgGet)(self.0, index as c_int);
            if word.is_null() { &[] } else { bytes_of(word) }
        }
    }
}

unsafe extern "C" fn on_filter(filter: *mut RedisModuleCommandFilterCtx) {
    let mut command = Filtered(filter);
    let _ = shielded(|| {
        match (Native::of(command.word(0)), module::get()) {
            // By far the commonest, and nearly always dismissed here.
            (Some(Native::Delete), Some(module)) if !module.guard.names_a_suspect(&command) => {}
            (Some(native), Some(module)) => inspect(module, native, &mut command),
            _ => {}
        }
        Ok(())
    });
}

#[cold]
#[inline(never)]
fn inspect(module: &module::Module, native: Native, command: &mut Filtered) {
    if !module.guard.screen(native, command) {
        return;
    }
    fault::site("filter");
    // SAFETY: the detached context has a client and lives as long as the module.
    let context = unsafe { Context::new(module.detached) };
    let words: Vec<_> = (0..command.count())
        .map(|index| command.word(index))
        .collect();
    let address = || caller::listed_address(&context, command.client_id()?);
    let client = || address().unwrap_or_else(|| "an unknown client".into());
    let redirect = module.guard.inspect(&context, &words, client);
    if !keys::looks_leave_no_trace() {
        flush_propagation(&context);
    }
    if let Some(name) = redirect {
        command.redirect_to(name);
    }
}

/// On 7.0 a look at an expired key deletes it and queues the `DEL` for replicas. From a detached
/// context nothing sends that on, and the next eviction or expiry cycle aborts on finding it.
/// The end of any ordinary context does send it, and asking for the keys of one of the module's
/// commands is the one way to get such a context without other effects.
fn flush_propagation(context: &Context) {
    let mut command = [OwnedString::new(b"stream.doctor")];
    let mut keys = 0;
    // SAFETY: `OwnedString` is transparent. The command names no key, so there is nothing to free.
    unsafe {
        api!(RedisModule_GetCommandKeys)(context.raw(), command.as_mut_ptr().cast(), 1, &mut keys)
    };
}
