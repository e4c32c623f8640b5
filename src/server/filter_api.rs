//! The server's interface to filters: their registration, and the words of the command being filtered.

use super::string::{OwnedString, bytes_of};
use crate::native::Words;
use redis_module::raw::{
    self, RedisModuleCommandFilter, RedisModuleCommandFilterCtx, RedisModuleCtx,
};
use std::cell::Cell;
use std::ffi::c_int;
use std::ptr::null_mut;

type Callback = unsafe extern "C" fn(*mut RedisModuleCommandFilterCtx);

/// Keeps the module's own calls out of a filter.
pub const NOT_FOR_OWN_CALLS: c_int = raw::REDISMODULE_CMDFILTER_NOSELF as c_int;

/// Unloading removes the filter.
pub struct Registration(Cell<*mut RedisModuleCommandFilter>);

impl Default for Registration {
    fn default() -> Self {
        Self(Cell::new(null_mut()))
    }
}

impl Registration {
    /// # Safety
    /// `context` is valid.
    pub unsafe fn start(&self, context: *mut RedisModuleCtx, callback: Callback, flags: c_int) {
        if self.0.get().is_null() {
            // SAFETY: the caller's promise.
            self.0.set(unsafe {
                api!(RedisModule_RegisterCommandFilter)(context, Some(callback), flags)
            });
        }
    }

    /// # Safety
    /// `context` is valid, and the server is not running this filter: it would use the freed registration.
    pub unsafe fn stop(&self, context: *mut RedisModuleCtx) {
        if !self.0.get().is_null() {
            // SAFETY: the caller's promise, and the handle is the registered one.
            unsafe {
                api!(RedisModule_UnregisterCommandFilter)(context, self.0.replace(null_mut()))
            };
        }
    }
}

/// Valid during the filter's callback.
pub struct FilteredWords(*mut RedisModuleCommandFilterCtx);

impl FilteredWords {
    /// # Safety
    /// `filter` is valid for as long as the result lives.
    #[inline]
    pub unsafe fn new(filter: *mut RedisModuleCommandFilterCtx) -> Self {
        Self(filter)
    }

    pub fn put(&mut self, index: usize, word: OwnedString) {
        // SAFETY: the filter context is valid, and takes the string over.
        unsafe {
            api!(RedisModule_CommandFilterArgReplace)(self.0, index as c_int, word.into_raw())
        };
    }

    /// From 7.2.
    pub fn client_id(&self) -> Option<u64> {
        // SAFETY: the filter context is valid.
        unsafe { optional_api!(RedisModule_CommandFilterGetClientId).map(|id_of| id_of(self.0)) }
    }
}

impl Words for FilteredWords {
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
